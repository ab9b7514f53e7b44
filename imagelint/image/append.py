"""Adds one layer to an image, without touching its source."""

from __future__ import annotations

import gzip
import io
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from imagelint.errors import DestinationError
from imagelint.image import digests, documents
from imagelint.image.model import Blob, Image, Layer, Reader

MAX_DOCKER_LAYERS = 125
_EPOCH = "1970-01-01T00:00:00Z"


@dataclass(frozen=True)
class MemoryBlob(Blob):
    data: bytes = field(repr=False)

    def open(self) -> AbstractContextManager[Reader]:
        return io.BytesIO(self.data)


def config_reader(image: Image) -> Callable[[], bytes]:
    """Return what gives the true configuration. Refuses a source that is no image of layers."""
    if not all(isinstance(layer.content, Blob) for layer in image.layers):
        raise DestinationError(
            f"{image.source} is a filesystem, not an image of layers, so no image can be written from it"
        )
    return image.read_config or partial(documents.encode, image.config)


def check_appendable(image: Image) -> None:
    """Raise DestinationError now if `append_layer` would."""
    config_reader(image)
    if len(image.layers) >= MAX_DOCKER_LAYERS:
        raise DestinationError(
            f"{image.source} has {len(image.layers)} layers and Docker runs at most {MAX_DOCKER_LAYERS}, "
            "so there is no room for one more. Merge some steps of its Dockerfile first"
        )


def append_layer(image: Image, tar: bytes, *, env: Mapping[str, str | None], created_by: str) -> Image:
    """Return `image` with the plain `tar` on top, and `env` applied, where None removes a variable.

    The same arguments give the same bytes. The result can be read for as long as `image` can.
    """
    check_appendable(image)
    for key, value in env.items():
        if not key or "=" in key or "\0" in key + (value or ""):
            raise DestinationError(f"{key!a} cannot be set as an environment variable")
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(tar)
    data = buffer.getvalue()
    is_docker = (image.manifest or {}).get("mediaType") == documents.DOCKER_MANIFEST
    media_type = documents.DOCKER_GZIP_LAYER if is_docker else f"{documents.OCI_LAYER}+gzip"
    diff_id = digests.digest_of(tar)
    layer = Layer(MemoryBlob(data), digests.digest_of(data), diff_id, len(data), media_type, created_by)

    edit = partial(_edited, diff_id=diff_id, env=dict(env), created_by=created_by)
    read_config = partial(_read_edited, config_reader(image), edit)
    manifest = image.manifest and image.manifest | {
        "config": documents.describe(
            read_config(), documents.DOCKER_CONFIG if is_docker else documents.OCI_CONFIG
        ),
        "layers": [*(image.manifest.get("layers") or ()), documents.describe(data, media_type)],
    }
    return replace(
        image,
        layers=(*image.layers, layer),
        config=edit(image.config),
        manifest=manifest,
        digest=None,
        export=image.export and partial(_export, image, layer),
        read_config=read_config,
    )


def _export(base: Image, added: Layer, wanted: Collection[str]) -> Iterator[Reader]:
    assert base.export and isinstance(added.content, Blob)
    if added.digest in wanted:
        with added.content.open() as reader:
            yield reader
    yield from base.export([digest for digest in wanted if digest != added.digest])


def _read_edited(read: Callable[[], bytes], edit: Callable[[dict[str, Any]], dict[str, Any]]) -> bytes:
    return documents.encode(edit(documents.parse(read(), "the configuration")))


def _edited(
    config: dict[str, Any], diff_id: str, env: dict[str, str | None], created_by: str
) -> dict[str, Any]:
    diff_ids = config["rootfs"].get("diff_ids") or []
    # The image's own time, not the clock's, keeps the result reproducible.
    created = config.get("created") or _EPOCH

    # Each layer needs exactly one step that is not marked empty, or `docker history` fails.
    history, unmatched = [], len(diff_ids)
    for step in config.get("history") or ():
        if not step.get("empty_layer"):
            step = step if unmatched > 0 else step | {"empty_layer": True}
            unmatched -= 1
        history.append(step)
    history += [{"created": created}] * unmatched
    history.append({"created": created, "created_by": created_by})

    edited = config | {"rootfs": config["rootfs"] | {"diff_ids": [*diff_ids, diff_id]}, "history": history}
    if env:
        settings = config.get("config") or {}
        edited["config"] = settings | {"Env": _edited_env(settings.get("Env") or [], env)}
    return edited


def _edited_env(items: list[str], env: dict[str, str | None]) -> list[str]:
    pending = {key: f"{key}={value}" for key, value in sorted(env.items()) if value is not None}
    kept = []
    for item in items:
        key = item.partition("=")[0]
        if key not in env:
            kept.append(item)
        elif key in pending:
            kept.append(pending.pop(key))
    return kept + list(pending.values())
