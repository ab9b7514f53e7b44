"""Amounts of disk, as people type and read them. Units are powers of 1024, as in Docker's options."""

from __future__ import annotations

import re

import click

_UNITS = ("", "K", "M", "G", "T")
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18}) ?(?:([KMGT])I?)?B?", re.ASCII)


def _parse(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip().upper())
    if match is None:
        raise click.BadParameter(f"expected a size such as 500M or 2.5G, not {value!r}")
    return int(float(match[1]) * (1 << 10 * _UNITS.index(match[2] or "")))


SIZE = click.types.FuncParamType(_parse)
SIZE.name = "size"


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{round(size / (1 << 10 * power), 1):g} {_UNITS[power]}iB" if power else f"{size} B"
