"""Reads an image from an engine, which gives layers only as one long `docker save`."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imagelint.errors import LayerError, SourceError
from imagelint.image import documents, stores, streams
from imagelint.image.engine import Engine, EngineError
from imagelint.image.engine_storage import Storage
from imagelint.image.model import Blob, Image, Layer, Reader
from imagelint.image.platforms import Platform
from imagelint.image.reference import parse_if_valid

_NAMED_BY_DIGEST = re.compile(r"blobs/sha256/([0-9a-f]{64})|([0-9a-f]{64})\.tar")
_INSTRUCTION = re.compile(r"(?:.*?#\(nop\))?\s*([A-Z]+)\b")
_SETTINGS = "ARG CMD ENTRYPOINT ENV EXPOSE HEALTHCHECK LABEL MAINTAINER ONBUILD SHELL STOPSIGNAL USER VOLUME"


@dataclass(frozen=True)
class _Save:
    """The export of one image. It is streamed, and kept in `scratch` only to open single layers."""

    engine: Engine
    image_id: str
    diff_ids: tuple[str, ...]
    scratch: Path
    storage: Storage | None = None

    @property
    def _spool(self) -> Path:
        return self.scratch / "spool"

    def _stream(self, wanted: Collection[str], found: dict[str, bytes]) -> Iterator[Reader]:
        """Yield what may be the wanted layers, as plain tars, and put the JSON documents in `found`."""
        import tarfile

        file = streams.ForwardFile(streams.ChunkReader(self._download()))
        room = stores.MAX_KEPT_BYTES
        try:
            for member in stores.members(file):
                if not member.isreg():
                    continue
                name = stores.clean(member.name)
                content = streams.Slice(file, member.size)
                head = streams.read_up_to(content, 512)
                whole = streams.ChunkReader(itertools.chain([head], streams.chunks(content)))
                named = _NAMED_BY_DIGEST.fullmatch(name)
                digest = f"sha256:{named[1] or named[2]}" if named else None
                if name.endswith("/layer.tar") or digest in self.diff_ids:
                    if wanted and (digest is None or digest in wanted):
                        yield whole
                elif compression := streams.compression_of(head):
                    if wanted:  # the containerd store keeps layers as they were pulled
                        yield streams.inflated(compression, whole, f"{name} from {self.engine}")
                elif head[:1] in (b"{", b"[") and member.size <= min(room, documents.MAX_DOCUMENT_BYTES):
                    found[name] = streams.read_up_to(whole, member.size)
                    room -= member.size
        except tarfile.TarError as error:
            raise EngineError(f"the export of {self.engine} is cut or damaged: {error}") from None

    def _download(self) -> Iterator[bytes]:
        # No time limit: Docker stays silent until it has copied the whole image.
        with self.engine.connect(timeout=None) as api:
            yield from api.get_image(self.image_id, streams.CHUNK)

    def export(self, wanted: Collection[str]) -> Iterator[Reader]:
        if self._spool.exists():
            for diff_id in set(wanted).intersection(self.diff_ids):
                with self.layer(diff_id).open("rb") as file:
                    yield file
            return
        missing = []
        for diff_id in wanted:
            if self.storage and self.storage.has(diff_id):
                yield streams.ChunkReader(self.storage.tar(diff_id))
            else:
                missing.append(diff_id)
        if missing:
            yield from self._stream(missing, {})

    def config(self) -> bytes:
        if stored := self.storage and self.storage.config():
            return stored
        kept = self.scratch / "config"
        if not kept.exists():
            found: dict[str, bytes] = {}
            list(self._stream((), found))
            self._keep_config(found)
        return kept.read_bytes()

    def _keep_config(self, found: dict[str, bytes]) -> None:
        listing = documents.parse(found.get("manifest.json", b"[]"), "the engine's manifest.json")
        for entry in documents.shaped(listing, list[dict[str, Any]], "the engine's manifest.json"):
            raw = found.get(stores.clean(str(entry.get("Config"))))
            if raw and tuple(documents.parse_config(raw).rootfs.diff_ids or ()) == self.diff_ids:
                (self.scratch / "config").write_bytes(raw)
                return
        raise EngineError(f"the export of {self.engine} lacks the image's configuration")

    def layer(self, diff_id: str) -> Path:
        try:
            with (self.scratch / "lock").open("w") as lock:
                if sys.platform != "win32":
                    import fcntl

                    fcntl.flock(lock, fcntl.LOCK_EX)  # so that several workers share one export
                if not self._spool.exists():
                    self._fill_spool()
        except OSError as error:
            raise SourceError(
                f"cannot keep the engine's export in {self.scratch.parent}: {error.strerror}; set TMPDIR"
            ) from None
        path = self._spool / diff_id.partition(":")[2]
        if not path.exists():
            raise LayerError(f"layer {diff_id} is absent from the export of {self.engine}, or altered")
        return path

    def _fill_spool(self) -> None:
        staging = Path(tempfile.mkdtemp(dir=self.scratch))
        found: dict[str, bytes] = {}
        for reader in self._stream(self.diff_ids, found):
            hasher = hashlib.sha256()
            with (staging / "part").open("wb") as file:
                for chunk in streams.chunks(reader):
                    hasher.update(chunk)
                    file.write(chunk)
            os.replace(staging / "part", staging / hasher.hexdigest())
        self._keep_config(found)
        if not self._spool.exists():
            staging.rename(self._spool)


@dataclass(frozen=True)
class EngineBlob(Blob):
    save: _Save
    diff_id: str

    @contextmanager
    def open(self) -> Iterator[Reader]:
        with self.save.layer(self.diff_id).open("rb", buffering=0) as file:
            yield file

    def length(self) -> int:
        return self.save.layer(self.diff_id).stat().st_size


def history_of(steps: Sequence[dict[str, Any]], layer_count: int) -> list[dict[str, Any]]:
    """Rebuild the history from `docker history`, newest first, which does not say which steps made a layer.

    Those with a size did. A layer of size 0 goes to the steps most able to change files, and they are
    marked "guessed" if there was a choice.
    """

    def unlikelihood(step: dict[str, Any]) -> int:
        if step.get("Size"):
            return 0
        instruction = match[1] if (match := _INSTRUCTION.match(step.get("CreatedBy") or "")) else ""
        return 3 if instruction in _SETTINGS.split() else 2 if instruction == "WORKDIR" else 1

    ordered = steps[::-1]
    makers = set(sorted(range(len(ordered)), key=lambda n: unlikelihood(ordered[n]))[:layer_count])
    had_choice = any(unlikelihood(step) < 3 for n, step in enumerate(ordered) if n not in makers)
    return [
        {"created_by": step.get("CreatedBy") or ""}
        | ({} if position in makers else {"empty_layer": True})
        | ({"guessed": True} if had_choice and position in makers and not step.get("Size") else {})
        for position, step in enumerate(ordered)
    ]


def platform_of(details: dict[str, Any]) -> Platform:
    return Platform.of(*(details.get(key) or "" for key in ("Os", "Architecture", "Variant")))


def origin_of(engine: Engine, name: str) -> str:
    reference = parse_if_valid(name)
    return f"engine:{engine.url}:{reference.name if reference else name}"


def open_engine_image(
    source: str,
    engine: Engine,
    name: str,
    details: dict[str, Any],
    wanted: Platform | None,
    cleanup: ExitStack,
) -> Image:
    """Describe the image from the API alone, so that one whose layers are cached needs no export."""
    diff_ids = tuple((details.get("RootFS") or {}).get("Layers") or ())
    storage = Storage.of(engine.url, details, diff_ids)
    config = {
        "os": details.get("Os"),
        "architecture": details.get("Architecture"),
        "config": details.get("Config") or {},
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
        "history": history_of(details["Steps"], len(diff_ids)),
    } | ({"variant": details["Variant"]} if details.get("Variant") else {})
    scratch = Path(tempfile.mkdtemp(prefix="imagelint-"))
    cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
    save = _Save(engine, details["Id"], diff_ids, scratch, storage)
    layers = [
        Layer(EngineBlob(save, diff_id), diff_id, media_type=documents.OCI_LAYER) for diff_id in diff_ids
    ]
    image = documents.assemble(
        source, (storage and storage.config()) or documents.encode(config), layers, wanted
    )

    # The user may have given an ID, or left out the "localhost/" of Podman's names.
    tags = details.get("RepoTags") or []
    asked = parse_if_valid(name)
    spelled = [tag for tag in tags if asked and f"/{tag}".endswith(f"/{asked.familiar}")]
    known = next(iter(spelled or tags), None)
    origin = origin_of(engine, known or name)
    return replace(image, name=known, export=save.export, read_config=save.config, origin=origin)
