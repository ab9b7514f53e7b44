"""Gets the index of every layer of an image: from the cache, or by reading each distinct layer once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from imagelint.errors import LayerError
from imagelint.image.layer_stream import (
    CHUNK,
    Advance,
    Consumer,
    MalformedLayer,
    expected_digest,
    read_layer,
    verify_layer,
)
from imagelint.image.model import Blob, Filesystem, Image, Layer
from imagelint.index.cache import Records, cache_key
from imagelint.index.codec import decode_index, encode_index
from imagelint.index.executor import WORTH_A_POOL, Executor, Job, LocalExecutor
from imagelint.index.export import read_again, read_exported
from imagelint.index.filesystem_layer import Listing, ReadBatch
from imagelint.index.model import FILE, CaptureRules, LayerIndex
from imagelint.index.paths import join
from imagelint.index.tar_layer import TarPass, read_members
from imagelint.progress import SILENT, Progress
from imagelint.text import printable


@dataclass(frozen=True)
class LayerJob:
    layer: Layer

    @property
    def label(self) -> str:
        return f"layer {expected_digest(self.layer) or 'without a digest'}"

    @property
    def size(self) -> int | None:
        return self.layer.size

    @property
    def cost(self) -> int:
        return WORTH_A_POOL if self.size is None else self.size


@dataclass(frozen=True)
class IndexJob(LayerJob):
    rules: CaptureRules

    def __call__(self, advance: Advance) -> bytes:
        first = read_layer(self.layer, partial(TarPass, self.rules, {}), advance)
        # A further pass reports no bytes, but shows that it is alive.
        again = partial(read_layer, self.layer, advance=lambda _: advance(0))
        return encode_index(first.completed(self.rules, again))


@dataclass(frozen=True)
class VerifyJob(LayerJob):
    @property
    def cost(self) -> int:
        return super().cost // 4

    def __call__(self, advance: Advance) -> bytes:
        verify_layer(self.layer, advance)
        return b""


def index_layers(
    image: Image,
    rules: CaptureRules,
    *,
    cache: Records | None,
    jobs: int | None = None,
    progress: Progress = SILENT,
    executor: Executor | None = None,
) -> list[LayerIndex]:
    """Return one index for each layer, in order. Raises LayerError if any cannot be read or verified."""
    plan = Plan(image, rules, cache)
    try:
        plan.carry_out(executor or LocalExecutor(jobs), progress)
    finally:
        if cache:
            cache.trim()
    return [plan.indexes[identity] for identity in plan.identities]


def index_tar(data: bytes, rules: CaptureRules) -> LayerIndex:
    """Index a plain tar that is held in memory."""

    def run(consume: Consumer[TarPass]) -> TarPass:
        return consume(data[at : at + CHUNK] for at in range(0, len(data), CHUNK))

    try:
        index = run(partial(TarPass, rules, {})).completed(rules, run)
    except MalformedLayer as error:
        raise LayerError(f"the new layer cannot be read: {printable(str(error))}") from None
    offsets = {
        join(directory, name): entry.offset
        for directory, children in index.directories.items()
        for name, entry in children.items()
        if entry.kind == FILE and entry.size
    }
    contents = read_members(set(offsets.values()), iter([data]))
    index.contents = {path: contents[offset] for path, offset in offsets.items()}
    return index


class Plan:
    """The work that one image still needs, and what to do with each result.

    Without `decode` it only fills the cache, and `indexes` stays empty.
    """

    def __init__(self, image: Image, rules: CaptureRules, cache: Records | None, decode: bool = True) -> None:
        self._image, self._rules, self._cache, self._decode = image, rules, cache, decode
        # A layer is known by its digest or, lacking one, by its position.
        self.identities = [expected_digest(layer) or position for position, layer in enumerate(image.layers)]
        self.indexes: dict[str | int, LayerIndex] = {}
        self.jobs: list[tuple[Job, Callable[[bytes], None]]] = []
        self._exported: dict[str, Layer] = {}
        self._seen: dict[str | int, set[str | None]] = {}  # the stamps of each layer's copies
        for identity, layer in zip(self.identities, image.layers, strict=True):
            if isinstance(layer.content, Filesystem):
                self._add_filesystem(identity, layer.content)
            else:
                self._add_blob(identity, layer, layer.content)

    def _add_filesystem(self, identity: str | int, filesystem: Filesystem) -> None:
        state = filesystem.identity() if self._cache else None
        key = cache_key("index", state, self._rules)
        if self._cache and state and (index := self._cache.index(key)):
            self.indexes[identity] = index
            return
        with self._refusing():
            listing = Listing(filesystem, self._rules)

        def accept(batch: ReadBatch, result: bytes) -> None:
            with self._refusing():
                listing.accept(batch, result)
            if self._cache and state and not listing.unread and filesystem.identity() == state:
                self._cache.put(key, encode_index(listing.index))

        self.indexes[identity] = listing.index
        self.jobs += [(batch, partial(accept, batch)) for batch in listing.batches]

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except MalformedLayer as error:
            raise LayerError(f"{self._image.source} cannot be read: {printable(str(error))}") from None

    def _add_blob(self, identity: str | int, layer: Layer, blob: Blob) -> None:
        stamp = blob.stamp()
        stamps = self._seen.setdefault(identity, set())
        if stamp in stamps:
            return
        is_first = not stamps
        stamps.add(stamp)
        is_new = is_first and not self._load(identity)
        # A cached index is right for its digest, but that does not say that local bytes have the digest.
        is_unverified = stamp and not (self._cache and self._cache.get(cache_key("stamp", identity, stamp)))
        if self._image.export and isinstance(identity, str):
            if is_new or is_unverified:
                self._exported[identity] = layer
        elif is_new:
            self.jobs.append((IndexJob(layer, self._rules), partial(self._indexed, identity, stamp)))
        elif is_unverified:
            self.jobs.append((VerifyJob(layer), lambda _: self._verified(identity, stamp)))

    def _load(self, identity: str | int) -> bool:
        if self._cache and isinstance(identity, str):
            key = cache_key("index", identity, self._rules)
            if not self._decode:
                return self._cache.get(key) is not None
            if index := self._cache.index(key):
                self.indexes[identity] = index
        return identity in self.indexes

    def _indexed(self, identity: str | int, stamp: str | None, data: bytes) -> None:
        if self._cache and isinstance(identity, str):
            self._cache.put(cache_key("index", identity, self._rules), data)
            self._verified(identity, stamp)
        if self._decode:
            self.indexes[identity] = decode_index(data)

    def _verified(self, identity: str | int, stamp: str | None) -> None:
        if self._cache and stamp:
            self._cache.put(cache_key("stamp", identity, stamp), b"verified")

    def carry_out(self, executor: Executor, progress: Progress) -> None:
        if self._exported:
            progress.begin("Reading layers")
            self._read_export(progress.advance)
        if self.jobs:
            jobs = [job for job, _ in self.jobs]
            sizes = [job.size for job in jobs]
            only_verifying = all(isinstance(job, VerifyJob) for job in jobs)
            total = None if None in sizes else sum(filter(None, sizes))
            progress.begin("Verifying layers" if only_verifying else "Reading layers", total)
            with closing(executor.run(jobs, progress.advance)) as results:
                for position, result in results:
                    self.jobs[position][1](result)

    def _read_export(self, advance: Advance) -> None:
        unfinished = []
        consume = partial(TarPass, self._rules, {})
        for digest, first in read_exported(self._image, self._exported, consume, advance):
            if first.complete:
                self._exported_as(digest, first.index)
            else:
                unfinished.append((digest, first))
        for digest, first in unfinished:
            again: Callable[[Consumer[TarPass]], TarPass]
            again = partial(read_again, self._image, self._exported[digest], advance)
            self._exported_as(digest, first.completed(self._rules, again))

    def _exported_as(self, digest: str, index: LayerIndex) -> None:
        self._indexed(digest, None, encode_index(index))
        for stamp in self._seen[digest]:
            self._verified(digest, stamp)
