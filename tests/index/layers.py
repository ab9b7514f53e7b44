"""Layers in memory and in files, for tests that need no image source."""

import io
from contextlib import nullcontext
from dataclasses import dataclass

from imagelint.image.model import Blob, Image, Layer
from imagelint.index.model import CaptureRules
from imagelint.progress import Progress
from imagelint.rootfs.build import build_tree
from tests.support.images import layer_tar, sha256

NO_RULES = CaptureRules()


@dataclass
class MemoryBlob(Blob):
    data: bytes
    opened: int = 0

    def open(self):
        self.opened += 1
        return nullcontext(io.BytesIO(self.data))


class Counter(Progress):
    total = done = 0

    def begin(self, label, total_bytes=None):
        self.total, self.done = total_bytes, 0

    def advance(self, byte_count):
        self.done += byte_count


def stored(content):
    data = layer_tar(content)
    return Layer(MemoryBlob(data), sha256(data), size=len(data))


def tree_of(*layers, rules=NO_RULES, cache=None, jobs=1, **options):
    layers = tuple(layer if isinstance(layer, Layer) else stored(layer) for layer in layers)
    return build_tree(Image("test", layers), rules, cache=cache, jobs=jobs, **options)
