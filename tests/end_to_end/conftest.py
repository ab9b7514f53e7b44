import pytest


@pytest.fixture(scope="package")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _engine_and_cache(docker, shared_cache, monkeypatch):
    monkeypatch.setenv("IMAGELINT_CACHE_DIR", str(shared_cache))
