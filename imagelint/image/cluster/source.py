"""Opens a SquashFS or SIF file as an image of one layer."""

from __future__ import annotations

import os
from contextlib import ExitStack

from imagelint.errors import SourceError
from imagelint.image.cluster.sif import read_sif
from imagelint.image.cluster.squashfs import SquashFiles
from imagelint.image.cluster.volume import MAGIC, Extent, stamp_of
from imagelint.image.model import Image, Layer
from imagelint.image.platforms import Platform

_OVERLAY = "the SIF file has an overlay partition, which can add or replace any file and is not read"


def open_cluster_file(source: str, path: str, wanted: Platform | None, cleanup: ExitStack) -> Image:
    """The environment and entrypoint are files inside it, which imagelint.startup.stored reads later."""
    form, workdir, unchecked = "sif", "", list[tuple[str, str]]()
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        head = file.read(64)
        launch_line = head.find(b"\n") + 1
        if not head.startswith(b"#!") and head[32:41] != b"SIF_MAGIC":
            form, offset, size = "sqsh", 0, status.st_size
        elif head.startswith(MAGIC, launch_line):  # Singularity 2
            offset, size = launch_line, status.st_size - launch_line
        else:
            offset, size, architecture, workdir, has_overlay = read_sif(file, status.st_size)
            if wanted and architecture and wanted.architecture != architecture:
                raise SourceError(f"there is no image for {wanted}; this one is for linux/{architecture}")
            unchecked += [("/", _OVERLAY)] * has_overlay
    files = SquashFiles(Extent(os.path.realpath(path), offset, size, stamp_of(status)))
    cleanup.callback(files.close)
    try:
        files.check()
    except SourceError as error:  # the caller names the source
        raise SourceError(str(error).removeprefix(f"{files.extent.path}: ")) from None
    return Image(
        source,
        (Layer(files),),
        {"config": {"WorkingDir": workdir}},
        origin=f"path:{files.extent.path}",
        cluster="apptainer" if form == "sif" else "enroot",
        unchecked=tuple(unchecked),
    )
