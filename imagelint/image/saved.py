"""Saved images: OCI layouts and the output of `docker save`, as directories or archives."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec

from imagelint.errors import LayerError, SourceError
from imagelint.image import digests, documents, stores, streams
from imagelint.image.documents import Descriptor
from imagelint.image.model import Image, Layer, Reader
from imagelint.image.platforms import Platform
from imagelint.image.reference import parse_if_valid
from imagelint.progress import Progress
from imagelint.text import printable


class _DockerEntry(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None
    repo_tags: list[str] | None = None


class _Listed(NamedTuple):
    identity: str  # equal for two tags of one image
    names: Sequence[str]


def open_saved(source: str, path: str, tag: str | None, wanted: Platform | None, progress: Progress) -> Image:
    store = stores.DirectoryStore(path) if os.path.isdir(path) else stores.ArchiveStore(path, progress)
    has_index, has_list = (store.size(name) is not None for name in ("index.json", "manifest.json"))
    entries = _index_entries(store) if has_index else []
    if entries or (has_index and not has_list):
        image = _from_layout(source, store, entries, tag, wanted)
    elif has_list:  # some Docker versions leave the index empty for an image without a tag
        image = _from_docker_list(source, store, tag, wanted)
    elif isinstance(store, stores.ArchiveStore) and store.is_cut:
        raise SourceError(f"the list of images {store.absence()}")
    else:
        raise SourceError(
            "it has neither index.json nor manifest.json, so it is no saved image. "
            "For a root filesystem, such as `docker export` writes, give dir: and the unpacked directory"
        )
    packed = any(isinstance(layer.content, stores.PackedBlob) for layer in image.layers)
    export = partial(_export, image.layers) if packed else None
    return replace(image, export=export, origin=f"path:{os.path.realpath(path)}")


def _export(layers: Sequence[Layer], wanted: Collection[str]) -> Iterator[Reader]:
    blobs = [layer.content for layer in layers if layer.digest in wanted or layer.diff_id in wanted]
    for _, reader in stores.read_packed(blob for blob in blobs if isinstance(blob, stores.PackedBlob)):
        yield reader


def _index_entries(store: stores.Store) -> list[Descriptor]:
    document = documents.parse(store.document("index.json"), "index.json")
    index = documents.shaped(document, documents.Index, "index.json")
    return [entry for entry in index.manifests or () if entry.leads_to_image]


def _answers_to(name: str, tag: str) -> bool:
    known, asked = parse_if_valid(name), parse_if_valid(tag)
    return name == tag or name.endswith(f":{tag}") or (known is not None and known == asked)


def _select(listed: list[_Listed], tag: str | None) -> list[int]:
    """The positions of the images that `tag` means."""
    if not listed:
        raise SourceError("it holds no container image")
    if tag is None:
        return list(range(len(listed)))
    found = [
        position
        for position, item in enumerate(listed)
        if tag in (f"@{position}", item.identity) or any(_answers_to(name, tag) for name in item.names)
    ]
    if not found:
        raise SourceError(f"it holds no image {tag!a}, only: {_choices(listed)}")
    return found


def _choices(listed: list[_Listed]) -> str:
    names = [item.names[0][:200] if item.names else f"@{position}" for position, item in enumerate(listed)]
    if len(set(names)) < len(names):
        names = [name if name == f"@{n}" else f"@{n} ({name})" for n, name in enumerate(names)]
    return printable(", ".join(names[:20])) + (", ..." if len(names) > 20 else "")


def _ambiguous(listed: list[_Listed]) -> SourceError:
    return SourceError(f"it holds several images; choose one as PATH:TAG from: {_choices(listed)}")


def _docker_name(names: Sequence[str], tag: str | None) -> str | None:
    # A layout often names an image by a bare tag, which is no name that Docker knows.
    full = [name for name in names if re.search("[:/]", name) and parse_if_valid(name)]
    return next((name for name in full if tag and _answers_to(name, tag)), full[0] if full else None)


def _from_layout(
    source: str, store: stores.Store, entries: list[Descriptor], tag: str | None, wanted: Platform | None
) -> Image:
    keys = (documents.NAME_ANNOTATION, documents.TAG_ANNOTATION)
    listed = [_Listed(entry.digest, list(filter(None, map(entry.annotation, keys)))) for entry in entries]
    chosen = _select(listed, tag)
    resolver = documents.Resolver(
        fetch=lambda entry: store.document(digests.blob_path(entry.digest)),
        holds=lambda entry: store.size(digests.blob_path(entry.digest)) is not None,
    )
    distinct = list({entries[position].digest: entries[position] for position in chosen}.values())
    if len(distinct) > 1:
        # Entries are one image only if they share their name and differ in platform.
        if len({tuple(listed[position].names) for position in chosen}) > 1:
            raise _ambiguous(listed)
        platforms = resolver.platforms(distinct)
        if len(set(platforms)) < len(platforms):
            raise _ambiguous(listed)
    image = resolver.image(
        source,
        distinct,
        wanted,
        lambda layer: store.blob(digests.blob_path(layer.digest), layer.digest, layer.size),
    )
    return replace(image, name=_docker_name(listed[chosen[0]].names, tag), digest=None)


def _from_docker_list(source: str, store: stores.Store, tag: str | None, wanted: Platform | None) -> Image:
    document = documents.parse(store.document("manifest.json"), "manifest.json")
    entries = documents.shaped(document, list[_DockerEntry], "manifest.json")
    listed = [_Listed(entry.config, entry.repo_tags or ()) for entry in entries]
    chosen = _select(listed, tag)
    if len({listed[position].identity for position in chosen}) > 1:
        raise _ambiguous(listed)
    entry = entries[chosen[0]]

    raw_config = store.document(entry.config)
    if named := re.search(r"(?:^|[/:])([0-9a-f]{64})(?:\.json)?$", entry.config):
        digests.verified(raw_config, f"sha256:{named[1]}")
    diff_ids = iter(documents.parse_config(raw_config).rootfs.diff_ids or ())
    layers = [_docker_layer(store, name, next(diff_ids, None)) for name in entry.layers or ()]
    image = documents.assemble(source, raw_config, layers, wanted)
    return replace(image, name=_docker_name(entry.repo_tags or (), tag))


def _docker_layer(store: stores.Store, name: str, diff_id: str | None) -> Layer:
    label = digests.checked(diff_id) if diff_id else ascii(name)
    size = store.size(name)
    if size is None:
        raise LayerError(f"layer {label} {store.absence()}")
    compression = streams.compression_of(store.head(name))
    if compression not in ("", "gzip", "zstd"):
        raise LayerError(f"layer {label} is compressed with {compression}, which is not supported")
    digest = diff_id
    if compression:
        named = re.fullmatch("blobs/sha256/([0-9a-f]{64})", stores.clean(name))
        digest = f"sha256:{named[1]}" if named else None
    media_type = documents.OCI_LAYER + (f"+{compression}" if compression else "")
    return Layer(store.blob(name, digest or label, size), digest, size=size, media_type=media_type)
