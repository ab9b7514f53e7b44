import gzip
import io
import random
import struct
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.elf.packing import zstd
from imagelint.errors import LayerError
from imagelint.image import layer_stream
from imagelint.image.layer_stream import LayerPass, read_layer
from imagelint.image.model import Layer
from tests.index.layers import Counter, MemoryBlob, stored, tree_of
from tests.support.images import COMPRESSORS, layer_tar, sha256

TAR = layer_tar({"noise": random.Random(0).randbytes(5 << 20), "zeros": bytes(3 << 20), "last": b"end"})
GZIP = gzip.compress(TAR, 1)
SKIPPABLE = struct.pack("<II", 0x184D2A5E, 3) + b"toc"


class Trickle(io.BytesIO):
    def __init__(self, data, most):
        super().__init__(data)
        self.most = most

    def read(self, size):
        return super().read(min(size, self.most))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.sampled_from(["gzip", "zstd"]),
    st.lists(
        st.tuples(st.sampled_from([0, 1, 9000, 1 << 18, 1 << 19, 700_000]), st.booleans()),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([509, 70_000, 1 << 20]),
)
def test_every_member_and_frame_is_decoded(kind, shapes, most):
    parts = [random.Random(size).randbytes(size) if noisy else bytes(size) for size, noisy in shapes]
    data = b"".join((SKIPPABLE if kind == "zstd" else b"") + COMPRESSORS[kind](part) for part in parts)
    done = LayerPass(Trickle(data, most), b"".join, lambda _: None, hash_plain=True)
    assert done.digests == [sha256(data), sha256(b"".join(parts))]
    assert sha256(done.result("layer")) == done.digests[1]


@pytest.mark.parametrize("data", [TAR, GZIP, GZIP + bytes(999), zstd.compress(TAR)], ids=len)
def test_progress_counts_stored_bytes(data):
    progress = Counter()
    assert tree_of(data, progress=progress).file("/last").entry.size == 3
    assert progress.done == progress.total == len(data)


@pytest.mark.parametrize(
    ("original", "change", "reason"),
    [
        (GZIP, lambda data: data[:-4000], "cut short"),
        (GZIP, lambda data: data + b"x", "longer than"),
        (GZIP, lambda data: data[:20] + b"\xff" * 50 + data[70:], "altered"),
        (TAR, lambda data: b"X" + data[1:], "altered"),
        (TAR, lambda data: data[:-1] + b"X", "altered"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_digest_is_named_before_its_consequences(original, change, reason):
    layer = replace(stored(original), content=MemoryBlob(change(original)))
    with pytest.raises(LayerError, match=f"{layer.digest} does not match its digest: .*{reason}"):
        tree_of(layer)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (GZIP[:-3], "ends early"),
        (GZIP[:-8] + bytes(8), "damaged"),
        (GZIP + b"trailing garbage", "damaged"),
        (zstd.compress(TAR)[:-3], "ends early"),
        (b"\xfd7zXZ\0" + bytes(99), "xz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_compression_under_a_right_digest(data, reason):
    with pytest.raises(LayerError, match=f"{sha256(data)} cannot be read: .*{reason}"):
        tree_of(data)


def test_the_diff_id_is_verified_where_there_is_no_digest():
    assert tree_of(Layer(MemoryBlob(GZIP), diff_id=sha256(TAR))).file("/last")
    with pytest.raises(LayerError, match="does not match"):
        tree_of(Layer(MemoryBlob(GZIP), diff_id=sha256(b"other")))


def test_a_bomb_is_stopped(monkeypatch):
    monkeypatch.setattr(layer_stream, "BOMB_SIZE", 4 << 20)
    assert tree_of(GZIP).file("/last")
    with pytest.raises(LayerError, match="bomb"):
        tree_of(zstd.compress(bytes(1 << 20)) * 100_000)


def test_a_read_error_in_a_thread_names_the_layer():
    class Failing(io.BytesIO):
        def read(self, size):
            return super().read(size) or open("/")

    layer = stored(GZIP)
    layer.content.open = lambda: Failing(GZIP)
    with pytest.raises(LayerError, match=f"{layer.digest} cannot be read: Is a directory"):
        read_layer(layer, list, lambda _: None)
