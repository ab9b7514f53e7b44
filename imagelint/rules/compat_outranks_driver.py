"""CUDA's forward-compatibility libraries rank above the host's driver.

They help only when the host's driver is older than they are. On a newer driver, CUDA fails with error
803. The NVIDIA Container Toolkit compares the versions and enables them when needed, so an image should
not force them on. A path entry for a compat directory that does not exist yet is fine.

There is no automatic fix, since the right choice depends on the host.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.rules.driver_files import competitors
from imagelint.rules.problem import Problem


def check(analysis: Analysis) -> Iterator[Problem]:
    for found in competitors(analysis, "compat"):
        real = sorted({node.path for node in found.files.values()})
        yield Problem(
            (("driver", found.directory),),
            f"{found.directory} is {found.how}, so its compat libraries rank above the host's driver",
            dict.fromkeys(real, "compat library")
            | ({found.conf: "lists the directory"} if found.conf else {}),
            effect="on a host whose driver is newer, CUDA fails with error 803",
            advice="leave the choice to the container toolkit, or enable them only after comparing versions",
            settings=found.settings,
        )
