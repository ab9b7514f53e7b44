"""Turns each remedy that a rule suggests into the candidate edits that would carry it out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from imagelint.analysis.analyze import Analysis
from imagelint.loader.ldcache import LdCache
from imagelint.repair import search_paths as paths
from imagelint.repair.edits import Change, FileEdit, Link, Patch, Reach, Remove, Takeover, Write
from imagelint.repair.takeover import family_names, header_edits, library_edits, surviving_directories
from imagelint.rootfs.tree import is_under, join, split
from imagelint.rules import remedies
from imagelint.rules.problem import Problem, listing, name_of

_OWN_DIRECTORY = "/opt/imagelint"
_TEMPORARY = ("/tmp", "/var/tmp")
_MOST_BINARIES = 20  # to rewrite in one fix


def propose(analysis: Analysis, problem: Problem) -> list[Change]:
    changes: list[Change] = []
    for remedy in problem.remedies:
        for change in filter(None, _Proposer(analysis, problem).changes(remedy)):
            change.unsafe_because = [*change.unsafe_because, *_fleeting(remedy)]
            is_new = not any(
                (change.files, change.env, change.rebuilds_cache)
                == (other.files, other.env, other.rebuilds_cache)
                for other in changes
            )
            if is_new and (change.files or change.env or change.rebuilds_cache):
                changes.append(change)
    return changes


def _fleeting(remedy: remedies.Remedy) -> list[str]:
    match remedy:
        case remedies.Prefer(keep=file) | remedies.Reach(file=file) | remedies.Relink(target=file):
            return [
                f"relies on {directory}, which anyone can write to and runtimes may mount over"
                for directory in _TEMPORARY
                if is_under(file, directory)
            ]
    return []


class _Proposer:
    def __init__(self, analysis: Analysis, problem: Problem) -> None:
        self._analysis = analysis
        self._problem = problem
        self._tree = analysis.tree
        self._library_path = paths.LibraryPath(analysis)

    def changes(self, remedy: remedies.Remedy) -> Iterator[Change | None]:
        match remedy:
            case remedies.Prefer(keep, lose):
                takeover = Takeover(lose, keep, self._analysis.families.members.get(lose))
                for change in (
                    *self._correct_preload(takeover),
                    *self._merge_installs(takeover),
                    *self._reorder(takeover),
                ):
                    if change:
                        change.takeover = takeover
                        yield change
            case remedies.Reach(name, file):
                yield from self._reach(name, file)
            case remedies.Relink(path, target):
                yield Change(f"link {path} to {target}", Reach.LOCAL, {path: Link(target)})
            case remedies.Discard(doomed):
                change = self._in_place(f"remove {listing(list(doomed))}", dict.fromkeys(doomed, Remove()))
                yield replace(change, withdraws=True)
            case remedies.Unlist(directory):
                files = paths.conf_without(self._analysis, directory)
                env = self._library_path.dropped(directory) if self._library_path.has(directory) else {}
                summary = f"take {directory} off the search path"
                yield Change(summary, Reach.LOCAL, files, env, bool(files), withdraws=True)
            case remedies.SetVariable(name, value, unsafe):
                summary = f"unset {name}" if value is None else f"set {name} to {value}"
                yield Change(
                    summary, Reach.ENVIRONMENT, env={name: value}, unsafe_because=[unsafe] if unsafe else []
                )
            case remedies.Rewrite(path, text):
                yield Change(
                    f"correct {path}", Reach.LOCAL, {path: Write(text.encode()) if text else Remove()}
                )
            case remedies.ClearExecutableStack(path):
                summary = f"clear the executable-stack flag of {path}"
                yield Change(
                    summary,
                    Reach.BINARY,
                    {path: Patch(clears_stack=True)},
                    unsafe_because=["rewrites a binary"],
                )

    def _in_place(self, summary: str, files: dict[str, FileEdit]) -> Change:
        """Change files, and the cache too if it names one that goes."""
        directories = {split(path)[0] for path in files}
        is_shared = bool(directories & self._analysis.searched_directories(self._analysis.scenario).keys())
        cached = (self._tree.lstat(entry.path) for entry in LdCache.of(self._tree).entries)
        is_cached = is_shared and any(node and isinstance(files.get(node.path), Remove) for node in cached)
        return Change(
            summary, Reach.SHARED_FILES if is_shared else Reach.LOCAL, files, rebuilds_cache=is_cached
        )

    def _correct_preload(self, takeover: Takeover) -> Iterator[Change]:
        preloaded = re.split("[: ]", self._analysis.launch.env.get("LD_PRELOAD", ""))
        corrected = [
            takeover.surviving if (node := self._tree.file(item)) and node.path == takeover.losing else item
            for item in preloaded
        ]
        if corrected != preloaded:
            summary = f"preload {takeover.surviving} in place of {takeover.losing}"
            yield Change(summary, Reach.LOCAL, env={"LD_PRELOAD": ":".join(filter(None, corrected))})

    def _merge_installs(self, takeover: Takeover) -> Iterator[Change]:
        analysis = self._analysis
        losing, surviving = split(takeover.losing)[0], split(takeover.surviving)[0]
        install = listing(surviving_directories(analysis, takeover))
        headers, remarks = header_edits(analysis, takeover)
        if losing == surviving:
            yield from self._relink(takeover)
            return
        for connected in (False, True):
            names = family_names(analysis, takeover, connected=connected)
            what = takeover.family.name if takeover.family else listing(sorted(names))
            for link in (True, False):
                summary = (
                    f"replace {what} in {losing} by links to {install}"
                    if link
                    else f"remove {what} from {losing}"
                )
                change = self._in_place(
                    summary, library_edits(analysis, takeover, names, link=link) | headers
                )
                change.remarks = list(remarks)
                yield change

    def _relink(self, takeover: Takeover) -> Iterator[Change]:
        """Choose between two copies in one directory. ldconfig may undo a mere change of the soname link."""
        one, two = (
            node and node.entry.elf for node in map(self._tree.file, (takeover.losing, takeover.surviving))
        )
        if one and two and one.soname and one.soname == two.soname:
            link, target = join(split(takeover.losing)[0], one.soname), name_of(takeover.surviving)
            for names in ([link], sorted({link, takeover.losing})) if link != takeover.surviving else ():
                yield self._in_place(f"link {listing(names)} to {target}", dict.fromkeys(names, Link(target)))

    def _reorder(self, takeover: Takeover) -> Iterator[Change | None]:
        analysis, library_path = self._analysis, self._library_path
        losing, surviving = split(takeover.losing)[0], split(takeover.surviving)[0]
        if losing == surviving or not paths.can_be_listed(surviving):
            return
        if library_path.has(losing) and not paths.awaits_driver(analysis, losing):
            env = library_path.dropped(losing)
            yield Change(f"drop {losing} from LD_LIBRARY_PATH", Reach.LOCAL, env=env)
            if paths.has_ldconfig(analysis) and paths.can_be_listed(losing):
                # There its libraries are still found, but only after every RUNPATH.
                is_listed = losing in analysis.configured_directories
                files = {} if is_listed else paths.conf_listing(analysis, losing)
                summary = f"move {losing} from LD_LIBRARY_PATH to ld.so.conf"
                yield Change(summary, Reach.LOCAL, files, env, rebuilds_cache=True)
        if losing in analysis.configured_directories:
            install = list(filter(paths.can_be_listed, surviving_directories(analysis, takeover)))
            files = paths.conf_listing(analysis, *install, before=losing)
            yield Change(
                f"list {listing(install)} ahead of {losing} in ld.so.conf",
                Reach.CACHE,
                files,
                rebuilds_cache=True,
            )
        # A directory of links moves the family and nothing else that lies beside it.
        for directory, links in ((surviving, {}), *self._family_directory(takeover)):
            env = library_path.before(directory, losing)
            verb = "move" if library_path.has(directory) else "add"
            reach = Reach.LOCAL if library_path.has(directory) else Reach.ENVIRONMENT
            ahead = f", ahead of {losing}" if library_path.has(losing) else ""
            yield Change(
                f"{verb} {directory} {'in' if verb == 'move' else 'to'} LD_LIBRARY_PATH{ahead}",
                reach,
                dict(links),
                env,
            )
            for change in self._own_paths(directory, inherited=True):
                change.files |= links
                yield change
                if heirs := self._heirs(takeover):
                    summary = f"{change.summary}, and let {listing(list(map(name_of, heirs)))} inherit it"
                    yield replace(change, summary=summary, files=heirs | change.files)
        preloads = ":".join(filter(None, (analysis.launch.env.get("LD_PRELOAD"), takeover.surviving)))
        unsafe = ["preloads a library into every process"]
        yield Change(
            f"preload {takeover.surviving}",
            Reach.PRELOAD,
            env={"LD_PRELOAD": preloads},
            unsafe_because=unsafe,
        )

    def _family_directory(self, takeover: Takeover) -> Iterator[tuple[str, dict[str, FileEdit]]]:
        surviving = split(takeover.surviving)[0]
        directory = join(_OWN_DIRECTORY, name_of(takeover.surviving).partition(".so")[0])
        beside = set(self._tree.children(surviving))
        names = family_names(self._analysis, takeover, connected=False) & beside
        if (
            names
            and (beside & self._analysis.inventory.duplicated) - names
            and not self._tree.lstat(directory)
        ):
            yield directory, {join(directory, name): Link(join(surviving, name)) for name in sorted(names)}

    def _heirs(self, takeover: Takeover) -> dict[str, FileEdit]:
        """Turn into an RPATH each RUNPATH that would keep a library from inheriting its program's."""
        programs = {case.load.state.program for case in self._problem.failures if case.load.after}
        losing = split(takeover.losing)[0]
        names = family_names(self._analysis, takeover, connected=False)
        return {
            loaded.path: Patch(("RPATH", loaded.elf.runpath))
            for loaded, load in self._analysis.main.uses.items()
            if load.state.program in programs and loaded.elf and loaded.elf.runpath
            for name, bound in loaded.dependencies.items()
            if name in names and split(bound.path)[0] == losing
        }

    def _own_paths(self, directory: str, *, inherited: bool) -> Iterator[Change]:
        """Patch what fails, or the objects with the need, or the programs that they load in."""
        cases = [case for case in self._problem.failures if case.severity is self._problem.severity]
        groups = [
            {case.load.subject.path for case in cases},
            {case.failure.requester.path for case in cases if case.failure.requester},
            {case.load.state.program for case in cases},
        ]
        if any(case.load.after for case in cases):  # only the program's RPATH holds whatever the order
            groups = groups[-1:]
        for binaries in (group for group in groups if 0 < len(group) <= _MOST_BINARIES):
            found = (
                paths.own_path_change(self._analysis, path, directory, inherited=inherited)
                for path in sorted(binaries)
            )
            if changes := list(filter(None, found)):
                first = changes[0]
                first.summary += f" and {len(changes) - 1} more" * (len(changes) > 1)
                first.files = {path: edit for change in changes for path, edit in change.files.items()}
                yield first

    def _reach(self, name: str, file: str) -> Iterator[Change]:
        analysis = self._analysis
        directory = split(file)[0]
        if name.startswith("/"):
            yield Change(f"link {name} to {file}", Reach.LOCAL, {name: Link(file)})
        if "/" in name:
            return
        link: dict[str, FileEdit] = {}
        if self._tree.file(path := join(directory, name)) is None:
            link = {path: Link(name_of(file))}
            yield Change(f"restore the link {path}", Reach.LOCAL, dict(link))
        also = f"restore the link {path}, and " if link else ""
        if directory in analysis.configured_directories:
            yield Change(f"{also}rebuild ld.so.cache", Reach.CACHE, dict(link), rebuilds_cache=True)
        if not paths.can_be_listed(directory):
            return
        if directory not in analysis.configured_directories and paths.has_ldconfig(analysis):
            files = link | paths.conf_listing(analysis, directory)
            yield Change(f"{also}list {directory} in ld.so.conf", Reach.CACHE, files, rebuilds_cache=True)
        for change in (
            *paths.musl_listing(analysis, directory),
            *self._own_paths(directory, inherited=False),
        ):
            change.files |= link
            yield change
        yield Change(
            f"{also}add {directory} to LD_LIBRARY_PATH",
            Reach.ENVIRONMENT,
            dict(link),
            self._library_path.last(directory),
        )
        yield from self._link_into_default(name, file)

    def _link_into_default(self, name: str, file: str) -> Iterator[Change]:
        """Offer one library to everyone, and leave the rest of its directory out of it."""
        for case in self._problem.failures[:1]:
            stages = case.search(name, case.asker)
            if default := next(
                filter(None, map(self._tree.directory, stages[-1].directories if stages else ())), None
            ):
                path = join(default, name)
                if self._tree.file(path) is None and split(file)[0] != default:
                    yield Change(f"link {path} to {file}", Reach.ENVIRONMENT, {path: Link(file)})
