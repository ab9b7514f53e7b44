"""Time imagelint beside the floor and its peers, and print the figures as Markdown."""

import argparse
import compileall
import os
import sys
import tempfile
from pathlib import Path

import imagelint
from benchmarks import rows
from benchmarks.bench import IMAGELINT, Bench
from benchmarks.images import GENERATORS
from benchmarks.report import HELP, render
from sample_images.build import default_directory
from sample_images.recipes import RECIPES

_SECTIONS = ("scans", "sources", "commands", "scaling")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)

    def names(flag: str, choices: list[str], default: str, purpose: str) -> None:
        text = f"{purpose}; of %(choices)s (default: {default})"
        parser.add_argument(
            flag, nargs="*", choices=choices, default=default.split(), metavar="NAME", help=text
        )

    images = "sample hpc ml vendor one-layer nemo-sized"
    names("--rows", [*_SECTIONS], " ".join(_SECTIONS), "the sections to run")
    names("--images", ["sample", *RECIPES, *GENERATORS], images, "the images to scan")
    names("--peers", [*rows.PEERS], " ".join(rows.PEERS), "what to run beside imagelint and the floor")
    names(
        "--unpack",
        ["sample", *RECIPES, *GENERATORS],
        "sample hpc ml vendor nemo-sized",
        "where syft and ldd run",
    )
    names("--sources-of", [*RECIPES], "hpc ml", "the images to read from each kind of source")
    names("--commands-on", ["nemo-efa", "ml-fault"], "nemo-efa ml-fault", "the images to run each command on")
    parser.add_argument("--jobs", type=int, default=2, help="workers (default: 2)")
    parser.add_argument("--repeat", type=int, default=5, help="runs of each command (default: 5)")
    parser.add_argument(
        "--patience", type=float, default=15, help="stop repeating after this many seconds (default: 15)"
    )
    return parser.parse_args()


def main() -> None:
    arguments = _arguments()
    load = os.getloadavg()[0]
    # Installing compiles a package's modules. A checkout may never have been compiled.
    compileall.compile_dir(Path(imagelint.__file__).parent, quiet=2)
    # Beside the images: that is a real disk, and blobs can be linked from there.
    default_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=default_directory()) as directory:
        bench = Bench(Path(directory), arguments.jobs, arguments.repeat, arguments.patience)
        try:
            for name in arguments.images if "scans" in arguments.rows else ():
                peers = [peer for peer in arguments.peers if peer == "trivy" or name in arguments.unpack]
                rows.scans(bench, name, peers)
            bench.time(HELP, [IMAGELINT, "--help"])
            for name in arguments.commands_on if "commands" in arguments.rows else ():
                rows.commands(bench, name)
            for name in arguments.sources_of if "sources" in arguments.rows else ():
                rows.sources(bench, name)
            if "scaling" in arguments.rows:
                rows.scaling(bench)
        finally:  # an interrupted run still shows what it has
            print(render(bench, load), end="")
    sys.exit(1 if bench.failed else 0)


if __name__ == "__main__":
    main()
