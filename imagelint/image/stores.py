"""The files of a saved image, whether they lie in a directory, a tar or a compressed tar."""

from __future__ import annotations

import os
import posixpath
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from imagelint.errors import LayerError, SourceError
from imagelint.image import documents, streams
from imagelint.image.model import Blob, Reader
from imagelint.progress import SILENT, Progress

if TYPE_CHECKING:
    from tarfile import TarInfo

MAX_MEMBERS = 100_000
MAX_LINK_HOPS = 16
MAX_KEPT_BYTES = 128 << 20  # of JSON documents, from an archive that can only be read forward
_HEAD = 16


@dataclass(frozen=True)
class FileBlob(Blob):
    """A whole file, or the part of an archive at `offset`."""

    path: str
    label: str  # the digest that messages name
    size: int
    offset: int | None = None

    def stamp(self) -> str:
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise LayerError(f"layer {self.label} is absent: {self.path}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            raise LayerError(f"layer {self.label} is not a regular file: {self.path}")
        if self.offset is None and status.st_size != self.size:
            raise LayerError(_wrong_size(self.label, status.st_size, self.size))
        return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{self.offset or 0}"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        self.stamp()
        try:
            file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise LayerError(f"layer {self.label} cannot be read: {self.path}: {error.strerror}") from None
        with file:
            file.seek(self.offset or 0)
            yield streams.Slice(file, self.size)


@dataclass(frozen=True)
class PackedBlob(FileBlob):
    """Part of a compressed archive. Reaching it means inflating all that comes before."""

    @contextmanager
    def open(self) -> Iterator[Reader]:
        self.stamp()
        with _unpacked(self.path) as file:
            file.seek(self.offset or 0)
            yield streams.Slice(file, self.size)


def read_packed(blobs: Iterable[PackedBlob]) -> Iterator[tuple[PackedBlob, Reader]]:
    """Read several parts of one compressed archive in a single pass."""
    ordered = sorted({blob.offset: blob for blob in blobs}.values(), key=lambda blob: blob.offset or 0)
    if ordered:
        with _unpacked(ordered[0].path) as file:
            for blob in ordered:
                file.seek(blob.offset or 0)
                yield blob, streams.Slice(file, blob.size)


@contextmanager
def _unpacked(path: str, progress: Progress = SILENT) -> Iterator[streams.ForwardFile]:
    with open(path, "rb") as file:

        def counted() -> Iterator[bytes]:
            for chunk in streams.chunks(file):
                progress.advance(len(chunk))
                yield chunk

        compression = streams.compression_of(file.peek(_HEAD))
        plain = streams.inflated(compression, streams.ChunkReader(counted()), "the compressed archive")
        yield streams.ForwardFile(plain)


def _wrong_size(label: str, found: int, expected: int) -> str:
    return f"layer {label} is cut or altered: it has {found} bytes instead of {expected}"


def clean(name: str) -> str:
    """A member's name, confined to the archive."""
    return posixpath.normpath("/" + name).lstrip("/")


class _ShortReads:
    """Keeps `tarfile` from reading an extended header of any size into memory."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> Any:
        if not 0 <= size <= streams.CHUNK:
            raise SourceError("the archive has a header of more than 1 MB")
        return self._file.read(size)


def members(file: Any) -> Iterator[TarInfo]:
    """List a tar. While a member is yielded, `file` stands at its data. Raises `tarfile.TarError`."""
    import tarfile

    archive = tarfile.TarFile(fileobj=_ShortReads(file))  # type: ignore[arg-type]
    for count, member in enumerate(archive):
        if count == MAX_MEMBERS:
            raise SourceError(f"the archive has more than {MAX_MEMBERS} members, so it is no saved image")
        if member.size < 0:
            raise tarfile.ReadError("negative size")
        yield member


class Store(ABC):
    @abstractmethod
    def size(self, name: str) -> int | None:
        """None if there is no such regular file."""

    @abstractmethod
    def head(self, name: str, size: int = _HEAD) -> bytes:
        """The first bytes of a file that exists."""

    @abstractmethod
    def blob(self, name: str, label: str, size: int) -> FileBlob:
        """A layer. Raises LayerError, now or on use, if it is absent or has another size."""

    def absence(self) -> str:
        return "is absent"

    def document(self, name: str) -> bytes:
        size = self.size(name)
        if size is None:
            raise SourceError(f"{name!a} {self.absence()}")
        documents.refuse_oversized(size, ascii(name))
        return self.head(name, size)


class DirectoryStore(Store):
    def __init__(self, root: str) -> None:
        self._root = os.path.abspath(root)

    def _path(self, name: str) -> str:
        return os.path.join(self._root, clean(name))

    def size(self, name: str) -> int | None:
        try:
            status = os.stat(self._path(name))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def head(self, name: str, size: int = _HEAD) -> bytes:
        with open(self._path(name), "rb") as file:
            return file.read(size)

    def blob(self, name: str, label: str, size: int) -> FileBlob:
        return FileBlob(self._path(name), label, size)


class ArchiveStore(Store):
    def __init__(self, path: str, progress: Progress) -> None:
        self._path = os.path.abspath(path)
        self._members: dict[str, TarInfo] = {}
        self._cut_at: str | None = None
        self._kept: dict[int, bytes] = {}
        with open(path, "rb") as file:
            self._packed = bool(streams.compression_of(file.peek(_HEAD)))
            if not self._packed:
                self._list(file)
                return
        progress.begin("Listing the compressed archive", os.path.getsize(path))
        with _unpacked(path, progress) as plain:
            self._list(plain)

    def _list(self, file: Any) -> None:
        import tarfile

        room = MAX_KEPT_BYTES
        name = None
        try:
            for member in members(file):
                self._members[name := clean(member.name)] = member
                if self._packed and member.isreg():
                    data = file.read(min(member.size, _HEAD))
                    is_json = data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[")
                    if is_json and member.size <= min(room, documents.MAX_DOCUMENT_BYTES):
                        data += file.read(member.size - len(data))
                        room -= member.size
                    self._kept[member.offset_data] = data
        except (tarfile.TarError, ValueError, OverflowError, RecursionError):
            if name is None:
                raise SourceError("this file is not a tar archive, nor any other kind of image") from None
            self._cut_at = name
            del self._members[name]

    def _find(self, name: str) -> TarInfo | None:
        name = clean(name)
        for _ in range(MAX_LINK_HOPS):
            member = self._members.get(name)
            if member is None or member.isreg():
                return member
            if not (member.issym() or member.islnk()):
                break
            name = clean(posixpath.join(posixpath.dirname(name) if member.issym() else "", member.linkname))
        return None

    @property
    def is_cut(self) -> bool:
        return self._cut_at is not None

    def absence(self) -> str:
        return f"is absent: the archive is cut at {self._cut_at!a}" if self.is_cut else "is absent"

    def size(self, name: str) -> int | None:
        member = self._find(name)
        return member.size if member else None

    def head(self, name: str, size: int = _HEAD) -> bytes:
        member = self._find(name)
        assert member
        size = min(size, member.size)
        if self._packed:
            return self._kept[member.offset_data][:size]
        with open(self._path, "rb") as file:
            file.seek(member.offset_data)
            return file.read(size)

    def blob(self, name: str, label: str, size: int) -> FileBlob:
        member = self._find(name)
        if member is None:
            raise LayerError(f"layer {label} {self.absence()}")
        if member.size != size:
            raise LayerError(_wrong_size(label, member.size, size))
        return (PackedBlob if self._packed else FileBlob)(self._path, label, size, member.offset_data)
