"""Writes a plan as Dockerfile instructions."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping

from imagelint.errors import DestinationError
from imagelint.image.model import Image
from imagelint.image.reference import parse_if_valid
from imagelint.index.model import FILE
from imagelint.loader.ldcache import CACHE_PATH
from imagelint.repair.archive import TOMBSTONE
from imagelint.repair.diff import edit_lines
from imagelint.repair.draft import Draft
from imagelint.repair.edits import FileEdit, Link, Patch, Remove, Write
from imagelint.repair.planner import Plan
from imagelint.rootfs.edit import real_place
from imagelint.rootfs.tree import Tree, is_under, split
from imagelint.startup.follow import which
from imagelint.text import printable

ARCHIVE = "imagelint-fix.tar"


def env_lines(env: Mapping[str, str | None]) -> list[str]:
    """A Dockerfile cannot unset a variable. The loader takes an empty one as unset."""
    lines = []
    for name, value in sorted(env.items()):
        if not (value or "").isprintable() or not name.isidentifier():
            raise DestinationError(f"{name} has a value that a Dockerfile cannot hold: {value!a}")
        quoted = "".join(f"\\{letter}" if letter in '\\"$' else letter for letter in value or "")
        lines.append(f'ENV {name}="{quoted}"')
    return lines


def _comment(text: str) -> str:
    # A backslash at the end would join the next line to this one in some builders.
    return f"# {printable(text)}".rstrip("\\ ")


def _from_lines(image: Image) -> list[str]:
    reference = parse_if_valid(image.name)
    if reference is None:
        return [
            "# The source has no name. Load it into your engine, and build with --build-arg BASE=NAME.",
            "ARG BASE",
            "FROM ${BASE}",
        ]
    if digest := image.digest or reference.digest:
        return [f"FROM {reference.familiar.partition('@')[0]}@{digest}"]
    hint = ["# Load the source into your engine under this name first."]
    return [*(hint if (image.origin or "").startswith("path:") else ()), f"FROM {reference.familiar}"]


def context_dockerfile(image: Image, plan: Plan) -> str:
    """Return a Dockerfile that needs no shell in the image, and adds one layer."""
    lines = [_comment(f"Repairs {image.source}. Made by imagelint fix."), *_from_lines(image)]
    for step in (step for solution in plan.taken for step in solution.steps):
        lines += [
            "",
            _comment(f"{step.problem.rule}: {step.problem.message}"),
            _comment(f"Fix: {step.change.summary}"),
        ]
        lines += (_comment(f"  {line}") for line in edit_lines(step.change, step.before))
    if any(isinstance(edit, Remove) for edit in plan.draft.files.values()):
        lines += [
            "#",
            f"# ADD cannot delete, so a removed file becomes a link to {TOMBSTONE}, which does not exist.",
        ]
    lines += [f"ADD {ARCHIVE} /"] if plan.draft.files else []
    return "\n".join((*lines, *env_lines(plan.draft.env), ""))


def lines_to_paste(image: Image, draft: Draft) -> list[str]:
    """Return instructions for the end of the user's own Dockerfile."""
    if not draft.files:
        return env_lines(draft.env)
    tree = draft.original.tree
    commands = [command for path, edit in draft.files.items() for command in _commands(path, edit, tree)]
    commands = _grouped(commands)
    programs = {"/bin/sh", *(command[0] for command in commands)} - {"printf"}
    if not all(word.isprintable() for command in commands for word in command) or not all(
        _runs_throughout(program, image, draft) for program in programs
    ):
        return [
            f"# {ARCHIVE} is written by: imagelint fix --context DIR",
            f"ADD {ARCHIVE} /",
            *env_lines(draft.env),
        ]
    texts = [" \\\n        ".join(_pieces(command)) for command in commands]
    lines = ("RUN " + " \\\n && ".join(texts)).split("\n")
    user = image.user
    if user.partition(":")[0] not in ("", "0", "root") and user.isprintable():
        # With a group too, BuildKit does not look for /etc/passwd.
        lines = ["USER 0:0", *lines, f"USER {shlex.quote(user)}"]
    return [*lines, *env_lines(draft.env)]


def _runs_throughout(name: str, image: Image, draft: Draft) -> bool:
    """Tell whether a program starts in the unrepaired image, and uses no file that the repair takes away."""
    analysis = draft.original
    path = which(analysis.tree, name, image.env, "/") if name else None
    node = analysis.tree.file(path) if path else None
    if not (path and node and node.entry.elf and not node.entry.unreadable):
        return bool(node and node.entry.shebang)
    # RUN skips the entrypoint, and whatever is set at run time.
    state = analysis.scenario.with_env(image.env).start(path)
    used = [real_place(analysis.tree, item.opened_as) for item in state.step.mapped if "/" in item.opened_as]
    used += (item.path for item in state.step.mapped)
    return not state.failure and not any(is_under(file, edited) for file in used for edited in draft.files)


def _commands(path: str, edit: FileEdit, tree: Tree) -> Iterator[list[str]]:
    if not isinstance(edit, Remove) and tree.directory(split(path)[0]) is None:
        yield ["mkdir", "-p", split(path)[0]]
    # A file that is written again keeps its mode and owner, but writing must not go through a link.
    node = tree.lstat(path)
    if node and (isinstance(edit, Remove | Link) or node.entry.kind != FILE):
        yield ["rm", "-rf", path]
    if isinstance(edit, Link):
        yield ["ln", "-s", *["--"] * edit.target.startswith("-"), edit.target, path]
    elif isinstance(edit, Write) and path == CACHE_PATH:
        yield ["ldconfig"]
    elif isinstance(edit, Write):
        yield ["printf", "%s\\n", *edit.data.decode(errors="surrogateescape").splitlines(), ">", path]
    elif isinstance(edit, Patch):
        yield [""]  # no program does this, so the archive is used


def _grouped(commands: list[list[str]]) -> list[list[str]]:
    """Make one command of all removals, and one of all new directories. ldconfig runs last."""
    grouped = []
    for start in (["rm", "-rf"], ["mkdir", "-p"]):
        if paths := sorted({command[2] for command in commands if command[:2] == start}):
            grouped.append([*start, *paths])
    rest = (command for command in commands if command[0] not in ("rm", "mkdir"))
    return grouped + sorted(rest, key=lambda command: command == ["ldconfig"])


def _pieces(command: list[str]) -> list[str]:
    """Quote a command, as one piece for each line."""
    if command[0] == "printf":
        return [f"{shlex.join(command[:-2])} > {shlex.quote(command[-1])}"]
    if command[0] == "rm" and len(command) > 3:
        return ["rm -rf", *map(shlex.quote, command[2:])]
    return [shlex.join(command)]
