"""What is learned from the content of one file."""

from __future__ import annotations

import re
from functools import cache, lru_cache

from imagelint.elf.layout import MAGIC
from imagelint.elf.reader import CUT_SHORT, read_elf
from imagelint.elf.source import BytesSource, ElfError, Source
from imagelint.index.model import CaptureRules, Entry
from imagelint.index.probes import CompiledProbe, Search
from imagelint.index.selection import NOTHING, Selection, Selector
from imagelint.text import decode

MAX_WHOLE = 4 << 20
MAX_SCRIPT = 64 << 10
FIRST_BYTES = 256  # as much as the kernel reads of a "#!" line

_SHELL = re.compile(r"(?:\S*/(?:env|busybox)\s+(?:-\S+\s+)*)?(?:\S*/)?(?:ba|da|a)?sh(?:\s|$)")
_PACKAGE_DATABASES = ("/var/lib/dpkg/", "/var/lib/rpm/", "/lib/apk/", "/usr/lib/apk/", "/var/lib/pacman/")


class Capture:
    """The steps that both forms of layer take. How the bytes are reached is left to them."""

    def __init__(self, rules: CaptureRules) -> None:
        self.select = Selector(rules).select
        compiled = cache(lambda position: CompiledProbe(rules.probes[position]))
        self._probes = cache(lambda positions: [compiled(position) for position in sorted(positions)])

    def glance(self, entry: Entry, directory: str, first: bytes, selection: Selection) -> Selection | None:
        """Note what a file's first bytes tell. Return what to do with the rest, or None to skip it."""
        if first.startswith(MAGIC):
            return selection
        if entry.mode & 0o111 and first.startswith(b"#!"):
            entry.shebang = decode(first[2:].partition(b"\n")[0].strip(b" \t"))
            small_shell_script = entry.size <= MAX_SCRIPT and _SHELL.match(entry.shebang)
            if small_shell_script and not f"{directory}/".startswith(_PACKAGE_DATABASES):
                return selection._replace(whole=True)
        return None if selection == NOTHING else selection

    def search(self, selection: Selection) -> Search:
        return Search(self._probes(selection.probes))

    def read_small(self, entry: Entry, data: bytes, selection: Selection) -> None:
        if selection.whole:
            entry.text = data
        if selection.probes:
            entry.marks = self.search(selection).finish(data)
        if data.startswith(MAGIC):
            describe_elf(entry, BytesSource(data))


@lru_cache(maxsize=4)
def capture_for(rules: CaptureRules) -> Capture:
    """Compile the rules once for all the layers that a process reads."""
    return Capture(rules)


def describe_elf(entry: Entry, source: Source) -> None:
    try:
        entry.elf = read_elf(source)
    except ElfError as error:
        entry.elf, entry.unreadable = error.facts, str(error)
    else:
        if entry.elf.truncated:
            entry.unreadable = CUT_SHORT
