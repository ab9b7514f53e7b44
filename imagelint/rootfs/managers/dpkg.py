"""dpkg's database, and the form of it that distroless images have."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Mapping
from itertools import zip_longest

from imagelint.rootfs.managers.model import Database, Installed, Package, Requirement
from imagelint.rootfs.tree import Tree
from imagelint.text import decode

_HOME = "/var/lib/dpkg"
FILES = (f"{_HOME}/status", f"{_HOME}/diversions", f"{_HOME}/status.d/*", f"{_HOME}/info/*.list")

_FIELD = re.compile(r"^([\w-]+):(.*(?:\n[ \t].*)*)", re.MULTILINE)
_RELATION = re.compile(r"\s*([^\s:(]+)(?::[^\s(]+)?\s*(?:\(\s*([<=>]{1,2})\s*([^\s)]+))?")
_OPERATORS = {"<<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">>": operator.gt}
_OPERATORS |= {"<": operator.le, ">": operator.ge}  # obsolete spellings


def find(tree: Tree) -> Iterator[Database]:
    files = [f"{_HOME}/{name}" for name in ("status", "diversions") if tree.file(f"{_HOME}/{name}")]
    files += (f"{_HOME}/status.d/{name}" for name in tree.children(f"{_HOME}/status.d"))
    files += (f"{_HOME}/info/{name}" for name in tree.children(f"{_HOME}/info") if name.endswith(".list"))
    if files:
        yield Database("dpkg", "/", files, _parse)


def _parse(contents: Mapping[str, bytes]) -> Iterator[Installed]:
    def lines(path: str) -> list[str]:
        return decode(contents.get(path, b"")).split("\n")[:-1]

    rows = lines(f"{_HOME}/diversions")
    diverted = {old: (new, by) for old, new, by in zip(rows[::3], rows[1::3], rows[2::3], strict=False)}
    for file, data in contents.items():
        if file != f"{_HOME}/status" and (
            not file.startswith(f"{_HOME}/status.d/") or file.endswith(".md5sums")
        ):
            continue
        for stanza in decode(data).split("\n\n"):
            fields = {key.lower(): value.strip() for key, value in _FIELD.findall(stanza)}
            name, architecture = fields.get("package"), fields.get("architecture", "")
            if not name or fields.get("status", "").endswith(("config-files", "not-installed")):
                continue
            paths = (
                lines(f"{_HOME}/info/{name}:{architecture}.list")
                or lines(f"{_HOME}/info/{name}.list")
                or ["/" + line.partition("  ")[2] for line in lines(f"{file}.md5sums")]
            )
            paths = [diverted[p][0] if p in diverted and diverted[p][1] != name else p for p in paths]
            depends = f"{fields.get('pre-depends', '')},{fields.get('depends', '')}".split(",")
            yield Installed(
                Package("dpkg", name, fields.get("version", ""), architecture),
                paths,
                [found for item in depends if (found := list(map(_requirement, _relations(item, "|"))))],
                [(match[1], match[3]) for match in _relations(fields.get("provides", ""), ",")],
            )


def _relations(text: str, separator: str) -> Iterator[re.Match[str]]:
    return filter(None, map(_RELATION.match, text.split(separator)))


def _requirement(relation: re.Match[str]) -> Requirement:
    name, sign, wanted = relation.groups()
    if sign not in _OPERATORS:
        return Requirement(name)
    return Requirement(
        name, lambda found: bool(found and _OPERATORS[sign](compare_versions(found, wanted), 0))
    )


def compare_versions(left: str, right: str) -> int:
    """Order two versions as Debian Policy 5.6.12 does: negative if `left` is older."""
    for left_part, right_part in zip(_parts(left), _parts(right), strict=True):
        for ours, theirs in zip_longest(_runs(left_part), _runs(right_part), fillvalue=([0], 0, "")):
            if ours != theirs:
                return -1 if ours < theirs else 1
    return 0


def _parts(version: str) -> tuple[str, str, str]:
    epoch, rest = version.split(":", 1) if ":" in version else ("", version)
    upstream, revision = rest.rsplit("-", 1) if "-" in rest else (rest, "")
    return epoch, upstream, revision


def _runs(part: str) -> Iterator[tuple[list[int], int, str]]:
    """A tilde sorts before the end of a run, letters after it, and other characters last."""
    for text, digits in re.findall(r"([^0-9]*)0*([0-9]*)", part):
        weights = [-1 if char == "~" else ord(char) + (0 if char.isalpha() else 256) for char in text]
        yield [*weights, 0], len(digits), digits
