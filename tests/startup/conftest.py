import os
import shutil
import subprocess
from pathlib import Path

import pytest

from imagelint.index.model import DIRECTORY, FILE, SYMLINK, Entry, LayerIndex
from imagelint.rootfs.tree import Tree, split
from imagelint.startup.follow import follow_command

SYSTEM_PATH = "/usr/bin:/bin"
REAL_PROGRAMS = ("bash", "dash", "env", "printenv", "nohup", "stdbuf", "nice", "timeout")
ELF = object()  # only whether a file is a program matters here


class Site:
    """A directory that is both on this machine, for real shells, and at the same path in an image."""

    def __init__(self, root):
        self.root = root
        self.extra = {"/bin": Entry(SYMLINK, link="usr/bin"), "/usr/bin/sh": Entry(SYMLINK, link="dash")}
        self.programs(*(f"/usr/bin/{name}" for name in REAL_PROGRAMS))

    def programs(self, *paths):
        """Put ELF files in the image alone."""
        self.extra |= {path: Entry(FILE, elf=ELF) for path in paths}

    def image_file(self, path, text):
        self.extra[path] = Entry(FILE, 0o755, len(text), text=text.encode())

    def write(self, name, text, mode=0o755):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(mode)
        return str(path)

    def tree(self):
        entries = {**self.extra, str(self.root): Entry(DIRECTORY)}
        for path in self.root.rglob("*"):
            if path.is_symlink():
                entries[str(path)] = Entry(SYMLINK, link=os.readlink(path))
            elif path.is_file():
                data = path.read_bytes()
                entries[str(path)] = Entry(FILE, path.stat().st_mode & 0o777, len(data), text=data)
        directories = {"/": {}}
        for path, entry in entries.items():
            for parent in map(str, [*reversed(Path(path).parents), *[path] * (entry.kind == DIRECTORY)]):
                if parent not in directories:
                    directories[parent] = {}
                    directories[split(parent)[0]][split(parent)[1]] = Entry(DIRECTORY)
            directories[split(path)[0]][split(path)[1]] = entry
        return Tree([LayerIndex(directories)])

    def follow(self, *argv, **env):
        def watched(name):
            return name == "PATH" or name.startswith("LD_")

        return follow_command(self.tree(), argv, {"PATH": SYSTEM_PATH, **env}, str(self.root), watched)

    def run(self, *argv, **env):
        env = {"PATH": SYSTEM_PATH, **env}
        return subprocess.run(
            argv, env=env, cwd=self.root, capture_output=True, stdin=subprocess.DEVNULL, timeout=20
        )

    def agree(self, *argv, **env):
        """Check the predicted environment against what `printenv` gets from the real shells."""
        argv = (*argv, "printenv", "-0") if "printenv" not in argv[-1] else argv
        result, found = self.run(*argv, **env), self.follow(*argv, **env)
        assert result.returncode == 0, result.stderr
        real = dict(item.split("=", 1) for item in result.stdout.decode().split("\0")[:-1])
        assert without_own(found.env) == without_own(real)
        assert (found.possible_env, found.missing, found.unfollowed) == (found.env, (), ())
        assert found.programs[-1].endswith("/printenv")
        assert found.cwd == real.get("PWD", found.cwd)
        return found


def without_own(env):
    return {name: value for name, value in env.items() if name not in ("_", "PWD", "OLDPWD", "SHLVL")}


@pytest.fixture
def site(tmp_path):
    assert all(shutil.which(name, path=SYSTEM_PATH) for name in REAL_PROGRAMS)
    return Site(tmp_path.resolve())
