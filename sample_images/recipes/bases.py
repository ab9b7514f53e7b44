"""Small roots: the base of other images, and one for each further loader."""

from sample_images.installers import compile_c, debian, fetch_wheels
from sample_images.stage import Stage


def debian_python(stage: Stage) -> None:
    debian(stage, "ca-certificates python3 python3-venv python3-yaml python3-numpy libgomp1")
    stage.env(LANG="C.UTF-8")
    stage.cmd("python3")


def hpc(stage: Stage) -> None:
    debian(
        stage,
        "python3 ibverbs-providers libfabric1 libfabric-bin ibverbs-utils libucx0 openmpi-bin python3-mpi4py",
    )
    stage.cmd("/bin/bash")


def glibc_2_41(stage: Stage) -> None:
    # base-files brings the /lib and /lib64 links.
    debian(stage, "libc6 libc-bin base-files", suite="trixie", variant="extract")


def debian_11(stage: Stage) -> None:
    """A source of older copies of the libraries that the other images use."""
    packages = (
        "libstdc++6 libgomp1 libgfortran5 libsqlite3-0 libexpat1 libxml2 libcurl4 libpq5 libreadline8 libuv1 "
        "libncursesw6 libglib2.0-0 libarchive13 libucx0 libfabric1 ibverbs-providers libhwloc15 libopenmpi3"
    )
    debian(stage, packages, suite="bullseye", variant="extract")


def arm64(stage: Stage) -> None:
    debian(stage, "libc6 libc-bin ibverbs-utils", variant="extract", arch="arm64")
    stage.cmd("ibv_devinfo")


def musl(stage: Stage) -> None:
    # Current musllinux wheels use DT_RELR, and crash on Debian 12's musl 1.2.3.
    debian(stage, "musl busybox-static", suite="trixie", variant="extract")
    with stage.layer("COPY rootfs/ /"):
        stage.link("/bin", "usr/bin")
        stage.link("/lib", "usr/lib")
        stage.link("/usr/bin/sh", "busybox")
        stage.write("/etc/ld-musl-x86_64.path", "/lib/x86_64-linux-musl\n/usr/local/lib\n")
        # Alpine's name for libc, which musllinux wheels ask for.
        stage.link("/usr/lib/x86_64-linux-musl/libc.musl-x86_64.so.1", "libc.so")
    with stage.layer("RUN make CC=musl-gcc install"):
        library = stage.path("/usr/local/lib/libgreeting.so.1")
        compile_c(library, "greeting.c", "-shared", f"-Wl,-soname,{library.name}", compiler="musl-gcc")
        compile_c(stage.path("/usr/local/bin/hello"), "hello.c", library, compiler="musl-gcc")
    # There is no musl Python here: cmake's programs run, and the modules are loaded by nothing.
    wheels = "cmake ninja numpy"
    with stage.layer(f"RUN pip install --target /opt/wheels {wheels}"):
        fetch_wheels(stage, wheels, "--platform=musllinux_1_2_x86_64").rename(stage.path("/opt/wheels"))
        stage.path("/opt/wheels").chmod(0o755)
        stage.link("/usr/local/bin/ninja", "/opt/wheels/bin/ninja")
    stage.prepend_path("/opt/wheels/cmake/data/bin")
    stage.cmd("hello")
