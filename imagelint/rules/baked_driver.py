"""Files of the GPU driver are baked into the image.

The driver's libraries must match the host's kernel module exactly, so the runtime mounts them. A copy in
the image, from a driver package or from committing a running container, can win instead or block the mount.
Empty files are left by the same mistake, except on JetPack 4, where they are intended.

To fix it, remove the files, and do not install driver packages in an image.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.rules.driver_files import competitors
from imagelint.rules.problem import Problem, listing, name_of
from imagelint.rules.remedies import Discard


def check(analysis: Analysis) -> Iterator[Problem]:
    for found in competitors(analysis, "baked"):
        has_placeholders = any(map(analysis.inventory.expand, found.driver.placeholders_if))
        paths = [path for path, node in found.files.items() if node.entry.size or not has_placeholders]
        if paths:
            names = listing(list(map(name_of, paths)))
            yield Problem(
                (("driver", found.directory), *(("unloadable", node.path) for node in found.files.values())),
                f"{found.directory} has files of the {found.driver.name} driver: {names}",
                dict.fromkeys(paths, "belongs to the host"),
                effect="with another driver version on the host, the container may not start or find no GPU",
                remedies=(Discard(tuple(paths)),),
                advice="remove these files, and let the runtime mount the host's",
            )
