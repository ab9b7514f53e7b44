"""Indexes a layer that allows seeking, such as a root directory."""

from __future__ import annotations

import errno
import stat
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from imagelint.elf.layout import MAGIC
from imagelint.elf.source import Source
from imagelint.image.layer_stream import CHUNK, Advance
from imagelint.image.model import FileStat, Filesystem, SeekableReader
from imagelint.index.builder import LayerBuilder, clean
from imagelint.index.capture import FIRST_BYTES, MAX_WHOLE, Capture, capture_for, describe_elf
from imagelint.index.model import DIRECTORY, FILE, OTHER, SYMLINK, CaptureRules, Entry, LayerIndex
from imagelint.index.paths import join, split
from imagelint.index.selection import NOTHING

_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: DIRECTORY, stat.S_IFLNK: SYMLINK}
_BATCH_FILES = 1000
_BATCH_BYTES = 128 << 20
_OPEN_COST = 16 << 10  # opening a file takes about as long as inflating this much


class SeekingSource(Source):
    def __init__(self, file: SeekableReader, size: int) -> None:
        self._file = file
        self.size = size

    def fetch(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        parts = []
        while length:
            part = self._file.read(length)
            if not part:
                raise OSError(errno.EIO, "it became shorter while it was read")
            parts.append(part)
            length -= len(part)
        return b"".join(parts)


class _Inode(NamedTuple):
    paths: list[str]
    entry: Entry


@dataclass(frozen=True)
class ReadBatch:
    """A job: reads some files and returns their completed entries."""

    filesystem: Filesystem
    rules: CaptureRules
    inodes: list[_Inode]

    @property
    def label(self) -> str:
        return f"the files from {self.inodes[0].paths[0]} on"

    @property
    def size(self) -> int:
        return sum(inode.entry.size for inode in self.inodes)

    @property
    def cost(self) -> int:
        return _OPEN_COST * len(self.inodes)

    def __call__(self, advance: Advance) -> bytes:
        capture = capture_for(self.rules)
        for paths, entry in self.inodes:
            try:
                with self.filesystem.open(paths[0]) as file:
                    _read(capture, paths, entry, SeekingSource(file, entry.size))
            except OSError as error:
                entry.unreadable = error.strerror or str(error)
            if not entry.elf:
                entry.mtime = 0
        advance(self.size)
        return msgspec.msgpack.encode([inode.entry for inode in self.inodes])


def _read(capture: Capture, paths: list[str], entry: Entry, source: Source) -> None:
    by_name = NOTHING
    for path in paths:
        by_name = by_name.union(capture.select(*split(path)))
    first = source.fetch(0, min(entry.size, FIRST_BYTES))
    selection = capture.glance(entry, split(paths[0])[0], first, by_name)
    if selection is None:
        return
    if entry.size <= MAX_WHOLE and selection != NOTHING:
        capture.read_small(entry, source.fetch(0, entry.size), selection)
        return
    if first.startswith(MAGIC):
        describe_elf(entry, source)
    if selection.probes:
        search = capture.search(selection)
        for offset in range(0, entry.size, CHUNK):
            search.feed(source.fetch(offset, min(CHUNK, entry.size - offset)))
        entry.marks = search.finish()


class Listing:
    """A walked file system, whose files are still to be read. Whiteouts mean nothing here."""

    def __init__(self, filesystem: Filesystem, rules: CaptureRules) -> None:
        builder = self._builder = LayerBuilder()
        inodes: dict[tuple[int | str, int], _Inode] = {}
        for found in filesystem.walk():
            directory, name = clean(found.path)
            if not name:
                continue
            directory = builder.directory(directory)
            entry = _entry(found)
            if entry.kind == FILE:
                # Some file systems give every file the inode number 0.
                inode = inodes.setdefault((found.inode or found.path, found.size), _Inode([], entry))
                inode.paths.append(join(directory, name))
                entry = inode.entry
            builder.add(directory, name, entry)
            builder.charge(sum(map(len, (found.xattrs or {}).values())))
        self.index: LayerIndex = builder.finish()
        self.batches: list[ReadBatch] = []
        size = 0
        for inode in inodes.values():
            if not self.batches or size > _BATCH_BYTES or len(self.batches[-1].inodes) >= _BATCH_FILES:
                self.batches.append(ReadBatch(filesystem, rules, []))
                size = 0
            self.batches[-1].inodes.append(inode)
            size += inode.entry.size
        self.unread = len(self.batches)

    def accept(self, batch: ReadBatch, result: bytes) -> None:
        self._builder.charge(len(result))
        self.unread -= 1
        for inode, entry in zip(batch.inodes, msgspec.msgpack.decode(result, type=list[Entry]), strict=True):
            for directory, name in map(split, inode.paths):
                self.index.directories[directory][name] = entry


def _entry(found: FileStat) -> Entry:
    kind = _KINDS.get(stat.S_IFMT(found.mode), OTHER)
    return Entry(
        kind,
        stat.S_IMODE(found.mode),
        found.size if kind == FILE else 0,
        found.link,
        unreadable=found.unreadable or None,
        uid=found.uid,
        gid=found.gid,
        mtime=found.mtime if kind in (FILE, DIRECTORY) else 0,
        xattrs=found.xattrs,
    )
