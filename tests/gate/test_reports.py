"""Each report is read back by a reader that is not ours."""

import json
import re
from pathlib import Path
from typing import get_type_hints

import jsonschema
import junitparser
import msgspec
import pytest
import sarif_pydantic
from gitlab_cq import GitLabCodeQuality
from markdown_it import MarkdownIt

from imagelint.report.schema import report_schema
from tests.support import small

SCHEMA = Path(__file__).parents[2] / "docs/report.schema.json"
FORMATS = ("text", "json", "sarif", "github", "gitlab", "junit", "markdown")
ODD_NAME = "\n::error::a%0A ##[error]b \x1b[2J\x9b <img src=x> ``` [c](d) @e {0} ]]>" + " ::warning::f" * 20


@pytest.fixture
def written(run):
    """Every format, with three errors: a new one in an oddly named library, one inherited, one ignored."""
    inherited = small.program("/usr/bin/inherited", "libold.so")
    layers = inherited, small.program("/usr/bin/ignored", "libignored.so"), small.program(needs=ODD_NAME)
    small.image(Path("image"), *layers, history=["libc", "base", "RUN one", "RUN two"])
    small.image(Path("base"), inherited)
    Path("my file,1").write_text("FROM base\nRUN one\nRUN \\\n two\n")
    Path(".imagelint.toml").write_text('[[ignore]]\npath = "ignored"\nreason = "why not"')
    formats = (f"--format={name}=out.{name}" for name in FORMATS)
    run(1, "scan", "image", "--dockerfile", "my file,1", "--baseline", "base", *formats)
    return {name: Path(f"out.{name}").read_text() for name in FORMATS}


def test_the_published_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == report_schema(), (
        f"run: python -m imagelint.report.schema > {SCHEMA}"
    )


def test_json_fits_the_schema(written):
    document = json.loads(written["json"])
    jsonschema.validate(document, report_schema())
    assert ODD_NAME in document["images"][0]["findings"][0]["message"]
    del document["images"][0]["findings"][0]["fingerprint"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, report_schema())


def test_sarif(written):
    (run,) = sarif_pydantic.Sarif.model_validate_json(written["sarif"]).runs
    (result,), (rule,) = run.results, run.tool.driver.rules
    place = result.locations[0].physical_location
    assert (result.rule_id, result.level, rule.id) == ("missing-library", "error", "missing-library")
    assert (place.artifact_location.uri, place.region.start_line, place.region.end_line) == (
        "my%20file%2C1",
        3,
        4,
    )
    assert r"\[c\](d) @e {{0}}" in result.message.text

    (raw,) = json.loads(written["sarif"])["runs"]
    (rule,) = raw["tool"]["driver"]["rules"]
    assert all(0 < len(rule[key]["text"]) <= 1024 for key in ("shortDescription", "fullDescription"))
    assert rule["help"]["text"] and raw["automationDetails"]["id"] == "imagelint/image/"
    assert raw["results"][0]["partialFingerprints"]["primaryLocationLineHash"]


@pytest.mark.parametrize(("count", "runs"), [(3, 3), (21, 1)])
def test_sarif_keeps_images_apart_within_twenty_runs(run, count, runs):
    small.image(Path("0"), small.program())
    for number in range(1, count):
        Path(str(number)).symlink_to("0")
    found = json.loads(run(1, "scan", *range(count), "--jobs=1", "--format", "sarif").stdout)["runs"]
    marks = {
        (item["automationDetails"]["id"], str(result["partialFingerprints"]))
        for item in found
        for result in item["results"]
    }
    assert (len(found), len(marks)) == (runs, count)


def test_junit(written):
    (suite,) = junitparser.JUnitXml.fromstring(written["junit"].encode())
    outcomes = [[type(result).__name__ for result in case.result] for case in suite]
    assert outcomes == [[], ["Failure"], ["Skipped"], ["Skipped"]]
    assert (suite.tests, suite.failures, suite.skipped, suite.errors) == (4, 1, 2, 0)


def test_gitlab(written):
    (issue,) = json.loads(written["gitlab"])
    model = GitLabCodeQuality.Issue
    fields = get_type_hints(model) | {
        "location": GitLabCodeQuality.Location2
    }  # msgspec takes no union of them
    for name, value in issue.items():
        assert msgspec.convert(value, fields[name]) == value
    assert issue.keys() >= {"description", "check_name", "fingerprint", "severity", "location"}
    assert (issue["check_name"], issue["severity"]) == ("missing-library", "critical") and issue[
        "fingerprint"
    ]
    assert issue["location"] == {"path": "my file,1", "lines": {"begin": 3, "end": 4}}


def test_github_annotations(written):
    error, notice = written["github"].splitlines()
    assert error.startswith("::error file=my file%2C1,line=3,endLine=4,title=imagelint missing-library::")
    assert "a%250A" in error and notice.startswith("::notice ") and "libold.so" in notice


def test_markdown_keeps_foreign_text_as_code(written):
    blocks = MarkdownIt("commonmark").parse(written["markdown"])
    tokens = [token for block in blocks for token in (block.children or [block])]
    assert {token.type for token in tokens if re.search(r"img|@e|\(d\)", token.content)} == {
        "code_inline",
        "fence",
    }
    assert "Inherited from" in written["markdown"] and "why not" in written["markdown"]


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_commands_a_terminal_or_a_runner(written, name):
    assert not re.search(r"[\x1b\x9b\r]|##\[", written[name])
    commands = [line for line in written[name].splitlines() if line.lstrip().startswith("::")]
    assert len(commands) == (2 if name == "github" else 0)


def test_an_image_that_was_not_scanned_never_looks_clean(run):
    formats = (f"--format={name}=out.{name}" for name in FORMATS)
    run(2, "scan", small.image(Path("image")), "./absent.tar", *formats)
    assert all("no such file" in Path(f"out.{name}").read_text() for name in FORMATS)
    assert "imagelint failed" in Path("out.markdown").read_text()


def test_only_annotations_may_share_standard_output(run):
    image = small.image(Path("image"), small.program())
    assert "\n::error " in run(1, "scan", image, "--format=text", "--format=github").stdout
    run(2, "scan", image, "--format=json", "--format=github")
    run(2, "scan", image, "--format=json=a", "--format=sarif=./a")
