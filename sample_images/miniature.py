"""Build nemo-mini.tar from the sources in c/: python -m sample_images.miniature [ARCHIVE]"""

import argparse
import json
import os
import tempfile
from pathlib import Path, PurePosixPath

from sample_images.installers import SYSTEM_LIB, compile_c
from sample_images.recipes.nemo import HPCX_PLUGIN, LD_LIBRARY_PATH, OFI_PLUGIN, register_plugins
from sample_images.stage import Stage, blob_name, read_manifest, run

ARCHIVE = Path(__file__).with_name("nemo-mini.tar")

_TIMESTAMP = 1_769_904_000  # 2026-02-01
_HOME = "/opt/rdma-core/build"
_LIBC = f"{SYSTEM_LIB}/libc.so.6"
_MODULE = "/usr/local/lib/python3.12/dist-packages/{}.cpython-312-x86_64-linux-gnu.so"


def _binary(stage: Stage, path: str, source: str, *options: str, needs: str = "", versions: str = "") -> None:
    """Compile `source` to `path`. It links the image's own files in `needs`, and nothing else."""
    if versions:
        (script := stage.scratch / "versions.map").write_text(versions)
        options += (f"-Wl,--version-script={script}",)
    bare = ("-nostdlib", "-ffreestanding", "-fno-stack-protector", "-Wl,--build-id=none")
    indirect = f"-Wl,-rpath-link,{stage.path(SYSTEM_LIB)}"
    libraries = [stage.path(name) for name in needs.split()]
    compile_c(stage.path(path), source, *bare, indirect, *options, *libraries)


def _library(stage: Stage, path: str, source: str, *options: str, needs: str, versions: str = "") -> None:
    """Compile a library. A name such as libx.so.1.2 gets the soname libx.so.1, and its links."""
    file = PurePosixPath(path)
    stem, suffix, version = file.name.partition(".so.")
    soname = stem + suffix + version.partition(".")[0]
    _binary(stage, path, source, "-shared", f"-Wl,-soname,{soname}", *options, needs=needs, versions=versions)
    if soname != file.name:
        stage.link(f"{file.parent}/{soname}", file.name)
        stage.link(f"{file.parent}/{stem}.so", soname)


def _base(stage: Stage) -> None:
    stage.link("/lib", "usr/lib")
    stage.link("/lib64", "usr/lib64")
    stage.link("/bin", "usr/bin")
    stage.write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
    stage.write("/etc/ld.so.conf.d/x86_64-linux-gnu.conf", f"/lib/x86_64-linux-gnu\n{SYSTEM_LIB}\n")

    loader = f"{SYSTEM_LIB}/ld-linux-x86-64.so.2"
    _library(stage, loader, "mini/loader.c", "-Wl,--entry=_start", needs="")
    stage.link("/usr/lib64/ld-linux-x86-64.so.2", "../lib/x86_64-linux-gnu/ld-linux-x86-64.so.2")
    # The versions are glibc's own, so that a real libc can take this one's place.
    versions = "GLIBC_2.2.5 { *; }; GLIBC_2.34 { dlopen; dlsym; dlerror; };"
    _library(stage, _LIBC, "mini/libc.c", needs=loader, versions=versions)

    _binary(stage, "/usr/bin/python3.12", "mini/python.c", "-pie", "-rdynamic", needs=_LIBC)
    stage.link("/usr/bin/python3", "python3.12")
    stage.write("/usr/lib/python3.12/os.py", '"""Marks the standard library\'s directory."""\n')


def _rdma_core(stage: Stage, lib: str, bin_: str, release: int, *options: str) -> None:
    abi, verbs_file, efa_file = {56: (34, "1.14", "1.3"), 60: (59, "1.15", "1.4")}[release]
    versions = "IBVERBS_1.1 { global: ibv_get_device_list; ibv_open_device; local: *; };"
    if release == 60:
        versions += "IBVERBS_1.15 { ibv_alloc_dmah; };"
    versions += f"IBVERBS_PRIVATE_{abi} {{ ibv_cmd_query_device_any; }};"
    verbs = f"{lib}/libibverbs.so.{verbs_file}.{release}.0"
    _library(stage, verbs, "mini/rdma.c", "-DIBVERBS", needs=_LIBC, versions=versions)

    needs = f"{verbs} {_LIBC}"
    for name, number, node in (("efa", efa_file, "EFA_1.1"), ("mlx5", "1.25", "MLX5_1.8")):
        path = f"{lib}/lib{name}.so.{number}.{release}.0"
        part = f"-D{name.upper()}"
        _library(stage, path, "mini/rdma.c", part, *options, needs=needs, versions=f"{node} {{ *; }};")
    _binary(stage, f"{bin_}/ibv_devinfo", "mini/rdma.c", "-pie", "-DDEVINFO", *options, needs=needs)


