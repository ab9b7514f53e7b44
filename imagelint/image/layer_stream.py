"""Turns a stored layer into its plain tar, and proves that it was the layer asked for."""

from __future__ import annotations

import hashlib
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Generic, Protocol, TypeVar

from isal import igzip_lib

from imagelint.elf.packing import zstd
from imagelint.errors import LayerError
from imagelint.image.model import Blob, Layer, Reader
from imagelint.text import printable

T = TypeVar("T")
Advance = Callable[[int], None]
Consumer = Callable[[Iterator[bytes]], T]  # one pass over the chunks of a plain tar

READ_SIZE = 1 << 20
# Well below READ_SIZE, so that most inflated chunks are full. Odd sizes leave holes in the heap.
CHUNK = 256 << 10
_SWITCH_INTERVAL = 0.0005  # the inflating thread waits this long for the GIL after each chunk
# A layer is a bomb once it is past both. Real layers expand two to five times.
BOMB_SIZE = 16 << 30
BOMB_RATIO = 200
_UNSUPPORTED = {b"BZh91AY&SY": "bzip2", b"\xfd7zXZ\0": "xz", b"\x04\x22\x4d\x18": "lz4"}


class MalformedLayer(Exception):
    """A layer's content is wrong or past a limit. Whoever knows its digest makes this a LayerError."""


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: memoryview | bytes, max_length: int, /) -> bytes: ...


def _gzip() -> _Decompressor:
    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)


def _sniff(head: bytes) -> Callable[[], _Decompressor] | None:
    if head.startswith(b"\x1f\x8b\x08"):
        return _gzip
    if head.startswith(b"\x28\xb5\x2f\xfd") or (head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5):
        return zstd.ZstdDecompressor
    for magic, name in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise MalformedLayer(f"it is compressed with {name}; only gzip and zstd are supported")
    return None


def _inflate(stored: Iterator[bytes], start: Callable[[], _Decompressor]) -> Iterator[bytes]:
    """Decode every gzip member or zstd frame."""
    member: _Decompressor | None = None
    step = READ_SIZE
    for chunk in stored:
        rest = memoryview(chunk)
        while rest:
            if member is None:
                if not rest[0] and rest == bytes(len(rest)):  # padding after the last member
                    break
                member = start()
            fed, rest = rest[:step], rest[step:]
            step = min(2 * step, READ_SIZE)
            plain = member.decompress(fed, CHUNK)
            yield plain
            # isal can ask for input while it still holds output.
            while not member.eof and (len(plain) == CHUNK or not member.needs_input):
                plain = member.decompress(b"", CHUNK)
                yield plain
            if member.eof:
                # What follows a member is copied, so feed little at a time where members are many.
                unused, member, step = member.unused_data, None, 1 << 13
                if len(unused) <= len(fed):
                    rest = memoryview(chunk)[len(chunk) - len(rest) - len(unused) :]
                else:
                    chunk = unused + rest
                    rest = memoryview(chunk)
    if member is not None:
        raise MalformedLayer("its compressed data ends early")


