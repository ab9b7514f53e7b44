"""Turn the changes made to a directory into a gzip layer, as an image builder does."""

import hashlib
import os
import subprocess
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

Snapshot = dict[PurePosixPath, tuple[int, int, int]]


@dataclass(frozen=True)
class Layer:
    digest: str
    diff_id: str
    size: int


class _HashingPipe:
    """The write end of a pipe that also computes the diff ID."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.pipe = pipe
        self.sha256 = hashlib.sha256()
        self.position = 0

    def write(self, data: bytes) -> int:
        self.sha256.update(data)
        self.position += len(data)
        return self.pipe.write(data)

    def tell(self) -> int:
        return self.position


def snapshot(root: Path) -> Snapshot:
    """Record enough about every entry to notice any later change to it."""
    entries: Snapshot = {}
    for parent, directories, files in os.walk(root):
        for name in directories + files:
            path = Path(parent, name)
            status = path.lstat()
            key = PurePosixPath(path.relative_to(root))
            entries[key] = (status.st_ino, status.st_ctime_ns, status.st_size)
    return entries


def write_layer(root: Path, before: Snapshot, blobs: Path, mtime: int | None) -> Layer:
    """Store what changed under `root` since `before`. With `mtime`, dates and owners are fixed."""
    after = snapshot(root)
    changed = {path for path, state in after.items() if before.get(path) != state}
    changed |= {parent for path in changed for parent in path.parents[:-1]}
    removed = [path for path in before.keys() - after.keys() if _is_directory(root / path.parent)]

    partial = blobs / "partial"
    with (
        partial.open("wb") as blob,
        subprocess.Popen(["pigz", "--no-name"], stdin=subprocess.PIPE, stdout=blob) as pigz,
    ):
        pipe = _HashingPipe(cast(IO[bytes], pigz.stdin))
        _write_tar(cast(IO[bytes], pipe), root, changed, removed, mtime)
    if pigz.returncode:
        raise subprocess.CalledProcessError(pigz.returncode, pigz.args)

    with partial.open("rb") as stored:
        digest = hashlib.file_digest(stored, "sha256").hexdigest()
    size = partial.rename(blobs / digest).stat().st_size
    return Layer(f"sha256:{digest}", f"sha256:{pipe.sha256.hexdigest()}", size)


def _is_directory(path: Path) -> bool:
    return path.is_dir() and path.resolve() == path


def _write_tar(
    stream: IO[bytes],
    root: Path,
    changed: Iterable[PurePosixPath],
    removed: Iterable[PurePosixPath],
    mtime: int | None,
) -> None:
    def normalise(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uname = entry.gname = ""
        entry.mtime = int(entry.mtime)
        if mtime is not None:
            entry.mtime, entry.uid, entry.gid = mtime, 0, 0
        return entry

    with tarfile.TarFile(fileobj=stream, mode="w", copybufsize=1 << 20) as tar:
        for path in sorted(changed):
            tar.add(root / path, str(path), recursive=False, filter=normalise)
        for path in sorted(removed):
            tar.addfile(tarfile.TarInfo(str(path.with_name(f".wh.{path.name}"))))
