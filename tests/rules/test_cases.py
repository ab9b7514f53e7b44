"""Every rule finds its fault and leaves the twin alone, and the real loader agrees about both and the fix."""

import json

import msgspec
import pytest
from click.testing import CliRunner

import imagelint
from imagelint.cli.main import cli
from imagelint.rules.registry import RULES
from tests.rules.cases import CASES
from tests.support.real_loader import replay
from tests.support.scene import PYTHON, SITE, Scene, is_confirmed, real_error, unpack


def build(name, directory, broken):
    scene = Scene(directory, CASES[name].base)
    CASES[name].build(scene, broken)
    return scene


def working(root, env):
    """Return the programs that start and the modules that load, according to the real loader."""
    programs = [
        f"/{path.relative_to(root)}" for path in sorted(root.glob("usr/bin/*")) if not path.is_symlink()
    ]
    modules = [f"/{path.relative_to(root)}" for path in sorted(root.glob(f"{SITE[1:]}/**/*.cpython*.so"))]
    loads = [(program, ()) for program in programs] + [(PYTHON, (module,)) for module in modules]
    return {load for load in loads if not any(step.error for step in replay(root, load[0], env, load[1]))}


def test_every_rule_has_a_case():
    assert {case.rule for case in CASES.values()} == set(RULES)


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    broken, healthy = build(name, tmp_path / "broken", True), build(name, tmp_path / "healthy", False)

    findings = broken.scan().findings
    assert [(item.rule, item.severity) for item in findings] == [(case.rule, case.severity)]
    assert healthy.findings() == []
    finding, witness = findings[0], findings[0].witness
    for text in case.says:
        assert text in msgspec.json.encode(finding).decode()
    assert witness or case.severity != "error"

    binding = {key: value for key, value in (witness.env if witness else {}).items() if key == "LD_BIND_NOW"}
    if witness:
        assert traced_error(broken, witness) == witness.error
    if witness and case.replayable:
        assert is_confirmed(broken.root, witness, broken.env)
        assert real_error(healthy.root, witness, healthy.env | binding) is None

    assert (finding.fix and ("safe" if finding.fix.safe else "unsafe")) == case.fix
    fixed = tmp_path / "fixed"
    report = imagelint.fix(broken.image(), to=f"oci-dir:{fixed}", **broken.options)
    assert bool(report.repaired) == (case.fix == "safe")
    if case.fix == "unsafe":
        report = imagelint.fix(
            broken.image(), to=f"oci-dir:{fixed}", unsafe=True, replace=True, **broken.options
        )
    if case.fix:
        assert not report.remaining
        assert imagelint.scan(fixed, **broken.options).findings == []
        root, env = unpack(fixed, tmp_path / "unpacked")
        if witness and case.replayable:
            assert real_error(root, witness, env | binding) is None
        assert working(root, env) >= working(broken.root, broken.env) or "driver" in case.rule


def traced_error(scene, witness):
    arguments = [
        "trace",
        str(scene.image()),
        witness.program,
        "--format",
        "json",
        "--runtime",
        witness.scenario,
    ]
    arguments += [f"--dlopen={name}" for name in witness.dlopen]
    arguments += [f"--env={key}={value}" for key, value in witness.env.items()]
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 1
    return json.loads(result.stdout)["steps"][-1]["error"]
