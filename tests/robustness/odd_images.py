"""Random images that a runtime would accept, with odd things wherever an analysis looks."""

import io
import struct
import tarfile
from functools import cache

from tests.elf import crafted
from tests.robustness.command import faulty_sample
from tests.support.compile import library, program, scratch_file
from tests.support.images import OPAQUE, WHITEOUT, Directory, File, Hardlink, Symlink

SYSTEM = "usr/lib/x86_64-linux-gnu"
SITE = "usr/local/lib/python3.12/dist-packages"
MODULE = ".cpython-312-x86_64-linux-gnu.so"

_BINARIES = [
    *(
        f"usr/bin/{name}"
        for name in ("app", "sh", "bash", "env", "python", "python3.9", "mpirun", "caf\udce9")
    ),
    *(
        f"{SYSTEM}/lib{name}"
        for name in ("cuda.so.1", "mpi.so.40", "stdc++.so.6", "omp.so", "x.so.1", "\udcff.so")
    ),
    *(
        f"{SYSTEM}/{name}"
        for name in ("openmpi/mca_btl_x.so", "ucx/libuct_ib.so.0", "libucs.so.0", "libefa-fi.so")
    ),
    *(f"{SITE}/{name}{MODULE}" for name in ("", "pkg/ext", "torch/_C", "a-b/c.d", "pkg/__init__")),
    *(
        f"{SITE}/{name}"
        for name in ("torch/lib/libtorch_global_deps.so", "nvidia/nccl/lib/libnccl.so.2", "m.abi3.so")
    ),
    *(
        f"opt/lib/lib{name}"
        for name in ("x.so.1", "c.so.6", "nccl-net.so", "nccl-tuner.so", "ibverbs.so.1", "iomp5.so")
    ),
    *(
        "usr/lib/ld-musl-x86_64.so.1",
        "usr/lib/ld-linux-aarch64.so.1",
        "usr/sbin/ldconfig",
        "opt/venv/bin/python",
    ),
    *(
        "usr/local/cuda/compat/libcuda.so.1",
        "usr/local/cuda/lib64/stubs/libcuda.so",
        f"{SYSTEM}/libmlx5-rdmav34.so",
    ),
    f"{SYSTEM}/glibc-hwcaps/x86-64-v3/libibverbs.so.1",
]
_TEXTS = [
    *(f"etc/{name}" for name in ("ld.so.preload", "ld.so.conf.d/a.conf", "ld-musl-x86_64.path", "nccl.conf")),
    *(
        f"etc/{name}"
        for name in ("profile", "profile.d/a.sh", "bash.bashrc", "passwd", "os-release", "environment")
    ),
    *(
        f"{SITE}/{name}"
        for name in ("a.pth", "pkg/__init__.py", "torch/__init__.py", "__editable__a_finder.py")
    ),
    *(f"{SITE}/pkg-1.dist-info/{name}" for name in ("METADATA", "RECORD")),
    *(
        f"var/lib/{name}"
        for name in ("dpkg/status", "dpkg/info/a.list", "dpkg/diversions", "rpm/rpmdb.sqlite")
    ),
    *("usr/lib/apk/db/installed", "opt/conda-meta/a.json", "opt/venv/pyvenv.cfg", "entry.sh", "root/.bashrc"),
]
_WORDS = [
    *(
        "",
        "/",
        ".",
        "..",
        "/opt/lib",
        "/loop",
        "/loop/x",
        "lib",
        "$ORIGIN",
        "${LIB}",
        "$",
        "*",
        "[",
        "{value}",
        "\\",
    ),
    *(
        "libx.so.1",
        "/usr/bin/app",
        "/entry.sh",
        "python3",
        "sh",
        "-c",
        "none",
        "ofi",
        "^x",
        "é\x1b[2J\n",
        "x" * 5000,
    ),
]
_LINES = [
    *(f"include {pattern}" for pattern in ("/etc/ld.so.conf", "*.conf", "/loop/*", "[", "../*/*")),
    *(
        "#!/bin/sh",
        "#!/entry.sh",
        "#!/usr/bin/env",
        "#!",
        "#!/usr/bin/python3",
        ". /entry.sh",
        "exec /entry.sh",
    ),
    *(
        'exec "$@"',
        "export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/opt/lib",
        "ldconfig /loop",
        "cd /loop",
        "if",
        "$((",
    ),
    *("import pkg, torch", "from ...... import x", "from . import ext", "CDLL('libx.so.1', RTLD_GLOBAL)"),
    *(
        "MAPPING = {1: 2}",
        "MAPPING = {'pkg': '/loop'}",
        "Requires-Dist: pkg",
        "Name: pkg",
        "home = /loop",
        "version =",
    ),
    *(
        f"pkg/ext{MODULE},,",
        '"',
        "Package: a\nStatus: install ok installed\nDepends: a (>= :), |",
        "P:a\nF:\nR:",
    ),
    *(
        '{"name": "a", "version": "", "files": ["lib/libx.so.1", ""]}',
        "[]",
        "NCCL_NET_PLUGIN=/loop",
        "\0",
        "\udcff\r",
    ),
    *_WORDS,
]
_VARIABLES = [
    *(
        "PATH",
        "HOME",
        "LD_LIBRARY_PATH",
        "LD_PRELOAD",
        "LD_BIND_NOW",
        "LD_AUDIT",
        "GLIBC_TUNABLES",
        "BASH_ENV",
        "ENV",
    ),
    *(
        "PYTHONPATH",
        "PYTHONHOME",
        "NCCL_NET_PLUGIN",
        "NCCL_NET",
        "NCCL_CONF_FILE",
        "FI_PROVIDER",
        "FI_PROVIDER_PATH",
    ),
    *(
        "OPAL_PREFIX",
        "OMPI_MCA_btl",
        "UCX_MODULE_DIR",
        "RDMAV_DRIVERS",
        "NVIDIA_VISIBLE_DEVICES",
        "CUDA_VERSION",
        "",
    ),
]


