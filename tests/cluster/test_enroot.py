"""What enroot keeps in /etc/environment and /etc/rc, and repairs of its files."""

import os
import stat

import pytest

import imagelint
from imagelint.errors import DestinationError
from imagelint.inspection import inspect_source
from tests.cluster.tools import ENROOT_OPTIONS, cli, rc, run, squash, unpacked
from tests.support.real_loader import replay
from tests.support.scene import SYSTEM, Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def sqsh(scene, *options):
    return squash(scene.root, scene.directory / "my image.sqsh", "-all-root", *ENROOT_OPTIONS, *options)


def configured(scene, **options):
    with inspect_source(sqsh(scene), options) as inspection:
        return inspection.image


def test_the_environment_file_is_read_as_enroot_reads_it(scene):
    lines = ["# A=comment", "", "  B='quoted'  ", 'C="a b"', "export D=1", "ENROOT_X=1", "E=1", "E=x=$HOME"]
    scene.write("/etc/environment", "\n".join([*lines, "2F=1", "G=", 'H="half']))
    assert configured(scene).env == {"B": "quoted", "C": "a b", "E": "x=$HOME", "G": "", "H": '"half'}


def test_host_variables_come_only_from_the_user(scene, monkeypatch):
    monkeypatch.setenv("SITE", "/from/the/host")
    scene.write("/etc/environment", "LD_LIBRARY_PATH=${SITE}/lib\nPROMPT=${SITE}\n")
    report = imagelint.scan(sqsh(scene))
    assert [(item.path, "SITE" in item.reason) for item in report.unchecked] == [("/etc/environment", True)]
    assert "started by enroot start" in report.assumptions[0]
    assert configured(scene).env["LD_LIBRARY_PATH"] == "/lib"
    image = configured(scene, env={"SITE": "/given"})
    assert (image.env["LD_LIBRARY_PATH"], image.unchecked) == ("/given/lib", ())


@pytest.mark.parametrize(
    ("entrypoint", "command"),
    [((), ("/bin/app",)), (("./it's here", "", '"$x"'), ("a b", "'")), (("/bin/app",), ())],
)
def test_the_imported_command_is_recovered(scene, entrypoint, command):
    scene.write("/etc/rc", rc(entrypoint, command, "/my work"))
    scene.write("/etc/rc.local", "# Only a comment.\n")
    image = configured(scene)
    assert (image.entrypoint, image.command, image.workdir) == (entrypoint, command, "/my work")


def test_rc_local_counts_unless_the_runtime_skips_it(scene):
    scene.program("/bin/sh")
    scene.library("/opt/lib/libx.so.1")
    scene.program("/usr/bin/app", needed=["libx.so.1"])
    scene.write("/etc/rc", rc(["/usr/bin/app"]))
    scene.write("/etc/rc.local", "export LD_LIBRARY_PATH=/opt/lib\n")
    file = sqsh(scene)
    assert [finding.severity for finding in imagelint.scan(file).findings] == ["warning"]
    assert [finding.severity for finding in imagelint.scan(file, runtime="pyxis").findings] == ["error"]


def shadowed(scene, library_path="/opt/old:/opt/more"):
    """LD_LIBRARY_PATH leads /usr/bin/app to an old library."""
    scene.library("/opt/old/libx.so.1", defines=["f@@X_1"])
    scene.library(f"{SYSTEM}/libx.so.1", defines=["f@X_1", "f@@X_2"])
    scene.program("/usr/bin/app", needed=["libx.so.1"], calls=["libx.so.1:f@X_2"])
    scene.write("/etc/environment", f"PATH=/usr/bin\nLD_LIBRARY_PATH={library_path}\n# kept\nLAST=1")


def test_run_time_settings_are_for_enroot_and_pyxis(scene):
    shadowed(scene)
    text = cli("fix", sqsh(scene), "--unsafe").stdout
    value = imagelint.fix(sqsh(scene)).run_time_env["LD_LIBRARY_PATH"]
    assert f"enroot start --env LD_LIBRARY_PATH={value} IMAGE" in text
    assert f"LD_LIBRARY_PATH={value} srun --container-env=LD_LIBRARY_PATH " in text
    assert "docker" not in text.lower() and "--context DIR writes a script" in text
    assert replay(scene.root, "/usr/bin/app", {"LD_LIBRARY_PATH": value})[0].error is None


def repair(scene, file):
    imagelint.fix(file, context=scene.directory / "the context", unsafe=True)
    return ["sh", "-c", 'umask 077; exec sh "the context/repair.sh"']


