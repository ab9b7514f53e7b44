"""Decides where the user wants an image written, and writes it there."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from imagelint.errors import DestinationError, LayerError, SourceError
from imagelint.image import digests, engine_image, outgoing, write_engine, write_files
from imagelint.image.append import config_reader
from imagelint.image.engine import Engine
from imagelint.image.model import Image
from imagelint.image.reference import DOCKER_HUB, TAG, Reference, parse_if_valid, without_login
from imagelint.image.sources import ENGINE_KINDS, PATH_KINDS, split_prefix
from imagelint.progress import SILENT, Progress
from imagelint.text import printable

_FORMS = (
    "docker:[NAME], podman:[NAME], registry:NAME, docker-archive:FILE[:NAME], "
    "oci-archive:FILE[:TAG] or oci-dir:DIRECTORY[:TAG]"
)


@dataclass(frozen=True)
class Destination:
    text: str  # as the user wrote it, without credentials
    kind: str
    path: Path | None = None  # with links resolved
    name: Reference | None = None
    tag: str | None = None  # what the user wrote after a layout's or archive's path

    def __str__(self) -> str:
        return self.text


@contextmanager
def _blaming(text: str) -> Iterator[None]:
    """Name the destination in each failure, except those of the source's layers."""
    try:
        yield
    except LayerError:
        raise
    except (DestinationError, SourceError) as error:
        raise DestinationError(printable(f"cannot write {text}: {error}")) from None
    except OSError as error:
        raise DestinationError(printable(f"cannot write {text}: {error.strerror or error}")) from None


def parse_destination(text: str) -> Destination:
    """Check all that can be checked without the image or a server."""
    kind, place = split_prefix(text)
    shown = text if kind in PATH_KINDS else without_login(text)
    with _blaming(shown):
        if kind is None or kind == "dir":
            raise DestinationError(f"a destination is {_FORMS}")
        if kind in ENGINE_KINDS:
            return Destination(shown, kind, name=_parse_name(place) if place else None)
        if kind == "registry":
            return Destination(shown, kind, name=_parse_name(place))

        written, tag = _split_tag(place)
        if not written:
            raise DestinationError("no path is named")
        path = Path(os.path.realpath(written))
        if not path.parent.is_dir():
            raise DestinationError(f"there is no directory {path.parent}")
        holder = path if kind == "oci-dir" and path.is_dir() else path.parent
        if not os.access(holder, os.W_OK):
            raise DestinationError(f"{holder} is not writable")
        is_name = tag and (kind == "docker-archive" or not TAG.fullmatch(tag))
        return Destination(shown, kind, path, _parse_name(tag) if tag and is_name else None, tag)


def _parse_name(text: str) -> Reference:
    name = Reference.parse(text)
    if name.digest:
        raise DestinationError("a new image has a digest of its own, so name a tag")
    return name


def _split_tag(place: str) -> tuple[str, str | None]:
    """Split at the first colon that is not part of an existing directory's name."""
    ends = [match.end() for match in re.finditer(r"[/\\]", place) if os.path.isdir(place[: match.end()])]
    start = max(ends, default=0)
    file, _, tag = place[start:].partition(":")
    return place[:start] + file, tag or None


def default_name(image: Image) -> Reference:
    """The source's name with "-fixed" after its tag, so that loading the result leaves the source's tag."""
    if known := parse_if_valid(image.name):
        tag = f"{known.tag[:122]}-fixed" if known.tag else "fixed"
        return Reference(known.host, known.repository, tag if tag != known.tag else f"{tag[:120]}-fixed")
    kind, _, place = (image.origin or "").partition(":")
    stem = re.sub(r"(\.(tar|tgz|gz|zst|xz|bz2|oci))+$", "", os.path.basename(place).lower())
    words = re.findall("[a-z0-9]+", stem[:60]) if kind == "path" else []
    return Reference(DOCKER_HUB, "library/" + ("-".join(words) or "image"), "fixed")


def check_destination(
    image: Image, destination: Destination | str, *, replace: bool = False, insecure: bool = False
) -> None:
    """Raise now what `write_image` would raise before it writes. Call it before long work."""
    destination = parse_destination(destination) if isinstance(destination, str) else destination
    config_reader(image)
    name = destination.name or default_name(image)
    with _blaming(destination.text):
        if path := destination.path:
            kind, _, place = (image.origin or "").partition(":")
            _refuse_source(kind == "path" and _overlap(path, Path(place)))
            if destination.kind == "oci-dir":
                write_files.check_layout(path, destination.tag, replace)
            else:
                write_files.check_archive(path, replace)
            return
        if destination.kind == "registry":
            from imagelint.image import registry, write_registry

            _refuse_source(image.origin == registry.origin_of(name))
            exists = write_registry.Push(image, name, insecure, SILENT).tag_exists()
        else:
            engine = Engine.find(destination.kind)
            _refuse_source(image.origin == engine_image.origin_of(engine, name.name))
            exists = engine.inspect(name.name) is not None
        if exists and not replace:
            raise DestinationError(f"{name.familiar} exists; pass --replace to replace it")


def _overlap(destination: Path, source: Path) -> bool:
    """Compares files, not names, because of bind mounts and filesystems that ignore case."""
    return source.exists() and any(
        path.exists() and path.samefile(source) for path in (destination, *destination.parents)
    )


def _refuse_source(is_source: bool) -> None:
    if is_source:
        raise DestinationError("that is the source or lies inside it, and the source is never changed")


def write_image(
    image: Image,
    destination: Destination | str,
    *,
    replace: bool = False,
    insecure: bool = False,
    progress: Progress = SILENT,
) -> str:
    """Write the image, and return a line that says what was written and the name to run it by."""
    destination = parse_destination(destination) if isinstance(destination, str) else destination
    check_destination(image, destination, replace=replace, insecure=insecure)
    name = destination.name or default_name(image)
    progress.begin("Preparing the image")
    if destination.kind == "registry":
        from imagelint.image.write_registry import Push

        with _blaming(destination.text):
            push = Push(image, name, insecure, progress)
            sent = push.send_blobs()
        if not replace:  # the tag may have appeared during a long upload
            check_destination(image, destination, insecure=insecure)
        with _blaming(destination.text):
            push.send_manifest(sent)
        return f"Pushed {name.familiar} ({digests.digest_of(sent.manifest)})"
    with _blaming(destination.text):
        if destination.path:
            return printable(_write_path(image, destination, destination.path, name, replace, progress))
        write_engine.load(Engine.find(destination.kind), image, name, progress)
    return f"Loaded the image into {destination.kind.title()} as {name.familiar}"


def _write_path(
    image: Image, destination: Destination, path: Path, name: Reference, replace: bool, progress: Progress
) -> str:
    # Docker reads zstd only since version 23.
    ready = outgoing.Outgoing.of(image, allow_zstd=destination.kind != "docker-archive")
    tag = destination.tag if destination.tag and destination.kind != "docker-archive" else str(name.tag)
    only_tagged = destination.kind == "oci-dir" and destination.tag and not destination.name
    entry = ready.index_entry(tag, None if only_tagged else name.name)
    progress.begin(f"Writing {path.name}", outgoing.total_size(ready.blobs))
    shown = shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
    if destination.kind == "oci-dir":
        write_files.write_layout(path, ready, entry, destination.tag, replace, progress)
        return f"Wrote the OCI layout {shown} with the tag {tag}"
    write_files.write_archive(path, ready.archive(entry, name.familiar, progress), replace)
    return f"Wrote {shown}; `docker load -i {shown}` loads it as {name.familiar}"
