"""Puts the model and the real tools side by side."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from imagelint.image.sources import open_image
from imagelint.index.model import CaptureRules
from imagelint.loader.ldcache import LdCache
from imagelint.loader.ldconfig import ldconfig
from imagelint.loader.loader import LOADER_FILES, Loader
from imagelint.loader.model import Request, Settings
from imagelint.rootfs.build import build_tree
from sample_images.build import ensure
from tests.support import real_loader


class System(NamedTuple):
    """A real loader and libc."""

    image: str | Path  # a sample image, or a root directory
    target: str  # for tests.support.compile
    interpreter: str
    library_directory: str
    libc: str = "libc.so.6"
    extra: tuple = ()  # libraries that programs need for dlopen

    @classmethod
    def in_root(cls, root):
        """Describe any x86-64 root with glibc, in Debian's layout or upstream's."""
        system = cls(Path(root).resolve(), *_X86_64, extra=("libdl.so.2",))
        is_debian = os.path.exists(system.source(system.library_directory))
        return system if is_debian else system._replace(library_directory="/lib64")

    @property
    def is_musl(self):
        return self.target == "musl"

    @property
    def is_arm(self):
        return self.target == "aarch64"

    def source(self, path):
        root = self.image if isinstance(self.image, Path) else ensure(self.image) / "root"
        return f"{root}{real_loader.real_path(root, path)}"

    def install(self, root):
        """Make `root` a system with nothing but these."""
        libraries = (f"{self.library_directory}/{name}" for name in (self.libc, *self.extra))
        for path in (self.interpreter, *libraries):
            Path(f"{root}{path}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.source(path), f"{root}{path}")
        (root / "etc").mkdir(exist_ok=True)

    def ldconfig(self, root, *arguments):
        emulator = [real_loader.qemu()] if self.is_arm else []
        command = [*emulator, self.source("/sbin/ldconfig"), "-r", root, *arguments]
        return subprocess.run(command, capture_output=True, check=True, errors="replace").stdout


_X86_64 = ("x86_64", "/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu")
SYSTEMS = {
    "glibc-2.36": System("hpc", *_X86_64),
    "glibc-2.41": System("glibc-2.41", *_X86_64),
    "musl": System("musl", "musl", "/lib/ld-musl-x86_64.so.1", "/lib/x86_64-linux-musl", "libc.so"),
    "arm64": System("arm64", "aarch64", "/lib/ld-linux-aarch64.so.1", "/lib/aarch64-linux-gnu"),
}


def tree_of(root):
    with open_image(f"dir:{root}") as image:
        return build_tree(image, CaptureRules(LOADER_FILES), cache=None, jobs=1)


def settings_here(env=None, cwd="/", is_arm=False):
    """Return settings that describe this machine's processor."""
    level, platform = real_loader.processor()
    return Settings(env or {}, cwd, x86_64_level=level, platform=None if is_arm else platform)


def predict(loader, program, dlopen=()):
    process = loader.start(program)
    requests = dlopen if process.can_dlopen else ()
    return [process.startup, *(process.dlopen(Request.parse(request)) for request in requests)]


def difference(steps, real_steps):
    """Describe the first step on which the model and the real loader differ, or return None."""
    for step, real in zip(steps, real_steps, strict=False):
        message = step.failure.message if step.failure else None
        paths = [loaded.path for loaded in step.loaded]
        if not real_loader.same_error(message, real.error) or paths != real.loaded:
            return f"{real.request}\n  model: {message or paths}\n  real:  {real.error or real.loaded}"
    killed = real_steps[-1].error and real_steps[-1].error.startswith(("Inconsistency", real_loader.CRASH))
    return None if killed or len(steps) == len(real_steps) else f"{len(steps)} steps, not {len(real_steps)}"


def program_differences(root):
    """Start every program of a root in both ways. Return how many there are, and the differences."""
    tree = tree_of(root)
    programs = [
        node.path
        for node in tree.walk()
        if node.entry.elf and node.entry.elf.interpreter and node.entry.mode & 0o111
    ]
    is_arm = bool(tree.file(SYSTEMS["arm64"].interpreter))
    loader = Loader(tree, settings_here(is_arm=is_arm))
    differences = (difference(predict(loader, path), real_loader.replay(root, path)) for path in programs)
    return len(programs), list(filter(None, differences))


def caches_of_image(root):
    """Return the entries that the model and the image's own ldconfig give."""
    tree = tree_of(root)
    is_arm = bool(tree.file(SYSTEMS["arm64"].interpreter))
    with tempfile.TemporaryDirectory() as output:
        command = ["/sbin/ldconfig", "-X", "-i", "-C", "/dev/output/cache"]
        result = real_loader.run(root, command, arm=is_arm, mounts={"/dev/output": output})
        assert result.returncode == 0, result.stderr
        return ldconfig(tree).cache.entries, LdCache.parse(Path(output, "cache").read_bytes()).entries


def ldconfig_difference(system, root, first=()):
    """Run the real ldconfig on a root. Return the model's result, and how it differs, if it does."""
    result = ldconfig(tree_of(root), first)
    expected = {path: target for path, target in _links(root).items() if path not in result.removed_links}
    expected |= result.links
    system.ldconfig(root, *first)
    real = LdCache.parse((root / "etc/ld.so.cache").read_bytes()).entries
    links = _links(root)
    return result, cache_difference(result.cache.entries, real) or _set_difference(
        expected.items(), links.items()
    )


def cache_difference(model, real):
    if model == real:
        return None
    return _set_difference(model, real) or f"the order differs: {[entry.path for entry in real]}"


def _set_difference(model, real):
    model, real = set(model), set(real)
    return None if model == real else f"only the model has {model - real}, only ldconfig {real - model}"


def _links(root):
    paths = (os.path.join(parent, name) for parent, dirs, files in os.walk(root) for name in dirs + files)
    return {path.removeprefix(str(root)): os.readlink(path) for path in paths if os.path.islink(path)}
