"""Indexes, manifests and configurations: checking them, choosing a platform, and making an `Image`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from imagelint.errors import LayerError, SourceError, UnsuitableImage
from imagelint.image import digests
from imagelint.image.model import Blob, Image, Layer
from imagelint.image.platforms import Platform

MAX_DOCUMENT_BYTES = 16 << 20
MAX_INDEX_DEPTH = 8
MAX_DOCUMENTS = 256  # read to choose one image
MAX_LAYERS = 4096

OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_CONFIG = "application/vnd.oci.image.config.v1+json"
OCI_LAYER = "application/vnd.oci.image.layer.v1.tar"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_CONFIG = "application/vnd.docker.container.image.v1+json"
DOCKER_GZIP_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
INDEX_TYPES = (OCI_INDEX, DOCKER_INDEX)
MANIFEST_TYPES = (OCI_MANIFEST, DOCKER_MANIFEST)

TAG_ANNOTATION = "org.opencontainers.image.ref.name"
NAME_ANNOTATION = "io.containerd.image.name"

_LAYER_ENDINGS = (".tar", ".tar+gzip", ".tar.gzip", ".tar+zstd", ".tar.zstd")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")

T = TypeVar("T")


class _Platformed(msgspec.Struct, kw_only=True):
    os: str | None = None
    architecture: str | None = None
    variant: str | None = None

    def platform(self) -> Platform:
        return Platform.of(self.os or "", self.architecture or "", self.variant or "")


class Descriptor(msgspec.Struct, rename="camel"):
    digest: str
    size: int
    media_type: str = ""
    artifact_type: str | None = None
    platform: _Platformed | None = None
    annotations: dict[str, str] | None = None

    def annotation(self, key: str) -> str:
        return (self.annotations or {}).get(key, "")

    @property
    def leads_to_image(self) -> bool:
        """False for attestations, signatures and types that we do not know."""
        return (
            self.media_type in ("", *INDEX_TYPES, *MANIFEST_TYPES)
            and self.artifact_type in (None, "", OCI_CONFIG, DOCKER_CONFIG)
            and self.annotation("vnd.docker.reference.type") != "attestation-manifest"
            and not (self.platform and self.platform.architecture == "unknown")
        )


class Index(msgspec.Struct):
    manifests: list[Descriptor] | None


class _Manifest(msgspec.Struct):
    config: Descriptor
    layers: list[Descriptor] | None = None


class _Settings(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    working_dir: str | None = None


class _RootFS(msgspec.Struct):
    diff_ids: list[str] | None = None


class _Step(msgspec.Struct):
    created_by: str | None = None
    empty_layer: bool | None = None


class Config(_Platformed, kw_only=True):
    rootfs: _RootFS
    config: _Settings | None = None
    history: list[_Step] | None = None


def parse(data: bytes, what: str) -> Any:
    try:
        document = json.loads(data)
        if _SURROGATE.search(data):  # runtimes read half a pair as U+FFFD, and no report could hold it
            text = json.dumps(document, ensure_ascii=False).encode("utf-16", "surrogatepass")
            return json.loads(text.decode("utf-16", "replace"))
        return document
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{what} is not valid JSON: {error}") from None


def shaped(document: Any, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(document, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SourceError(f"{what} is malformed: {error}") from None


def parse_config(data: bytes) -> Config:
    return shaped(parse(data, "the configuration"), Config, "the configuration")


def encode(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def describe(data: bytes, media_type: str) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digests.digest_of(data), "size": len(data)}


def refuse_oversized(size: int, what: str) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise SourceError(f"{what} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB")


class _Candidate(NamedTuple):
    platform: Platform
    entry: Descriptor


class Resolver:
    """Follows index entries to one image. `fetch` reads a document; `holds` tells whether one is there."""

    def __init__(
        self, fetch: Callable[[Descriptor], bytes], holds: Callable[[Descriptor], bool] = lambda _: True
    ) -> None:
        self._fetch = fetch
        self._holds = holds
        self._read: dict[str, bytes] = {}
        self._lookups = 0

    def _bytes(self, entry: Descriptor) -> bytes:
        self._lookups += 1  # counts repeats too: a few indexes that share children can fan out without end
        if self._lookups > MAX_DOCUMENTS:
            raise SourceError(f"choosing an image takes more than {MAX_DOCUMENTS} documents")
        if entry.digest not in self._read:
            refuse_oversized(entry.size, digests.checked(entry.digest))
            self._read[entry.digest] = digests.verified(self._fetch(entry), entry.digest)
        return self._read[entry.digest]

    def _document(self, entry: Descriptor) -> dict[str, Any]:
        document = shaped(parse(self._bytes(entry), entry.digest), dict[str, Any], entry.digest)
        if document.get("schemaVersion") == 1:
            raise SourceError("Docker's schema 1 manifests are not supported; push the image again")
        return document

    def _manifest(self, entry: Descriptor) -> _Manifest:
        manifest = shaped(self._document(entry), _Manifest, f"manifest {entry.digest}")
        if manifest.config.media_type not in ("", OCI_CONFIG, DOCKER_CONFIG):
            raise UnsuitableImage(f"this is a {manifest.config.media_type!a} artifact, not a container image")
        manifest.config.media_type = manifest.config.media_type or OCI_CONFIG
        return manifest

    def _candidates(self, entries: Sequence[Descriptor], depth: int) -> Iterator[_Candidate]:
        if depth > MAX_INDEX_DEPTH:
            raise SourceError(f"indexes are nested more than {MAX_INDEX_DEPTH} deep")
        entries = [entry for entry in entries if entry.leads_to_image]
        # `docker save` may list platforms that it did not save.
        for entry in [entry for entry in entries if self._holds(entry)] or entries:
            if entry.media_type in MANIFEST_TYPES and entry.platform and entry.platform.architecture:
                yield _Candidate(entry.platform.platform(), entry)
            elif "manifests" in (document := self._document(entry)):
                index = shaped(document, Index, f"index {entry.digest}")
                yield from self._candidates(index.manifests or (), depth + 1)
            else:
                config = self._manifest(entry).config
                yield _Candidate(parse_config(self._bytes(config)).platform(), entry)

    def platforms(self, entries: Sequence[Descriptor]) -> list[Platform]:
        return [candidate.platform for candidate in self._candidates(entries, 0)]

    def image(
        self,
        source: str,
        entries: Sequence[Descriptor],
        wanted: Platform | None,
        blob: Callable[[Descriptor], Blob],
    ) -> Image:
        """Choose among `entries`. The image's digest is that of the chosen manifest."""
        entry = _choose(list(self._candidates(entries, 0)), wanted)
        manifest = self._manifest(entry)
        layers = []
        for stored in manifest.layers or ():
            digests.checked(stored.digest)
            if stored.media_type and not stored.media_type.endswith(_LAYER_ENDINGS):
                raise LayerError(f"layer {stored.digest} has the unsupported type {stored.media_type!a}")
            layers.append(Layer(blob(stored), stored.digest, size=stored.size, media_type=stored.media_type))
        image = assemble(source, self._bytes(manifest.config), layers, wanted)
        return replace(image, manifest=self._document(entry), digest=entry.digest)


