"""Fixtures for all tests. Under pytest-xdist each worker starts servers of its own, on first use."""

import os

import pytest

from tests.support import servers
from tests.support.missing_tools import pytest_runtest_makereport  # noqa: F401 (a hook)


def _isolate(patch, home):
    for name in list(os.environ):
        if name.startswith(("IMAGELINT_", "DOCKER_", "REGISTRY_")) and not name.startswith("IMAGELINT_TEST_"):
            patch.delenv(name)
    patch.setenv("DOCKER_HOST", f"unix://{home}/none.sock")
    patch.setenv("CONTAINER_HOST", f"unix://{home}/none.sock")
    for name in (
        "DOCKER_CONFIG",
        "ENROOT_CONFIG_PATH",
        "XDG_CONFIG_HOME",
        "XDG_RUNTIME_DIR",
        "IMAGELINT_CACHE_DIR",
    ):
        patch.setenv(name, str(home / name.lower()))
    (home / "xdg_runtime_dir").mkdir()


@pytest.fixture(scope="session", autouse=True)
def _isolated_session(tmp_path_factory):
    """Covers the fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        _isolate(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True)
def _isolated(_isolated_session, tmp_path_factory):
    """Keeps each test from the user's engines, logins and cache, and from those of other tests."""
    home = tmp_path_factory.getbasetemp() / "homes" / os.urandom(6).hex()
    home.mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        _isolate(patch, home)
        yield


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """A real registry without a login. `registry.push(layout, "name:tag")` returns the full name."""
    with servers.run_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="session")
def dockerd():
    """A real Docker engine. Use `docker` to point imagelint at it too."""
    with servers.run_dockerd() as running:
        yield running


@pytest.fixture
def docker(dockerd, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", dockerd.url)
    return dockerd


@pytest.fixture(scope="session")
def podman_service():
    with servers.run_podman() as running:
        yield running


@pytest.fixture
def podman(podman_service, monkeypatch):
    monkeypatch.setenv("CONTAINER_HOST", podman_service.url)
    return podman_service
