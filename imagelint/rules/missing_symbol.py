"""Nothing in the process defines a symbol that a file needs.

A library was replaced by a release that lacks the symbol, or the file was built for another version of
its host. A function is normally bound at its first call, so a program may start and die later; its witness
then sets `LD_BIND_NOW=1`, which makes the loader fail at once.

To fix it, install the release that the file was built against, or rebuild the file in this image.
"""

from __future__ import annotations

from imagelint.loader.model import Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.unmet import unmet_need


def cause(case: Diagnosis) -> Problem | None:
    return unmet_need(case) if case.failure.fault is Fault.MISSING_SYMBOL else None