def _choose(candidates: list[_Candidate], wanted: Platform | None) -> Descriptor:
    if not candidates:
        raise UnsuitableImage("the index lists no container image")
    single = len({candidate.entry.digest for candidate in candidates}) == 1
    if single and wanted is None:
        return candidates[0].entry
    wanted = wanted or Platform.default()
    fitting = [candidate for candidate in candidates if wanted.runs(candidate.platform)]
    if not fitting:
        offered = ", ".join(list(dict.fromkeys(str(candidate.platform) for candidate in candidates))[:20])
        raise UnsuitableImage(f"there is no image for {wanted}; --platform can choose from: {offered}")
    return max(fitting, key=lambda candidate: candidate.platform.level).entry


def assemble(source: str, raw_config: bytes, layers: Sequence[Layer], wanted: Platform | None) -> Image:
    """Check a configuration against the layers, and give each its diff ID and line of history."""
    document = parse(raw_config, "the configuration")
    config = shaped(document, Config, "the configuration")
    diff_ids = [digests.checked(diff_id) for diff_id in config.rootfs.diff_ids or ()]
    if len(layers) > MAX_LAYERS:
        raise SourceError(f"the image has {len(layers)} layers; the limit is {MAX_LAYERS}")
    if len(diff_ids) != len(layers):
        raise SourceError(f"the manifest lists {len(layers)} layers, but the configuration {len(diff_ids)}")
    platform = config.platform()
    if wanted and platform.architecture and wanted[:2] != platform[:2]:
        raise UnsuitableImage(f"there is no image for {wanted}; this one is for {platform}")
    steps = (step.created_by or "" for step in config.history or () if not step.empty_layer)
    return Image(
        source,
        tuple(
            replace(layer, diff_id=diff_id, created_by=next(steps, ""))
            for layer, diff_id in zip(layers, diff_ids, strict=True)
        ),
        document,
        assumptions=() if platform.os == "linux" else (f"The image is for {platform}, not for Linux.",),
        read_config=partial(bytes, raw_config),
    )
