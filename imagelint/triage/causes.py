"""Turns what a log shows into causes, the root cause first."""

from __future__ import annotations

from typing import get_args

import msgspec

from imagelint.findings import Finding
from imagelint.policy.model import Weight
from imagelint.rules.problem import listing
from imagelint.triage.search import Sighting, Survey
from imagelint.triage.signatures import fill


class Cause(msgspec.Struct):
    category: str
    line: int
    message: str
    advice: str
    signature: str
    weight: Weight
    guess: bool
    count: int
    text: str  # the line itself
    image: str | None = None  # what the image has to do with it, if one was given
    finding: Finding | None = None


class Observation(msgspec.Struct):
    """Something in the log that is no cause."""

    kind: str  # "aftermath" of the root cause, an "unexplained" error, or a "remark"
    line: int
    message: str
    count: int


class Triage(msgspec.Struct):
    causes: list[Cause]
    observations: list[Observation]
    lines: int
    image: str | None = None  # the image's findings that the log does not show


def weight_of(sighting: Sighting) -> Weight:
    return (sighting.context and sighting.context.weight) or sighting.signature.weight or "fatal"


def rank(survey: Survey) -> tuple[list[Sighting], set[str]]:
    """Return the causes that hold, the root first, and the names of all that the log shows."""
    real = [item for item in survey.sightings if weight_of(item) != "harmless"]
    seen = {signature.name for item in real for signature in (item.signature, item.context) if signature}
    seen -= {item.signature.name for item in real if item.signature.role == "clue" and not _holds(item, seen)}
    causes: dict[object, Sighting] = {}
    for item in sorted(real, key=lambda item: (get_args(Weight).index(weight_of(item)), item.line)):
        if item.signature.role == "cause" and _holds(item, seen):
            # An error that was first logged as a warning, and then raised, is one cause.
            causes.setdefault((item.signature, *item.groups.items()), item)
    return list(causes.values()), seen


def _holds(sighting: Sighting, seen: set[str]) -> bool:
    return seen.issuperset(sighting.signature.needs) and seen.isdisjoint(sighting.signature.unless)


def conclude(survey: Survey, ranked: list[Sighting], seen: set[str]) -> Triage:
    causes = [_cause(item, seen) for item in ranked]
    is_explained = bool(causes) and causes[0].weight == "fatal"
    observations: dict[str, Observation] = {}
    for item in survey.sightings:
        signature = item.context or item.signature
        if signature.role == "symptom":
            kind = "aftermath" if is_explained else "unexplained"
        elif not causes and signature.message and (signature.role == "clue" or weight_of(item) == "harmless"):
            kind = "remark"
        else:
            continue
        message = fill(signature.message, item.groups)
        observations.setdefault(message, Observation(kind, item.line, message, 0)).count += item.count
    if aftermath := [item for item in observations.values() if item.kind == "aftermath"]:
        # Ranks write at their own pace, and a backtrace follows its signal.
        start = "This came first, and the rest" if causes[0].line <= aftermath[0].line else "The rest"
        causes[
            0
        ].message += f" {start} probably followed from it: {listing([i.message for i in aftermath], 9)}."
    return Triage(causes, list(observations.values()), survey.lines)


def _cause(sighting: Sighting, seen: set[str]) -> Cause:
    signature = sighting.signature
    parts = [sighting.context, signature] if sighting.context else [signature]
    is_guess = signature.guess and seen.isdisjoint(signature.confirmed_by)
    sentences = ["Possibly (a guess):" * is_guess, *(fill(part.message, sighting.groups) for part in parts)]
    sentences += (text for part in parts for name, text in part.remarks.items() if name in seen)
    return Cause(
        category=signature.category or "",
        line=sighting.line,
        message=" ".join(filter(None, sentences)),
        advice=fill(next(part.advice for part in parts if part.advice), sighting.groups),
        signature=signature.name,
        weight=weight_of(sighting),
        guess=is_guess,
        count=sighting.count,
        text=sighting.text,
    )
