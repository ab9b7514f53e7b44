"""How a command line leads to a program: PATH, "#!" lines and wrappers."""

from __future__ import annotations

import errno
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from imagelint.index.model import FILE, Entry
from imagelint.rootfs.tree import Tree
from imagelint.startup.state import OPAQUE, Word
from imagelint.text import decode

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NOT_FOUND, DENIED = "No such file or directory", "Permission denied"


class Wrapper(NamedTuple):
    """A program that runs the rest of its command line."""

    valued: str = ""  # the options that take a value
    operands: int = 0  # the words between the options and the command


_CONDA = Wrapper("-n --name -p --prefix -r --root-prefix --cwd")
CONDAS = ("conda", "mamba", "micromamba")
_WRAPPERS = {
    "catatonit": Wrapper(),
    "chrt": Wrapper("", 1),
    "dumb-init": Wrapper("-r --rewrite"),
    "env": Wrapper("-u --unset -C --chdir"),
    "gosu": Wrapper("", 1),
    "nice": Wrapper("-n --adjustment"),
    "nohup": Wrapper(),
    "setpriv": Wrapper("--reuid --regid --groups --inh-caps --ambient-caps --bounding-set"),
    "setsid": Wrapper(),
    "stdbuf": Wrapper("-i -o -e --input --output --error"),
    "su-exec": Wrapper("", 1),
    "taskset": Wrapper("", 1),
    "timeout": Wrapper("-s --signal -k --kill-after", 1),
    "tini": Wrapper("-p -e"),
    "tini-static": Wrapper("-p -e"),
}


class Wrapped(NamedTuple):
    options: list[tuple[str, Word]]
    assignments: list[Word]
    argv: list[Word]


def basename(path: str) -> str:
    return path.rpartition("/")[2]


def absolute(path: str, cwd: str) -> str:
    """Leave ".." alone: what it means depends on links."""
    parts = (path if path.startswith("/") else f"{cwd}/{path}").split("/")
    return "/" + "/".join(part for part in parts if part not in ("", "."))


def candidates(name: str, env: Mapping[str, str], cwd: str) -> list[str]:
    if "/" in name:
        return [absolute(name, cwd)]
    directories = env.get("PATH", DEFAULT_PATH).split(":") if name else []
    return [absolute(f"{directory or '.'}/{name}", cwd) for directory in directories]


def which(tree: Tree, name: str, env: Mapping[str, str], cwd: str) -> str | None:
    """Look a command up as execvp does."""
    for path in candidates(name, env, cwd):
        node = tree.resolve(path)
        if node and node.entry.kind == FILE and node.entry.mode & 0o111:
            return path
    return None


def why_not(tree: Tree, name: str, env: Mapping[str, str], cwd: str) -> str:
    found = [tree.lookup(path) for path in candidates(name, env, cwd)]
    if not all(isinstance(node, int) for node in found):
        return DENIED
    return "Too many levels of symbolic links" if found == [errno.ELOOP] else NOT_FOUND


def shebang(entry: Entry) -> list[str]:
    """Return the interpreter and its one argument. For the kernel a carriage return is no space."""
    line = entry.shebang or ""
    if entry.text and entry.text.startswith(b"#!"):
        line = decode(entry.text[2:256].partition(b"\n")[0])
    return [part for part in re.split(r"[ \t]+", line.strip(" \t"), maxsplit=1) if part]


def unwrap(argv: Sequence[Word]) -> Wrapped | None:
    """Take a wrapper's command line apart."""
    name, rest = basename(argv[0].text), list(argv[1:])
    wrapper = _WRAPPERS.get(name)
    if name in CONDAS and rest[:1] == [Word("run")]:
        wrapper, rest = _CONDA, rest[1:]
    if wrapper is None:
        return None
    options: list[tuple[str, Word]] = []
    valued = wrapper.valued.split()
    while rest and rest[0].text.startswith("-"):
        option, doubt = rest.pop(0)
        if option == "--":
            break
        if name == "env" and (split := re.match(r"-(i?)v?S|--split-string=?", option)):
            options += [("-i", Word(""))] * bool(split[1])
            line = option[split.end() :] or (rest.pop(0).text if rest else "")
            parts = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line, re.ASCII)
            rest[:0] = [OPAQUE if "$" in part else Word(re.sub("[\"']", "", part), doubt) for part in parts]
        elif option in valued and rest:
            options.append((option, rest.pop(0)))
        else:
            flag, _, value = option.partition("=") if option[:2] == "--" else (option[:2], "", option[2:])
            options.append((flag, Word(value, doubt)))
    assignments: list[Word] = []
    while name == "env" and rest and "=" in rest[0].text:
        assignments.append(rest.pop(0))
    return Wrapped(options, assignments, rest[wrapper.operands :])
