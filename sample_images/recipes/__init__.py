"""Every image that `sample_images.build` knows, by name."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sample_images.recipes import bases, nemo, python, runtimes, vendor
from sample_images.stage import Stage


class Recipe(NamedTuple):
    steps: Callable[[Stage], None]
    base: str | None = None


RECIPES = {
    "hpc": Recipe(bases.hpc),
    "nemo-efa": Recipe(nemo.nemo_efa, "hpc"),
    "nemo-efa-dmah": Recipe(partial(nemo.nemo_efa, flags=["-DUSE_DMAH"]), "hpc"),
    "nemo-efa-renamed": Recipe(
        partial(nemo.nemo_efa, home="/srv/third_party/verbs/out", module="moe_dispatch"), "hpc"
    ),
    "glibc-2.41": Recipe(bases.glibc_2_41),
    "debian-11": Recipe(bases.debian_11),
    "arm64": Recipe(bases.arm64),
    "musl": Recipe(bases.musl),
    "python": Recipe(bases.debian_python),
    "ml": Recipe(python.ml, "hpc"),
    "venv": Recipe(python.venv, "python"),
    "wheels": Recipe(python.wheels, "python"),
    "conda-mpi": Recipe(python.conda_mpi),
    "conda-science": Recipe(python.conda_science),
    "jdk-node": Recipe(runtimes.jdk_node),
    "postgres": Recipe(runtimes.postgres),
    "toolchain": Recipe(runtimes.toolchain),
    "r-php": Recipe(runtimes.r_php),
    "media": Recipe(runtimes.media),
    "vendor": Recipe(vendor.vendor, "hpc"),
}