def test_an_environment_edit_lands_in_etc_environment(scene, tmp_path):
    shadowed(scene)
    scene.program("/usr/bin/old-tool", needed=["libx.so.1"], rpath="/opt/old", calls=["libx.so.1:gone"])
    scene.library("/opt/old/libx.so.1", defines=["f@@X_1", "gone"])  # so that this copy has to stay
    run(*repair(scene, sqsh(scene)), cwd=tmp_path)
    root = unpacked(tmp_path / "my image-fixed.sqsh", tmp_path / "fixed")
    *kept, edited = (root / "etc/environment").read_text().splitlines()
    assert kept == ["PATH=/usr/bin", "# kept", "LAST=1"]
    assert replay(root, "/usr/bin/app", dict([edited.split("=")]))[0].error is None
    assert imagelint.scan(tmp_path / "my image-fixed.sqsh").findings == []


def test_a_value_from_the_host_is_not_overwritten(scene, tmp_path):
    shadowed(scene, "/opt/old:/site/${NAME}")
    scene.program("/usr/bin/old-tool", needed=["libx.so.1"], rpath="/opt/old", calls=["libx.so.1:gone"])
    scene.library("/opt/old/libx.so.1", defines=["f@@X_1", "gone"])
    with pytest.raises(DestinationError, match="only at run time"):
        repair(scene, sqsh(scene))
    assert not (tmp_path / "the context").exists()


def test_a_failure_that_the_hosts_value_may_cure_is_a_warning(scene):
    scene.program("/usr/bin/app", needed=["libx.so.1"])
    scene.library("/opt/x/libx.so.1")
    scene.write("/etc/environment", "LD_LIBRARY_PATH=${SITE_LIBRARIES}\n")
    assert [item.severity for item in imagelint.scan(sqsh(scene)).findings] == ["warning"]


def listing(root):
    return {
        str(path.relative_to(root)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in root.rglob("*")
        if not path.is_char_device()
    }


def test_the_script_changes_only_what_the_plan_names(scene, tmp_path):
    odd = "/opt/it's `odd` & *"
    scene.library(f"{odd}/libx.so.1.0", defines=["f@@X_1"])
    scene.library(f"{SYSTEM}/libx.so.1", defines=["f@X_1", "f@@X_2"])
    scene.program("/usr/bin/app", needed=["libx.so.1"], calls=["libx.so.1:f@X_2"], runpath=odd)
    scene.write("/usr/share/shared", "anyone may write", 0o666)
    scene.write("/etc/shadow", "no one may read")
    scene.at("/dev/null")
    modes = ["-p", "dev/null c 666 0 0 1 3", "-p", "etc/shadow m 000 0 0", "-p", "opt m 555 0 0"]
    scene.at(odd).chmod(0o555)
    file = sqsh(scene, *modes, "-b", "65536")
    command = repair(scene, file)
    (tmp_path / "tmp").mkdir()
    run(*command, cwd=tmp_path, env={"TMPDIR": str(tmp_path / "tmp")})
    fixed = tmp_path / "my image-fixed.sqsh"
    assert os.listdir(tmp_path / "tmp") == [] and fixed.read_bytes()[12:16] == file.read_bytes()[12:16]

    root = unpacked(fixed, tmp_path / "fixed")
    before, after = listing(scene.root), listing(root)
    before["opt"] = stat.S_IFDIR | 0o555, False
    before["etc/shadow"] = stat.S_IFREG | 0o400, b"no one may read"
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    assert changed and all(path.startswith(f"{odd[1:]}/") for path in changed)
    assert replay(scene.root, "/usr/bin/app")[0].error and not replay(root, "/usr/bin/app")[0].error
    assert "exists" in run(*command, cwd=tmp_path, status=1).stderr

    # The source is replaced by one whose link would lead the edits out of the image.
    fixed.unlink()
    scene.at("/opt").rename(tmp_path / "outside")
    scene.link("/opt", tmp_path / "outside")
    sqsh(scene)
    outside = listing(tmp_path / "outside")
    assert "not the image" in run(*command, cwd=tmp_path, status=1).stderr
    assert listing(tmp_path / "outside") == outside and not fixed.exists()


@pytest.mark.parametrize("destination", ["oci-dir:out", "fixed.sqsh"])
def test_to_points_to_context(scene, tmp_path, destination):
    assert "--context DIR" in cli("fix", sqsh(scene), "--to", destination, status=2, cwd=tmp_path).stderr
