"""One cause is one finding, with the witness that is easiest to replay."""

import pytest

from tests.support.scene import SYSTEM, TAG, Scene, is_confirmed


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_a_library_without_versions_lacks_another_symbol_for_each_user(scene):
    scene.library(f"{SYSTEM}/libq.so.1", defines=["unrelated"])
    for name in ("one", "two"):
        scene.module(name, needed=["libq.so.1"], calls=[f"{name}_function"])
    assert scene.findings() == [("missing-symbol", "error")]


def test_the_same_libraries_are_missed_in_another_order(scene):
    scene.module("one", needed=["liba.so", "libb.so"])
    scene.module("two", needed=["libb.so", "liba.so"])
    assert scene.findings() == [("missing-library", "error")]


def test_no_backend_of_a_module_loads(scene):
    for backend in ("a", "b"):
        scene.module("pkg.core", tag=f".{backend}{TAG}", needed=[f"lib{backend}.so"])
    assert scene.findings() == [("missing-library", "error")]


def test_a_witness_does_without_the_driver_if_it_can(scene):
    scene.library(f"{SYSTEM}/libq.so.1")
    scene.program("/usr/bin/a", needed=["libcuda.so.1", "libgone.so.1"])
    scene.program("/usr/bin/b", needed=["libq.so.1", "libgone.so.1"])
    (finding,) = scene.scan().findings
    assert is_confirmed(scene.root, finding.witness, scene.env)
