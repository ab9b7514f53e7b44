"""Writes a plan wherever the user asked for it."""

from __future__ import annotations

import os
import secrets
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from imagelint.errors import DestinationError
from imagelint.image.append import MAX_DOCKER_LAYERS, check_appendable
from imagelint.image.destinations import check_destination, parse_destination, write_image
from imagelint.image.model import Image
from imagelint.inspection import Inspection
from imagelint.repair.archive import edits_tar, repaired_image
from imagelint.repair.dockerfile import ARCHIVE, context_dockerfile
from imagelint.repair.planner import Plan
from imagelint.text import printable

_NOT_FOR_CLUSTERS = (
    "--to neither writes nor converts SquashFS and SIF files; for such a source, --context DIR writes a "
    "script or definition file that makes the repaired image with your site's tools"
)


class Delivery:
    def __init__(
        self, to: Iterable[str], context: str | os.PathLike[str] | None, replace: bool, insecure: bool
    ) -> None:
        to = list(to)
        if any(":" not in text and text.lower().endswith((".sqsh", ".squashfs", ".sif")) for text in to):
            raise DestinationError(_NOT_FOR_CLUSTERS)
        self._destinations = [parse_destination(text) for text in to]
        self._context = Path(os.path.realpath(os.path.expanduser(context))) if context else None
        places = [item.path or item.text for item in self._destinations if item.kind != "oci-dir"]
        places += [item.text for item in self._destinations if item.kind == "oci-dir"]
        if twice := next((place for place in places if places.count(place) > 1), None):
            raise DestinationError(f"{twice} is given as a destination twice")
        self._replace = replace
        self._insecure = insecure

    def check(self, image: Image) -> None:
        """Refuse now what would be refused after the long work."""
        if image.cluster and self._destinations:
            raise DestinationError(_NOT_FOR_CLUSTERS)
        for destination in self._destinations:
            check_destination(image, destination, replace=self._replace, insecure=self._insecure)
        if context := self._context:
            kind, _, place = (image.origin or "").partition(":")
            if kind == "path" and context.is_relative_to(os.path.realpath(place)):
                raise DestinationError(f"{context} lies inside the source, and the source is never changed")
            if not context.is_dir() and (context.exists() or not context.parent.is_dir()):
                raise DestinationError(f"cannot make the directory {context}")
            if not os.access(context if context.is_dir() else context.parent, os.W_OK):
                raise DestinationError(f"cannot write {context}: it is not writable")
            recipes = ("repair.sh", "repair.def") if image.cluster else ("Dockerfile",)
            for path in (context / name for name in (*recipes, ARCHIVE)):
                if os.path.lexists(path) and not self._replace:
                    raise DestinationError(f"{path} exists; pass --replace to replace it")

    def deliver(self, inspection: Inspection, plan: Plan) -> list[str]:
        """Return a line for each thing written. A clean image is passed on as it is."""
        if not (self._destinations or self._context) or (plan.has_errors and not plan.taken):
            return []
        image, draft, written = inspection.image, plan.draft, []
        if image.cluster and self._context:
            from imagelint.repair.cluster import cluster_context

            context, command = cluster_context(inspection, plan, self._context)
            write_directory(self._context, context)
            return [printable(f"Wrote {next(iter(context))}; make the repaired image with: {command}")]
        # Whatever can be refused is made before anything is written.
        files = {}
        if self._context:
            if draft.files and len(image.layers) >= MAX_DOCKER_LAYERS:
                check_appendable(image)
            files["Dockerfile"] = context_dockerfile(image, plan).encode()
            if draft.files:
                files[ARCHIVE] = edits_tar(draft, inspection.shipped, whiteouts=False)
        if self._destinations and plan.taken:
            summaries = "; ".join(step.change.summary for solution in plan.taken for step in solution.steps)
            image = repaired_image(image, inspection.shipped, draft, f"imagelint fix: {summaries}")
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
            write_directory(self._context, files)
            shown = shlex.quote(str(self._context))
            written.append(printable(f"Wrote a Dockerfile in {shown}; build it with: docker build {shown}"))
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
