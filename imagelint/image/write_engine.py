"""Loads an image into a Docker or Podman engine."""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.errors import DestinationError
from imagelint.image import outgoing
from imagelint.image.append import config_reader
from imagelint.image.engine import Engine
from imagelint.image.model import Image
from imagelint.image.reference import Reference, parse_if_valid
from imagelint.progress import Progress


def load(engine: Engine, image: Image, name: Reference, progress: Progress) -> None:
    held = _layers_held(engine, image)
    if held:
        parts = [outgoing.layer_part(layer, allow_zstd=False) for layer in image.layers[held:]]
        config = outgoing.Part.of(config_reader(image)())
        layers = [*(str(layer.diff_id) for layer in image.layers[:held]), *(part.digest for part in parts)]
        parts.append(config)
        archive = outgoing.docker_archive(parts, config, layers, name.familiar, {}, progress)
    else:
        whole = outgoing.Outgoing.of(image, allow_zstd=False)
        parts = whole.blobs
        archive = whole.archive(whole.index_entry(str(name.tag), name.name), name.name, progress)
    progress.begin(f"Loading {name.familiar}", outgoing.total_size(parts))
    _send(engine, archive)


def _layers_held(engine: Engine, image: Image) -> int:
    """How many base layers may be left out.

    Docker's classic store looks up each chain of diff IDs before it opens the layer's file, and fails
    the load if it has neither. The containerd store and Podman want every file.
    """
    base = parse_if_valid(image.name)
    with engine.connect() as api:
        products = [str(part.get("Name")) for part in api.version().get("Components") or ()]
        if not base or "Engine" not in products or "io.containerd.snapshotter" in str(api.info()):
            return 0
    details = engine.inspect(base.familiar) or {}
    count = 0
    for layer, diff_id in zip(image.layers, (details.get("RootFS") or {}).get("Layers") or (), strict=False):
        if layer.diff_id != diff_id:
            break
        count += 1
    return count


def _send(engine: Engine, archive: Iterator[bytes]) -> None:
    with engine.connect(timeout=None) as api:
        for event in api.load_image(archive, quiet=True) or ():
            if failure := event.get("error") or event.get("errorDetail"):
                raise DestinationError(f"{engine} refused the image: {failure}")
