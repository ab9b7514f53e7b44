"""Indexes a layer that is a tar, in one forward pass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from imagelint.elf.layout import MAGIC
from imagelint.image.layer_stream import Consumer, MalformedLayer
from imagelint.index import tar
from imagelint.index.builder import WHITEOUT, LayerBuilder, clean
from imagelint.index.capture import FIRST_BYTES, MAX_WHOLE, capture_for, describe_elf
from imagelint.index.model import DIRECTORY, FILE, OTHER, SYMLINK, CaptureRules, Entry, LayerIndex
from imagelint.index.paths import MAX_PATH
from imagelint.index.probes import Search
from imagelint.index.selection import NOTHING, Selection
from imagelint.index.window import Missed, Span, Window

MAX_PASSES = 5  # program headers, dynamic segment and tables can each point back to the next
_KINDS = {tar.REGULAR: FILE, tar.FOLDER: DIRECTORY, tar.SYMBOLIC_LINK: SYMLINK}


class Hint(NamedTuple):
    """What a pass learned about a file too late to act on."""

    spans: tuple[Span, ...] = ()
    selection: Selection = NOTHING  # by the names of its hard links


_NO_HINT = Hint()


class TarPass:
    def __init__(self, rules: CaptureRules, hints: Mapping[int, Hint], chunks: Iterator[bytes]) -> None:
        self.hints = dict(hints)  # by the file's offset in the tar
        self.complete = True
        self._capture = capture_for(rules)
        self._builder = LayerBuilder()
        self._selected: dict[int, Selection] = {}
        for member in tar.members(chunks):
            self._add(member)
        self.index = self._builder.finish()

    def completed(
        self, rules: CaptureRules, read_again: Callable[[Consumer[TarPass]], TarPass]
    ) -> LayerIndex:
        """Return the index, after as many more passes as it takes to miss nothing."""
        last = self
        for _ in range(MAX_PASSES - 1):
            if not last.complete:
                last = read_again(partial(TarPass, rules, last.hints))
        return last.index

    def _add(self, member: tar.Member) -> None:
        builder = self._builder
        directory, name = clean(member.name)
        if not name:
            return
        if len(member.link) > MAX_PATH:
            raise MalformedLayer(f"the target of {member.name} is longer than {MAX_PATH:,} characters")
        directory = builder.directory(directory)
        if name.startswith(WHITEOUT) or member.zero_device:
            builder.add_marker(directory, WHITEOUT + name if member.zero_device else name)
            return
        if member.type == tar.HARD_LINK:
            entry = builder.link_target(member.link)
            if entry.size:
                self._select_again(entry, self._capture.select(directory, name))
        else:
            entry = Entry(_KINDS.get(member.type, OTHER))
        entry.mode, entry.uid, entry.gid = member.mode, member.uid, member.gid
        if member.xattrs:
            entry.xattrs = member.xattrs
            builder.charge(sum(128 + len(key) + len(value) for key, value in member.xattrs.items()))
        if member.type == tar.REGULAR:
            entry.size, entry.offset = member.size, member.offset
            self._read(member, entry, directory, name)
        elif member.type == tar.SYMBOLIC_LINK:
            entry.link = member.link
        if entry.kind == DIRECTORY or entry.elf:
            entry.mtime = member.mtime
        builder.add(directory, name, entry)

    def _select_again(self, entry: Entry, selection: Selection) -> None:
        """Ask for another pass if a hard link's name wants more of a file than its first name did."""
        before = self._selected.get(entry.offset, NOTHING)
        if entry.size > MAX_WHOLE:
            selection = selection._replace(whole=False)
        if before.union(selection) != before:
            hint = self.hints.get(entry.offset, _NO_HINT)
            self.hints[entry.offset] = hint._replace(selection=hint.selection.union(selection))
            self.complete = False

    def _read(self, member: tar.Member, entry: Entry, directory: str, name: str) -> None:
        capture = self._capture
        by_name = capture.select(directory, name)
        if member.offset in self.hints:
            by_name = by_name.union(self.hints[member.offset].selection)
        first = member.content.peek(min(member.size, FIRST_BYTES))
        selection = capture.glance(entry, directory, first, by_name)
        if selection is None:
            return
        self._selected[member.offset] = selection
        if member.size <= MAX_WHOLE:
            capture.read_small(entry, _content(member), selection)
        else:
            self._read_large(member, entry, first, selection)
        if entry.text or entry.elf or entry.marks:
            self._builder.charge(_weight(entry))

    def _read_large(self, member: tar.Member, entry: Entry, first: bytes, selection: Selection) -> None:
        pieces = member.content.pieces(member.size)
        search = self._capture.search(selection) if selection.probes else None
        if search:
            pieces = _searched(pieces, search)
        if first.startswith(MAGIC):
            hint = self.hints.get(member.offset, _NO_HINT)
            try:
                describe_elf(entry, Window(member.size, pieces, hint.spans, partial(tar.cut_inside, member)))
            except Missed as missed:
                entry.unreadable = f"its tables are too scattered to collect in {MAX_PASSES} passes"
                self.hints[member.offset] = hint._replace(spans=tuple(set(missed.spans)))
                self.complete = False
        if search:
            for _ in pieces:
                pass
            entry.marks = search.finish()


def _searched(pieces: Iterator[memoryview], search: Search) -> Iterator[memoryview]:
    for piece in pieces:
        search.feed(piece)
        yield piece


def _content(member: tar.Member) -> bytes:
    data = member.content.read(member.size)
    if len(data) < member.size:
        raise tar.cut_inside(member)
    return data


def _weight(entry: Entry) -> int:
    """Estimate the memory of what was captured."""
    weight = len(entry.text or b"")
    texts = [text for found in (entry.marks or {}).values() for text in found]
    if elf := entry.elf:
        weight += len(elf.export_names) + len(elf.import_names) + len(elf.import_order)
        weight += 128 * (len(elf.export_runs) + len(elf.import_runs) + len(elf.static_tls_imports))
        texts += (*elf.needed, *elf.filters, *elf.auxiliaries, *elf.defined_versions)
        texts += (elf.rpath or "", elf.runpath or "", elf.soname or "")
        texts += (need.name for need in elf.needed_versions)
    return weight + sum(map(len, texts)) + 64 * len(texts)


def read_members(offsets: Collection[int], chunks: Iterator[bytes]) -> dict[int, bytes]:
    """Return the files whose content starts at these offsets."""
    found = {}
    for member in tar.members(chunks):
        if member.type == tar.REGULAR and member.offset in offsets:
            found[member.offset] = _content(member)
    return found
