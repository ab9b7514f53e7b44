"""The RECORD files of installed Python distributions."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping

from imagelint.rootfs.managers.model import Database, Installed, Package
from imagelint.rootfs.tree import Tree, join, split
from imagelint.text import decode

FILES = ("*.dist-info/RECORD",)

_BELOW_PREFIX = re.compile(r"/lib(64)?/(python|pypy)[^/]*/(site|dist)-packages$")


def find(tree: Tree) -> Iterator[Database]:
    sites: dict[str, list[str]] = {}
    for directory, children in tree.directories.items():
        if directory.endswith(".dist-info") and "RECORD" in children:
            sites.setdefault(split(directory)[0], []).append(join(directory, "RECORD"))
    for site, records in sites.items():
        # A wheel can also put files in its environment's bin and lib.
        yield Database("pip", _BELOW_PREFIX.sub("", site) or "/", records, _parse)


def _parse(contents: Mapping[str, bytes]) -> Iterator[Installed]:
    for file, data in contents.items():
        site, folder = split(split(file)[0])
        name, _, version = folder.removesuffix(".dist-info").rpartition("-")
        try:
            listed = [row[0] for row in csv.reader(decode(data).splitlines()) if row]
        except csv.Error:
            continue
        paths = [path if path.startswith("/") else join(site, path) for path in listed]
        # The folder spells "-" as "_". pip accepts either.
        yield Installed(Package("pip", (name or version).replace("_", "-"), version, site), paths)
