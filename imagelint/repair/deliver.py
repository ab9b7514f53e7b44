"""Writes a plan wherever the user asked for it."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from imagelint.errors import DestinationError
from imagelint.image.append import append_layer, check_appendable
from imagelint.image.destinations import check_destination, parse_destination, write_image
from imagelint.image.model import Image
from imagelint.inspection import Inspection
from imagelint.repair.archive import layer_tar, patched_files
from imagelint.repair.dockerfile import ARCHIVE, context_dockerfile
from imagelint.repair.planner import Plan


class Delivery:
    def __init__(
        self, to: Iterable[str], context: str | os.PathLike[str] | None, replace: bool, insecure: bool
    ) -> None:
        self._destinations = [parse_destination(text) for text in to]
        self._context = Path(os.path.realpath(context)) if context else None
        self._replace = replace
        self._insecure = insecure

    def check(self, image: Image) -> None:
        """Refuse now what would be refused after the long work."""
        for destination in self._destinations:
            check_destination(image, destination, replace=self._replace, insecure=self._insecure)
        if context := self._context:
            kind, _, place = (image.origin or "").partition(":")
            if kind == "path" and context.is_relative_to(os.path.realpath(place)):
                raise DestinationError(f"{context} lies inside the source, and the source is never changed")
            if not context.is_dir() and (context.exists() or not context.parent.is_dir()):
                raise DestinationError(f"cannot make the directory {context}")
            for path in (context / "Dockerfile", context / ARCHIVE):
                if os.path.lexists(path) and not self._replace:
                    raise DestinationError(f"{path} exists; pass --replace to replace it")

    def deliver(self, inspection: Inspection, plan: Plan) -> list[str]:
        """Return a line for each thing written. A clean image is passed on as it is."""
        if not (self._destinations or self._context) or (plan.has_errors and not plan.taken):
            return []
        image, draft, written = inspection.image, plan.draft, []
        if plan.taken and (self._destinations or len(image.layers) > 1):
            check_appendable(image)
        layer = draft.layer(inspection.shipped)
        contents = patched_files(draft, inspection.shipped)
        files = {"Dockerfile": context_dockerfile(image, plan).encode()} if self._context else {}
        if self._destinations and plan.taken:
            summaries = "; ".join(step.change.summary for solution in plan.taken for step in solution.steps)
            tar = layer_tar(layer, contents, whiteouts=True)
            image = append_layer(image, tar, env=draft.env, created_by=f"imagelint fix: {summaries}")
        for destination in self._destinations:
            written.append(
                write_image(
                    image,
                    destination,
                    replace=self._replace,
                    insecure=self._insecure,
                    progress=inspection.progress,
                )
            )
        if self._context:
            files |= {ARCHIVE: layer_tar(layer, contents, whiteouts=False)} if draft.files else {}
            write_directory(self._context, files)
            written.append(
                f"Wrote {self._context / 'Dockerfile'}; build it with: docker build {self._context}"
            )
        return written


def write_directory(directory: Path, files: dict[str, bytes]) -> None:
    """Add files to a directory, or make it. The first file, which names the others, appears last."""
    staging = (directory if directory.is_dir() else directory.parent) / f".imagelint-{secrets.token_hex(6)}"
    try:
        staging.mkdir()
        for name, data in files.items():
            (staging / name).write_bytes(data)
        if directory.is_dir():
            for name in reversed(files):
                (staging / name).replace(directory / name)
        else:
            staging.rename(directory)
    except OSError as error:
        raise DestinationError(f"cannot write {directory}: {error.strerror}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
