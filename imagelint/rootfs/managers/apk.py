"""Alpine's and Wolfi's database."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from imagelint.rootfs.managers.model import Database, Installed, Package, Requirement
from imagelint.rootfs.tree import Tree, join
from imagelint.text import decode

FILES = ("/lib/apk/db/installed", "/usr/lib/apk/db/installed")


def find(tree: Tree) -> Iterator[Database]:
    if node := next(filter(None, map(tree.file, FILES)), None):
        yield Database("apk", "/", [node.path], _parse)


def _parse(contents: Mapping[str, bytes]) -> Iterator[Installed]:
    for record in decode(b"".join(contents.values())).split("\n\n"):
        fields, paths = {}, []
        for line in record.split("\n"):
            key, _, value = line.partition(":")
            fields[key] = value
            if key == "R":  # a file in the directory last named
                paths.append(join("/" + fields.get("F", ""), value))
        if "P" in fields:
            yield Installed(
                Package("apk", fields["P"], fields.get("V", "")),
                paths,
                [[Requirement(name)] for name in _names(fields.get("D", "")) if not name.startswith("!")],
                [(name, None) for name in _names(fields.get("p", ""))],
            )


def _names(text: str) -> list[str]:
    return [re.split("[<=>~]", item)[0] for item in text.split()]
