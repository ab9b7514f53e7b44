"""Writes ELF files that no linker would: 64-bit libraries with each part where a test wants it."""

import random
import struct


def library(names=(b"answer",), *, tables_at=4096, headers_at=64, dynamic_at=None, tags=(), extra=b""):
    """`extra` follows the tables. A tag's value may be a function of the address of `extra`."""
    strings = bytearray(b"\0libcrafted.so\0")
    symbols = bytearray(24)
    for name in names:
        symbols += struct.pack("<IBBHQQ", len(strings), 0x12, 0, 1, 8, 0)
        strings += name + b"\0"
    hashes = struct.pack("<III", 1, len(names) + 1, 0) + bytes(4 * (len(names) + 1))
    tables = hashes + symbols + strings
    values = {
        4: tables_at,
        6: tables_at + len(hashes),
        5: tables_at + len(hashes + symbols),
        10: len(strings),
    }
    values[14] = 1
    values |= {
        tag: value(tables_at + len(tables)) if callable(value) else value for tag, value in dict(tags).items()
    }
    dynamic = b"".join(struct.pack("<QQ", *item) for item in (*values.items(), (0, 0)))
    tables += extra
    dynamic_at = dynamic_at or tables_at + len(tables)
    size = max(dynamic_at + len(dynamic), tables_at + len(tables), headers_at + 112)
    header = (
        b"\x7fELF\2\1\1"
        + bytes(9)
        + struct.pack("<HHIQQQI6H", 3, 62, 1, 0, headers_at, 0, 0, 64, 56, 2, 0, 0, 0)
    )
    segments = struct.pack("<II6Q", 1, 5, 0, 0, 0, size, size, 4096)
    segments += struct.pack("<II6Q", 2, 6, *[dynamic_at] * 3, len(dynamic), len(dynamic), 8)
    data = bytearray((random.Random(0).randbytes(4099) * (size // 4099 + 1))[:size])  # looks like code
    for at, part in ((0, header), (headers_at, segments), (tables_at, tables), (dynamic_at, dynamic)):
        data[at : at + len(part)] = part
    return bytes(data)
