"""Decides what kind of source the user named, and opens it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from imagelint.errors import SourceError
from imagelint.image.model import Image
from imagelint.image.platforms import Platform
from imagelint.image.reference import Reference, without_login
from imagelint.progress import SILENT, Progress
from imagelint.text import from_system, printable

PATH_KINDS = ("oci-dir", "oci-archive", "docker-archive", "dir")
ENGINE_KINDS = ("docker", "podman")
_SPELLINGS = {
    "docker://": "registry",
    "registry://": "registry",
    "docker-daemon:": "docker",
    "oci:": "oci-dir",
}
_SPELLINGS |= {f"{kind}:": kind for kind in ("registry", *ENGINE_KINDS, *PATH_KINDS)}

_LOOKS_LIKE_PATH = re.compile(
    r"[./~\\]|[A-Za-z]:\\|.*/$|[^:]*\.(tar|tgz|gz|zst|xz|bz2|oci|sif|sqsh|sqfs|squashfs)(:[^/]*)?$",
    re.IGNORECASE,
)
_CLUSTER_FILE = re.compile(
    rb"hsqs|sqsh|#!/usr/bin/env run-(singularity|apptainer)|.{32}SIF_MAGIC\0", re.DOTALL
)
_ENCRYPTED = re.compile(rb"LUKS\xba\xbe|Salted__|age-encryption\.org/|-----BEGIN (PGP MESSAGE|AGE ENCRYPTED)")
_ROOT_NAMES = ("bin", "sbin", "lib", "lib64", "etc", "opt", "var")


def split_prefix(text: str) -> tuple[str | None, str]:
    """Split "oci-dir:out" into the kind and the rest."""
    if "\0" in text:
        raise SourceError("no image or path has a NUL character in its name")
    for spelling, kind in _SPELLINGS.items():
        if text.startswith(spelling):
            rest = text.removeprefix(spelling)
            if kind not in PATH_KINDS and re.match("[0-9]+/", rest):
                break  # a host with a port, such as registry:5000/app
            # A shell expands "~" only at the start of a word.
            return kind, os.path.expanduser(rest) if kind in PATH_KINDS else rest
    return None, text


@contextmanager
def open_image(
    source: str, *, platform: str | None = None, insecure: bool = False, progress: Progress = SILENT
) -> Iterator[Image]:
    """Open any source. Its layers can be read until the block ends.

    `insecure` allows plain HTTP and unverified certificates for the registry.
    """
    wanted = Platform.parse(platform) if platform else None
    kind, place = split_prefix(source)
    if kind is None:
        kind = "path" if _is_path(place) else "name"
    shown = from_system(source if kind in ("path", *PATH_KINDS) else without_login(source))
    with ExitStack() as cleanup:
        try:
            if not place:
                raise SourceError("no image is named")
            if kind in ("path", *PATH_KINDS):
                image = _open_path(shown, kind, place, wanted, progress, cleanup)
            else:
                image = _open_name(shown, kind, place, wanted, insecure, progress, cleanup)
        except SourceError as error:
            raise type(error)(printable(f"{shown}: {error}" if shown else str(error))) from None
        except OSError as error:
            raise SourceError(printable(f"{shown}: {error.strerror or error}")) from None
        yield image


def _split_tag(text: str) -> tuple[str, str | None]:
    """Split PATH:TAG where the path exists. Both may hold colons."""
    if not os.path.exists(text):
        for colon in reversed([match.start() for match in re.finditer(":", text)]):
            if os.path.exists(text[:colon]):
                return text[:colon], text[colon + 1 :] or None
    return text, None


def _is_saved_directory(path: str) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(os.path.join(path, name))

    return (
        has("oci-layout") or (has("index.json") and has("blobs")) or (has("manifest.json") and not has("usr"))
    )


def _is_path(text: str) -> bool:
    path, tag = _split_tag(text)
    if os.path.lexists(text) or _LOOKS_LIKE_PATH.match(text):
        return True
    if tag:  # "app:1" stays a name beside a directory or program called "app"
        return _is_saved_directory(path) or (os.path.isfile(path) and not os.access(path, os.X_OK))
    # "build/image" is a mistyped path if "build" is here, while "team/app:1" is a name.
    return ":" not in text and "/" in text and os.path.isdir(text.partition("/")[0])


def _open_path(
    source: str, kind: str, place: str, wanted: Platform | None, progress: Progress, cleanup: ExitStack
) -> Image:
    path, tag = (place, None) if kind == "dir" else _split_tag(place)
    if not os.path.exists(path):
        hint = (
            ""
            if kind != "path" or _LOOKS_LIKE_PATH.match(place)
            else "; for an image name, put registry: first"
        )
        raise SourceError(f"no such file or directory{hint}")
    if kind == "path" and os.path.isdir(path) and not _is_saved_directory(path):
        names = set(os.listdir(path))
        if tag or not ("usr" in names or len(names.intersection(_ROOT_NAMES)) >= 2):
            raise SourceError(
                "this directory is neither an OCI layout nor a root filesystem. Put dir: first to scan it "
                "as a root, or registry: or docker: for an image of that name"
            )
        kind = "dir"
    if kind == "dir":
        from imagelint.image.directory import open_directory

        return open_directory(source, path)
    if not os.path.isdir(path):
        if not os.path.isfile(path):
            raise SourceError("an archive must be a regular file, not a pipe or device")
        if _is_cluster_file(path):
            if tag:
                raise SourceError("a SquashFS or SIF file holds one image, so it takes no tag")
            from imagelint.image.cluster.source import open_cluster_file

            return open_cluster_file(source, path, wanted, cleanup)

    from imagelint.image.saved import open_saved

    return open_saved(source, path, tag, wanted, progress)


def _is_cluster_file(path: str) -> bool:
    """Recognise the files that hold a whole filesystem instead of layers."""
    with open(path, "rb") as file:
        head = file.read(512)
    if head[257:262] == b"ustar":  # a tar starts with a name, which can be anything
        return False
    if _ENCRYPTED.match(head):
        raise SourceError("the file is encrypted; decrypt it first")
    return bool(_CLUSTER_FILE.match(head))


def _open_name(
    source: str,
    kind: str,
    name: str,
    wanted: Platform | None,
    insecure: bool,
    progress: Progress,
    cleanup: ExitStack,
) -> Image:
    reference = Reference.parse(name)
    if kind in ENGINE_KINDS or (kind == "name" and not reference.enroot):
        image = _from_engine(source, kind, name, wanted, progress, cleanup)
        if image:
            return image

    from imagelint.image.registry import open_registry

    return open_registry(source, reference, wanted, insecure, progress)


def _from_engine(
    source: str, kind: str, name: str, wanted: Platform | None, progress: Progress, cleanup: ExitStack
) -> Image | None:
    """Open the image in the engine named, or else in one that happens to have it."""
    from imagelint.image.engine import PROBE_SECONDS, Engine, EngineError, listening_engines

    for engine in [Engine.find(kind)] if kind in ENGINE_KINDS else listening_engines():
        from imagelint.image.engine_image import open_engine_image, platform_of

        if kind in ENGINE_KINDS:
            details = engine.inspect(name)
            if details is None:
                raise SourceError(f"{engine} has no such image")
        else:
            try:
                details = engine.inspect(name, PROBE_SECONDS)
            except EngineError as error:
                progress.say(f"Asking the registry, because {error}")
                continue
            if details is None or (wanted and not wanted.runs(platform_of(details))):
                continue
        return open_engine_image(source, engine, name, details, wanted, cleanup)
    return None
