from collections import Counter
from dataclasses import dataclass

import pytest

from tests.robustness.command import faulty_sample, scan
from tests.support import compile, proxy
from tests.support.images import read_layout, write_layout


@dataclass
class Fleet:
    """Twenty images on the faulty sample. Every third has a second error, of its own."""

    layouts: list
    results: list  # of each, scanned without workers

    def digests(self, number):
        return [layer["digest"] for layer in read_layout(self.layouts[number])[1]["layers"]]


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    base, env = faulty_sample()
    directory = tmp_path_factory.mktemp("fleet")
    layouts = []
    for number in range(20):
        top = {"app/version": str(number)}
        if number % 3 == 0:
            top["usr/bin/app"] = compile.program(directory / "app", needed=[f"libabsent.so.{number}"])
        layouts.append(write_layout(directory / f"{number:02}", [*base, top], env=env))
    return Fleet(layouts, scan(*layouts, "--no-cache", "--jobs", 1).results)


@pytest.fixture(scope="session")
def pushed_fleet(fleet, registry):
    return [registry.push(layout, f"team/fleet:{layout.name}") for layout in fleet.layouts]


@pytest.fixture
def front(registry, pushed_fleet):
    """A proxy that counts downloads, and is healthy until a test replaces its `answer`."""
    with proxy.serve(lambda request: proxy.forward(registry.host, request)) as server:
        server.forward = server.answer
        server.repository = f"{server.host}/team/fleet"
        server.downloads = lambda: Counter(request.path.rpartition("/")[2] for request in server.requests)
        yield server
