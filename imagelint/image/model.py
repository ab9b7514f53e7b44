"""The one image type that every source produces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol


class Reader(Protocol):
    """A forward stream. `read` may return fewer bytes than asked, and returns none only at the end."""

    def read(self, size: int, /) -> bytes: ...


class SeekableReader(Reader, Protocol):
    def seek(self, offset: int, /) -> int: ...


class Blob(ABC):
    """The streaming form of a layer: a tar, compressed or not. Picklable, so a worker can open it."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Reader]:
        """Stream the bytes as stored. The caller verifies them against the layer's digest."""

    def stamp(self) -> str | None:
        """Identify these bytes on the local disk, so that a change to them is noticed without reading.

        None means that the bytes are remote. Raises LayerError if they are absent.
        """
        return None

    def length(self) -> int | None:
        """The size of a layer whose source does not state it, if reading the layer is not the only way."""
        return None


class FileStat(NamedTuple):
    path: str  # absolute inside the image
    mode: int  # as in stat(2), with the file type
    size: int
    uid: int
    gid: int
    mtime: int
    inode: int  # equal for hard links
    link: str = ""  # a symlink's target
    unreadable: str = ""  # why a directory could not be listed
    xattrs: dict[str, bytes] | None = None


class Filesystem(ABC):
    """The seekable form of a layer, such as a root directory. Picklable."""

    @abstractmethod
    def walk(self) -> Iterator[FileStat]:
        """List every entry, parents first, following no link."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[SeekableReader]:
        """Open a regular file that `walk` listed. Raises OSError if it cannot be read."""

    def identity(self) -> str | None:
        """Return a key that any change to the files changes, if there is one."""
        return None


@dataclass(frozen=True)
class Layer:
    content: Blob | Filesystem
    digest: str | None = None  # of the stored bytes; a Filesystem has none
    diff_id: str | None = None  # of the plain tar, as the config claims it
    size: int | None = None  # of the stored bytes
    media_type: str = ""
    created_by: str = ""  # its line in the history


@dataclass(frozen=True)
class Image:
    source: str  # as the user wrote it, without credentials
    layers: tuple[Layer, ...]
    config: dict[str, Any] = field(default_factory=dict)  # the image configuration document
    manifest: dict[str, Any] | None = None  # where the source has one
    name: str | None = None  # a reference that Docker knows it by, such as "example.org/app:1"
    digest: str | None = None  # of the manifest, where a registry serves it under `name`
    assumptions: tuple[str, ...] = ()  # what the report should say about this source
    doubtful_env: frozenset[str] = frozenset()  # variables whose value the source does not decide alone
    unchecked: tuple[tuple[str, str], ...] = ()  # paths that the source itself leaves in doubt, and why
    cluster: str | None = None  # "enroot" or "apptainer", for their files

    # For sources that give their layers only as one long stream, such as an engine: takes the wanted
    # digests and yields stored layers in any order, perhaps more than asked. Hashing tells which is which.
    export: Callable[[Collection[str]], Iterator[Reader]] | None = None

    # The configuration byte for byte, for writers. It can be slow: an engine gives it only in an export.
    read_config: Callable[[], bytes] | None = None
    origin: str | None = None  # where it lies, as "KIND:PLACE", so that no writer overwrites it

    def _setting(self, key: str) -> Any:
        return (self.config.get("config") or {}).get(key)

    @property
    def env(self) -> dict[str, str]:
        return dict(item.partition("=")[::2] for item in self._setting("Env") or ())

    @property
    def entrypoint(self) -> tuple[str, ...]:
        return tuple(self._setting("Entrypoint") or ())

    @property
    def command(self) -> tuple[str, ...]:
        return tuple(self._setting("Cmd") or ())

    @property
    def user(self) -> str:
        return str(self._setting("User") or "")

    @property
    def workdir(self) -> str:
        return self._setting("WorkingDir") or "/"
