"""A working copy of a real image, and what the real loader and the real Python say about it."""

import functools
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from sample_images.build import ensure
from tests.support import images
from tests.support.compile import gcc, scratch_file
from tests.support.real_loader import real_path, replay, run

_LIST_MODULES = """
import importlib.machinery as machinery, json, os, sys
found = {}
for top in filter(None, sys.path):
    for directory, _, names in os.walk(top):
        for name in names:
            parts = [*os.path.relpath(directory, top).split("/"), name.partition(".")[0]]
            parts = [part for part in parts if part != "."]
            suffix = "." + name.partition(".")[2]
            if suffix in machinery.EXTENSION_SUFFIXES and all(map(str.isidentifier, parts)):
                found.setdefault(".".join(parts), os.path.join(directory, name))
print(json.dumps(found))
"""
_IMPORT = "import sys; __import__(sys.argv[1]); print(open('/proc/self/maps').read())"
_FAILURE = re.compile("not found|undefined symbol|error while loading|FAILED")


@functools.cache
def _starter():
    return gcc(scratch_file(), Path(__file__).with_name("start_all.c").read_text(), "-static")


def is_dynamic_program(path):
    try:
        with open(path, "rb") as file:
            return any(ELFFile(file).iter_segments("PT_INTERP"))
    except (ELFError, OSError):
        return False


def soname(path):
    with open(path, "rb") as file:
        for segment in ELFFile(file).iter_segments("PT_DYNAMIC"):
            return next((tag.soname for tag in segment.iter_tags("DT_SONAME")), None)
    return None


class Specimen:
    """Files are hard links to the original's, so every change replaces a file and none writes into one."""

    def __init__(self, name, directory):
        self.name, self.original, self.root = name, ensure(name), Path(directory, name)
        subprocess.run(["cp", "-al", self.original / "root", self.root], check=True)
        settings = images.read_layout(self.original / "oci")[2]["config"]
        self.env = dict(item.split("=", 1) for item in settings["Env"])
        self.is_musl = any(self.root.glob("etc/ld-musl-*"))
        self._touched = set()
        commands = [
            f"{directory}/{entry}"
            for directory in self.env["PATH"].split(":")
            if self.at(real_path(self.root, directory)).is_dir()
            for entry in sorted(os.listdir(self.at(real_path(self.root, directory))))
        ]
        real = dict.fromkeys(real_path(self.root, command) for command in commands)
        self.programs = [path for path in real if is_dynamic_program(self.at(path))]
        self.python = next((command for command in commands if command.endswith("/python3")), None)
        self.modules = self.list_modules(self.root, self.python, self.env) if self.python else {}

    @staticmethod
    def list_modules(root, python, env):
        return dict(sorted(json.loads(run(root, [python, "-c", _LIST_MODULES], env).stdout).items()))

    def at(self, path):
        return self.root / path.lstrip("/")

    def start(self, program, env):
        """Return the files that a program loads, or None if it does not start."""
        step = replay(self.root, program, env)[0]
        return None if step.error else step.loaded[1:]

    def import_module(self, name, env):
        """Return the libraries that an import loads, or None if it fails."""
        result = run(self.root, [self.python, "-c", _IMPORT, name], env | {"OPENBLAS_NUM_THREADS": "1"})
        return (
            None if result.returncode else sorted(set(re.findall(r" (/\S+\.so[.\d]*)$", result.stdout, re.M)))
        )

    def working(self, env):
        """Return every program on PATH that starts, and every module that loads, one after the other."""
        programs = [path for path in self.programs if self.at(path).exists()]
        if self.is_musl:
            return {program for program in programs if self.start(program, env) is not None}
        output = run(self.root, ["/dev/start", *programs], env, mounts={"/dev/start": _starter()}).stdout
        reports = (part.partition("\n") for part in output.split("\n== ")[1:])
        works = {program for program, _, text in reports if not _FAILURE.search(text)}
        if self.python:
            works |= {
                step.request
                for step in replay(self.root, self.python, env, [*self.modules.values()])
                if not step.error
            }
        return works

    def apply(self, layer):
        """Unpack a layer onto the working copy."""
        with tarfile.open(fileobj=io.BytesIO(layer)) as tar:
            for member in tar:
                directory, name = os.path.split("/" + member.name.strip("/"))
                path = os.path.join(directory, name.removeprefix(".wh."))
                if member.isdir() and self.at(path).is_dir():
                    continue
                self._remove(path)
                if not name.startswith(".wh."):
                    tar.extract(member, self.root, filter="fully_trusted")

    def ldconfig(self):
        """Return the cache that the real ldconfig makes, without changing any link."""
        self._remove("/etc/ld.so.cache")
        subprocess.run(["/sbin/ldconfig", "-X", "-i", "-r", self.root], check=True, capture_output=True)
        return self.at("/etc/ld.so.cache").read_bytes()

    def _remove(self, path):
        self._touched.add(path)
        place = self.at(path)
        shutil.rmtree(place) if place.is_dir() and not place.is_symlink() else place.unlink(missing_ok=True)

    def restore(self):
        for path in sorted(self._touched):
            self._remove(path)
            if os.path.lexists(original := self.original / "root" / path[1:]):
                subprocess.run(["cp", "-al", original, self.at(path)], check=True)
        self._touched.clear()
