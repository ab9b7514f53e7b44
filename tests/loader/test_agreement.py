"""A quick part of what `python -m tests.loader.agreement` runs in full."""

import pytest

from sample_images.build import ensure
from tests.loader import judge
from tests.loader.agreement import check_graphs


@pytest.mark.parametrize("system", judge.SYSTEMS)
def test_random_graphs(system):
    reached, differences = check_graphs(system, range(25))
    assert differences == []
    outcomes = {"loads", "missing-library", "missing-symbol", "unloadable"}
    outcomes |= set() if system == "musl" else {"missing-version"}
    assert outcomes <= {key.removeprefix("dlopen: ") for key in reached}


def test_every_program_of_a_real_image():
    count, differences = judge.program_differences(ensure("hpc") / "root")
    assert differences == []
    assert count > 300


@pytest.mark.parametrize("image", ["hpc", "nemo-efa", "glibc-2.41", "arm64"])
def test_the_cache_of_a_real_image(image):
    model, real = judge.caches_of_image(ensure(image) / "root")
    assert model == real
    assert len(real) > 10
