import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from imagelint.cli.main import cli
from sample_images.build import ensure
from tests.support import images


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_WORKSPACE", "CI_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("layers")


@pytest.fixture
def run(shared_cache, monkeypatch):
    """Run the command, and require an exit status."""
    monkeypatch.setenv("IMAGELINT_CACHE_DIR", str(shared_cache))

    def run(status, *arguments, env=None):
        result = CliRunner().invoke(cli, list(map(str, arguments)), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def report(run):
    """Run the command, and return the JSON report of its one image."""

    def report(status, command, *arguments, env=None):
        (image,) = json.loads(run(status, command, "--format", "json", *arguments, env=env).stdout)["images"]
        return image

    return report


@pytest.fixture(scope="session")
def bases(dockerd):
    """The real images gate/hpc and gate/nemo-efa, in the engine."""
    for name in ("hpc", "nemo-efa"):
        dockerd.load(ensure(name) / "oci", f"gate/{name}:1")


@pytest.fixture
def second_rdma_core():
    """Put in the context the layer that turns hpc into nemo-efa, and return its name."""
    layout = ensure("nemo-efa") / "oci"
    layer = images.blob_file(layout, images.read_layout(layout)[1]["layers"][-1]["digest"])
    Path("stack.tar.gz").write_bytes(layer.read_bytes())
    return "stack.tar.gz"
