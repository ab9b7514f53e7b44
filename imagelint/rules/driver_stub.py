"""A CUDA stub library is on the run-time search path.

Stubs exist so that programs can be linked on a machine without a driver. They load, and then every call
fails, with CUDA error 34 (`CUDA_ERROR_STUB_LIBRARY`) or a silent fall-back to the CPU. They usually get
there when someone makes a build pass by adding `lib64/stubs` to `LD_LIBRARY_PATH`.

To fix it, keep the stubs on `LIBRARY_PATH`, which only the linker reads.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.rules.driver_files import competitors
from imagelint.rules.problem import Problem, listing, name_of
from imagelint.rules.remedies import Discard, Unlist


def check(analysis: Analysis) -> Iterator[Problem]:
    for found in competitors(analysis, "stub"):
        names = listing([name_of(path) for path in found.files])
        yield Problem(
            (("driver", found.directory),),
            f"{found.directory} is {found.how}, and offers link-time stubs: {names}",
            dict.fromkeys(found.files, "stub") | ({found.conf: "lists the directory"} if found.conf else {}),
            effect="a program that gets a stub loads, and then every call into it fails",
            advice="take the stubs off the run-time path, and keep them on LIBRARY_PATH",
            remedies=(Unlist(found.directory),) if found.are_all_stubs else (Discard(tuple(found.files)),),
            settings=found.settings,
        )
