"""Small roots: the base of other images, and one for each further loader."""

from sample_images.installers import debian
from sample_images.stage import Stage


def hpc(stage: Stage) -> None:
    debian(
        stage,
        "python3 ibverbs-providers libfabric1 libfabric-bin ibverbs-utils libucx0 openmpi-bin python3-mpi4py",
    )
    stage.cmd("/bin/bash")


def glibc_2_41(stage: Stage) -> None:
    # base-files brings the /lib and /lib64 links.
    debian(stage, "libc6 base-files", suite="trixie", variant="extract")


def arm64(stage: Stage) -> None:
    debian(stage, "libc6 ibverbs-utils", variant="extract", arch="arm64")
    stage.cmd("ibv_devinfo")