@cache
def _sample_files():
    """Return the sample's paths, and its ELF files."""
    paths, objects = [], []
    for layer in faulty_sample()[0]:
        with tarfile.open(fileobj=io.BytesIO(layer)) as tar:
            for member in tar:
                paths.append(member.name)
                if member.isreg() and (data := tar.extractfile(member).read()).startswith(b"\x7fELF"):
                    objects.append(data)
    return paths, objects


@cache
def _odd_objects():
    entries = ["PyInit_ext", "PyInit__C", "PyInit_m", "ncclNetPlugin_v8", "fi_prov_ini"]
    files = [
        library(
            scratch_file(), None, defines=entries, needed=["libx.so.1", "libmpi.so.40"], calls=["absent"]
        ),
        library(scratch_file(), "libx.so.1", defines=entries, needed=["libx.so.1"], runpath="/loop::$ORIGIN"),
        library(
            scratch_file(), "libc.so.6", needed=["/loop", "../x", "$ORIGIN"], rpath="", static_tls=1 << 20
        ),
        library(
            scratch_file(), "/", defines=entries, options=["-z", "nodlopen", "-z", "execstack", "-F", "x"]
        ),
        library(scratch_file(), "libibverbs.so.1", needed=["libc.so.6"], calls=["libc.so.6:f@GLIBC_9"]),
        *(library(scratch_file(), "libx.so.1", defines=entries, target=name) for name in ("i386", "aarch64")),
        *(
            program(scratch_file(), needed=["libx.so.1"], target=name)
            for name in ("x86_64", "musl", "aarch64")
        ),
        *(program(scratch_file(), interpreter=path) for path in ("/loop", "/usr/bin/app", "/", "relative")),
        program(scratch_file(), needed=["libnccl.so.2", "libcuda.so.1", "libstdc++.so.6"], pie=False),
        program(scratch_file(), options=["--no-dynamic-linker"]),
    ]
    return [file.read_bytes() for file in files] + [crafted.library(tags={1: 0, 14: 0}), b"\x7fELF"]


def _object(random):
    data = bytearray(random.choice(random.choice([_odd_objects(), _sample_files()[1]])))
    change = random.randrange(8) if len(data) > 64 else None
    if change == 0:  # relocatable, core or nonsense
        struct.pack_into("<H", data, 16, random.choice([0, 1, 2, 4, 0xFFFF]))
    elif change == 1:  # for no machine, MIPS, a GPU or one that is not known
        struct.pack_into("<H", data, 18, random.choice([0, 8, 190, 0xFFFF]))
    elif change == 2:
        del data[random.randrange(4, len(data)) :]
    elif change == 3:
        for _ in range(8):
            data[random.randrange(4, min(len(data), 2000))] = random.choice([0, 1, 255])
    return File(bytes(data), random.choice([0o755, 0o755, 0o644, 0, 0o4755]))


def _text(random):
    lines = random.choices(_LINES, k=random.randrange(6))
    return File("\n".join(lines).encode(errors="surrogateescape"), 0o755)


def _entry(random, path):
    name = path.rpartition("/")[2]
    somewhere = random.choice(_BINARIES + _sample_files()[0])
    odd = [Symlink(name), Symlink("."), Symlink("/"), Symlink("/absent"), Symlink(f"/{somewhere}")]
    odd += [
        Directory(),
        WHITEOUT,
        OPAQUE,
        Hardlink(random.choice(["usr/bin/python3.12", "absent"])),
        _text(random),
        _object(random),
    ]
    if random.random() < 0.35:
        return random.choice(odd)
    return _text(random) if path in _TEXTS or path.startswith("etc/") else _object(random)


def odd_image(random):
    """Return layers, and settings for `write_layout`."""
    base, env = faulty_sample()
    layers = [*base[: random.choice([0, 1, 3, 3, 3])], {"loop": Symlink("loop")}]
    for _ in range(random.randrange(1, 4)):
        paths = random.sample(_BINARIES, random.randrange(10)) + random.sample(_TEXTS, random.randrange(8))
        paths += random.sample(_sample_files()[0], random.randrange(3))
        # A layer cannot hold both a file and something below it.
        kept = [path for path in paths if not any(other.startswith(f"{path}/") for other in paths)]
        layers.append({path: _entry(random, path) for path in kept})
    given = {
        name: ":".join(random.choices(_WORDS, k=random.randrange(4))) for name in random.sample(_VARIABLES, 3)
    }
    return layers, {
        "env": env | given,
        "entrypoint": random.choice([None, ["/entry.sh"], ["/usr/bin/app"], random.choices(_WORDS, k=2)]),
        "cmd": random.choice([None, ["python3"], ["sh", "-c", random.choice(_LINES[:20])], [""]]),
        "workdir": random.choice([None, *_WORDS]),
        "platform": random.choice(["linux/amd64"] * 4 + ["linux/arm64", "windows/amd64", "/"]),
    }
