"""Reads layers from a source that gives them only as one long stream."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator
from typing import TypeVar

from imagelint.errors import LayerError
from imagelint.image.layer_stream import Advance, Consumer, LayerPass, expected_digest, read_layer
from imagelint.image.model import Image, Layer

T = TypeVar("T")


def read_exported(
    image: Image, digests: Collection[str], consume: Consumer[T], advance: Advance
) -> Iterator[tuple[str, T]]:
    """Yield what a consumer makes of each wanted layer. Which layer it was is known only afterwards."""
    assert image.export
    wanted = dict.fromkeys(digests)
    readers = image.export(list(wanted))
    try:
        for reader in readers:
            done = LayerPass(reader, consume, advance, hash_plain=True)
            for digest in done.digests:
                if digest in wanted:
                    del wanted[digest]
                    yield digest, done.result(digest)
            if not wanted:
                return
    except OSError as error:
        raise LayerError(f"layer {next(iter(wanted))} cannot be read: {error}") from error
    finally:
        if isinstance(readers, Generator):
            readers.close()
    raise LayerError(f"layer {next(iter(wanted))} is absent from {image.source}, or was cut or altered")


def read_again(image: Image, layer: Layer, advance: Advance, consume: Consumer[T]) -> T:
    """Make one more pass over one layer, in whichever way its source allows."""
    digest = expected_digest(layer)
    if image.export and digest:
        return dict(read_exported(image, [digest], consume, advance))[digest]
    return read_layer(layer, consume, advance)
