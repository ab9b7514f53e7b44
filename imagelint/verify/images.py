"""Gets an image into an engine for as long as it is needed, and leaves the user's images as they were."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain

from imagelint.errors import DestinationError
from imagelint.image import digests, documents, write_engine
from imagelint.image.engine import Engine, EngineError
from imagelint.image.engine_image import EngineBlob
from imagelint.image.model import Filesystem, Image
from imagelint.image.reference import Reference
from imagelint.image.sources import ENGINE_KINDS, split_prefix
from imagelint.progress import Progress
from imagelint.verify.copies import END, loader_files

LABEL = "imagelint.verify"
_VARIABLES = {"docker": "DOCKER_HOST", "podman": "CONTAINER_HOST"}


def find_engine(source: str) -> Engine:
    """Return an engine that answers: the source's own, or one that a variable names, or else any."""
    kind = split_prefix(source)[0]
    named = [name for name, variable in _VARIABLES.items() if os.environ.get(variable)]
    failures = []
    for engine in map(Engine.find, [kind] if kind in ENGINE_KINDS else named or ENGINE_KINDS):
        try:
            with engine.connect() as api:
                api.ping()
        except EngineError as error:
            failures.append(str(error))
        else:
            return engine
    raise EngineError(f"--verify needs Docker or Podman: {'; '.join(failures)}")


@contextmanager
def held(engine: Engine, image: Image, progress: Progress) -> Iterator[str]:
    """Yield a name or ID under which the engine has an image's files."""
    if known := _already_there(engine, image):
        yield known
        return
    token = secrets.token_hex(8)
    repository = f"localhost/imagelint-verify-{token}"  # Podman's import takes no tag
    name = Reference.parse(repository)
    with ExitStack() as cleanup:
        cleanup.callback(_remove, engine, name.name, progress)
        files = image.layers[0].content if image.layers else None
        if isinstance(files, Filesystem):
            progress.begin("Copying the directory into the engine")
            with engine.connect(timeout=None) as api:
                answer = api.import_image(chain(loader_files(files), [END]), repository)
            if engine.inspect(name.name) is None:
                raise DestinationError(f"{engine} refused the directory: {answer[-300:]}")
        else:
            write_engine.load(engine, _disposable(image, token), name, progress)
        yield name.name


def _already_there(engine: Engine, image: Image) -> str | None:
    diff_ids = [layer.diff_id for layer in image.layers]
    names = [image.name]
    if image.layers and isinstance(blob := image.layers[0].content, EngineBlob):
        names.append(blob.save.image_id)
    elif image.read_config:
        names.append(digests.digest_of(image.read_config()))
    for name in filter(None, names):
        details = engine.inspect(name)
        if details and (details.get("RootFS") or {}).get("Layers") == diff_ids:
            return str(details["Id"])
    return None


def _disposable(image: Image, token: str) -> Image:
    """Give the layers a configuration with an ID of its own, so that removing it removes no other image."""
    config = {key: image.config[key] for key in ("os", "architecture", "variant") if image.config.get(key)}
    config["rootfs"] = {"type": "layers", "diff_ids": [layer.diff_id for layer in image.layers]}
    config["config"] = {"Labels": {LABEL: token}}
    config["created"] = created = "2000-01-01T00:00:00Z"
    config["history"] = [{"created": created}] * len(image.layers)
    return replace(image, config=config, manifest=None, read_config=lambda: documents.encode(config))


def _remove(engine: Engine, name: str, progress: Progress) -> None:
    import docker.errors

    try:
        with engine.connect(timeout=None) as api, suppress(docker.errors.NotFound):  # if the load failed
            api.remove_image(name, noprune=True)
    except EngineError as error:
        progress.say(f"The image {name} could not be removed: {error}")
