"""Lets the ELF reader look back in a file that streams past only once."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from imagelint.elf.reader import HEAD
from imagelint.elf.source import ElfError, Source

Span = tuple[int, int]  # start and end

SLACK = 5 << 20  # how far a guess goes on past the last bytes that looked like a table
MAX_GUESSED = 128 << 20
MAX_KEPT = 512 << 20
_SAMPLE = 1024


class Missed(Exception):
    """Bytes that the reader needs have gone by. Another pass must keep `spans`."""

    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans


@dataclass
class _Guess:
    start: int
    end: int  # moves forward while tables go on
    limit: int


def _looks_like_table(piece: memoryview) -> bool:
    """Names are ASCII, and records of 64-bit numbers are half zeros. Code and packed data are neither."""
    sample = bytes(piece[-_SAMPLE:])
    return sample.isascii() or sample.count(0) > 0.45 * len(sample)


class Window(Source):
    """The dynamic segment comes after the tables that it points to, so what to keep is partly a guess."""

    def __init__(
        self,
        size: int,
        pieces: Iterator[memoryview],
        spans: Iterable[Span],
        on_end: Callable[[], Exception],
    ) -> None:
        self.size = size
        self._pieces = pieces
        self._on_end = on_end
        self._position = 0
        self._spans = [(0, HEAD), *spans]
        self._guesses: list[_Guess] = []
        self._starts: list[int] = []
        self._kept: list[memoryview] = []
        self._kept_size = 0

    def expect(self, offset: int, length: int) -> None:
        self._spans.append((offset, offset + length))

    def suspect(self, offset: int, length: int) -> None:
        self._guesses.append(_Guess(offset, offset + min(length, SLACK), offset + length))

    def settle(self) -> None:
        self._guesses.clear()
        # The last piece stays, since the stream cannot give its unread part again.
        kept = [
            (start, piece)
            for start, piece in zip(self._starts, self._kept, strict=True)
            if start + len(piece) == self._position or self._expected(start, start + len(piece))
        ]
        self._starts, self._kept = [start for start, _ in kept], [piece for _, piece in kept]
        self._kept_size = sum(map(len, self._kept))

    def _expected(self, start: int, end: int) -> bool:
        return any(low < end and start < high for low, high in self._spans)

    def fetch(self, offset: int, length: int) -> bytes:
        end = offset + length
        while self._position < end:
            self._pull(needed=offset)
        parts = []
        at = offset
        for index in range(max(bisect_right(self._starts, offset) - 1, 0), len(self._kept)):
            start = self._starts[index]
            if start > at:
                break
            parts.append(self._kept[index][at - start : end - start])
            at += len(parts[-1])
            if at == end:
                return b"".join(parts)
        raise Missed([*self._spans, (offset, end)])

    def _pull(self, needed: int) -> None:
        piece = next(self._pieces, None)
        if piece is None:
            raise self._on_end()
        start = self._position
        end = self._position = start + len(piece)
        guessed = self._guessed(start, piece)
        if guessed or end > needed or self._expected(start, end):
            self._kept_size += len(piece)
            if self._kept_size > MAX_KEPT:
                raise ElfError(f"its tables are larger than the limit of {MAX_KEPT >> 20} MiB")
            self._starts.append(start)
            self._kept.append(piece)

    def _guessed(self, start: int, piece: memoryview) -> bool:
        end = start + len(piece)
        guesses = [guess for guess in self._guesses if guess.start < end and start < guess.end]
        if not guesses or self._kept_size >= MAX_GUESSED:
            return False
        if _looks_like_table(piece):
            for guess in guesses:
                guess.end = min(end + SLACK, guess.limit)
        return True
