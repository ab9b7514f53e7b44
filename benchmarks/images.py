"""The images to time: real ones from `sample_images`, and larger or odder ones made of their files."""

import shutil
import sys
import tarfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import sample_images
from benchmarks.layouts import Item, Layout, copied, folder, symlink, text_file
from sample_images.build import default_directory, ensure
from sample_images.installers import DIST_PACKAGES
from sample_images.recipes import RECIPES

SAMPLE = Path(sample_images.__file__).with_name("nemo-mini.tar")
SCALED = ("files", "layers", "duplicates")

_ENVIRONMENTS = 19
_SCIENCE = (
    "numpy* scipy*",
    "pandas* pyarrow*",
    "sklearn scikit_learn* h5py* mpi4py* PIL pillow* cuda*",
    "cv2 opencv* tokenizers* hf_xet* pydantic* safetensors* regex* yaml pyyaml*",
)


class NoRoom(Exception):
    """Something would fill the disk."""


def need_room(place: Path, gigabytes: float) -> None:
    reserve = 5  # for whatever else runs on the machine
    if gigabytes >= 1 and shutil.disk_usage(place).free < (gigabytes + reserve) * 1e9:
        raise NoRoom(f"not run: needs {gigabytes:.0f} GB")


def _packages(patterns: str, site: str, build: int) -> Iterator[Item]:
    for source in sorted((ensure("ml") / "root" / DIST_PACKAGES.lstrip("/")).iterdir()):
        if any(fnmatch(source.name, pattern) for pattern in patterns.split()):
            yield from copied(source, f"{site}/{source.name}", build)


def _nemo_sized(layout: Layout) -> None:
    """`ml`, with many virtual environments and prefixes that each have their own build of every library."""
    layout.borrow(ensure("ml") / "oci")
    rdma_core = ensure("nemo-efa") / "root/opt/rdma-core/build"
    for build in range(1, _ENVIRONMENTS + 1):
        home = f"/opt/envs/env{build}"
        site = f"{home}/lib/python3.11/site-packages"
        for patterns in _SCIENCE:
            layout.add(f"RUN {home}/bin/pip install {patterns}", _packages(patterns, site, build))
        rest = "nvidia* torch* triton*" if build == 1 else "transformers* sympy*" if build < 15 else "rich*"
        items = chain(
            _packages(rest, site, build),
            [text_file(f"{home}/pyvenv.cfg", "home = /usr/bin\nversion = 3.11.2\n")],
            [symlink(f"{home}/bin/python", "/usr/bin/python3")],
            copied(rdma_core, f"/opt/stacks/rdma{build}", build),
        )
        layout.add(f"RUN ./finish.sh {home}", items)
    _small_layer(layout)


def _small_layer(layout: Layout) -> None:
    layout.add("COPY . /app", (text_file(f"/app/step{n}.py", f"print({n})\n" * 500) for n in range(100)))


def _one_layer(layout: Layout) -> None:
    layout.add("COPY --from=ml / /", copied(ensure("ml") / "root", ""))


def _ml_changed(layout: Layout) -> None:
    layout.borrow(ensure("ml") / "oci")
    _small_layer(layout)


def _ml_fault(layout: Layout) -> None:
    layout.borrow(ensure("ml") / "oci")
    layout.borrow(ensure("nemo-efa") / "oci", slice(-1, None))
    # That layer's stand-in for NCCL would be a second fault beside torch's real one.
    binding = "/usr/local/lib/python3.11/dist-packages/.wh.nccl_binding.cpython-311-x86_64-linux-gnu.so"
    layout.add("RUN pip uninstall nccl-binding", [text_file(binding, "")])


def _sources(top: str, count: int) -> Iterator[Item]:
    for n in range(count):
        if n % 10 == 0:
            yield folder(f"{top}/part{n // 10}")
        yield text_file(f"{top}/part{n // 10}/unit{n}.py", f"from . import unit{n + 1}\n" * 20)


def _files(scale: int, layout: Layout) -> None:
    layout.borrow(ensure("hpc") / "oci")
    layout.add("COPY . /app", _sources("/app", 50_000 * scale))


def _layers(scale: int, layout: Layout) -> None:
    layout.borrow(ensure("hpc") / "oci")
    for n in range(100 * scale):
        layout.add(f"COPY step{n} /app/step{n}", _sources(f"/app/step{n}", 200))


def _duplicates(scale: int, layout: Layout) -> None:
    """Packages of one interpreter, each with a module that finds its own build of one soname."""
    layout.borrow(ensure("hpc") / "oci")
    site = ensure("ml") / "root" / DIST_PACKAGES.lstrip("/")
    files = [*site.glob("PIL/_imagingcms.*.so"), *site.glob("pillow.libs/liblcms2*")]

    def packages() -> Iterator[Item]:
        for build in range(1, 100 * scale + 1):
            home = f"{DIST_PACKAGES}/colour{build}"
            yield text_file(f"{home}/__init__.py", "")
            for file in files:
                yield from copied(file, f"{home}/{file.relative_to(site)}", build)

    layout.add("RUN pip install -r requirements.txt", packages())


class Generator(NamedTuple):
    steps: Callable[[Layout], None]
    settings_of: str
    gigabytes: float = 0  # of disk


GENERATORS = {
    "nemo-sized": Generator(_nemo_sized, "ml", 10),
    "one-layer": Generator(_one_layer, "ml", 4),
    "ml-changed": Generator(_ml_changed, "ml"),
    "ml-fault": Generator(_ml_fault, "nemo-efa"),
    **{
        f"{name}-x{scale}": Generator(partial(steps, scale), "hpc")
        for name, steps in zip(SCALED, (_files, _layers, _duplicates), strict=True)
        for scale in (1, 10)
    },
}


def layout_of(name: str, scratch: Path) -> Path:
    """Return an image's OCI layout. What takes long to build is kept beside the real images."""
    if name in RECIPES:
        return ensure(name) / "oci"
    if name == "sample":
        with tarfile.open(SAMPLE) as archive:
            archive.extractall(scratch / name, filter="data")
        return scratch / name
    steps, settings_of, gigabytes = GENERATORS[name]
    base = ensure(settings_of) / "oci"
    image = default_directory() / "generated" / name
    if not image.exists():
        unfinished = image.with_suffix(".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        need_room(base, gigabytes)
        print(f"generating {name}", file=sys.stderr)
        layout = Layout(unfinished, base)
        steps(layout)
        layout.finish()
        unfinished.rename(image)
    return image / "oci"
