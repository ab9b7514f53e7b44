"""What each fuzzer calls. A parser may refuse its input in its own way; anything else is a find."""

import io
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from imagelint.elf.layout import MAGIC
from imagelint.elf.reader import ElfError, parse_elf
from imagelint.errors import ImagelintError, LayerError, SourceError
from imagelint.image.model import Blob, Image, Layer
from imagelint.image.platforms import Platform
from imagelint.image.reference import Reference, without_login
from imagelint.image.sources import split_prefix
from imagelint.index.codec import decode_index, encode_index
from imagelint.index.model import FILE, CaptureRules, Entry, LayerIndex
from imagelint.loader.ldcache import LdCache, name_order
from imagelint.rootfs.build import build_tree

NEXT_LAYER = b"<<next layer>>"
_RULES = CaptureRules(files=("*.conf",))


def elf(data: bytes) -> None:
    """Whatever is read, even in part, can be cached and then used as the loader uses it."""
    try:
        facts = parse_elf(MAGIC + data[4:])
    except ElfError as error:
        facts = error.facts
    index = decode_index(encode_index(LayerIndex({"/": {"file": Entry(FILE, elf=facts)}})))
    if facts := index.directories["/"]["file"].elf:
        assert all(map(facts.defines, facts.exports.default | facts.visible_exports))
        for group in facts.imports:
            assert all(facts.import_rank(name) < 1 << 32 for name in group.names)


def ldcache(data: bytes) -> None:
    """What was read can be sorted and written, and then has the same entries."""
    cache = LdCache.parse(data)
    for entry in cache.entries:
        name_order(entry.name)
    assert len(LdCache.parse(cache.to_bytes()).entries) == len(cache.entries)


def reference(data: bytes) -> None:
    """An accepted name spells the same image when it is shown, and cannot leave its place in a URL."""
    text = data.decode(errors="surrogateescape")  # as an argument arrives
    without_login(text)
    with suppress(ImagelintError):
        Platform.parse(text)
    try:
        parsed = Reference.parse(split_prefix(text)[1])
    except SourceError:
        return
    assert parsed.name.isascii() and parsed.name.isprintable()
    assert not set(parsed.name) & set(" ?#%\\") and "/.." not in parsed.name
    if len(parsed.name) < 512:
        assert Reference.parse(parsed.familiar).name == parsed.name


@dataclass
class _Bytes(Blob):
    data: bytes

    def open(self):
        return nullcontext(io.BytesIO(self.data))


def _with_checksums(tar: bytes) -> bytes:
    """Mend the checksum of every header, or hardly a mutation would get past it."""
    mended = bytearray(tar)
    for at in range(0, len(tar) - 511, 512):
        if tar.startswith(b"ustar", at + 257):
            mended[at + 148 : at + 156] = b" " * 8
            mended[at + 148 : at + 155] = b"%06o\0" % sum(mended[at : at + 512])
    return bytes(mended)


def layers(data: bytes) -> None:
    """Layers are refused, or merge into a tree whose every path is real and whose every file can be read."""
    stack = tuple(Layer(_Bytes(_with_checksums(part))) for part in data.split(NEXT_LAYER, 3))
    try:
        tree = build_tree(Image("fuzz", stack), _RULES, cache=None, jobs=1)
    except LayerError:
        return
    small_files = {}
    for node in tree.walk():
        assert not {"", ".", ".."} & set(node.path.split("/")[1:])
        assert tree.layer_of(node.path) is not None
        if found := tree.resolve(node.path):
            assert found.path == "/" or tree.lstat(found.path) == found
        if node.entry.kind == FILE and node.entry.size < 1 << 16 and found:
            small_files[node.path] = node.entry.size
    with suppress(LayerError):
        assert {path: len(content) for path, content in tree.read(small_files).items()} == small_files


TARGETS = {"elf": elf, "ldcache": ldcache, "reference": reference, "layers": layers}
