"""An image on its way out: verified blobs, its manifest, and the tar that holds them."""

from __future__ import annotations

import hashlib
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from imagelint.errors import LayerError
from imagelint.image import digests, documents, stores, streams
from imagelint.image.append import MemoryBlob, config_reader
from imagelint.image.model import Blob, Image, Layer, Reader
from imagelint.progress import Progress

LAYOUT_MARKER = b'{"imageLayoutVersion":"1.0.0"}'
_BLOCK = 512


@dataclass(frozen=True)
class Part:
    """A blob to be written."""

    blob: Blob
    digest: str
    size: int
    compression: str = ""
    inflate: str = ""  # the compression of `blob`, if it is to be written plain

    @classmethod
    def of(cls, data: bytes) -> Part:
        return cls(MemoryBlob(data), digests.digest_of(data), len(data))

    def read(self, progress: Progress) -> Iterator[bytes]:
        with self.blob.open() as reader:
            yield from self.verified(reader, progress)

    def verified(self, reader: Reader, progress: Progress) -> Iterator[bytes]:
        """Yield the bytes, the last ones only after all have matched the digest."""
        if self.inflate:
            reader = streams.inflated(self.inflate, reader, f"layer {self.digest}")
        algorithm = self.digest.partition(":")[0]
        hasher, size, held = hashlib.new(algorithm), 0, b""
        for chunk in streams.chunks(reader):
            if held:
                yield held
            held = chunk
            size += len(chunk)
            if size > self.size:
                break
            hasher.update(chunk)
            progress.advance(len(chunk))
        if size != self.size or f"{algorithm}:{hasher.hexdigest()}" != self.digest:
            raise LayerError(f"layer {self.digest} is cut or altered: its bytes do not match its digest")
        yield held


def read_each(parts: Iterable[Part], progress: Progress) -> Iterator[tuple[Part, Iterator[bytes]]]:
    """Yield each distinct part with its bytes, in the order that is quickest to read."""
    distinct = {part.digest: part for part in parts}.values()
    packed = {part.blob: part for part in distinct if isinstance(part.blob, stores.PackedBlob)}
    for blob, reader in stores.read_packed(packed):
        yield packed[blob], packed[blob].verified(reader, progress)
    for part in distinct:
        if not isinstance(part.blob, stores.PackedBlob):
            yield part, part.read(progress)


def total_size(parts: Iterable[Part]) -> int:
    return sum({part.digest: part.size for part in parts}.values())


def layer_part(layer: Layer, *, allow_zstd: bool = True) -> Part:
    """Settle a layer's digest, size and compression, reading it only if its source does not state them."""
    blob = layer.content
    assert isinstance(blob, Blob)
    compression = next((name for name in ("gzip", "zstd") if layer.media_type.endswith(name)), "")
    if layer.digest == layer.diff_id:
        compression = ""
    elif not compression:  # the label is missing or wrong, and containerd would trust it
        with blob.open() as reader:
            compression = streams.compression_of(streams.read_up_to(reader, 16))
    size = blob.length() if layer.size is None else layer.size
    inflate = compression == "zstd" and not allow_zstd
    if layer.digest and size is not None and not inflate:
        return Part(blob, layer.digest, size, compression)

    # Nothing vouches for the bytes to be written but the diff ID.
    assert layer.diff_id
    stored, plain = _Measure("sha256:"), _Measure(layer.diff_id)
    with blob.open() as reader:
        source = streams.ChunkReader(stored.through(reader))
        content = streams.inflated(compression, source, f"layer {layer.diff_id}") if compression else source
        for _ in plain.through(content):
            pass
    if plain.digest != layer.diff_id:
        raise LayerError(
            f"layer {layer.digest or layer.diff_id} is cut or altered: it does not match its diff ID"
        )
    if inflate:
        return Part(blob, plain.digest, plain.size, inflate=compression)
    return Part(blob, stored.digest, stored.size, compression)


class _Measure:
    def __init__(self, like: str) -> None:
        self._hasher = hashlib.new(like.partition(":")[0])
        self.size = 0

    def through(self, reader: Reader) -> Iterator[bytes]:
        for chunk in streams.chunks(reader):
            self._hasher.update(chunk)
            self.size += len(chunk)
            yield chunk

    @property
    def digest(self) -> str:
        return f"{self._hasher.name}:{self._hasher.hexdigest()}"


