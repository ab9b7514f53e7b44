"""`--baseline` and `diff`."""

import json
from pathlib import Path

import pytest

from sample_images.build import ensure
from tests.support import small


@pytest.fixture
def broken():
    return small.image(
        Path("broken"), small.program("/opt/app-1.2/bin/app"), env={"PATH": "/opt/app-1.2/bin"}
    )


def test_a_report_or_an_image_excuses_what_it_has(run, report, broken):
    run(1, "scan", broken, "--format", "json=first.json")
    run(0, "scan", broken, "--baseline", "first.json", "--format", "json=second")
    Path("powershell").write_text(Path("first.json").read_text(), "utf-16", newline="\r\n")
    newer = small.image(
        Path("newer"), small.program("/opt/app-1.3/bin/app"), env={"PATH": "/opt/app-1.3/bin"}
    )
    for baseline in (broken, "first.json", "second", "powershell"):
        image = report(0, "scan", newer, "--baseline", baseline)
        assert image["findings"] == [] and [item["rule"] for item in image["inherited"]] == [
            "missing-library"
        ]


def test_an_old_cause_with_a_new_victim_counts(report):
    old = small.image(Path("old"), small.program())
    new = small.image(Path("new"), small.program(), small.program("/usr/bin/mine"))
    (finding,) = report(1, "scan", new, "--baseline", old)["findings"]
    assert finding["newly_affected"] == ["/usr/bin/mine"]


def test_a_finding_that_became_more_severe_counts(run, report, broken):
    off_path = small.image(Path("off"), small.program("/opt/app-1.2/bin/app"))
    (finding,) = report(1, "scan", broken, "--baseline", off_path, "--notes")["findings"]
    assert "only a note" in finding["counts_because"]


def test_one_image_of_a_report_does_not_excuse_another(run, broken):
    other = small.image(Path("other"), small.library())
    run(1, "scan", broken, other, "--format", "json=both.json")
    run(0, "scan", broken, other, "--baseline", "both.json")
    small.image(other, small.program("/opt/app-1.2/bin/app"), env={"PATH": "/opt/app-1.2/bin"})
    run(1, "scan", other, "--baseline", "both.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "empty"),
        ('{"schema": 1, "images": [{"sou', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"version": "2.1.0", "runs": []}', "not a report"),
        ('{"schema": 1, "images": []}', "no image"),
        ('{"schema": 2, "images": []}', "schema is 2"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_damaged_baseline_is_not_a_pass(run, broken, content, cause):
    if content is not None:
        Path("old.json").write_text(content)
    result = run(2, "scan", broken, "--baseline", "old.json", "--fail-on", "never")
    assert "baseline old.json" in result.stderr and cause in result.stderr


def diff(run, status, old, new):
    return json.loads(run(status, "diff", old, new, "--format", "json").stdout)


def test_diff_shows_the_regression_between_two_releases(run):
    result = diff(run, 1, ensure("hpc") / "oci", ensure("nemo-efa") / "oci")
    assert [item["rule"] for item in result["gained"]] == ["load-order-conflict"] and not result["lost"]
    (verbs,) = (item for item in result["libraries"] if item["name"] == "libibverbs.so.1")
    assert (verbs["old"]["version"], verbs["new"]["version"]) == ("rdma-core 44.0", "rdma-core 60.0")
    assert verbs["layer"]["number"] == 2 and "hybrid_ep_cpp" in verbs["users"][0]


def test_diff_shows_what_was_lost_and_harmless_changes(run):
    base = small.library(), small.program()
    old = small.image(Path("old"), *base, small.program("/usr/bin/bad", "libgone.so"))
    new = small.image(Path("new"), *base, small.library("/opt/lib"), env={"LD_LIBRARY_PATH": "/opt/lib"})
    result = diff(run, 0, old, new)
    (change,) = result["libraries"]
    assert (change["new"]["path"], change["users"], change["layer"]["number"]) == (
        "/opt/lib/libx.so.1",
        ["/usr/bin/app"],
        4,
    )
    assert [item["rule"] for item in result["lost"]] == ["missing-library"]
    assert "+ /opt/lib/libx.so.1 [LD_LIBRARY_PATH]" in run(0, "diff", old, new).stdout
    same = diff(run, 0, old, old)
    assert same["libraries"] == same["gained"] == same["lost"] == [] and len(same["unchanged"]) == 1
