import random

import pytest

import imagelint
from imagelint.cli.outputs import FORMATS
from imagelint.findings import Report
from imagelint.report.formats import render
from tests.robustness.odd_images import odd_image
from tests.support.images import write_layout


@pytest.mark.parametrize("seed", range(60))
def test_any_legal_image_gets_a_report(seed, tmp_path):
    chance = random.Random(seed)
    layers, settings = odd_image(chance)
    report = imagelint.scan(
        write_layout(tmp_path, layers, compression=None, **settings),
        notes=True,
        cache=False,
        policies=chance.choice([(), (), ("aws-efa",)]),
        runtime=chance.choice([None, None, "pyxis", "apptainer", "kubernetes"]),
    )
    for name in FORMATS:
        assert "\x1b" not in render(name, Report(images=[report]))
