"""Bad input is exit 2 with one message that names the cause, and nothing is written."""

import os

import pytest

from tests.support import servers
from tests.support.images import blob_file, read_layout
from tests.support.runnable import imagelint, library, old_and_new, scanned, write_image

DAMAGE = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"padding", b"altered")),
    "absent": os.unlink,
}


def refusal(*arguments):
    done = imagelint(*arguments, "--quiet", status=2)
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ") and not done.stdout
    return line


def test_a_missing_image(registry, tmp_path):
    for source in (f"{registry.host}/absent:1", "docker:absent:1", str(tmp_path / "absent.tar")):
        assert source in refusal("scan", source)


def test_an_absent_platform(registry, tmp_path):
    name = registry.push(write_image(tmp_path, {"/a": ""}), "bad/platform:1")
    line = refusal("scan", name, "--platform", "linux/arm64")
    assert "linux/arm64" in line and "linux/amd64" in line


def test_a_refused_login(tmp_path):
    (tmp_path / "users").write_text("")
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}}
    with servers.run_registry(tmp_path, auth=auth) as private:
        assert f"docker login {private.host}" in refusal("scan", f"{private.host}/app:1")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_layer_is_named(damage, registry, tmp_path):
    layout = write_image(tmp_path / "image", old_and_new() | {"/note": f"{damage} padding"})
    digest = read_layout(layout)[1]["layers"][1]["digest"]
    name = registry.push(layout, f"bad/{damage}:1", "--preserve-digests")
    DAMAGE[damage](blob_file(layout, digest))
    DAMAGE[damage](registry.blob_file(digest))
    assert digest in refusal("scan", name)
    assert digest in refusal(
        "fix", layout, "--to", f"oci-dir:{tmp_path}/out", "--context", tmp_path / "context"
    )
    assert list(tmp_path.iterdir()) == [layout]


def test_an_unreadable_file_is_listed_and_the_scan_goes_on(tmp_path):
    files = old_and_new() | {"/opt/libcut.so": library("libcut.so").read_bytes()[:100]}
    report = scanned(write_image(tmp_path, files), status=1)
    assert [item["path"] for item in report["unchecked"]] == ["/opt/libcut.so"]
    assert "X_2" in report["findings"][0]["message"]
