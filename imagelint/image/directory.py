"""A root directory, or a mounted directory or file, as a layer."""

from __future__ import annotations

import errno
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from imagelint.errors import SourceError
from imagelint.image.model import FileStat, Filesystem, Image, Layer
from imagelint.text import decode, from_system

ENV_FILE = "/.imagelint-env"
_MAX_ENV_BYTES = 4 << 20
_KERNEL_DIRECTORIES = ("/proc", "/sys", "/dev")
_ESCAPED_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")


@dataclass(frozen=True)
class DirectoryFiles(Filesystem):
    """The host's `root`, a directory or one file, as it appears at `mount_at`.

    `walk` lists `mount_at` itself, but not its parents, which may be links in the image.
    """

    root: str | os.PathLike[str]
    mount_at: str = "/"
    _last_real: list[object] = field(default_factory=list, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", os.path.realpath(self.root))
        object.__setattr__(self, "mount_at", posixpath.normpath("/" + self.mount_at.lstrip("/")))

    def walk(self) -> Iterator[FileStat]:
        root = os.fsencode(self.root)
        try:
            top = os.stat(root)
            if self.mount_at == "/":
                os.scandir(root).close()
        except OSError as error:
            raise SourceError(f"{self.root}: {error.strerror}") from None
        devices: dict[int, int] = {}
        pending = [(root, self.mount_at, top)]
        while pending:
            host, path, status = pending.pop()
            link = unreadable = ""
            try:
                if stat.S_ISLNK(status.st_mode):
                    link = decode(os.readlink(host))
                elif stat.S_ISDIR(status.st_mode) and path not in _KERNEL_DIRECTORIES:
                    pending += _children(host, path)
            except OSError as error:
                unreadable = error.strerror or str(error)
            # Inode numbers repeat across the filesystems of one tree.
            inode = status.st_ino ^ (devices.setdefault(status.st_dev, len(devices)) << 48)
            if path != "/":
                owner = status.st_uid, status.st_gid
                yield FileStat(
                    path,
                    status.st_mode,
                    status.st_size,
                    *owner,
                    int(status.st_mtime),
                    inode,
                    link,
                    unreadable,
                )
            elif unreadable:
                raise SourceError(f"{self.root}: {unreadable}")

    def open(self, path: str) -> BinaryIO:
        relative = posixpath.relpath(path, self.mount_at).encode("utf-8", "surrogateescape")
        host = root = os.fsencode(self.root)
        if relative != b".":
            host = os.path.join(root, relative)
            if b"\\x" in relative and not os.path.lexists(host):  # undo `decode`
                host = os.path.join(root, _ESCAPED_BYTE.sub(lambda m: bytes([int(m[1], 16)]), relative))
        mode = os.lstat(host).st_mode
        if b".." in relative.split(b"/") or stat.S_ISLNK(mode) or not self._is_real(os.path.dirname(host)):
            raise OSError(errno.ELOOP, "the path leads through a link or out of the root", path)
        if not stat.S_ISREG(mode):
            raise OSError(errno.EINVAL, "not a regular file", path)
        return open(host, "rb")

    def _is_real(self, directory: bytes) -> bool:
        """Files come by directory. The last answer holds while its path leads to the same inode."""
        status = os.stat(directory)
        state = directory, status.st_dev, status.st_ino
        if state not in self._last_real:
            if os.path.realpath(directory) != os.path.normpath(directory):
                return False
            self._last_real[:] = [state]
        return True


def _children(host: bytes, path: str) -> list[tuple[bytes, str, os.stat_result]]:
    """Last name first, so that a stack yields them in order."""
    found = []
    with os.scandir(host) as listing:
        for entry in sorted(listing, key=lambda entry: entry.name, reverse=True):
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:  # deleted meanwhile, on a live system
                continue
            found.append((entry.path, f"{path.rstrip('/')}/{decode(entry.name)}", status))
    return found


def _recorded_env(files: DirectoryFiles) -> list[str] | None:
    """Read the output of `env` or `env -0`. It is how a build stage, once mounted, can still tell its ENV."""
    try:
        with files.open(ENV_FILE) as file:
            data = file.read(_MAX_ENV_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SourceError(f"{ENV_FILE}: {error.strerror}") from None
    if len(data) > _MAX_ENV_BYTES:
        raise SourceError(f"{ENV_FILE} is larger than {_MAX_ENV_BYTES >> 20} MB")
    return [
        decode(item) for item in (data.split(b"\0") if b"\0" in data else data.splitlines()) if b"=" in item
    ]


def open_directory(source: str, path: str) -> Image:
    if not os.path.isdir(path):
        raise SourceError("not a directory" if os.path.exists(path) else "no such directory")
    files = DirectoryFiles(path)
    if files.root == "/":
        config = {"config": {"Env": [from_system(f"{key}={value}") for key, value in os.environ.items()]}}
        assumption = "The environment is that of the current process."
    elif (recorded := _recorded_env(files)) is not None:
        config = {"config": {"Env": recorded}}
        assumption = f"The environment is the one recorded in {ENV_FILE}; no entrypoint is assumed."
    else:
        config = {}
        assumption = "A directory has no image configuration: no environment or entrypoint is assumed."
    return Image(source, (Layer(files),), config, assumptions=(assumption,), origin=f"path:{files.root}")
