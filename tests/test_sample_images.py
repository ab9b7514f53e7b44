"""The samples must show the fault to the real loader, or tests built on them prove nothing."""

import json
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sample_images import build, miniature
from sample_images.recipes import RECIPES, Recipe
from sample_images.recipes.nemo import HPCX_PLUGIN, OFI_PLUGIN
from tests.support.missing_tools import require

SYSTEM = "/usr/lib/x86_64-linux-gnu"
MINI_MODULE = "/usr/local/lib/python3.12/dist-packages/hybrid_ep_cpp.cpython-312-x86_64-linux-gnu.so"


def inside(root, *command, options=()):
    sandbox = ["--ro-bind", root, "/", "--proc", "/proc", "--unshare-net", "--clearenv", *options]
    return subprocess.run(["bwrap", *sandbox, *command], capture_output=True, text=True)


def unpack(image, bundle):
    subprocess.run(["umoci", "unpack", "--rootless", "--image", image, bundle], check=True)
    return bundle / "rootfs"


def unpack_miniature(archive, directory):
    with tarfile.open(archive) as tar:
        tar.extractall(directory / "oci", filter="data")
    root = unpack(f"{directory}/oci:1", directory / "bundle")
    (root / "proc").mkdir()
    return root


@pytest.fixture(scope="module", params=["committed", "rebuilt"])
def open_in_miniature(request, tmp_path_factory):
    """Open files in the miniature's interpreter, with the host's ld.so and libc over the stand-ins."""
    directory = tmp_path_factory.mktemp("miniature")
    archive = miniature.ARCHIVE
    if request.param == "rebuilt":
        miniature.build(archive := directory / "rebuilt.tar")
    root = unpack_miniature(archive, directory)
    real = [f"{SYSTEM}/{name}" for name in ("ld-linux-x86-64.so.2", "libc.so.6")]
    options = [word for path in real for word in ("--ro-bind", path, path)]
    return lambda *names: inside(root, "/usr/bin/python3", *names, options=options)


@pytest.mark.parametrize("names", [[MINI_MODULE], [OFI_PLUGIN], [HPCX_PLUGIN, MINI_MODULE, "libnccl.so.2"]])
def test_the_miniature_loads_each_part_alone(open_in_miniature, names):
    result = open_in_miniature(*names)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_miniature_fails_in_both_orders(open_in_miniature):
    plugin = Path(OFI_PLUGIN).name
    assert "`IBVERBS_PRIVATE_34' not found" in open_in_miniature(MINI_MODULE, plugin).stderr
    assert "`IBVERBS_PRIVATE_59' not found" in open_in_miniature(plugin, MINI_MODULE).stderr


@pytest.mark.parametrize("transport", ["oci-archive", "docker-archive"])
def test_the_miniature_is_small_and_both_kinds_of_archive(transport, tmp_path):
    assert miniature.ARCHIVE.stat().st_size < 200_000
    copy = ["skopeo", "--insecure-policy", "copy", f"{transport}:{miniature.ARCHIVE}", f"dir:{tmp_path}"]
    subprocess.run(copy, check=True)
    assert len(json.loads((tmp_path / "manifest.json").read_text())["layers"]) == 3


def test_the_miniature_is_reproducible(tmp_path):
    for tool in ("gcc", "pigz"):
        require(tool)
    for name in "ab":
        subprocess.run([sys.executable, "-m", "sample_images.miniature", tmp_path / name], check=True)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    ("code", "plugin", "expected"),
    [
        ("nccl_binding.init()", "ofi", "Using network Libfabric"),
        ("import hybrid_ep_cpp; nccl_binding.init()", "", "Using network IBext"),
        ("import hybrid_ep_cpp; nccl_binding.init()", "ofi", "`IBVERBS_PRIVATE_34' not found"),
        ("import hybrid_ep_cpp; nccl_binding.init()", "ofi", "Using network Socket"),
        ("nccl_binding.init(); import hybrid_ep_cpp", "ofi", "`IBVERBS_PRIVATE_59' not found"),
    ],
)
def test_nemo_efa_behaves_like_the_reported_image(code, plugin, expected):
    root = build.ensure("nemo-efa") / "root"
    options = ["--setenv", "NCCL_NET_PLUGIN", plugin]
    result = inside(root, "/usr/bin/python3", "-c", f"import nccl_binding; {code}", options=options)
    assert expected in result.stderr


def test_layers_add_up_to_the_root_and_leave_the_base_alone(tmp_path, monkeypatch):
    def base(stage):
        with stage.layer("first"):
            for name in ("/kept", "/edited", "/gone/deep/file"):
                stage.write(name, "old")

    def derived(stage):
        with stage.layer("second"):
            stage.write("/edited", "newer")
            subprocess.run(["rm", "-r", stage.path("/gone")], check=True)
            stage.link("/link", "kept")

    monkeypatch.setitem(RECIPES, "base", Recipe(base))
    monkeypatch.setitem(RECIPES, "derived", Recipe(derived, "base"))
    image = build.ensure("derived", tmp_path)

    unpacked = unpack(f"{image}/oci:latest", tmp_path / "bundle")
    for root in (unpacked, image / "root"):
        contents = {path.name: path.read_text() for path in root.iterdir()}
        assert contents == {"kept": "old", "edited": "newer", "link": "old"}
    assert (tmp_path / "base/root/edited").read_text() == "old"


def test_a_failed_build_leaves_nothing_and_rivals_build_once(tmp_path, monkeypatch):
    attempts = []

    def fails_once(stage):
        attempts.append(stage)
        with stage.layer("only"):
            stage.write("/file", "text")
        if len(attempts) == 1:
            raise OSError("no space left")

    monkeypatch.setitem(RECIPES, "flaky", Recipe(fails_once))
    with pytest.raises(OSError, match="no space left"):
        build.ensure("flaky", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".flaky.lock"]

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(build.ensure, ["flaky"] * 4, [tmp_path] * 4)) == {tmp_path / "flaky"}
    assert len(attempts) == 2
