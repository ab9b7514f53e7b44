"""Build real images from real packages: python -m sample_images.build NAME... [--dir DIR]"""

import argparse
import errno
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from sample_images.recipes import RECIPES
from sample_images.stage import Stage


def default_directory() -> Path:
    return Path(os.environ.get("IMAGELINT_TEST_IMAGES") or "~/.cache/imagelint-images").expanduser()


def ensure(name: str, directory: Path | None = None) -> Path:
    """Return the directory with an image's `oci` layout and `root`, building it if it is absent."""
    recipe = RECIPES[name]
    directory = (directory or default_directory()).resolve()
    image = directory / name
    if image.exists():
        return image

    if os.geteuid() != 0:
        raise PermissionError(errno.EPERM, "building an image needs another user", "root")
    base = ensure(recipe.base, directory) if recipe.base else None
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if image.exists():
            return image
        print(f"building {name}", file=sys.stderr)
        partial = directory / f".{name}.partial"
        _discard(partial)
        try:
            stage = Stage(partial)
            if base:
                stage.inherit(base)
            recipe.steps(stage)
            stage.finish({"org.opencontainers.image.ref.name": "latest"})
            shutil.rmtree(stage.scratch)
            partial.rename(image)
        finally:
            _discard(partial)
    return image


def _discard(partial: Path) -> None:
    # A killed mmdebstrap can leave the host's /dev mounted in the root, so stay on one file system.
    subprocess.run(["rm", "-rf", "--one-file-system", partial], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sample_images.build")
    parser.add_argument("names", nargs="+", choices=RECIPES, metavar="NAME", help="%(choices)s")
    parser.add_argument("--dir", type=Path, help=f"default: {default_directory()}")
    arguments = parser.parse_args()
    for name in arguments.names:
        try:
            print(ensure(name, arguments.dir), flush=True)
        except (OSError, subprocess.CalledProcessError) as error:
            parser.exit(2, f"cannot build {name}: {error}\n")


if __name__ == "__main__":
    main()
