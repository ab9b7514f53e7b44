"""The policy format. docs/policies.md describes each key."""

from __future__ import annotations

import re
from typing import Annotated, Literal

import msgspec

from imagelint.globs import translate

Name = Annotated[str, msgspec.Meta(min_length=1)]
Globs = tuple[Name, ...]
SomeGlobs = Annotated[Globs, msgspec.Meta(min_length=1)]
Release = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)*$")]


_PATTERN_KEYS = ("file_version", "provider", "symbols")


class Table(msgspec.Struct, forbid_unknown_fields=True, eq=False):
    """Never changed once loaded, and compared by identity."""

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            value = getattr(self, key)
            if key in _PATTERN_KEYS and value:
                _check("regular expression", key, value)
            elif isinstance(value, tuple):
                # Only a bracket can make a glob invalid.
                for glob in (item for item in value if isinstance(item, str) and "[" in item):
                    _check("glob", key, translate(glob))


def _check(kind: str, key: str, expression: str) -> None:
    try:
        re.compile(expression)
    except re.error as error:
        raise ValueError(f"Expected a {kind} in `{key}` ({error})") from None


def release_key(release: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d{1,18}", release))


class Releases(Table):
    """An inclusive range. "2.23" as the last covers 2.23.4 too."""

    first: Release
    last: Release

    def covers(self, release: str) -> bool:
        key, last = release_key(release), release_key(self.last)
        return release_key(self.first) <= key and key[: len(last)] <= last


class Interface(Releases):
    versions: tuple[int, int]


class KnownBad(Releases):
    problem: Name
    fixed: str = ""


class Naming(Releases):
    names: SomeGlobs


class Selection(Table):
    """How an opener decides which plugin to use."""

    variables: Globs = ()
    settings_files: Globs = ()
    names: Globs = ("{value}",)
    names_in: tuple[Naming, ...] = ()
    falls_back_to: str | None = None
    default: Globs = ()
    off: Globs = ()
    searched: bool = True
    expected: bool = False
    if_opener_has: str | None = None


class PluginSystem(Table):
    name: Name
    title: Name
    opened_by: SomeGlobs
    files: Globs = ()
    directories: Globs = ()
    kind: Literal["plugin", "module"] = "plugin"
    flags: tuple[Literal["global", "lazy"], ...] = ()
    opens_first: Globs = ()
    alternatives: Globs = ()
    failure: Literal["fatal", "fallback"] = "fallback"
    fatal_if_set: str | None = None
    effect: str = ""
    selection: Selection | None = None
    entry: str | None = None
    interfaces: tuple[Interface, ...] = ()
    chosen_at_launch: bool = False
    isolated: bool = False
    stack: bool = False


class Framework(Table):
    """A Python package that loads libraries for the extensions built on it."""

    name: Name
    opens: Globs = ()
    imports: Globs = ()
    preloads_from: Globs = ()


class VersionText(Table):
    files: SomeGlobs
    prefix: Name


class Family(Table):
    """Libraries that are built and installed together."""

    name: Name
    members: SomeGlobs
    file_version: str | None = None
    text_version: VersionText | None = None
    unique: Globs = ()
    launchers: Globs = ()
    launched: Globs = ()
    prefix_variables: Globs = ()
    headers: Globs = ()
    tools: Globs = ()
    provider: str | None = None
    provider_settings: str = ""
    package: str = ""
    stack: bool = False
    known_bad: tuple[KnownBad, ...] = ()

    def provider_of(self, file_name: str) -> str | None:
        """Return the name of the provider that a file is, if it is one."""
        match = re.fullmatch(self.provider, file_name) if self.provider else None
        return match[match.lastindex or 0] if match else None


class DriverLibraries(Table):
    names: SomeGlobs
    symbols: str = ""


class Driver(Table):
    """Libraries that come from the host, with the kernel driver."""

    name: Name
    libraries: tuple[DriverLibraries, ...]
    programs: Globs = ()
    stub_directories: Globs = ()
    compat_directories: Globs = ()
    placeholders_if: Globs = ()


class Runtime(Table):
    """One way to start a container."""

    name: Name
    title: Name
    entrypoint: bool = True
    shell_variables: Globs = ()
    cache: Literal["shipped", "rebuilt", "rebuilt-system-first"] = "shipped"
    appends_library_path: Globs = ()
    host_libraries: Globs = ()
    driver_directory: str | None = None
    checked: bool = False
    checked_if_set: str | None = None


class Hop(Table):
    """One library on the way to a fabric."""

    title: Name
    names: SomeGlobs
    plugins: str | None = None
    must_load: str | None = None
    optional: bool = False
    warn: bool = False


class Fabric(Table):
    name: Name
    title: Name
    starts_in: SomeGlobs
    first_library: Name
    hops: tuple[Hop, ...]
    shows: Globs = ()


class Target(Table):
    """What a place where the image will run demands of it."""

    name: Name
    fabrics: Globs = ()
    selects: Globs = ()
    runtimes: Globs = ()
    loads: Globs = ()


class Supplier(Table):
    """Where to get a library that is absent."""

    name: Name
    package: Name


Category = Literal["library-conflict", "network", "launcher", "resource", "configuration"]
Weight = Literal["fatal", "slow", "minor", "harmless"]
PLACEHOLDER = r"\{(\w+)(?:\|([^{}]*))?\}"  # {group} or {group|text if it did not match}


class Signature(Table):
    """Something that a job's log can show. docs/triage.md describes each key."""

    name: Name
    role: Literal["cause", "symptom", "clue", "context"] = "cause"
    contains: tuple[Annotated[str, msgspec.Meta(min_length=4, max_length=200)], ...] = ()
    pattern: str = ""
    category: Category | None = None
    weight: Weight | None = None
    message: str = ""
    advice: str = ""
    guess: bool = False
    confirmed_by: Globs = ()
    needs: Globs = ()
    unless: Globs = ()
    remarks: dict[str, Name] = {}
    blames_image: bool | None = None
    copies_of: str = ""
    plugins: str = ""

    def __post_init__(self) -> None:
        _check("regular expression", "pattern", self.pattern)
        required = {
            "cause": ("contains", "category", "message", "advice"),
            "symptom": ("contains", "message"),
        }
        for key in required.get(self.role, ("pattern",) if self.role == "context" else ("contains",)):
            if not getattr(self, key):
                raise ValueError(f"A {self.role} needs `{key}`")
        for group, _ in re.findall(PLACEHOLDER, self.message + self.advice):
            if group not in re.compile(self.pattern).groupindex:
                raise ValueError(f"`pattern` has no group named {group!r}")


class Policy(Table):
    format: Literal[1] = 1
    description: str = ""
    plugins: tuple[PluginSystem, ...] = ()
    frameworks: tuple[Framework, ...] = ()
    families: tuple[Family, ...] = ()
    drivers: tuple[Driver, ...] = ()
    runtimes: tuple[Runtime, ...] = ()
    fabrics: tuple[Fabric, ...] = ()
    targets: tuple[Target, ...] = ()
    suppliers: tuple[Supplier, ...] = ()
    signatures: tuple[Signature, ...] = ()
