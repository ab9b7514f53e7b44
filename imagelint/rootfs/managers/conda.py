"""The records of conda environments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import partial

import msgspec

from imagelint.rootfs.managers.model import Database, Installed, Package, Requirement
from imagelint.rootfs.tree import Tree, join, split

FILES = ("conda-meta/*.json",)


class _Record(msgspec.Struct):
    name: str
    version: str
    files: list[str] = []
    depends: list[str] = []


def find(tree: Tree) -> Iterator[Database]:
    for directory, children in tree.directories.items():
        if directory.endswith("/conda-meta"):
            prefix = split(directory)[0]
            files = [join(directory, name) for name in children if name.endswith(".json")]
            yield Database("conda", prefix, files, partial(_parse, prefix))


def _parse(prefix: str, contents: Mapping[str, bytes]) -> Iterator[Installed]:
    for data in contents.values():
        try:
            record = msgspec.json.decode(data, type=_Record)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
        names = [re.split(r"[\s<=>!~\[]", item)[0].rpartition("::")[2] for item in record.depends]
        yield Installed(
            Package("conda", record.name, record.version, prefix),
            [join(prefix, file) for file in record.files],
            [[Requirement(name)] for name in names if not name.startswith("__")],  # those describe the host
        )
