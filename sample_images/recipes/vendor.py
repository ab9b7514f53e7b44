"""A healthy image with a GPU vendor's clutter: profilers, stubs, caches and build trees."""

import shutil

from sample_images.installers import compile_c, conda, install_script, pip, run_pip
from sample_images.recipes.nemo import LD_LIBRARY_PATH
from sample_images.stage import Stage

_TOOLKIT = "/opt/nvidia/toolkit"
_CUDA = "/usr/local/cuda"


def vendor(stage: Stage) -> None:
    _cuda_tools(stage)
    _uv_environment(stage)
    _build_tree(stage)
    with stage.layer("COPY entrypoint.d/ /opt/nvidia/entrypoint.d/"):
        stage.write("/opt/nvidia/entrypoint.d/10-banner.txt", "== Sample vendor image ==\n")
        check = "ldconfig -p | grep -q libcuda.so.1 || echo 'No GPU driver was found.'\n"
        stage.write("/opt/nvidia/entrypoint.d/50-driver-check.sh", check)
    install_script(stage, "vendor-entrypoint.sh", "/opt/nvidia/nvidia_entrypoint.sh")
    stage.env(BASH_ENV="/etc/bash.bashrc")
    stage.entrypoint("/opt/nvidia/nvidia_entrypoint.sh")


def _cuda_tools(stage: Stage) -> None:
    tools = "nsight-compute cuda-gdb cuda-nvprof cuda-sanitizer-api"
    conda(stage, _TOOLKIT, f"{tools} cuda-cudart cuda-driver-dev cuda-nvml-dev cuda-version=12.9")
    with stage.layer(f"RUN ./link-toolkit.sh {_TOOLKIT} {_CUDA} && ldconfig"):
        stage.link(f"{_CUDA}/lib64", f"{_TOOLKIT}/targets/x86_64-linux/lib")
        for program in ("ncu", "cuda-gdb", "nvprof", "compute-sanitizer"):
            stage.link(f"{_CUDA}/bin/{program}", f"{_TOOLKIT}/bin/{program}")
        stage.write("/etc/ld.so.conf.d/000_cuda.conf", f"{_CUDA}/lib64\n")
        stage.write("/etc/ld.so.conf.d/nvidia.conf", "/usr/local/nvidia/lib\n/usr/local/nvidia/lib64\n")
        # Away from its environment, the profiler's GUI lacks its X11 libraries, as in vendors' images.
        stage.shell(f"cp -a {_TOOLKIT}/nsight-compute* /opt/nvidia/ && ldconfig")
    stage.prepend_path(f"/usr/local/nvidia/bin:{_CUDA}/bin")
    stage.env(LD_LIBRARY_PATH=LD_LIBRARY_PATH, LIBRARY_PATH=f"{_CUDA}/lib64/stubs")
    stage.env(NVIDIA_VISIBLE_DEVICES="all", NVIDIA_DRIVER_CAPABILITIES="compute,utility,video")


def _uv_environment(stage: Stage) -> None:
    pip(stage, "uv numpy")
    wheels = "scipy pillow pyzmq safetensors h5py"
    with stage.layer(f"RUN uv venv --system-site-packages /opt/venv && uv pip install {wheels}"):
        run_pip("download", wheels, "--dest", stage.path("/wheels"))
        stage.shell(
            "uv venv -q --system-site-packages /opt/venv; export VIRTUAL_ENV=/opt/venv;"
            f"uv pip install -q --no-index --find-links /wheels {wheels};"
            "uv pip uninstall -q h5py"  # It stays in the cache.
        )
        shutil.rmtree(stage.path("/wheels"))
    stage.env(VIRTUAL_ENV="/opt/venv")
    stage.prepend_path("/opt/venv/bin")


def _build_tree(stage: Stage) -> None:
    with stage.layer("RUN cmake -B /tmp/build && cmake --build /tmp/build && mv /tmp/build /workspace/"):
        library = stage.path("/workspace/build/lib/libgreeting.so.1")
        compile_c(stage.path("/workspace/build/CMakeFiles/greeting.c.o"), "greeting.c", "-c")
        compile_c(library, "greeting.c", "-shared", f"-Wl,-soname,{library.name}")
        # The tree was moved, so this program's search path leads nowhere.
        compile_c(stage.path("/workspace/build/bin/hello"), "hello.c", library, "-Wl,-rpath,/tmp/build/lib")
