"""Which package put a file in the image. No database is read until a question needs it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from imagelint.index.model import DIRECTORY
from imagelint.rootfs.managers import apk, conda, dpkg, pip, rpm
from imagelint.rootfs.managers.model import Database, Installed, Package, Requirement
from imagelint.rootfs.tree import Tree, is_under, split

__all__ = ["PACKAGE_FILES", "Package", "Packages"]

PACKAGE_FILES = (*dpkg.FILES, *rpm.FILES, *apk.FILES, *conda.FILES, *pip.FILES)
_MAX_DATABASE = 1 << 30

_ByFileName = dict[str, list[tuple[str, Package]]]


def _by_file_name(installed: Iterable[Installed]) -> _ByFileName:
    by_name: _ByFileName = {}
    for item in installed:
        for path in item.paths:
            by_name.setdefault(path.rpartition("/")[2], []).append((path, item.package))
    return by_name


class _Catalogue:
    """One database."""

    def __init__(self, tree: Tree, database: Database) -> None:
        self._tree = tree
        self.database = database

    @cached_property
    def is_at_hand(self) -> bool:
        """False if reading it takes another pass over a layer."""
        nodes = filter(None, map(self._tree.file, self.database.files))
        return all(node.entry.text is not None or not node.entry.size for node in nodes)

    def _contents(self) -> Mapping[str, bytes]:
        tree = self._tree
        files = [
            path for path in self.database.files if (n := tree.file(path)) and n.entry.size <= _MAX_DATABASE
        ]
        return tree.read(files, large=True)

    @cached_property
    def installed(self) -> dict[Package, Installed]:
        return {item.package: item for item in self.database.parse(self._contents())}

    @cached_property
    def _all_files(self) -> _ByFileName:
        return _by_file_name(self.installed.values())

    @cached_property
    def _libraries(self) -> _ByFileName:
        """pip lists a file on a line, and few of its many files are libraries."""
        if self.database.manager != "pip":
            return self._all_files
        short = {
            path: b"\n".join([line for line in data.splitlines() if line.find(b".so") >= 0])
            for path, data in self._contents().items()
        }
        return _by_file_name(self.database.parse(short))

    def _named(self, file_name: str) -> list[tuple[str, Package]]:
        return (self._libraries if ".so" in file_name else self._all_files).get(file_name, [])

    def listing(self, file_name: str) -> list[Package]:
        return [package for _, package in self._named(file_name)]

    def owners(self, real_path: str) -> list[Package]:
        # A database may reach the file through a link, such as /lib where it leads to /usr/lib.
        directory, name = split(real_path)
        listed = self._named(name)
        return [package for path, package in listed if self._tree.directory(split(path)[0]) == directory]

    @cached_property
    def _provided(self) -> dict[str, list[str | None]]:
        provided: dict[str, list[str | None]] = {}
        for package, item in self.installed.items():
            for name, version in ((package.name, package.version), *item.provides):
                provided.setdefault(name, []).append(version)
        return provided

    def satisfies(self, requirement: Requirement) -> bool:
        if requirement.name.startswith("/") and self._tree.resolve(requirement.name):
            return True
        return any(map(requirement.accepts or (lambda _: True), self._provided.get(requirement.name, ())))


class Packages:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    @cached_property
    def _catalogues(self) -> list[_Catalogue]:
        finders = (dpkg.find, rpm.find, apk.find, conda.find, pip.find)
        return [_Catalogue(self._tree, database) for find in finders for database in find(self._tree)]

    def owners(self, real_path: str) -> list[Package]:
        """Return the packages that list a file or link, system packages first.

        A database too large to have been captured is asked only if no other one knows the file.
        """
        near = [found for found in self._catalogues if is_under(real_path, found.database.scope)]
        for at_hand in (True, False):
            asked = (catalogue for catalogue in near if catalogue.is_at_hand == at_hand)
            if owners := [package for catalogue in asked for package in catalogue.owners(real_path)]:
                return list(dict.fromkeys(owners))
        return []

    def listing(self, file_name: str) -> list[Package]:
        """Return the packages that list a file of this name, whether or not it is still there."""
        return [package for found in self._catalogues for package in found.listing(file_name)]

    def files(self, package: Package) -> list[str]:
        """Return the real paths of a package's files and links that are still there."""
        catalogue = self._catalogue_of(package)
        nodes = map(self._tree.lstat, catalogue.installed[package].paths if catalogue else ())
        return list(dict.fromkeys(node.path for node in nodes if node and node.entry.kind != DIRECTORY))

    def dependencies_met(self, package: Package) -> bool | None:
        """Tell whether all that a package directly requires is installed. None means unknown.

        Versions count for dpkg; for the other managers only names do.
        """
        catalogue = self._catalogue_of(package)
        if catalogue is None or (requires := catalogue.installed[package].requires) is None:
            return None
        return all(any(map(catalogue.satisfies, alternatives)) for alternatives in requires)

    def _catalogue_of(self, package: Package) -> _Catalogue | None:
        for catalogue in self._catalogues:
            manager, scope = catalogue.database[:2]
            is_near = scope == "/" or is_under(package.place, scope)
            if manager == package.manager and is_near and package in catalogue.installed:
                return catalogue
        return None
