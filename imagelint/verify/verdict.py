"""Compares what the real loader did with what was predicted."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

from imagelint.findings import Verdict, Verification
from imagelint.text import printable
from imagelint.verify import probe
from imagelint.verify.container import Exit

_LONGEST_MESSAGE = 2000
_SIGNALS = {4: "Illegal instruction", 6: "Aborted", 7: "Bus error", 11: "Segmentation fault"}  # Linux's
_LOADER_LINE = re.compile(
    r"^(?:.*: (?:error while loading shared libraries|symbol lookup error|relocation error): "
    r"|.*: version `.*' not found \(|Inconsistency detected by ld\.so"
    r"|Error (?:loading shared library|relocating) ).*",
    re.MULTILINE,
)
# How runc, old and new, and crun say that execve failed. "Exec format error" is the host's lack, not a fault.
_EXEC_LINE = re.compile(
    r"^.*\bexec(?:utable)?\b.*\b(?:no such file or directory|permission denied|input/output error"
    r"|accessing a corrupted shared library|not found in \$PATH).*",
    re.MULTILINE | re.IGNORECASE,
)
# The model predicts only the start of these.
_PARTIAL = re.compile(r"^Inconsistency detected by ld\.so|: unsupported relocation type$")


class Kind(Enum):
    LOADED = auto()
    REFUSED = auto()  # by the loader
    NOT_EXECUTED = auto()  # by the kernel
    CRASHED = auto()
    UNKNOWN = auto()


class Observation(NamedTuple):
    kind: Kind
    lines: tuple[str, ...] = ()
    calls_made: int | None = None  # None if the program did not start


def observe(ended: Exit, used: probe.Probe) -> Observation:
    account, output = used.read(ended.output), used.others(ended.output)
    made = account.calls_made if account.started else None
    if account.error is not None:
        return Observation(Kind.REFUSED, (account.error,), made)
    if ended.status == 0 and made == len(used.requests):
        return Observation(Kind.LOADED, (), made)
    if ended.status and (lines := _LOADER_LINE.findall(output)):
        is_ours = all(probe.PATH in line for line in lines)
        return Observation(Kind.UNKNOWN if is_ours else Kind.REFUSED, tuple(lines), made)
    if made is None and ended.status != 0 and (lines := _EXEC_LINE.findall(output)):
        return Observation(Kind.NOT_EXECUTED, tuple(lines), made)
    said = [line for line in output.splitlines() if line.strip()][-3:]
    if ended.status is None:
        return Observation(Kind.UNKNOWN, tuple(said), made)
    when = "before the program had started" if made is None else f"in dlopen call {made + 1}"
    if signal := _SIGNALS.get(ended.status - 128):
        return Observation(Kind.CRASHED, (f"{signal} {when}", *said), made)
    return Observation(Kind.UNKNOWN, (f"exit status {ended.status} {when}", *said), made)


def of_failure(seen: Observation, predicted: str, calls: int) -> Verification:
    """Judge a prediction that the last of so many calls fails, or with none that the program does."""
    if line := _matching_line(seen, predicted, calls):
        return verification(Verdict.CONFIRMED, line)
    if seen.kind is Kind.LOADED:
        return verification(Verdict.REFUTED, "everything loads")
    # A crash, or a refusal to execute, says nothing about what the loader would have done after it.
    return verification(Verdict.REFUTED if seen.kind is Kind.REFUSED else Verdict.COULD_NOT_RUN, *seen.lines)


def of_success(seen: Observation) -> Verification:
    """Judge a prediction that everything loads."""
    if seen.kind is Kind.LOADED:
        return verification(Verdict.CONFIRMED, "everything loads")
    return verification(Verdict.COULD_NOT_RUN if seen.kind is Kind.UNKNOWN else Verdict.REFUTED, *seen.lines)


def verification(verdict: Verdict, *lines: str) -> Verification:
    return Verification(verdict, printable("; ".join(lines)[:_LONGEST_MESSAGE]))


def _matching_line(seen: Observation, predicted: str, calls: int) -> str | None:
    if seen.kind is Kind.CRASHED:
        is_there = seen.calls_made == (calls - 1 if calls else None)
        is_predicted = predicted.endswith("(Bus error)") and seen.lines[0].startswith("Bus error")
        return seen.lines[0] if is_there and is_predicted else None
    if seen.kind is Kind.NOT_EXECUTED:
        # The kernel gives only an error number, and each runtime has its own sentence around it.
        if not (predicted.startswith("exec ") or ": bad interpreter: " in predicted):
            return None
        reason = predicted.rpartition(": ")[2].lower()
        same = {line: line.replace("not found in $PATH", "no such file or directory") for line in seen.lines}
        return next((line for line in seen.lines if reason in same[line].lower()), None)
    is_partial = _PARTIAL.search(predicted)
    lines = seen.lines if seen.kind is Kind.REFUSED else ()
    return next(
        (line for line in lines if line == predicted or (is_partial and line.startswith(predicted))), None
    )
