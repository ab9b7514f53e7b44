"""Lines up an image's history with a Dockerfile.

The classic builder and Buildah write `/bin/sh -c #(nop) ENV A=1`, and a RUN as its bare command.
BuildKit writes `ENV A=1` and `RUN /bin/sh -c make # buildkit`. All of them put in the values of variables,
except in a RUN.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from e2b_dockerfile_utils import DockerfileInstruction, ShellLex

from imagelint.blame.dockerfile import Dockerfile, Stage

# Builders differ in whether they record the other instructions, none of which can change what loads.
_COMPARED = ("RUN", "COPY", "ADD", "WORKDIR", "ENV", "ENTRYPOINT", "CMD")
_OTHERS = (
    "ARG",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
)
_KEYWORD = re.compile(rf"(?:[^#]*#\(nop\) )?({'|'.join((*_COMPARED, *_OTHERS))})(?: |$)(.*)")
_VARIABLE = re.compile(r"\$\{[^$]*\}|\$\{[^}]*|\$\w+")
_PUNCTUATION = re.compile(r"""[\s"'\\`=,\[\]{}?]""")


class Mismatch(Exception):
    """The history does not fit. The message says where."""


@dataclass(eq=False)
class Step:
    position: int  # in the history
    keyword: str
    text: str
    layer: int | None  # the number of the layer that it made, from 1

    def value_of(self, variable: str) -> str | None:
        """Return what an ENV step gave a variable."""
        found = self.keyword == "ENV" and re.search(
            rf"(?:^| ){re.escape(variable)}=(.*?)(?= \w+=|$)", self.text
        )
        return found[1].strip("\"'") if found else None


@dataclass(frozen=True)
class Alignment:
    steps: list[Step]
    own: dict[
        Step, DockerfileInstruction
    ]  # the steps that the Dockerfile made; the others came with the base
    root: Stage


def read_steps(history: Sequence[dict[str, Any]]) -> list[Step]:
    steps, layers = [], 0
    for position, entry in enumerate(history):
        text = " ".join((entry.get("created_by") or "").split()).removesuffix(" # buildkit")
        keyword, text = found.groups() if (found := _KEYWORD.match(text)) else ("RUN", text)
        layers += not entry.get("empty_layer")
        layer = None if entry.get("empty_layer") else layers
        if keyword in _COMPARED or layer:
            steps.append(Step(position, keyword, text, layer))
    return steps


def align(dockerfile: Dockerfile, history: Sequence[dict[str, Any]], layer_count: int) -> Alignment:
    """Find the stage whose instructions, with those of its parents, are the end of the history."""
    steps = read_steps(history)
    if (recorded := sum(step.layer is not None for step in steps)) != layer_count:
        raise Mismatch(
            f"it describes {recorded} of the {layer_count} layers" if history else "the image has none"
        )
    compared = [step for step in steps if step.keyword in _COMPARED]
    matcher = _Matcher(dockerfile, compared)
    last = dockerfile.target or dockerfile.stages[-1]
    candidates = [last] if dockerfile.target else dockerfile.stages[::-1]
    fits = [(stage, matcher.fit(stage, len(compared))) for stage in candidates]
    # A stage without instructions fits any image, so it says nothing unless it is the one built by default.
    best = _longest([fit for stage, fit in fits if stage is last or (isinstance(fit, Alignment) and fit.own)])
    if isinstance(best, Mismatch):
        raise best
    first = min((step.position for step in best.own), default=len(history))
    for step in steps:
        is_merged = step.layer is None if step.keyword in ("COPY", "ADD") else False
        holds_others = step.layer is not None and step.keyword in (
            "ENV",
            "ENTRYPOINT",
            "CMD",
            "LABEL",
            "USER",
        )
        if step.position >= first and (is_merged or holds_others):
            raise Mismatch("the builder merged several instructions into one layer")
    return Alignment(steps, best.own, best.root)


