"""The search for order conflicts tries few orders. Trying all of them must find no more."""

import random
from itertools import permutations

import pytest

from imagelint.inspection import inspect_source
from tests.support.scene import SYSTEM, Scene

NAMES = ["liba.so.1", "libb.so.1", "libc2.so.1"]
DIRECTORIES = [SYSTEM, "/opt/one", "/opt/two"]


def random_scene(directory, seed):
    chance, scene = random.Random(seed), Scene(directory)

    def needs(names, versions):
        needed = chance.sample(names, chance.randint(min(len(names), 1), len(names)))
        calls = [
            f"{name}:{name[:4]}{version}@V{version}"
            for name in needed
            if (version := chance.choice([0, *versions]))
        ]
        return {"needed": needed, "calls": calls}

    offered = {}
    for place in DIRECTORIES:
        offered[place] = versions = chance.sample([1, 2, 3], 2)
        for position, name in enumerate(NAMES):
            if place == SYSTEM or chance.random() < 0.7:
                defines = [f"{name[:4]}{version}@@V{version}" for version in versions]
                search = {chance.choice(["rpath", "runpath"]): "$ORIGIN"} if chance.random() < 0.7 else {}
                scene.library(
                    f"{place}/{name}", defines=defines, **needs(NAMES[position + 1 :], versions), **search
                )
    for number in range(4):
        place = chance.choice(DIRECTORIES)
        search = {} if place == SYSTEM else {chance.choice(["rpath", "runpath"]): place}
        scene.module(f"m{number}", **needs(NAMES, offered[place]), **search)
    return scene


def victims(scene):
    """Return the modules that fail in some order: by our search, and by trying every order."""
    with inspect_source(scene.image(), {}) as inspection:
        (host,) = inspection.analysis.main.pythons
    everywhere = set()
    for order in permutations(load for load in host.loads if not load.failure):
        state = host.start
        for load in order:
            after = state.replay(load.state.opens)
            everywhere |= {load.subject.path} if after.failure else set()
            state = state if after.failure else after
    return {load.subject.path for load in host.conflicts}, everywhere


@pytest.mark.parametrize("seeds", [range(20), range(20, 40)], ids=str)
def test_pruning_finds_what_all_orders_find(tmp_path, seeds):
    results = {seed: victims(random_scene(tmp_path / str(seed), seed)) for seed in seeds}

    assert {seed: found for seed, (found, _) in results.items()} == {
        seed: real for seed, (_, real) in results.items()
    }
    assert 3 <= sum(bool(real) for _, real in results.values()) < len(results)


def test_rebuilds_that_a_loader_cannot_tell_apart_are_not_tried_in_pairs(tmp_path, monkeypatch):
    scene = Scene(tmp_path)
    for number in range(3):
        scene.library(f"/opt/{number}/liba.so", defines=["a"], options=[f"--build-id=0x0{number}"])
        scene.module(f"m{number}", needed=["liba.so"], runpath=f"/opt/{number}")
    tried = []
    monkeypatch.setattr("imagelint.analysis.orders._try_after", lambda *pair: tried.append(pair))

    with inspect_source(scene.image(), {}) as inspection:
        (host,) = inspection.analysis.main.pythons
        assert "liba.so" in inspection.analysis.inventory.duplicated

    assert [load.failure for load in host.loads] == [None] * 3
    assert not tried
