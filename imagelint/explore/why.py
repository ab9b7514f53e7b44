"""Says who provides a library or symbol, who gets which copy and why, and what depends on each."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from imagelint.analysis.analyze import Analysis
from imagelint.analysis.graph import Use, steps, uses
from imagelint.analysis.loads import Load, Role
from imagelint.analysis.state import State
from imagelint.explore.query import Query, find
from imagelint.explore.removal import Removal, simulate_removal
from imagelint.findings import LayerRef, Severity
from imagelint.inspection import Inspection
from imagelint.loader.model import Loaded, Via
from imagelint.report.describe import file_ref, fingerprint
from imagelint.rootfs.tree import Node
from imagelint.rules.wording import subject_name

REUSED = "because it is already loaded"
_MOST_SIMULATED = 4  # a common symbol has hundreds of providers, and each removal repeats its users' loads


class User(msgspec.Struct, frozen=True, order=True):
    path: str
    via: str
    reason: str


class Provider(msgspec.Struct):
    path: str
    soname: str | None
    version: str | None
    packages: list[str]
    layer: LayerRef | None
    defines: list[str]  # the symbol versions that set it apart from the other providers
    users: list[User]
    loaded_by: int  # programs, modules and plugins
    without: Removal | None = None  # None if nothing loads it, or it was not simulated


class Unmet(msgspec.Struct, frozen=True, order=True):
    title: str
    error: str


class Related(msgspec.Struct):
    rule: str
    severity: Severity
    message: str
    fingerprint: str


class Answer(msgspec.Struct):
    query: str
    kind: str
    providers: list[Provider]  # the most used first
    host_users: list[User]  # those that get it from the host's driver
    unmet: list[Unmet]
    findings: list[Related]


def answer(inspection: Inspection, text: str) -> Answer:
    analysis = inspection.analysis
    query = find(analysis, text)
    users: dict[str, set[User]] = {node.path: set() for node in query.files}
    host_users: set[User] = set()
    for provider, user in _users(analysis, query):
        (host_users if provider.host else users.get(provider.path, set())).add(user)
    loads = _loads(analysis, set(users))
    providers = [
        _provider(inspection, query, node, users[node.path], loads[node.path]) for node in query.files
    ]
    providers.sort(key=lambda item: (-len(item.users), -item.loaded_by, item.path))
    # The very file that was asked about must not be crowded out.
    asked = query.files[0].path if "/" in text else None
    used = sorted((item for item in providers if item.loaded_by), key=lambda item: item.path != asked)
    for item in used[:_MOST_SIMULATED]:
        item.without = simulate_removal(analysis, item.path, loads[item.path])

    failing = {load for load in analysis.main.loads() if _fails_for(load, query)}
    unmet = {Unmet(_title(load), load.failure.message) for load in failing if load.failure}
    related = [
        Related(problem.rule, problem.severity, problem.message, fingerprint(problem))
        for problem in inspection.problems
        if any(case.load in failing for case in problem.failures)
        or (query.kind == "library" and not users.keys().isdisjoint(problem.files))
    ]
    return Answer(query.text, query.kind, providers, sorted(host_users), sorted(unmet), related)


def _provider(
    inspection: Inspection, query: Query, node: Node, users: set[User], loads: list[Load]
) -> Provider:
    file, elf = file_ref(node.path, "", inspection), node.entry.elf
    defines: list[str] = []
    if elf and query.symbol:
        defines = [version for version, names in elf.exports.versioned.items() if query.symbol in names]
    elif elf:
        others = [other.entry.elf.defined_versions for other in query.files if other.entry.elf]
        defines = [name for name in elf.defined_versions[1:] if any(name not in other for other in others)]
    loaded_by = len({load.subject.path for load in loads})
    soname = elf.soname if elf else None
    return Provider(
        node.path, soname, file.version, file.packages, file.layer, defines, sorted(users), loaded_by
    )


def _loads(analysis: Analysis, paths: set[str]) -> dict[str, list[Load]]:
    """Map each file to the working loads that have it in their process."""
    loads: dict[str, list[Load]] = {path: [] for path in paths}
    for load in analysis.main.loads():
        if not load.failure and load.subject.role is not Role.ORPHAN:
            for loaded in load.state.process.objects:
                if loaded.path in paths:
                    loads[loaded.path].append(load)
    return loads


def _users(analysis: Analysis, query: Query) -> Iterator[tuple[Loaded, User]]:
    paths = {node.path for node in query.files}
    for state, load in steps(analysis.main).items():
        if query.symbol:
            yield from _binders(query, state)
            continue
        for use in uses(state, load):
            if _concerns(use, query, paths):
                yield use.used, User(use.user.path, use.via.value, _reason(analysis, use, load))


def _concerns(use: Use, query: Query, paths: set[str]) -> bool:
    if query.version is None:
        return use.used.path in paths or use.name in query.names
    needs = use.user.elf.needed_versions if use.user.elf else ()
    return any(need.name == query.version and need.file == use.name for need in needs)


def _binders(query: Query, state: State) -> Iterator[tuple[Loaded, User]]:
    for loaded in () if state.failure else state.step.mapped:
        for provider, by_version in state.process.bindings(loaded, query.symbol).items():
            if provider is loaded:
                via, reason = "itself", "from itself"
            elif provider in loaded.dependencies.values():
                via, reason = "dependency", "from a library that it needs"
            else:
                via, reason = "scope", "from a library that it does not name: the first in scope to define it"
            for version in by_version:
                if query.version in (None, version):
                    yield provider, User(loaded.path, via, f"as {version}, {reason}" if version else reason)


def _reason(analysis: Analysis, use: Use, load: Load) -> str:
    used = use.used
    if load.after and not use.is_first and used in load.after.state.step.mapped:
        return f"{REUSED}, when {subject_name(load.after.subject)} comes first"
    if not use.is_first:
        return REUSED
    if used.path_owner:
        how = (
            f"its own {used.via}"
            if used.path_owner is use.user
            else f"the {used.via} of {used.path_owner.path}"
        )
    elif used.via is Via.CACHE and (conf := analysis.conf_file_of(used.path)):
        how = f"ld.so.cache, from {conf}"
    else:
        words = {Via.PATH: "its path", Via.DEFAULT: "a default directory", Via.HOST: "the host's driver"}
        how = words.get(used.via, "PT_INTERP" if used.via is Via.INTERPRETER else used.via.value)
    return {"opens": "by dlopen, ", "preloads": "as a preload, "}.get(use.kind, "") + f"through {how}"


def _fails_for(load: Load, query: Query) -> bool:
    failure = load.failure
    if failure is None:
        return False
    if query.symbol:
        return query.symbol in failure.symbols
    if query.version:
        return failure.version == query.version
    involved = {failure.candidate, *(item.path for item in (failure.requester, failure.provider) if item)}
    return failure.name in query.names or any(node.path in involved for node in query.files)


def _title(load: Load) -> str:
    title = subject_name(load.subject)
    return f"{title}, after {subject_name(load.after.subject)}" if load.after else title
