"""Healthy Python installations."""

from sample_images.installers import DIST_PACKAGES, fetch_wheels, pip, place_wheels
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
