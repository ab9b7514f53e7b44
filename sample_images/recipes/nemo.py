"""The NeMo 26.02 fault, rebuilt on Debian's rdma-core 44 and conda-forge's rdma-core 60."""

from collections.abc import Sequence
from pathlib import Path

from sample_images.installers import DIST_PACKAGES, SYSTEM_LIB, compile_c, fetch_conda
from sample_images.stage import Stage, run

# None of these exists: a runtime creates or mounts them.
LD_LIBRARY_PATH = "/usr/local/cuda/compat/lib:/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
OFI_PLUGIN = "/opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so"
HPCX_PLUGIN = "/opt/hpcx/nccl_rdma_sharp_plugin/lib/libnccl-net.so"

_MODULE_SUFFIX = ".cpython-311-x86_64-linux-gnu.so"
_RDMA_CORE_FILES = (
    *(f"lib/lib{name}*" for name in ("ibverbs", "efa", "mlx4", "mlx5", "mana", "hns", "rdmacm")),
    *("bin/ibv_*", "bin/rdma_*", "bin/rping"),
    *("include/infiniband", "include/rdma", "etc/libibverbs.d"),
)


def nemo_efa(
    stage: Stage,
    home: str = "/opt/rdma-core/build",
    module: str = "hybrid_ep_cpp",
    flags: Sequence[str] = (),
) -> None:
    system = stage.path(SYSTEM_LIB)
    with stage.layer(f"RUN ./install-nccl.sh && ./build-deepep.sh --rdma-core {home} && ldconfig"):
        _second_rdma_core(stage, home)
        compile_c(
            stage.path(f"{DIST_PACKAGES}/{module}{_MODULE_SUFFIX}"),
            "verbs_module.c",
            *("-shared", f"-DMODULE={module}", *flags, f"-Wl,-rpath,{home}/lib"),
            *(f"-L{stage.path(home)}/lib", "-lmlx5", "-libverbs"),
        )

        nccl = system / "libnccl.so.2.28.9"
        compile_c(nccl, "nccl.c", "-shared", "-Wl,-soname,libnccl.so.2")
        binding = stage.path(f"{DIST_PACKAGES}/nccl_binding{_MODULE_SUFFIX}")
        compile_c(binding, "nccl_module.c", "-shared", nccl)

        _plugin(stage, HPCX_PLUGIN)
        _plugin(stage, OFI_PLUGIN, "-DUSE_LIBFABRIC", system / "libfabric.so.1")
        register_plugins(stage)
        stage.shell("ldconfig")
    stage.env(LD_LIBRARY_PATH=LD_LIBRARY_PATH, RDMA_CORE_HOME=home)


def register_plugins(stage: Stage) -> None:
    for name, plugin in (("hpcx", HPCX_PLUGIN), ("aws-ofi-nccl", OFI_PLUGIN)):
        stage.write(f"/etc/ld.so.conf.d/{name}.conf", f"{Path(plugin).parent}\n")


def _plugin(stage: Stage, path: str, *options: str | Path) -> None:
    soname = f"-Wl,-soname,{Path(path).name}"
    compile_c(stage.path(path), "net_plugin.c", "-shared", soname, *options)


def _second_rdma_core(stage: Stage, home: str) -> None:
    fetched = stage.scratch / "rdma-core"
    fetch_conda(fetched, home, "rdma-core=60")
    for pattern in _RDMA_CORE_FILES:
        for path in fetched.glob(pattern):
            run("cp", "--archive", path, stage.path(f"{home}/{path.relative_to(fetched)}"))