def _network_stack(stage: Stage) -> None:
    _rdma_core(stage, SYSTEM_LIB, "/usr/bin", 56)
    fabric = "/opt/amazon/efa/lib/libfabric.so.1.29.1"
    needs = f"{SYSTEM_LIB}/libefa.so.1 {SYSTEM_LIB}/libibverbs.so.1 {_LIBC}"
    _library(stage, fabric, "mini/rdma.c", "-DFABRIC", needs=needs, versions="FABRIC_1.0 { *; };")
    stage.write("/etc/ld.so.conf.d/000_efa.conf", "/opt/amazon/efa/lib\n")

    nccl = f"{SYSTEM_LIB}/libnccl.so.2.28.9"
    _library(stage, nccl, "nccl.c", needs=_LIBC)
    _binary(stage, _MODULE.format("nccl_binding"), "nccl_module.c", "-shared", needs=f"{nccl} {_LIBC}")
    _library(stage, HPCX_PLUGIN, "net_plugin.c", needs=_LIBC)
    _library(stage, OFI_PLUGIN, "net_plugin.c", "-DUSE_LIBFABRIC", needs=f"{fabric} {_LIBC}")
    register_plugins(stage)
    run("/sbin/ldconfig", "-r", stage.root)


def _deep_ep(stage: Stage) -> None:
    runpath = f"-Wl,-rpath,{_HOME}/lib"
    _rdma_core(stage, f"{_HOME}/lib", f"{_HOME}/bin", 60, runpath)
    options = ("-shared", "-DMODULE=hybrid_ep_cpp", runpath)
    needs = f"{_HOME}/lib/libmlx5.so.1 {_HOME}/lib/libibverbs.so.1 {_LIBC}"
    _binary(stage, _MODULE.format("hybrid_ep_cpp"), "verbs_module.c", *options, needs=needs)


def build(archive: Path) -> None:
    """Write the miniature. One compiler, ldconfig and pigz always give the same bytes."""
    with tempfile.TemporaryDirectory() as directory:
        stage = Stage(Path(directory).resolve(), _TIMESTAMP)
        with stage.layer("ADD rootfs.tar /"):
            _base(stage)
        with stage.layer("RUN ./install-network-stack.sh rdma-core=56 nccl hpcx efa && ldconfig"):
            _network_stack(stage)
        stage.env(LD_LIBRARY_PATH=LD_LIBRARY_PATH)
        stage.env(RDMA_CORE_HOME=_HOME)
        with stage.layer(
            "RUN cd /opt/rdma-core && git checkout v60.0 && ./build.sh && pip install /opt/DeepEP"
        ):
            _deep_ep(stage)
        stage.cmd("python3")
        stage.finish(
            {"io.containerd.image.name": "localhost/nemo-mini:1", "org.opencontainers.image.ref.name": "1"}
        )

        # With manifest.json the OCI archive is also what `docker save` writes.
        manifest = read_manifest(stage.layout)
        saved = {
            "Config": blob_name(manifest["config"]),
            "RepoTags": ["localhost/nemo-mini:1"],
            "Layers": [blob_name(layer) for layer in manifest["layers"]],
        }
        (stage.layout / "manifest.json").write_text(json.dumps([saved]))
        fixed = ("--sort=name", f"--mtime=@{_TIMESTAMP}", "--owner=0", "--group=0", "--numeric-owner")
        members = sorted(os.listdir(stage.layout))
        run(
            "tar", "--create", "--format=ustar", *fixed, "-f", archive.resolve(), "-C", stage.layout, *members
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m sample_images.miniature")
    parser.add_argument("archive", nargs="?", type=Path, default=ARCHIVE)
    os.umask(0o022)
    build(parser.parse_args().archive)
