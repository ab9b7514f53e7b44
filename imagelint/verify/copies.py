"""Files on their way into a container, as tar streams."""

from __future__ import annotations

import stat
import tarfile
from collections.abc import Iterator, Mapping

from imagelint.errors import SourceError
from imagelint.image.model import Filesystem
from imagelint.rootfs.tree import is_under, split

END = bytes(2 * tarfile.BLOCKSIZE)
_HEAD = 4096  # more than a loader, or the kernel, reads of a file that is not ELF
_CHUNK = 1 << 20


def _header(path: str, kind: bytes, mode: int = 0o755, size: int = 0, link: str = "") -> tarfile.TarInfo:
    info = tarfile.TarInfo(path.lstrip("/") or ".")
    info.type, info.mode, info.size, info.linkname = kind, mode, size, link
    return info


def _encoded(info: tarfile.TarInfo) -> bytes:
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def made_files(files: Mapping[str, bytes | str]) -> bytes:
    """Return tar members. Bytes make a file, and text makes a link."""
    return b"".join(
        _encoded(_header(path, tarfile.SYMTYPE, link=content))
        if isinstance(content, str)
        else _encoded(_header(path, tarfile.REGTYPE, size=len(content))) + content + _padding(len(content))
        for path, content in files.items()
    )


def loader_files(files: Filesystem, below: str = "/") -> Iterator[bytes]:
    """Yield tar members, named relative to `below`, for what a loader can use of the host's files.

    They are copied, not bound: an engine may be on another machine, and an image's code has no business
    with the host's sockets and data.
    """
    inodes: dict[int, str] = {}
    for file in files.walk():
        name = file.path.removeprefix(below)
        info = _header(name, tarfile.DIRTYPE, stat.S_IMODE(file.mode), link=file.link)
        info.uid, info.gid = file.uid, file.gid
        if stat.S_ISLNK(file.mode):
            info.type = tarfile.SYMTYPE
        elif stat.S_ISREG(file.mode) and file.inode in inodes:
            info.type, info.linkname = tarfile.LNKTYPE, inodes[file.inode]
        elif stat.S_ISREG(file.mode):
            info.type = tarfile.REGTYPE
            for chunk in _content(files, file.path, file.size, info):
                inodes[file.inode] = info.name
                yield chunk
            continue
        elif not stat.S_ISDIR(file.mode):
            continue
        yield _encoded(info)


def _content(files: Filesystem, path: str, size: int, info: tarfile.TarInfo) -> Iterator[bytes]:
    directory, name = split(path)
    try:
        opened = files.open(path)
    except OSError:  # the scan lists it as unchecked
        return
    with opened as file:
        chunk = file.read(_HEAD)
        is_setting = name.startswith(("ld.so.", "ld-musl-")) or (
            is_under(directory, "/etc") and name in ("passwd", "group")
        )
        if chunk.startswith(b"\x7fELF") or is_setting:
            info.size = size
        elif ".so" in name or chunk.startswith(b"#!"):
            info.size = len(chunk)
        else:
            return
        yield _encoded(info)
        left = info.size
        while left:
            if not chunk:
                raise SourceError(f"{path} changed while it was being read")
            yield (chunk := chunk[:left])
            left -= len(chunk)
            chunk = file.read(_CHUNK)
        if padding := _padding(info.size):
            yield padding
