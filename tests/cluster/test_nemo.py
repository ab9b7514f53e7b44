"""The NeMo fault on real libraries, from the real tools' files to a repair under the real loader."""

import shutil

import pytest

from imagelint.image.sources import open_image
from sample_images.build import ensure
from tests.cluster.tools import QUICK, QUICK_LZO, as_sif, as_sqsh, cli, essence, run, scanned, unpacked
from tests.support.real_loader import replay


@pytest.fixture(scope="module")
def expected():
    return scanned(ensure("nemo-efa") / "oci", status=1)


@pytest.fixture
def work(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("form", ["sqsh", "sif"])
def test_the_fault_is_found_and_repaired(form, expected, work):
    layout, root = ensure("nemo-efa") / "oci", ensure("nemo-efa") / "root"
    source, fixed = work / f"nemo.{form}", work / f"fixed.{form}"
    as_sif(layout, source, *QUICK) if form == "sif" else as_sqsh(layout, root, source)
    report = scanned(source, status=1)
    assert essence(report) == essence(expected)
    assert (report["objects"], report["unchecked"]) == (expected["objects"], [])

    cli("fix", source, "--context", work / "context")
    if form == "sif":
        as_sif(work / "context/repair.def", fixed, *QUICK)
    else:
        env = {"TMPDIR": str(work), "ENROOT_SQUASH_OPTIONS": " ".join(QUICK_LZO)}
        run("sh", work / "context/repair.sh", fixed, env=env)

    witness = report["findings"][0]["witness"]
    with open_image(str(layout)) as image:
        env = image.env | witness["env"]

    def errors(root, requests):
        return [step.error for step in replay(root, witness["program"], env, requests) if step.error]

    assert "IBVERBS_PRIVATE_34" in errors(root, witness["dlopen"])[0]
    repaired = unpacked(fixed, work / "root")
    assert errors(repaired, witness["dlopen"]) == errors(repaired, witness["dlopen"][::-1]) == []
    assert scanned(fixed)["findings"] == []