@dataclass(frozen=True)
class Outgoing:
    layers: tuple[Part, ...]
    config: Part
    manifest: bytes
    media_type: str

    @classmethod
    def of(cls, image: Image, *, allow_docker_types: bool = False, allow_zstd: bool = True) -> Outgoing:
        """Types are all Docker's or all OCI's. Layouts get OCI's, because their readers know no others."""
        read_config = config_reader(image)
        layers = tuple(layer_part(layer, allow_zstd=allow_zstd) for layer in image.layers)
        config = read_config()
        source = image.manifest or {}
        docker = (
            allow_docker_types
            and source.get("mediaType") == documents.DOCKER_MANIFEST
            and all(layer.compression == "gzip" for layer in layers)
        )
        # Annotations tell lazy pullers where a layer's own index is.
        notes = {entry["digest"]: entry.get("annotations") for entry in source.get("layers") or ()}

        def descriptor(part: Part) -> dict[str, Any]:
            oci_type = documents.OCI_LAYER + (f"+{part.compression}" if part.compression else "")
            kind = documents.DOCKER_GZIP_LAYER if docker else oci_type
            return {"mediaType": kind, "digest": part.digest, "size": part.size} | _annotated(
                notes.get(part.digest)
            )

        media_type = documents.DOCKER_MANIFEST if docker else documents.OCI_MANIFEST
        manifest = {
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": documents.describe(config, documents.DOCKER_CONFIG if docker else documents.OCI_CONFIG),
            "layers": [descriptor(part) for part in layers],
        } | _annotated(source.get("annotations"))
        return cls(layers, Part.of(config), documents.encode(manifest), media_type)

    @property
    def blobs(self) -> list[Part]:
        """All that a layout holds."""
        return [*self.layers, self.config, Part.of(self.manifest)]

    def index_entry(self, tag: str, name: str | None) -> dict[str, Any]:
        names = {documents.TAG_ANNOTATION: tag} | ({documents.NAME_ANNOTATION: name} if name else {})
        return documents.describe(self.manifest, self.media_type) | _annotated(names)

    def archive(self, entry: dict[str, Any], name: str, progress: Progress) -> Iterator[bytes]:
        """A tar that is both an OCI and a Docker archive, as `docker save` writes since version 25."""
        files = {"oci-layout": LAYOUT_MARKER, "index.json": index_of([entry])}
        return docker_archive(
            self.blobs, self.config, [part.digest for part in self.layers], name, files, progress
        )


def _annotated(annotations: Any) -> dict[str, Any]:
    return {"annotations": annotations} if annotations else {}


def index_of(entries: list[dict[str, Any]]) -> bytes:
    return documents.encode({"schemaVersion": 2, "mediaType": documents.OCI_INDEX, "manifests": entries})


def docker_archive(
    parts: Sequence[Part],
    config: Part,
    layers: Sequence[str],
    name: str,
    files: dict[str, bytes],
    progress: Progress,
) -> Iterator[bytes]:
    """Stream a tar of `parts` and `files`. The list of images comes last, so that a cut tar cannot load."""
    for directory in ("blobs", *sorted({"blobs/" + part.digest.partition(":")[0] for part in parts})):
        yield _header(directory, 0, tarfile.DIRTYPE)
    for part, chunks in read_each(parts, progress):
        yield from _member(digests.blob_path(part.digest), part.size, chunks)
    listing = {
        "Config": digests.blob_path(config.digest),
        "RepoTags": [name],
        "Layers": [digests.blob_path(digest) for digest in layers],
    }
    for path, data in (files | {"manifest.json": documents.encode([listing])}).items():
        yield from _member(path, len(data), [data])
    yield bytes(2 * _BLOCK)


def _header(path: str, size: int, kind: bytes) -> bytes:
    member = tarfile.TarInfo(path)
    member.size, member.type, member.mode = size, kind, 0o755 if kind == tarfile.DIRTYPE else 0o644
    return member.tobuf(tarfile.PAX_FORMAT)


def _member(path: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    yield _header(path, size, tarfile.REGTYPE)
    yield from filter(None, chunks)
    if padding := -size % _BLOCK:
        yield bytes(padding)
