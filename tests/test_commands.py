"""The commands and the API on the sample, as a user meets them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import imagelint
from imagelint.policy.load import load_policy
from imagelint.policy.model import Table
from imagelint.rules.registry import RULES
from tests.support import images
from tests.support.scene import SYSTEM, Scene

ROOT = Path(__file__).parent.parent
SAMPLE = str(ROOT / "sample_images/nemo-mini.tar")
MODULE = "/usr/local/lib/python3.12/dist-packages/hybrid_ep_cpp.cpython-312-x86_64-linux-gnu.so"


def run(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "imagelint", *map(str, arguments)], capture_output=True, text=True
    )


def test_scan_explains_the_fault():
    result = run("scan", SAMPLE)
    text = " ".join(result.stdout.split())
    assert result.returncode == 1
    assert text.count("error[") == 1
    for part in (
        "IBVERBS_PRIVATE_34",
        MODULE,
        "rdma-core 60.0; layer 3",
        "rdma-core 56.0; layer 2",
        "sockets",
        "fix (safe)",
    ):
        assert part in text
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(("level", "status"), [("warning", 1), ("never", 0)])
def test_fail_on(level, status):
    assert run("scan", SAMPLE, "--fail-on", level).returncode == status


def test_trace_goes_on_after_a_failed_step():
    opens = [MODULE, "libnccl-net-ofi.so", "libnccl.so.2:global"]
    result = run("trace", SAMPLE, "python3", "--format", "json", *(f"--dlopen={name}" for name in opens))
    start, module, plugin, nccl = json.loads(result.stdout)["steps"]
    assert result.returncode == 1
    assert start["loaded"][0]["path"] == "/usr/bin/python3.12"
    assert ("/opt/rdma-core/build/lib/libibverbs.so.1.15.60.0", "RUNPATH") in [
        (o["path"], o["via"]) for o in module["loaded"]
    ]
    assert plugin["loaded"] == [] and "IBVERBS_PRIVATE_34" in plugin["error"]
    assert nccl["error"] is None and nccl["loaded"]


def test_trace_gives_reasons():
    result = run("trace", SAMPLE, "/usr/bin/python3", "--dlopen", "libabsent.so")
    assert "[default" not in result.stdout and "[ld.so.cache, for python3.12]" in result.stdout
    assert "searched LD_LIBRARY_PATH: /usr/local/cuda/compat/lib" in result.stdout


def test_the_api_scans_and_fixes(tmp_path):
    (finding,) = imagelint.scan(SAMPLE).findings
    plan = imagelint.fix(SAMPLE, to=f"oci-archive:{tmp_path}/fixed.tar")
    assert [repair.finding.fingerprint for repair in plan.repaired] == [finding.fingerprint]
    assert imagelint.scan(tmp_path / "fixed.tar").findings == []
    with pytest.raises(imagelint.ImagelintError, match="no such file"):
        imagelint.scan(tmp_path / "absent.tar")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scan", SAMPLE, "--runtime", "pyxys"], "did you mean 'pyxis'"),
        (["scan", SAMPLE, "--policy", "efa"], "aws-efa"),
        (["scan", SAMPLE, "--env", "NAME"], "KEY=VALUE"),
        (["scan", SAMPLE, "--mount", "/absent/directory:/opt"], "there is no /absent/directory"),
        (["trace", SAMPLE, "/usr/bin/absent"], "no such file in the image"),
        (["explain", "missing-libary"], "did you mean 'missing-library'"),
    ],
)
def test_a_mistake_is_exit_2_with_its_cause(arguments, message):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_an_unreadable_file_is_listed_and_the_scan_goes_on(tmp_path):
    scene = Scene(tmp_path)
    scene.write(f"{SYSTEM}/libcut.so.1", scene.at(f"{SYSTEM}/libc.so.6").read_bytes()[:3000])
    report = scene.scan()
    assert [item.path for item in report.unchecked] == [f"{SYSTEM}/libcut.so.1"]
    assert "1 file could not be checked" in run("scan", scene.image()).stdout


def test_a_plugin_or_target_with_no_process_to_try_it_in_is_unchecked(tmp_path):
    scene = Scene(tmp_path)
    scene.at("/usr/bin/true").unlink()
    plugin = scene.library("/opt/ofi/libnccl-net-ofi.so", needed=["libfabric.so.1"])
    assert [item.path for item in scene.scan(policies=["aws-efa"]).unchecked] == [
        plugin,
        "the policy aws-efa",
    ]


def test_text_from_an_image_cannot_move_the_cursor(tmp_path):
    scene = Scene(tmp_path)
    scene.program("/usr/bin/a\x1b[2Jb\nerror", needed=["libabsent.so.1"])
    layout = images.write_layout(tmp_path / "oci", [scene.root], history=["RUN \x1b]0;title\x07"])
    for command in ("scan", "fix"):
        output = run(command, layout).stdout
        assert "a\\x1b[2Jb\\nerror" in output and "\x1b" not in output


def test_a_fingerprint_outlives_a_patch_release(tmp_path):
    fingerprints = set()
    for release in ("1.1.0", "1.1.7"):
        scene = Scene(tmp_path / release)
        scene.library(f"{SYSTEM}/libx.so.{release}", defines=["old@@X_1"])
        scene.program("/usr/bin/app", needed=["libx.so.1"], calls=["libx.so.1:new@X_2"])
        fingerprints |= {finding.fingerprint for finding in scene.scan().findings}
    assert len(fingerprints) == 1


def test_explain_and_the_reference_come_from_one_source():
    reference = (ROOT / "docs/rules.md").read_text()
    assert run("explain", "--markdown").stdout == reference
    assert all(f"{rule}:" in run("explain").stdout for rule in RULES[:2])
    assert " ".join(run("explain", "driver-stub").stdout.split()) in " ".join(reference.split())


def test_the_policy_page_has_every_key_and_a_valid_example(tmp_path):
    def tables(kind):
        return [kind, *(table for child in kind.__subclasses__() for table in tables(child))]

    page = (ROOT / "docs/policies.md").read_text()
    words = set(re.findall(r"\w+", page + (ROOT / "docs/triage.md").read_text()))
    assert {key for table in tables(Table) for key in table.__struct_fields__} - words == set()
    (tmp_path / "example.toml").write_text(page.split("```toml")[1].split("```")[0])
    policy = load_policy([tmp_path / "example.toml"])
    assert policy.plugins[-1].name == "codecs"
