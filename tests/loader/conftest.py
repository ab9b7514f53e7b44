import os
from pathlib import Path

import pytest

from imagelint.loader.loader import Loader
from tests.loader import judge
from tests.support import compile as build
from tests.support.real_loader import replay


class World:
    """A root with a real loader. Whatever `run` returns, the real loader has confirmed."""

    def __init__(self, system, root):
        self.system, self.root = system, root
        self.lib = system.library_directory
        system.install(root)

    def path(self, path):
        file = Path(f"{self.root}{path}")
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def library(self, *paths, **description):
        for path in paths:
            build.library(self.path(path), **{"target": self.system.target} | description)

    def program(self, path="/bin/app", **description):
        build.program(self.path(path), target=self.system.target, **description)

    def link(self, path, target):
        os.symlink(target, self.path(path))

    def write(self, path, content):
        self.path(path).write_bytes(content.encode() if isinstance(content, str) else content)

    def patch(self, path, offset, data):
        with self.path(path).open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def ldconfig(self, *directories):
        self.write("/etc/ld.so.conf", "\n".join(directories))
        self.system.ldconfig(self.root)

    def loader(self, cwd="/", **env):
        return Loader(judge.tree_of(self.root), judge.settings_here(env, cwd, self.system.is_arm))

    def run(self, *dlopen, program="/bin/app", cwd="/", **env):
        steps = judge.predict(self.loader(cwd, **env), program, dlopen)
        assert judge.difference(steps, replay(self.root, program, env, dlopen, cwd)) is None
        return steps

    def loads(self, *dlopen, **options):
        """Return the paths that the last step adds, without the program, libc and the loader."""
        step = self.run(*dlopen, **options)[-1]
        assert step.failure is None
        names = (self.system.libc, os.path.basename(self.system.interpreter))
        own = (loaded for loaded in step.loaded if loaded.via != "program")
        return [loaded.path for loaded in own if os.path.basename(loaded.path) not in names]

    def fails(self, *dlopen, **options):
        """Return the failure of the last step."""
        failure = self.run(*dlopen, **options)[-1].failure
        assert failure
        return failure


@pytest.fixture
def make_world(tmp_path):
    return lambda name: World(judge.SYSTEMS[name], tmp_path / name)


@pytest.fixture
def world(make_world):
    return make_world("glibc-2.36")


@pytest.fixture
def musl(make_world):
    return make_world("musl")
