"""A SquashFS as a layer, read in place."""

from __future__ import annotations

import errno
import hashlib
import stat
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache, partial

from imagelint.image.cluster.codecs import NAMES
from imagelint.image.cluster.inodes import FileReader, read_directory, read_inode, read_owner, read_xattrs
from imagelint.image.cluster.volume import Extent, Volume
from imagelint.image.model import FileStat, Filesystem, SeekableReader

MAX_ENTRIES = 4_000_000
# Some cluster file systems keep times in whole seconds, so a younger file could change and keep its stamp.
SETTLED_SECONDS = 2
_HASHED = 1 << 20
_PLAIN_DATA = 2  # a flag of the superblock

_Listing = dict[str, int]


class _Mounted:
    """An open volume, with the listings on the way to the file that was opened last."""

    def __init__(self, extent: Extent) -> None:
        self.volume = Volume(extent)
        self._trail: list[tuple[str, _Listing]] = []

    def find(self, path: str) -> int | None:
        *parents, name = path.split("/")
        known, trail = self._trail, list[tuple[str, _Listing]]()
        for depth, parent in enumerate(parents):
            if depth < len(known) and known[depth][0] == parent:
                trail.append(known[depth])
                continue
            known = []
            reference = trail[-1][1].get(parent) if trail else self.volume.super.root
            if reference is None or not stat.S_ISDIR((inode := read_inode(self.volume, reference)).mode):
                return None
            trail.append((parent, read_directory(self.volume, inode)))
        self._trail = trail
        return trail[-1][1].get(name)


# A worker gets many batches of one image, and keeps it open between them.
_mounted = lru_cache(maxsize=2)(_Mounted)


@dataclass(frozen=True)
class SquashFiles(Filesystem):
    extent: Extent

    def check(self) -> None:
        """Refuse a cut file, or one whose last table was never written."""
        volume = _mounted(self.extent).volume
        read_owner(volume, 0)
        if not stat.S_ISDIR(read_inode(volume, volume.super.root).mode):
            raise volume.damaged("its root is not a directory")

    def close(self) -> None:
        _mounted.cache_clear()

    def mksquashfs_options(self) -> list[str]:
        """Return the options that store another image as this one is stored."""
        found = _mounted(self.extent).volume.super
        options = ["-comp", NAMES[found.compressor], "-b", str(found.block_size)]
        return [*options, "-noD"] if found.flags & _PLAIN_DATA else options

    def identity(self) -> str | None:
        # The format has no digest, and hashing it all would cost more than indexing it.
        volume = _mounted(self.extent).volume
        volume.check_unchanged()
        if time.time() - self.extent.stamp[-1] / 1e9 < SETTLED_SECONDS:
            return None
        digest = hashlib.sha256(repr((self.extent[1:], volume.super)).encode())
        for position in range(volume.super.inode_table, volume.super.used, _HASHED):
            digest.update(volume.read(position, min(_HASHED, volume.super.used - position)))
        return digest.hexdigest()

    def walk(self) -> Iterator[FileStat]:
        """Goes in the order in which mksquashfs stores files, so that each fragment is inflated once."""
        volume = _mounted(self.extent).volume
        owner, xattrs = cache(partial(read_owner, volume)), cache(partial(read_xattrs, volume))
        root = volume.super.root
        entered, count = {root}, 0
        pending = [("", iter(read_directory(volume, read_inode(volume, root)).items()))]
        while pending:
            directory, children = pending[-1]
            for name, reference in children:
                count += 1
                if max(count, volume.super.inodes) > MAX_ENTRIES:
                    raise volume.failure(f"it has more than the limit of {MAX_ENTRIES:,} entries")
                path, inode = f"{directory}/{name}", read_inode(volume, reference)
                yield FileStat(
                    path,
                    inode.mode,
                    inode.size,
                    owner(inode.uid),
                    owner(inode.gid),
                    inode.mtime,
                    reference + 1,  # 0 would mean that there is no number
                    inode.link,
                    xattrs=xattrs(inode.xattrs),
                )
                if stat.S_ISDIR(inode.mode):
                    if reference in entered:
                        raise volume.damaged(f"the directory {path} is part of a loop, or has two parents")
                    entered.add(reference)
                    pending.append((path, iter(read_directory(volume, inode).items())))
                    break
            else:
                pending.pop()

    def open(self, path: str) -> AbstractContextManager[SeekableReader]:
        mounted = _mounted(self.extent)
        reference = mounted.find(path)
        if reference is None or not stat.S_ISREG((inode := read_inode(mounted.volume, reference)).mode):
            raise OSError(errno.ENOENT, "not a regular file", path)
        return nullcontext(FileReader(mounted.volume, inode))