def _longest(fits: Sequence[Alignment | Mismatch]) -> Alignment | Mismatch:
    return max(fits, key=lambda fit: len(fit.own) if isinstance(fit, Alignment) else -1)


class _Matcher:
    def __init__(self, dockerfile: Dockerfile, steps: list[Step]) -> None:
        self._dockerfile = dockerfile
        self._steps = steps
        self._lexer = ShellLex(dockerfile.escape)
        self._fits: dict[tuple[Stage, int], Alignment | Mismatch] = {}

    def fit(self, stage: Stage, end: int) -> Alignment | Mismatch:
        """Fit a stage and its parents to the steps before `end`."""
        if (stage, end) not in self._fits:
            self._fits[stage, end] = self._fit(stage, end)
        return self._fits[stage, end]

    def _fit(self, stage: Stage, end: int) -> Alignment | Mismatch:
        own = {}
        for instruction in reversed([item for item in stage.instructions if item.name in _COMPARED]):
            end -= 1
            step = self._steps[end] if end >= 0 else None
            if step is None or not self._made(instruction, step):
                found = f"`{step.keyword} {step.text[:80]}`" if step else "nothing"
                return Mismatch(f"for the {instruction.name} on line {instruction.start_line} it has {found}")
            own[step] = instruction
        if stage.base == "scratch" and any(step.layer for step in self._steps[:end]):
            return Mismatch(f"it has layers below the FROM scratch on line {stage.start.start_line}")
        below = _longest(list(self._parents(stage, end)))
        return below if isinstance(below, Mismatch) else Alignment([], below.own | own, below.root)

    def _parents(self, stage: Stage, end: int) -> Iterator[Alignment | Mismatch]:
        yield self.fit(stage.parent, end) if stage.parent else Alignment([], {}, stage)
        if self._dockerfile.target is None and "$" in stage.start.args[0]:  # an unknown argument chose it
            earlier = self._dockerfile.stages[: self._dockerfile.stages.index(stage)]
            fits = (self.fit(other, end) for other in earlier if other.name)
            yield from (fit for fit in fits if isinstance(fit, Alignment) and fit.own)

    def _made(self, instruction: DockerfileInstruction, step: Step) -> bool:
        if instruction.name != step.keyword:
            return False
        if instruction.name == "RUN":
            return _ran(instruction, step.text)
        if instruction.name in ("CMD", "ENTRYPOINT"):
            return True  # Go's own escapes make their text hard to compare
        try:
            words = [_VARIABLE.sub("*", self._lexer.process_word(word)) for word in instruction.args]
        except ValueError:
            return True
        if instruction.name == "WORKDIR":  # recorded as an absolute path
            return _is_like(step.text.rstrip("/"), "*" + "".join(words).rstrip("/.").rpartition("./")[2])
        if instruction.name == "ENV":
            return _is_like(step.text, "".join(words))
        # The classic builder and Buildah record a hash in place of the sources.
        is_hashed = re.search(r"(?:file|dir|multi):[0-9a-f]+|[0-9a-f]{64}", step.text)
        return _is_like(
            step.text, "*" + "*".join(words[-1:] if is_hashed or instruction.heredocs else words) + "*"
        )


def _is_like(text: str, pattern: str) -> bool:
    return fnmatchcase(_PUNCTUATION.sub("", text), _PUNCTUATION.sub("", pattern))


def _ran(instruction: DockerfileInstruction, text: str) -> bool:
    command = " ".join(" ".join(instruction.args).split())
    if instruction.heredocs:  # BuildKit runs a script that starts with #! from a file, and records only that
        scripts = (" ".join(heredoc.content.split()) for heredoc in instruction.heredocs)
        return "/dev/pipes/" in text or text.endswith(command) or all(script in text for script in scripts)
    if instruction.json:
        return _PUNCTUATION.sub("", text).endswith(_PUNCTUATION.sub("", command))
    shell = f" {text}".removesuffix(f" {command}")
    return shell != f" {text}" and not shell.endswith(("&&", "|", ";"))
