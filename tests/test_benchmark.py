"""The benchmark runs and measures. How fast anything is, is not judged here."""

import sys
from pathlib import Path

from tests.support.servers import run


def test_it_runs_on_the_sample(tmp_path):
    options = ["--rows", "scans", "--images", "sample", "--peers", "--repeat", "1"]
    report = run(
        *(sys.executable, "-m", "benchmarks.run", *options),
        env={"IMAGELINT_TEST_IMAGES": str(tmp_path)},
        cwd=Path(__file__).parent.parent,
    ).stdout
    lines = [line.strip("| ").split(" | ") for line in report.splitlines()]
    scans = {cells[1]: cells[2:] for cells in lines if cells[0] == "sample" and len(cells) == 9}
    assert list(scans) == ["floor", "imagelint, cold", "imagelint, cached"]
    wall, cpu, memory = map(float, scans["imagelint, cold"][:3])
    assert min(wall, cpu, memory) > 0
    verdicts = {cells[0]: cells[-1] for cells in lines}
    assert verdicts["The sample, cold"] in ("met", "**missed**")
    assert verdicts["Memory on `ml`"] == "not measured"
    assert not list(tmp_path.iterdir())
