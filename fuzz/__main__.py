"""Fuzz one parser with atheris, under caps on time and memory.

A find stops the run and is saved in fuzz/finds/TARGET/, where the tests replay it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["imagelint"]):
    from fuzz import seeds
    from fuzz.targets import TARGETS

SECONDS_FOR_ONE_INPUT = 20
MEGABYTES = 1024
LONGEST_INPUT = {"reference": 1024, "ldcache": 8192, "elf": 8192, "layers": 16384}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--corpus", type=Path, help="keep the corpus here, to go on from it next time")
    arguments = parser.parse_args()
    name = arguments.target

    # libFuzzer ends the process itself, so nothing here could remove a directory afterwards.
    corpus = arguments.corpus or Path(tempfile.mkdtemp(prefix=f"imagelint-fuzz-{name}-"))
    finds = Path(__file__).parent / "finds" / name
    for directory in (corpus, finds):
        directory.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(getattr(seeds, name)()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": arguments.seconds,
        "timeout": SECONDS_FOR_ONE_INPUT,
        "rss_limit_mb": MEGABYTES,
        "max_len": LONGEST_INPUT[name],
        "artifact_prefix": f"{finds}/",
        "print_final_stats": 1,
    }
    words = [f"-{flag}={value}" for flag, value in flags.items()]
    atheris.Setup([sys.argv[0], *words, str(corpus)], TARGETS[name])
    atheris.Fuzz()


main()
