"""Healthy Python installations."""

from sample_images.installers import DIST_PACKAGES, conda, debian, fetch_wheels, pip, place_wheels
from sample_images.stage import Stage


def ml(stage: Stage) -> None:
    torch = "torch==2.14.1 torchvision==0.29.1"
    fetched = fetch_wheels(stage, torch)
    with stage.layer("COPY --from=wheels /install/nvidia* " + DIST_PACKAGES):
        place_wheels(stage, fetched, DIST_PACKAGES, pattern="nvidia*")
    with stage.layer(f"RUN python3 -m pip install {torch}"):
        place_wheels(stage, fetched, DIST_PACKAGES)
    pip(stage, "scipy pandas pyarrow scikit-learn opencv-python-headless transformers h5py mpi4py")
    stage.env(NVIDIA_VISIBLE_DEVICES="all", NVIDIA_DRIVER_CAPABILITIES="compute,utility")
    stage.cmd("python3")


def venv(stage: Stage) -> None:
    create = "python3 -m venv --system-site-packages /opt/venv"
    with stage.layer(f"RUN {create}"):
        stage.shell(create)
    stage.env(VIRTUAL_ENV="/opt/venv")
    stage.prepend_path("/opt/venv/bin")
    requirements = "lxml psycopg2-binary pyzmq pydantic uvloop msgpack"
    pip(stage, requirements, "/opt/venv/lib/python3.11/site-packages", "/opt/venv/bin/python")
    stage.cmd("python")


def wheels(stage: Stage) -> None:
    pip(
        stage,
        "jax jaxlib onnxruntime ray polars duckdb numba matplotlib pillow grpcio cryptography"
        " cupy-cuda12x lightgbm",
    )


def conda_mpi(stage: Stage) -> None:
    _conda_image(stage, "/opt/conda", "python=3.12 numpy mpi4py openmpi")


def conda_science(stage: Stage) -> None:
    specs = "python=3.12 gdal rasterio netcdf4 pytorch-cpu mpich mpi4py"
    _conda_image(stage, "/opt/conda/envs/science", specs)


def _conda_image(stage: Stage, prefix: str, specs: str) -> None:
    debian(stage, "ca-certificates openssh-client")
    conda(stage, prefix, specs)
    stage.env(LANG="C.UTF-8", CONDA_PREFIX=prefix)
    stage.prepend_path(f"{prefix}/bin")
    stage.cmd("python")
