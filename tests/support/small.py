"""Layers of a tiny image around a real C library, each adding one part of a fault."""

from functools import cache

from sample_images.build import ensure
from tests.support import compile, images

SYSTEM = "/usr/lib/x86_64-linux-gnu"
ENV = {"PATH": "/usr/bin"}


def _file(build, *arguments, **description):
    path = compile.scratch_file()
    build(path, *arguments, **description)
    return images.File(path.read_bytes(), mode=0o755)


@cache
def libc():
    root = ensure("hpc") / f"root{SYSTEM}"
    files = {
        f"{SYSTEM}/{name}": images.File((root / name).read_bytes(), mode=0o755)
        for name in ("ld-linux-x86-64.so.2", "libc.so.6")
    }
    return files | {
        "/lib": images.Symlink("usr/lib"),
        "/lib64/ld-linux-x86-64.so.2": images.Symlink(f"{SYSTEM}/ld-linux-x86-64.so.2"),
    }


@cache
def library(directory=SYSTEM, *, old=False, name="libx.so.1"):
    """An old one lacks the symbol that `program` calls."""
    return {f"{directory}/{name}": _file(compile.library, name, defines=["x_init"] + ["x_run"] * (not old))}


@cache
def program(path="/usr/bin/app", needs="libx.so.1"):
    return {path: _file(compile.program, needed=[needs], calls=["x_run"])}


def image(path, *layers, env=None, **settings):
    return images.write_layout(path, [libc(), *layers], env=ENV | (env or {}), **settings)
