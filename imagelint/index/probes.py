"""Picks a policy's strings out of a file, which may stream past in pieces."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ahocorasick_rs import BytesAhoCorasick

from imagelint.errors import ConfigError
from imagelint.index.model import Probe
from imagelint.text import decode

MAX_MATCHES = 256
REACH = 16 << 10  # in a file that streams, the longest match that is sure to be found whole
_NEAR = 256  # see Probe.contains


class CompiledProbe:
    def __init__(self, probe: Probe) -> None:
        self.name = probe.name
        self._one_line = probe.one_line
        # With one needle each, these pass over text ten times faster than `in` does.
        needles = probe.contains if all(probe.contains) else ()
        self._finders = [BytesAhoCorasick([needle.encode()]).find_matches_as_indexes for needle in needles]
        try:
            self.pattern = re.compile(probe.pattern.encode(), re.MULTILINE)
        except re.error as error:
            raise ConfigError(f"the pattern of probe {probe.name} is wrong: {error}") from None

    def matches(self, data: bytes, start: int) -> Iterable[re.Match[bytes]]:
        if self._finders:
            hits = []
            for find in self._finders:
                hits += find(data)
            if not hits:
                return ()
            if self._one_line:
                return self._in_lines(data, start, sorted(hits))
        return self.pattern.finditer(data, start)

    def _in_lines(self, data: bytes, end: int, hits: list[tuple[int, int, int]]) -> Iterator[re.Match[bytes]]:
        for _, hit, _ in hits:
            if hit >= end:
                start = max(data.rfind(b"\n", end, hit) + 1, end)
                end = data.find(b"\n", hit) % (len(data) + 1)
                yield from self.pattern.finditer(data, start, end)


class Search:
    """The matches in one file, in order of first appearance."""

    def __init__(self, probes: Iterable[CompiledProbe]) -> None:
        self._resume = dict.fromkeys(probes, 0)  # where each goes on in the carried bytes
        self._carried = b""
        self._found: dict[str, dict[str, None]] = {}

    def feed(self, piece: bytes | memoryview) -> None:
        data = self._carried + piece
        settled = len(data) - REACH  # a match that starts later may go on in the next piece
        dropped = max(settled - 2 * _NEAR, 0)
        if dropped:
            self._search(data, settled, dropped)
        self._carried = data[dropped:]

    def finish(self, last: bytes = b"") -> dict[str, tuple[str, ...]] | None:
        data = self._carried + last
        self._search(data, len(data) + 1, 0)
        return {name: tuple(found) for name, found in self._found.items()} or None

    def _search(self, data: bytes, settled: int, dropped: int) -> None:
        for probe, start in self._resume.items():
            resume = max(settled, start)
            for match in probe.matches(data, start):
                if match.start() >= settled or len(self._found.get(probe.name, ())) >= MAX_MATCHES:
                    break
                text = match[1] if probe.pattern.groups and match[1] is not None else match[0]
                self._found.setdefault(probe.name, {})[decode(text[:REACH])] = None
                resume = max(resume, match.end())
            self._resume[probe] = resume - dropped
