"""Reads a Dockerfile into stages."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from e2b_dockerfile_utils import DockerfileInstruction, ShellLex, parse_dockerfile_ast

from imagelint.errors import ConfigError, suggest
from imagelint.findings import Location

MAX_BYTES = 1 << 20
_BUILDKIT_FLAGS = (
    "--mount",
    "--network",
    "--security",
    "--link",
    "--chmod",
    "--parents",
    "--exclude",
    "--checksum",
)


@dataclass(eq=False)
class Stage:
    start: DockerfileInstruction  # its FROM
    base: str  # with the build arguments put in
    name: str | None
    parent: Stage | None  # the earlier stage that `base` names
    instructions: list[DockerfileInstruction] = field(default_factory=list)

    @property
    def root(self) -> Stage:
        """The stage at the bottom, which starts from an image."""
        stage = self
        while stage.parent:
            stage = stage.parent
        return stage


@dataclass(frozen=True)
class Dockerfile:
    path: str
    lines: list[str]
    escape: str
    arguments: list[DockerfileInstruction]  # each ARG before the first FROM
    stages: list[Stage]
    target: Stage | None  # the stage that was built, if we built it
    needs_buildkit: bool

    def location(self, instruction: DockerfileInstruction) -> Location:
        first, last = instruction.start_line, instruction.end_line
        width = len(self.lines[min(last, len(self.lines)) - 1].rstrip())
        return Location(self.path, first, last, width + 1, " ".join(instruction.original.split()))

    def only_from(self, stage: Stage) -> str:
        """Return a Dockerfile that builds to nothing but a stage's base."""
        lines = (instruction.original for instruction in (*self.arguments, stage.start))
        return "\n".join((f"# escape={self.escape}", *lines, ""))


def read_dockerfile(
    file: str | os.PathLike[str], build_args: Mapping[str, str] | None = None, target: str | None = None
) -> Dockerfile:
    """`build_args` is given, even if empty, only when it is known how the image was built."""
    path = os.fspath(file)
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"larger than {MAX_BYTES >> 20} MB")
        if b"\0" in data:
            raise ValueError("not UTF-8 text, which builders require; save it as UTF-8")
        return _parse(_shown(path), data.decode("utf-8-sig", "replace"), build_args, target)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _shown(path: str) -> str:
    """CI systems want the real file, named from the top of the checkout."""
    real = Path(path).resolve()
    checkout = os.environ.get("GITHUB_WORKSPACE") or os.environ.get("CI_PROJECT_DIR")
    for top in map(Path.resolve, map(Path, filter(None, (checkout, ".")))):
        if real.is_relative_to(top):
            return real.relative_to(top).as_posix()
    return Path(path).as_posix()


def _parse(path: str, text: str, build_args: Mapping[str, str] | None, target: str | None) -> Dockerfile:
    tree = parse_dockerfile_ast(text)
    given = build_args or {}
    values = dict(given)
    arguments: list[DockerfileInstruction] = []
    stages: list[Stage] = []
    named: dict[str, Stage] = {}

    def expand(word: str) -> str:
        return ShellLex(tree.escape_token, env=values, skip_unset_env=False).process_word(word)

    for instruction in tree.instructions:
        if instruction.name == "FROM":
            if len(instruction.args) not in (1, 3):
                raise ValueError(f"line {instruction.start_line}: expected FROM IMAGE [AS NAME]")
            try:
                base = expand(instruction.args[0])
            except ValueError:  # ${BASE:?}, with no value known
                base = ""
            name = instruction.args[2].lower() if instruction.args[2:] else None
            stages.append(Stage(instruction, base, name, named.get(base.lower())))
            if name:
                named[name] = stages[-1]
        elif stages:
            stages[-1].instructions.append(instruction)
        elif instruction.name == "ARG":
            arguments.append(instruction)
            for key, has_default, default in (word.partition("=") for word in instruction.args):
                if has_default and key not in given:
                    values[key] = expand(default)
        else:
            raise ValueError(
                f"line {instruction.start_line}: {instruction.name[:40]} comes before the first FROM"
            )
    if not stages:
        raise ValueError("there is no FROM")
    if target and target.lower() not in named:
        raise ValueError(f"there is no stage {target!r}{suggest(target, named) if named else ''}")
    built = named[target.lower()] if target else None if build_args is None else stages[-1]
    needs_buildkit = any(
        instruction.heredocs or any(flag.startswith(_BUILDKIT_FLAGS) for flag in instruction.flags)
        for instruction in tree.instructions
    )
    return Dockerfile(path, text.split("\n"), tree.escape_token, arguments, stages, built, needs_buildkit)
