"""SIF files from the real Apptainer, which also judges their environment and their repairs."""

import shlex
import shutil

import pytest

import imagelint
from imagelint.errors import SourceError
from imagelint.inspection import inspect_source
from sample_images.build import ensure
from tests.cluster.tools import apptainer, as_sif, cli, inside, squash, unpacked
from tests.support import compile
from tests.support.images import write_layout
from tests.support.scene import SYSTEM, Scene

ENTRYPOINT = ("/usr/bin/app", "it's", 'a "b" $c `d` \\e')


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """LD_LIBRARY_PATH leads /usr/bin/app to an old library, which another program needs."""
    scene = Scene(tmp_path_factory.mktemp("sif"))
    for name in ("env", "dash"):
        scene.copy(ensure("hpc") / f"root/usr/bin/{name}", f"/usr/bin/{name}")
    scene.link("/bin", "usr/bin")
    scene.link("/usr/bin/sh", "dash")
    scene.library("/opt/old/libx.so.1", defines=["f@@X_1", "gone"])
    new = compile.library(scene.at(f"{SYSTEM}/libx.so.1"), defines=["f@X_1", "f@@X_2"])
    compile.gcc(scene.at("/usr/bin/app"), "void f(); int main(int n) { if (n > 9) f(); return 0; }", new)
    scene.program("/usr/bin/old-tool", needed=["libx.so.1"], rpath="/opt/old", calls=["libx.so.1:gone"])
    env = {"PATH": "/opt/bin:/usr/bin", "LD_LIBRARY_PATH": "/opt/old", "ODD": "a 'b' $ORIGIN/c", "EMPTY": ""}
    layout = write_layout(
        scene.directory / "oci", [scene.root], env=env, entrypoint=ENTRYPOINT, cmd=["x y"], workdir="/opt"
    )
    return as_sif(layout, scene.directory / "base.sif")


def derived(base, directory, sections):
    (directory / "image.def").write_text(f"Bootstrap: localimage\nFrom: {base}\n{sections}")
    return as_sif(directory / "image.def", directory / "image.sif")


def configured(file):
    with inspect_source(file, {}) as inspection:
        return inspection.image


def test_the_docker_command_is_recovered(base):
    image = configured(base)
    assert (image.entrypoint, image.command, image.workdir) == (ENTRYPOINT, ("x y",), "/opt")
    assert "started by apptainer run" in imagelint.scan(base).assumptions[0]


@pytest.fixture(scope="module")
def customised(base, tmp_path_factory):
    sections = """
%setup
    echo 'export LD_LIBRARY_PATH=/opt/old:/opt/late' > $APPTAINER_ROOTFS/.singularity.d/env/97-site.sh
    echo 'export BUILT=yes' > $APPTAINER_ROOTFS/.singularity.d/env/91-environment.sh
%environment
    export PATH=/opt/first:$PATH
    PRIVATE=1
    if [ -d /opt/old ]; then export FOUND="$PRIVATE${ABSENT:-2}"; fi
%runscript
    exec /usr/bin/app "$@"
"""
    return derived(base, tmp_path_factory.mktemp("customised"), sections)


def test_the_environment_is_the_one_that_apptainer_makes(customised, monkeypatch):
    monkeypatch.setenv("ABSENT", "from the host")
    real = dict(item.split("=", 1) for item in inside(customised, "env", "-0").stdout.split("\0")[:-1])
    real["LD_LIBRARY_PATH"] = real["LD_LIBRARY_PATH"].removesuffix(":/.singularity.d/libs")
    image = configured(customised)
    for name in ("PATH", "LD_LIBRARY_PATH", "ODD", "BUILT", "FOUND"):
        assert image.env[name] == real[name]
    assert "PRIVATE" not in image.env | real
    assert (image.entrypoint, image.unchecked) == (("/.singularity.d/runscript",), ())


def test_both_repairs_work_under_apptainer(customised, tmp_path):
    with pytest.raises(AssertionError, match="X_2"):
        inside(customised, "app")
    context = tmp_path / "it's {{ odd }}"
    text = cli("fix", customised, "--unsafe", "--context", context).stdout
    assert "docker" not in text.lower() and "srun" not in text
    settings = next(shlex.split(line) for line in text.split("\n") if "apptainer run" in line)
    inside(customised, "app", options=settings[settings.index("--env") : -1])

    fixed = as_sif(context / "repair.def", tmp_path / "fixed.sif")
    apptainer(tmp_path, "run", "--unsquash", fixed)
    assert imagelint.scan(fixed).findings == []


def test_what_only_the_host_decides_is_unchecked(base, tmp_path):
    root = unpacked(base, tmp_path / "root")
    (root / ".singularity.d/env/91-environment.sh").write_text("export LD_LIBRARY_PATH=$(site-paths)\n")
    report = imagelint.scan(squash(root, tmp_path / "bare.squashfs"))
    assert "started by apptainer run" in report.assumptions[0]
    assert [item.path for item in report.unchecked] == ["/.singularity.d/env/91-environment.sh"]


def refusal(file, **options):
    with pytest.raises(SourceError) as caught:
        imagelint.scan(file, **options)
    return str(caught.value)


def test_any_cut_is_noticed(base, tmp_path):
    data = base.read_bytes()
    for length in (31, 100, 5000, 33_000, len(data) // 2, len(data) - 1):
        (tmp_path / "cut.sif").write_bytes(data[:length])
        assert "cut short" in refusal(tmp_path / "cut.sif")


def add_partition(file, filesystem, role):
    (data := file.with_name("data")).write_bytes(b"LUKS\xba\xbe" + bytes(4090))
    options = ["--datatype", "4", "--partarch", "2", "--partfs", filesystem, "--parttype", role]
    apptainer(file.parent, "sif", "add", *options, file, data)


@pytest.mark.parametrize(("filesystem", "cause"), [(5, "is encrypted"), (2, "ext3"), (None, "no root")])
def test_other_roots_are_refused_by_name(tmp_path, filesystem, cause):
    apptainer(tmp_path, "sif", "new", "other.sif")
    if filesystem:
        add_partition(tmp_path / "other.sif", filesystem, 2)
    assert cause in cli("scan", tmp_path / "other.sif", status=2).stderr


def test_an_overlay_never_looks_clean(base, tmp_path):
    file = tmp_path / shutil.copy(base, tmp_path)
    add_partition(file, 2, 4)
    assert ["overlay" in item.reason for item in imagelint.scan(file).unchecked] == [True]


def test_another_platform_is_refused(base):
    assert "this one is for linux/amd64" in refusal(base, platform="linux/arm64")
