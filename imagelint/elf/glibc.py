"""What glibc's loader and C library say about themselves, in strings that no table points to."""

from __future__ import annotations

import re

from imagelint.elf.facts import Elf
from imagelint.elf.source import Source
from imagelint.text import decode

_LOADER = re.compile(r"ld-linux.*\.so\.\d|ld(64)?\.so\.\d")
_LIBC = re.compile(r"libc\.so\.6(\.1)?")
_BANNER = re.compile(rb"release version (\d{1,3})\.(\d{1,3})")
_DIRECTORY_LIST = re.compile(rb"(?:/[\w./+@-]{1,1000}/\0)+")
_SEARCHED = 4 << 20  # the strings lie within the first 2 MB of any build


def describe_glibc(elf: Elf, source: Source) -> None:
    is_loader = _LOADER.fullmatch(elf.soname or "")
    if not is_loader and not _LIBC.fullmatch(elf.soname or ""):
        return
    data = source.read(0, min(source.size, _SEARCHED), "content")
    if banner := _BANNER.search(data):
        elf.glibc_version = int(banner[1]), int(banner[2])
    if is_loader:
        lists = [found for found in _DIRECTORY_LIST.findall(data) if b"lib" in found]
        longest = max(lists, key=lambda found: found.count(0), default=b"")
        elf.default_dirs = tuple(dict.fromkeys(decode(longest).split("/\0")[:-1]))
