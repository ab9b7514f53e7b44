"""Replays what the fuzzers start from, and everything that they have found."""

from pathlib import Path

import pytest

from fuzz import seeds
from fuzz.targets import TARGETS

FINDS = sorted(Path(seeds.__file__).parent.glob("finds/*/*"))


@pytest.mark.parametrize("name", TARGETS)
def test_seeds(name):
    inputs = list(getattr(seeds, name)())
    assert inputs
    for data in inputs:
        TARGETS[name](data)


@pytest.mark.parametrize("find", FINDS, ids=lambda find: f"{find.parent.name}/{find.name}")
def test_finds(find):
    TARGETS[find.parent.name](find.read_bytes())
