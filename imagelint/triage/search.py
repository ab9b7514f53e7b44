"""Finds the signatures in a log, in one pass and constant memory.

One automaton looks for every signature's literal texts, and only a line that has one is matched in Python.
What keeps repeating is taken out of the search, so that a flood of one error costs no more than a quiet log.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from imagelint.policy.model import Signature
from imagelint.triage.signatures import Match, match

MOST_COUNTED = 1000
_MOST_VARIANTS = 20  # of one signature in one context, such as different missing symbols
_MOST_MUTED = 32
_REACH = 2000  # bytes of a long line, on each side of a literal, that a pattern gets to see
_EXCERPT = 400

# Colours and cursor movements; in a log that was stored as JSON or by syslog, also spelled out.
_ESCAPES = (
    (b"\x1b", re.compile(rb"\x1b\[[0-?]{0,40}[@-~]")),
    (b"\\u001b[", re.compile(rb"\\u001b\[[\d;]{0,40}[mK]")),
    (b"#033[", re.compile(rb"#033\[[\d;]{0,40}[mK]")),
)


@dataclass
class Sighting:
    signature: Signature
    context: Signature | None
    groups: dict[str, str]
    line: int  # of the first
    text: str
    count: int = 0  # from MOST_COUNTED on, a lower bound


@dataclass
class Survey:
    sightings: list[Sighting] = field(default_factory=list)
    lines: int = 0


def survey(chunks: Iterable[bytes], signatures: Sequence[Signature]) -> Survey:
    return _Search(signatures).run(chunks)


class _Search:
    def __init__(self, signatures: Sequence[Signature]) -> None:
        literals = [(text, item) for item in signatures if item.role != "context" for text in item.contains]
        self._sorter = BytesAhoCorasick([text.encode() for text, _ in literals])  # says what a line may match
        self._owners = [item for _, item in literals]
        self._contexts = [item for item in signatures if item.role == "context"]
        self._sought = set(self._owners)
        self._variants: dict[tuple[Signature, Signature | None], dict[object, Sighting]] = {}
        self._hits = Counter[Signature]()
        self._muted: list[bytes] = []
        self._compile()

    def _compile(self) -> None:
        literals = sorted({text.encode() for item in self._sought for text in item.contains}) or [b"\0" * 64]
        self._automaton = BytesAhoCorasick(literals, MatchKind.LeftmostFirst, Implementation.DFA)
        self._is_stale = False

    def run(self, chunks: Iterable[bytes]) -> Survey:
        # `before` is kept only for the start of a line. `after` is still to be searched.
        before = after = b""
        lines, is_open = 0, False
        for chunk in chain(filter(None, chunks), [b""]):
            data = before + self._clean(after + chunk)
            start = len(before)
            end = len(data)
            if chunk:
                # Stop after the last whole line, or so early in a long one that a message is whole.
                line_start = max(data.rfind(b"\n", -_REACH), data.rfind(b"\r", -_REACH)) + 1
                end = max(start, line_start or end - _REACH)
                is_open = not chunk.endswith(b"\n")
            lines = self._search(data, start, end, lines)
            before, after = data[max(end - _REACH, 0) : end], data[end:]
        found = (sighting for variants in self._variants.values() for sighting in variants.values())
        return Survey(sorted(found, key=lambda sighting: sighting.line), lines + is_open)

    def _clean(self, data: bytes) -> bytes:
        for mark, escape in _ESCAPES:
            if mark[:1] in data and mark in data:
                data = escape.sub(b"", data)
        for text in self._muted:
            data = data.replace(text, b" ")
        return data

    def _search(self, data: bytes, start: int, end: int, lines: int) -> int:
        """Look at each line in which a literal starts in a range, and go on counting the lines."""
        done = counted = start
        hits = self._automaton.find_matches_as_indexes(data)[::-1]
        while hits:
            _, first, last = hits.pop()
            if first < done or first >= end:
                continue
            low, high = max(first - _REACH, 0), last + _REACH
            low = max(data.rfind(b"\n", low, first) + 1, low)
            low = max(data.rfind(b"\r", low, first) + 1, low)
            line = data[low:high].split(b"\n", 1)[0].split(b"\r", 1)[0]
            lines += data.count(b"\n", counted, first)
            counted, done = first, low + len(line)
            if done == high:  # the line goes on, and a message near the cut deserves its own look
                done -= _REACH // 2
            self._look_at(line, lines + 1)
            if self._is_stale:
                self._compile()
                hits = self._automaton.find_matches_as_indexes(data)[::-1]
        return lines + data.count(b"\n", counted, end)

    def _look_at(self, data: bytes, number: int) -> None:
        line = data.decode(errors="replace")
        hits = self._sorter.find_matches_as_indexes(data, overlapping=True)
        has_cause = False
        for signature in dict.fromkeys(self._owners[index] for index, _, _ in sorted(hits)):
            is_cause = signature.role == "cause"
            # A cause that is no longer sought still keeps a more general one off its lines.
            if not (is_cause or signature in self._sought) or not (found := match(signature, line)):
                continue
            self._hits[signature] += 1
            if not (is_cause and has_cause):
                self._record(signature, found, line, number)
            elif not found.groups and self._hits[signature] >= MOST_COUNTED:
                self._retire(signature)
            has_cause |= is_cause

    def _record(self, signature: Signature, found: Match, line: str, number: int) -> None:
        context, start, end = None, found.start, found.end
        for candidate in self._contexts if signature.role == "cause" else ():
            if candidate.category in (None, signature.category) and (around := match(candidate, line)):
                context, start, end = candidate, min(start, around.start), max(end, around.end)
                break
        variants = self._variants.setdefault((signature, context), {})
        key = tuple(found.groups.items())
        if key not in variants and len(variants) < _MOST_VARIANTS:
            text = line[max(min(found.start - 80, len(line) - _EXCERPT), 0) :][:_EXCERPT].strip()
            variants[key] = Sighting(signature, context, found.groups, number, text)
        if sighting := variants.get(key):
            sighting.count += 1

        is_flood = sighting is not None and sighting.count >= MOST_COUNTED
        if found.groups or context:
            # Other words, or the same ones in another context, would be news. Only this text is muted.
            if is_flood and any(literal in line[start:end] for literal in signature.contains):
                self._mute(line[start:end].encode())
            is_done = sighting is None and context is None and self._hits[signature] >= MOST_COUNTED
        else:
            is_done = is_flood or signature.role == "clue"
        if is_done:
            self._retire(signature)

    def _retire(self, signature: Signature) -> None:
        if signature in self._sought:
            self._sought.remove(signature)
            self._is_stale = True

    def _mute(self, text: bytes) -> None:
        if len(self._muted) < _MOST_MUTED and text not in self._muted:
            self._muted.append(text)
