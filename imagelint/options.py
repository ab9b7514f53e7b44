"""The settings that every way of reading an image shares."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from imagelint.progress import Progress


class Options(TypedDict, total=False):
    policies: Sequence[str | os.PathLike[str]]  # target names and files
    env: Mapping[str, str]  # set at run time, on top of the image's own
    mounts: Sequence[str]  # each HOST:CONTAINER
    runtime: str | None
    platform: str | None  # such as "linux/arm64"
    insecure: bool  # allow plain HTTP and unverified certificates
    cache: bool  # True unless given
    cache_dir: str | os.PathLike[str] | None
    cache_size: int | None  # its bound, in bytes
    jobs: int | None
    progress: Progress
