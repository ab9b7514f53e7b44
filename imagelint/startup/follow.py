"""Works out what an image's entrypoint, command and start-up scripts do, without running them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from imagelint.rootfs.tree import Tree
from imagelint.startup.launch import Launch, Missing
from imagelint.startup.programs import which
from imagelint.startup.state import UNKNOWN, TooLong, Word

__all__ = ["Missing", "Startup", "follow_command", "follow_scripts", "script_interpreter", "which"]


@dataclass(frozen=True)
class Startup:
    env: dict[str, str]  # exported at the end, from assignments that certainly run
    possible_env: dict[str, str]  # the same if every conditional assignment that can be evaluated also ran
    origins: dict[str, tuple[str, int]]  # the script and line that last set a variable
    unknown: frozenset[str]  # assigned something that cannot be worked out; `env` has the earlier value
    cwd: str
    programs: tuple[str, ...]  # the ELF programs that start, in order, with links not resolved
    argv: tuple[str, ...]  # the final command line, as far as known
    missing: tuple[Missing, ...]
    unfollowed: tuple[tuple[str, str], ...]  # a script, and a reason with its line number
    runs_ldconfig: bool
    helpers: tuple[str, ...]  # what a script may run by its path on the way, with the final loader variables


def follow_command(
    tree: Tree, argv: Sequence[str], env: Mapping[str, str], cwd: str, watched: Callable[[str], bool]
) -> Startup:
    """Follow a command line as a container engine starts it."""
    return _follow(tree, env, cwd, watched, lambda launch: launch.command([Word(text) for text in argv]))


def follow_scripts(
    tree: Tree, paths: Sequence[str], env: Mapping[str, str], cwd: str, watched: Callable[[str], bool]
) -> Startup:
    """Source files in order. Like a shell, pass over those that do not exist."""
    return _follow(tree, env, cwd, watched, lambda launch: launch.scripts(paths))


def script_interpreter(tree: Tree, path: str, env: Mapping[str, str], cwd: str) -> str | Missing | None:
    """Return the ELF program behind a "#!" line, or None if there is no such line."""
    return Launch(tree, env, cwd).interpreter(path)


def _follow(
    tree: Tree,
    env: Mapping[str, str],
    cwd: str,
    watched: Callable[[str], bool],
    start: Callable[[Launch], None],
) -> Startup:
    def attempt(every_branch: bool) -> Launch:
        launch = Launch(tree, env, cwd, every_branch)
        try:
            start(launch)
        except (TooLong, RecursionError):
            launch.state.note("is too long or too deeply nested to follow")
        return launch

    certain = attempt(False)
    state = certain.state
    possible = attempt(True).state if state.forked else state
    exported = {name: value for name, value in state.variables.items() if value.exported}
    unknown = sorted(name for name, value in exported.items() if value.doubt == UNKNOWN)
    origins = {
        name: value.origin
        for variables in (possible.variables, state.variables)
        for name, value in variables.items()
        if value.exported and value.origin
    }
    unfollowed = [
        (script, f"line {line}: {reason}")
        for (script, reason), line in (possible.notes | state.notes).items()
    ]
    unclear: dict[str, list[str]] = {}
    for name in unknown:
        if watched(name) and name in origins:
            unclear.setdefault(origins[name][0], []).append(name)
    for script, names in unclear.items():
        line = min(origins[name][1] for name in names)
        unfollowed.append((script, f"line {line}: sets {', '.join(names)} to what is only known at run time"))
    final = _for_loader(state.environment())
    return Startup(
        env=state.environment(),
        possible_env=possible.environment(),
        origins=origins,
        unknown=frozenset(unknown),
        cwd=state.cwd,
        programs=tuple(dict.fromkeys(certain.programs)),
        argv=tuple(word.text for word in takewhile(lambda word: word.doubt < UNKNOWN, certain.argv)),
        missing=tuple(certain.missing),
        unfollowed=tuple(unfollowed),
        runs_ldconfig=state.runs_ldconfig,
        helpers=tuple(path for path, then in state.helpers.items() if _for_loader(then) == final),
    )


def _for_loader(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith("LD_")}
