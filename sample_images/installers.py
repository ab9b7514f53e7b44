"""Put real packages into a stage, through the host's own clients and their configured sources."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from sample_images.stage import Stage, run

SYSTEM_LIB = "/usr/lib/x86_64-linux-gnu"
DIST_PACKAGES = "/usr/local/lib/python3.11/dist-packages"
C_SOURCES = Path(__file__).parent / "c"
SCRIPTS = Path(__file__).parent / "scripts"


def debian(
    stage: Stage,
    packages: str,
    *,
    suite: str = "bookworm",
    variant: str = "minbase",
    arch: str = "amd64",
) -> None:
    """Make the first layer: a Debian root with the given packages."""
    options = [f"--variant={variant}", f"--arch={arch}", f"--include={','.join(packages.split())}"]
    stage.config["architecture"] = arch
    with stage.layer(f"mmdebstrap {' '.join(options)} {suite}"):
        run("mmdebstrap", "--quiet", *options, suite, stage.root)
        # A runtime supplies these, and the host's own do not belong in an image.
        shutil.rmtree(stage.path("/dev"), ignore_errors=True)
        for name in ("/etc/hostname", "/etc/resolv.conf"):
            stage.write(name, "")
        for name in ("/dev", "/proc", "/sys", "/tmp"):
            stage.path(name).mkdir(exist_ok=True)


def run_pip(command: str, requirements: str, *options: str | Path) -> None:
    """Run the host's pip, choosing wheels for the images' Python."""
    select = ("--quiet", "--python-version=3.11", "--only-binary=:all:")
    run(sys.executable, "-m", "pip", command, *select, *options, *requirements.split())


def fetch_wheels(stage: Stage, requirements: str, *options: str) -> Path:
    """Install wheels into a new scratch directory."""
    target = Path(tempfile.mkdtemp(dir=stage.scratch))
    run_pip("install", requirements, "--no-warn-conflicts", "--target", target, *options)
    return target


def place_wheels(
    stage: Stage, fetched: Path, site: str, python: str = "/usr/bin/python3", pattern: str = "*"
) -> None:
    """Move fetched wheels into `site`, and their programs into the bin directory of its prefix."""
    for entry in fetched.glob(pattern):
        if entry.name == "bin":
            for program in entry.iterdir():
                text = re.sub(rb"\A#!.*python.*", f"#!{python}".encode(), program.read_bytes())
                program.write_bytes(text)
                program.rename(stage.path(f"{site.partition('/lib/')[0]}/bin/{program.name}"))
        elif not (destination := stage.path(f"{site}/{entry.name}")).exists():
            entry.rename(destination)


def pip(stage: Stage, requirements: str, site: str = DIST_PACKAGES, python: str = "/usr/bin/python3") -> None:
    """Add a layer of wheels."""
    with stage.layer(f"RUN {python} -m pip install {requirements}"):
        place_wheels(stage, fetch_wheels(stage, requirements), site, python)


def fetch_conda(directory: Path, prefix: str, specs: str) -> None:
    """Create a conda-forge environment in `directory` that will work at `prefix`."""
    create = ("micromamba", "create", "--quiet", "--yes", "--always-copy")
    channel = ("--override-channels", "--channel", "conda-forge")
    run(*create, *channel, "--prefix", directory, "--relocate-prefix", prefix, *specs.split())


def conda(stage: Stage, prefix: str, specs: str) -> None:
    """Add a layer with a conda-forge environment."""
    with stage.layer(f"RUN micromamba create -y -p {prefix} -c conda-forge {specs}"):
        fetch_conda(stage.path(prefix), prefix, specs)


def install_script(stage: Stage, name: str, path: str) -> None:
    """Add a layer with one file of `scripts/`."""
    with stage.layer(f"COPY {name} {path}"):
        stage.write(path, (SCRIPTS / name).read_text(), 0o755)


def compile_c(output: Path, source: str, *options: str | Path, compiler: str = "gcc") -> None:
    """Build one file of `c/`. Every library that is named becomes a dependency."""
    common = ("-Os", "-fPIC", "-s", "-Wall", "-Werror", "-Wl,--no-as-needed,--enable-new-dtags")
    run(compiler, *common, "-o", output, C_SOURCES / source, *options)
