"""Reads a log in pieces of a fixed size."""

from __future__ import annotations

import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain

from imagelint.errors import SourceError

CHUNK = 1 << 20

# Read as text, these would show no known cause, which would be a wrong answer.
_NOT_TEXT = {
    rb"\xff\xfe|\xfe\xff|\0?(?:[^\0]\0){8}": "is UTF-16; convert it with iconv -f UTF-16 -t UTF-8",
    rb"\(\xb5/\xfd|\xfd7zXZ|BZh\d1AY|PK\x03\x04|\x04\"M\x18": "is compressed, and not by gzip; unpack it",
    rb"hsqs|\x7fELF|(?s:.{256})\0ustar": "is not a log; an image goes after --image",
}


class _Rejoined(io.RawIOBase):
    """A pipe cannot be rewound once its first bytes have shown what it carries."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self._head = io.BytesIO(head)
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_log(name: str) -> Iterator[bytes]:
    """Yield a file, or standard input for "-", inflated if it is gzip."""
    title = "standard input" if name == "-" else name
    try:
        with ExitStack() as stack:
            read = (sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))).read
            head = read(CHUNK)
            if head.startswith(b"\x1f\x8b"):
                read = stack.enter_context(gzip.open(io.BufferedReader(_Rejoined(head, read)))).read
                head = read(CHUNK)
            for start, problem in _NOT_TEXT.items():
                if re.match(start, head):
                    raise SourceError(f"{title} {problem}")
            yield from chain([head], iter(partial(read, CHUNK), b""))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise SourceError(f"{title}: the gzip stream is cut or damaged ({error})") from None
    except OSError as error:
        raise SourceError(f"cannot read {title}: {error.strerror}") from None