def _coalesce(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Join runs of small chunks, so that handing one to another thread is worth its cost."""
    small: list[bytes] = []
    length = 0
    for chunk in chunks:
        if len(chunk) >= CHUNK // 16:
            if length:
                yield b"".join(small)
            small, length = [], 0
            yield chunk
        elif chunk:
            small.append(chunk)
            length += len(chunk)
            if length >= CHUNK // 2:
                yield b"".join(small)
                small, length = [], 0
    if length:
        yield b"".join(small)


def _ahead(chunks: Iterator[bytes], depth: int, stop: threading.Event) -> Iterator[bytes]:
    """Produce chunks in another thread. Reading, hashing and inflating all release the GIL."""

    def batch() -> list[bytes]:
        """Waking a thread is dear, so hand over several chunks at once."""
        taken, length = [], 0
        for chunk in chunks:
            taken.append(chunk)
            length += len(chunk) or READ_SIZE
            if length >= 2 * READ_SIZE:
                break
        return taken

    yield from batch()
    if not (second := batch()):  # a small layer is not worth a thread
        return
    ready: queue.Queue[list[bytes] | BaseException] = queue.Queue(depth)

    def put(item: list[bytes] | BaseException) -> bool:
        while not stop.is_set():
            with suppress(queue.Full):
                ready.put(item, timeout=0.2)
                return True
        return False

    def produce() -> None:
        try:
            if all(map(put, iter(batch, []))):
                put([])
        except BaseException as error:
            put(error)

    threading.Thread(target=produce, daemon=True).start()
    yield from second
    del second
    while not stop.is_set():
        try:
            item = ready.get(timeout=0.2)
        except queue.Empty:
            continue
        if isinstance(item, BaseException):
            raise item
        if not item:
            return
        yield from item


class LayerPass(Generic[T]):
    """Runs a consumer over one stored layer, to its very end. Trust the result only if a digest matches."""

    def __init__(
        self,
        reader: Reader,
        consume: Consumer[T] | None,
        advance: Advance,
        *,
        algorithm: str = "sha256",
        hash_plain: bool = False,
        max_stored: int | None = None,
    ) -> None:
        self.stored_size = 0
        self._reader = reader
        self._max_stored = max_stored
        self._stored_hash = hashlib.new(algorithm)
        self._plain_hash = hashlib.new(algorithm) if hash_plain else None
        self._wants_plain = consume is not None
        self._stop = threading.Event()
        self.undecodable: MalformedLayer | None = None
        self._malformed: MalformedLayer | None = None
        usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(min(usual_interval, _SWITCH_INTERVAL))
        try:
            chunks = self._reporting(_ahead(self._plain(), 8, self._stop), advance)
            try:
                if consume:
                    self._result = consume(chunks)
            except MalformedLayer as error:
                self._malformed = error
                self._wants_plain = False
            for _ in chunks:  # digests cover what follows the tar's end too
                pass
        finally:
            self._stop.set()
            if usual_interval > _SWITCH_INTERVAL:
                sys.setswitchinterval(usual_interval)
        hashes = filter(None, (self._stored_hash, self._plain_hash))
        self.digests = [f"{algorithm}:{found.hexdigest()}" for found in hashes]

    def result(self, name: str) -> T:
        if error := self.undecodable or self._malformed:
            raise LayerError(f"layer {name} cannot be read: {printable(str(error))}")
        return self._result

    def _reporting(self, chunks: Iterator[bytes], advance: Advance) -> Iterator[bytes]:
        reported = 0
        for chunk in chain(chunks, [b""]):
            if (done := self.stored_size) > reported:
                advance(done - reported)
                reported = done
            if chunk:
                yield chunk

    def _stored(self) -> Iterator[bytes]:
        while chunk := self._reader.read(READ_SIZE):
            self._stored_hash.update(chunk)
            self.stored_size += len(chunk)
            yield chunk
            if self._max_stored is not None and self.stored_size > self._max_stored:
                return

    def _plain(self) -> Iterator[bytes]:
        stored = _ahead(_coalesce(self._stored()), 2, self._stop)
        try:
            head = b""
            while len(head) < 16 and (chunk := next(stored, b"")):
                head += chunk
            if start := _sniff(head):
                yield from self._decoded(_coalesce(_inflate(chain([head], stored), start)))
            else:
                self._plain_hash = None
                yield head
                yield from stored
        except (igzip_lib.IsalError, zstd.ZstdError) as error:  # type: ignore[misc]  # isal's stub is wrong
            self.undecodable = MalformedLayer(f"its compressed data is damaged ({error})")
        except MalformedLayer as error:
            self.undecodable = error
        for _ in stored:  # a digest that does not match explains more than what went wrong after it
            yield b""

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        size = 0
        while (self._wants_plain or self._plain_hash) and (chunk := next(chunks, b"")):
            size += len(chunk)
            if size > max(BOMB_SIZE, BOMB_RATIO * self.stored_size):
                raise MalformedLayer(
                    f"it expands past {BOMB_SIZE >> 30} GiB and more than {BOMB_RATIO} times, "
                    "as a decompression bomb does"
                )
            if self._plain_hash:
                self._plain_hash.update(chunk)
            yield chunk


def expected_digest(layer: Layer) -> str | None:
    """Return the digest that reading the layer verifies."""
    return layer.digest or layer.diff_id


def _verified_pass(layer: Layer, consume: Consumer[T] | None, advance: Advance) -> LayerPass[T]:
    assert isinstance(layer.content, Blob)
    expected = expected_digest(layer)
    name = printable(expected or "without a digest")
    algorithm = (expected or "sha256").partition(":")[0]
    if algorithm not in ("sha256", "sha384", "sha512"):
        raise LayerError(f"layer {name} uses an unsupported kind of digest")
    size = layer.size if layer.digest else None
    try:
        with layer.content.open() as reader:
            done = LayerPass(
                reader,
                consume,
                advance,
                algorithm=algorithm,
                hash_plain=bool(layer.diff_id and not layer.digest),
                max_stored=size or None,
            )
    except OSError as error:
        raise LayerError(f"layer {name} cannot be read: {error.strerror or error}") from error
    if expected is None or expected in done.digests:
        return done
    if size and done.stored_size < size:
        cause = f"it is cut short, at {done.stored_size:,} of {size:,} bytes"
    elif size and done.stored_size > size:
        cause = f"it is longer than the {size:,} bytes that the manifest gives"
    elif done.undecodable and not layer.digest:
        cause = str(done.undecodable)
    else:
        cause = f"it was altered or cut, and its content hashes to {done.digests[-1]}"
    raise LayerError(f"layer {name} does not match its digest: {cause}")


def read_layer(layer: Layer, consume: Consumer[T], advance: Advance) -> T:
    """Return what a consumer makes of a layer's tar, once the layer has proved genuine."""
    return _verified_pass(layer, consume, advance).result(expected_digest(layer) or "without a digest")


def verify_layer(layer: Layer, advance: Advance) -> None:
    """Check a layer against its digest, inflating it only if that digest is of the plain tar."""
    _verified_pass(layer, None, advance)
