"""Where the ELF reader gets its bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod

from imagelint.elf.facts import Elf

MAX_TABLE = 256 << 20


class ElfError(Exception):
    """A file has the ELF magic and cannot be understood."""

    facts: Elf | None = None  # what was read before that, if the header is sound


class Source(ABC):
    """One file. The reader announces what it will need, so that a stream can keep it in passing."""

    size: int

    @abstractmethod
    def fetch(self, offset: int, length: int) -> bytes:
        """Return exactly these bytes, which lie inside the file."""

    def expect(self, offset: int, length: int) -> None:  # noqa: B027
        """Hear that these bytes will be fetched."""

    def suspect(self, offset: int, length: int) -> None:  # noqa: B027
        """Hear that tables may lie at the start of these bytes."""

    def settle(self) -> None:  # noqa: B027
        """Hear that every table has been announced, so suspicions are over."""

    def read(self, offset: int, length: int, what: str) -> bytes:
        if length > MAX_TABLE:
            raise ElfError(f"its {what} is larger than the limit of {MAX_TABLE >> 20} MiB")
        if offset + length > self.size:
            raise ElfError(f"its {what} reaches past the end of the file")
        return self.fetch(offset, length) if length else b""


class BytesSource(Source):
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = len(data)

    def fetch(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]
