"""Finds the root file system in an Apptainer or Singularity SIF file."""

from __future__ import annotations

from struct import Struct
from typing import BinaryIO, NamedTuple

import msgspec

from imagelint.errors import SourceError
from imagelint.image.cluster.volume import cut_short

MAX_DESCRIPTORS = 4096  # Apptainer writes 48
_MAX_CONFIG = 16 << 20

_HEADER = Struct("<32x10s2sx2sx16x24x3Q16x")
_DESCRIPTOR = Struct("<I?12x2Q40x128s2I376x")
_PARTITION, _JSON, _OCI_INDEX = 0x4004, 0x4006, 0x400A
_SQUASHFS, _EXT3, _ENCRYPTED = 1, 2, (5, 6)
_PRIMARY, _OVERLAY = 2, 4
_ARCHITECTURES = {
    b"01": "386",
    b"02": "amd64",
    b"03": "arm",
    b"04": "arm64",
    b"06": "ppc64le",
    b"11": "s390x",
}


class _Object(NamedTuple):
    kind: int
    used: bool
    offset: int
    size: int
    name: bytes
    filesystem: int  # these two mean something only in a partition
    role: int


class _OciConfig(msgspec.Struct, rename="pascal"):
    working_dir: str | None = None


class Sif(NamedTuple):
    offset: int  # of the SquashFS
    size: int
    architecture: str  # empty if unknown
    workdir: str  # of the Docker image that it was made from
    has_overlay: bool


def read_sif(file: BinaryIO, length: int) -> Sif:
    def read(offset: int, size: int) -> bytes:
        if offset + size > length:
            raise SourceError(cut_short(length, offset + size))
        file.seek(offset)
        return file.read(size).ljust(size, b"\0")

    magic, version, code, count, table, _ = _HEADER.unpack(read(0, _HEADER.size))
    if magic != b"SIF_MAGIC\0":
        raise SourceError("it starts like a SIF file, but has no SIF header")
    if version != b"01":
        raise SourceError(f"only version 01 of SIF is supported, not {version.decode('latin-1')!a}")
    if count > MAX_DESCRIPTORS:
        raise SourceError(f"the SIF file lists {count:,} objects; the limit is {MAX_DESCRIPTORS:,}")
    listed = map(_Object._make, _DESCRIPTOR.iter_unpack(read(table, count * _DESCRIPTOR.size)))
    objects = [item for item in listed if item.used]
    if (end := max((item.offset + item.size for item in objects), default=0)) > length:
        raise SourceError(cut_short(length, end))

    root = _root(objects)
    workdir = None
    for item in objects:
        if item.kind == _JSON and item.name.rstrip(b"\0") == b"oci-config.json" and item.size <= _MAX_CONFIG:
            try:
                workdir = msgspec.json.decode(read(item.offset, item.size), type=_OciConfig).working_dir
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise SourceError(f"the SIF file's oci-config.json is damaged: {error}") from None
    return Sif(
        root.offset,
        root.size,
        _ARCHITECTURES.get(code, ""),
        workdir or "",
        any(item.kind == _PARTITION and item.role == _OVERLAY for item in objects),
    )


def _root(objects: list[_Object]) -> _Object:
    root = next((item for item in objects if item.kind == _PARTITION and item.role == _PRIMARY), None)
    if root and root.filesystem in _ENCRYPTED:
        raise SourceError(
            "the SIF file is encrypted; scan an unencrypted build, or the image it was made from"
        )
    if root is None and any(item.kind == _OCI_INDEX for item in objects):
        raise SourceError("OCI-SIF files are not supported; scan the image that this one was pulled from")
    if root is None:
        raise SourceError("the SIF file has no root file system")
    if root.filesystem != _SQUASHFS:
        kind = "ext3" if root.filesystem == _EXT3 else f"of type {root.filesystem}"
        raise SourceError(
            f"the SIF file's root is {kind}, not SquashFS; convert it with: apptainer build NEW.sif OLD.sif"
        )
    return root
