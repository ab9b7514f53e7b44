import json
import os
import random
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

from imagelint.image import transport
from imagelint.image.sources import open_image
from imagelint.progress import Progress
from tests.support import proxy, servers
from tests.support.conformance import check_image
from tests.support.images import WHITEOUT, Symlink, layer_tar, read_layout, write_layout


@dataclass
class Sample:
    tars: list
    settings: dict
    layout: Path

    @property
    def digest(self):
        """Of the first layer, which is the large one."""
        return read_layout(self.layout)[1]["layers"][0]["digest"]

    def check(self, source, **options):
        with open_image(str(source), **options) as image:
            check_image(image, self.tars, env=self.settings["env"], history=self.settings["history"])
            assert image.entrypoint == ("/bin/app",)
            return image


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    repeated = layer_tar({"etc/note": "twice"})
    first = layer_tar(
        {"usr/lib/big": random.Random(1).randbytes(300_000), "old": "x", "lib": Symlink("usr/lib")}
    )
    tars = [first, repeated, layer_tar({"old": WHITEOUT}), repeated]
    settings = {
        "env": {"PATH": "/bin", "DROP": "1", "EDIT": "a=b"},
        "entrypoint": ["/bin/app"],
        "history": ["ADD root /", "COPY note /etc", "RUN rm /old", "COPY note /etc/"],
    }
    return Sample(tars, settings, write_layout(tmp_path_factory.mktemp("sample") / "app", tars, **settings))


@pytest.fixture(scope="session")
def pushed(sample, registry):
    """The sample's name in the registry. It is there as public/app:1 too."""
    registry.push(sample.layout, "public/app:1")
    return registry.push(sample.layout, "team/app:1")


@pytest.fixture
def front(registry, pushed):
    """A proxy in front of the registry, which is healthy until a test replaces its `answer`."""
    with proxy.serve(lambda request: proxy.forward(registry.host, request)) as server:
        server.forward = lambda request, **options: proxy.forward(registry.host, request, **options)
        server.name = f"{server.host}/team/app:1"
        yield server


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return proxy.make_certificate(tmp_path_factory.mktemp("keys"), "registry.test")


@pytest.fixture(scope="session")
def token_registry(registry, pushed, certificate, tmp_path_factory):
    service = proxy.TokenService(*certificate)
    with proxy.serve(service) as realm:
        auth = service.settings(realm.host)
        with servers.run_registry(
            tmp_path_factory.mktemp("token"), storage=registry.storage, auth=auth
        ) as running:
            yield running


@pytest.fixture
def docker_config():
    """Writes Docker's config.json."""

    def write(**settings):
        Path(os.environ["DOCKER_CONFIG"]).mkdir(exist_ok=True)
        Path(os.environ["DOCKER_CONFIG"], "config.json").write_text(json.dumps(settings))

    return write


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "PATIENCE", transport.Patience(first_pause=0.001))


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """A bare name that an engine lacks means Docker Hub, which a failing test must not reach."""

    def look_up(host, *rest, real=socket.getaddrinfo, **options):
        if not transport.is_loopback(host):
            pytest.fail(f"the test tried to reach {host}")
        return real(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


class Recorder(Progress):
    def __init__(self):
        self.said, self.done = [], 0

    def advance(self, byte_count):
        self.done += byte_count

    def say(self, message):
        self.said.append(message)


@pytest.fixture
def progress():
    return Recorder()
