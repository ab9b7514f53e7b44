import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

import imagelint
from tests.support import small

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def image(tmp_path):
    """Two programs lack libx, and one lacks liby."""
    layer = (
        small.program("/usr/bin/a") | small.program("/usr/bin/b") | small.program("/usr/bin/c", "liby.so.1")
    )
    return small.image(tmp_path / "image", layer)


def configure(text, name=".imagelint.toml"):
    Path(name).write_bytes(text.encode())


@pytest.mark.parametrize(
    ("conditions", "ignored"),
    [
        ('rule = "missing-library"', 2),
        ('rule = "static-tls"', 0),
        ('path = "/usr/bin/"', 2),
        ('path = "bin/c"', 1),
        ('path = "/usr/bin/a"', 0),
        ('path = "/usr/bin/[ab]"', 1),
        ('path = "/usr/bi"', 0),
        ('rule = "static-tls"\npath = "/usr"', 0),
        (f'rule = "missing-library"\nexpires = {datetime.now(UTC).year + 1}-01-01', 2),
    ],
)
def test_ignores_are_counted_or_reported_as_unused(run, image, conditions, ignored):
    configure(f'[[ignore]]\n{conditions}\nreason = "why not"')
    text = run(int(ignored < 2), "scan", image).stdout
    assert (f"{ignored} ignored" in text, "is unused" in text) == (bool(ignored), not ignored)


@pytest.mark.parametrize("day", ["2020-01-31", '"2020-01-31"'])
def test_an_expired_ignore_is_reported_and_ignores_nothing(run, image, day):
    configure(f'[[ignore]]\nrule = "missing-library"\nreason = "soon"\nexpires = {day}')
    assert "expired on 2020-01-31" in run(1, "scan", image).stdout


def test_severities_apply_to_the_image_and_its_baseline(run, report, image):
    configure('[severities]\nmissing-library = "Warning"')
    run(0, "scan", image, "--format", "json=old.json")
    run(1, "scan", image, "--fail-on", "warning")
    configure('[severities]\nmissing-library = "note"')
    assert report(0, "scan", image)["findings"] == []
    configure('[severities]\nmissing-library = "error"')
    run(0, "scan", image, "--baseline", "old.json")


def test_flags_beat_variables_which_beat_the_file(run, report, image):
    configure('fail-on = "never"\npolicies = ["gke"]\nruntime = "pyxis"')
    assert (
        "target policies: gke"
        in report(0, "scan", image, env={"IMAGELINT_POLICY": " ", "IMAGELINT_FAIL_ON": ""})["assumptions"]
    )
    env = {"IMAGELINT_FAIL_ON": "error", "IMAGELINT_POLICY": "aws-efa"}
    assert "target policies: aws-efa" in report(1, "scan", image, env=env)["assumptions"]
    flags = "--fail-on", "never", "--policy", "infiniband"
    assert "target policies: infiniband" in report(0, "scan", image, *flags, env=env)["assumptions"]
    run(1, "scan", image, "--no-config")


def test_a_windows_pyproject_is_found_from_below_with_its_policy_file(report, image, monkeypatch):
    Path("ci/deep").mkdir(parents=True)
    configure('[[targets]]\nname = "site"', "ci/my site.toml")
    configure("\ufeff[tool.imagelint]\r\npolicies = ['ci\\my site.toml']\r\n", "pyproject.toml")
    configure("[project]", "ci/pyproject.toml")
    monkeypatch.chdir("ci/deep")
    assert "target policies: site" in report(1, "scan", image)["assumptions"]


def test_other_commands_use_the_file_and_the_api_only_when_asked(run, image):
    configure('runtime = "pyxsi"')
    assert "did you mean 'pyxis'" in run(2, "trace", image, "/usr/bin/a").stderr
    configure('[[ignore]]\nrule = "missing-library"\nreason = "why not"')
    assert imagelint.scan(image).findings and not imagelint.scan(image, config=".imagelint.toml").findings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("polices = []", "did you mean 'policies'"),
        ('fail_on = "never"', "did you mean 'fail-on'"),
        ('policies = ["aws-fea"]', "did you mean 'aws-efa'"),
        ('[severities]\nmissing-libary = "note"', "did you mean 'missing-library'"),
        ('[severities]\nmissing-library = "off"', "expected one of"),
        ('[[ignore]]\nrule = "static-tls"', "`reason`"),
        ('[[ignore]]\nreason = "all"', "give a rule"),
        ('[[ignore]]\nreason = "all"\npath = ""', "give a rule"),
        ('[[ignore]]\nreason = "x"\nfingerprint = "abc"', "not a fingerprint"),
        ('[[ignore]]\nreason = "x"\npath = "/a"\nexpire = 2030-01-01', "did you mean 'expires'"),
        ('[[ignore]]\nreason = "x"\npath = "/a"\nexpires = "01/02/2030"', "YYYY-MM-DD"),
        ("[[ignore", "not valid TOML"),
    ],
)
def test_a_damaged_file_is_not_a_pass(run, image, text, message):
    configure(text)
    error = run(2, "scan", image, "--fail-on", "never").stderr
    assert ".imagelint.toml" in error and message in error


@pytest.mark.parametrize("separator", [",", ", ", "\n"])
def test_variables_hold_several_values_with_spaces(run, image, separator):
    Path("my dir").mkdir()
    configure('[[targets]]\nname = "site"', "my dir/p.toml")
    env = {
        "IMAGELINT_POLICY": separator.join(["gke", "my dir/p.toml"]),
        "IMAGELINT_MOUNT": separator.join(["my dir:/one", "my dir:/two"]),
        "IMAGELINT_ENV": separator.join(["GPUS=0,1", "FLAGS=-a -b"]),
        "IMAGELINT_FORMAT": separator.join(["json", "sarif=my dir/a b.sarif"]),
    }
    assumed = "\n".join(json.loads(run(1, "scan", image, env=env).stdout)["images"][0]["assumptions"])
    assert all(part in assumed for part in ("gke and site", "FLAGS and GPUS", "my dir is mounted at /two"))
    assert Path("my dir/a b.sarif").exists()


def test_the_documented_example_is_accepted(run, image):
    configure(re.search(r"```toml\n(.*?)```", (DOCS / "configuration.md").read_text(), re.DOTALL)[1])
    assert "target policies: aws-efa" in " ".join(run(1, "scan", image).stdout.split())
