"""Faults rebuilt from real packages, each as a layer on `hpc`, and confirmed by its real loader."""

import shutil

import pytest

import imagelint
from sample_images.build import default_directory, ensure
from tests.mutation.specimen import Specimen
from tests.support import images
from tests.support.scene import SYSTEM, is_confirmed


def files(image, pattern, into):
    """Take matching files of another image, each under the name that the loader asks for."""
    root = ensure(image) / "root"
    return {f"{into}/{path.name}": path.read_bytes() for path in root.glob(pattern.lstrip("/"))}


def older_libstdcxx_on_the_path():
    return files("debian-11", f"{SYSTEM}/libstdc++.so.6", "opt/conda/lib"), {
        "LD_LIBRARY_PATH": "/opt/conda/lib"
    }


def older_verbs_in_an_earlier_conf_file():
    layer = files("debian-11", f"{SYSTEM}/libibverbs.so.1", "opt/ofed/lib")
    return layer | {"etc/ld.so.conf.d/ofed.conf": "/opt/ofed/lib\n", "etc/ld.so.cache": None}, {}


def libefa_of_another_release():
    (library,) = files("nemo-efa", "opt/rdma-core/build/lib/libefa.so.1", "").values()
    return {f"{SYSTEM[1:]}/libefa.so.1": library}, {}


def program_from_a_newer_build_stage():
    return files("glibc-2.41", "usr/bin/getent", "usr/local/bin"), {}


def library_from_an_arm64_download():
    return files("arm64", "usr/lib/aarch64-linux-gnu/libibverbs.so.1", SYSTEM[1:]), {}


def cleanup_that_removed_libfabric():
    return dict.fromkeys(files("hpc", f"{SYSTEM}/libfabric.so.*", SYSTEM[1:]), images.WHITEOUT), {}


@pytest.fixture(scope="module")
def specimen(tmp_path_factory):
    ensure("hpc")
    directory = default_directory() / f".{tmp_path_factory.mktemp('specimen').parent.name}-specimen"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    yield Specimen("hpc", directory)
    shutil.rmtree(directory)


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        (older_libstdcxx_on_the_path, "shadowed-library"),
        (older_verbs_in_an_earlier_conf_file, "shadowed-library"),
        (libefa_of_another_release, "missing-version"),
        (program_from_a_newer_build_stage, "missing-version"),
        (library_from_an_arm64_download, "wrong-architecture"),
        (cleanup_that_removed_libfabric, "deleted-library"),
    ],
)
def test_fault(specimen, tmp_path, fault, rule):
    specimen.restore()
    layer, env = fault()
    specimen.apply(images.layer_tar({path: entry for path, entry in layer.items() if entry is not None}))
    layer |= {"etc/ld.so.cache": specimen.ldconfig()} if "etc/ld.so.cache" in layer else {}
    layout = images.add_layer(specimen.original / "oci", tmp_path / "oci", layer, env=env)

    (finding,) = imagelint.scan(layout, cache_dir=specimen.root.parent / "cache").findings

    assert (finding.rule, finding.severity, finding.layer.number) == (rule, "error", 2)
    assert is_confirmed(specimen.root, finding.witness, specimen.env | env)


@pytest.mark.parametrize("name", ["hpc", "glibc-2.41", "arm64"])
def test_healthy_images_give_no_error(name):
    report = imagelint.scan(ensure(name) / "oci")
    assert report.objects > 100
    assert report.count("error") == 0
    assert len(report.findings) <= 5
