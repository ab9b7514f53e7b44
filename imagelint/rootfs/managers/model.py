"""What every package manager's database is turned into."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple


class Package(NamedTuple):
    manager: str  # dpkg, rpm, apk, conda or pip
    name: str
    version: str
    place: str = ""  # tells two installs of one version apart: the environment, or the architecture


class Requirement(NamedTuple):
    name: str  # of a package, of something that packages provide, or an absolute path
    accepts: Callable[[str | None], bool] | None = None  # tests a provided version


class Installed(NamedTuple):
    package: Package
    paths: Sequence[str]  # absolute, as the database spells them
    requires: Sequence[Sequence[Requirement]] | None = None  # each item lists alternatives; None is unknown
    provides: Sequence[tuple[str, str | None]] = ()  # names and versions, besides its own


class Database(NamedTuple):
    manager: str
    scope: str  # the directory that all its packages lie under
    files: Sequence[str]
    parse: Callable[[Mapping[str, bytes]], Iterator[Installed]]  # takes the content of `files`
