"""A library lacks a symbol version that another file needs, and no other copy on the search path has it.

The file was built against a newer library, often in a build stage with a newer base image, or two parts
of one family come from different releases. Versions are matched by name, so a newer library can lack
one too, as with rdma-core's `IBVERBS_PRIVATE_*`.

To fix it, install the release that the file was built against, or rebuild the file in this image.
"""

from __future__ import annotations

from imagelint.loader.model import Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.unmet import unmet_need


def cause(case: Diagnosis) -> Problem | None:
    return unmet_need(case) if case.failure.fault is Fault.MISSING_VERSION else None
