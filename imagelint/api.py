"""What the commands do, for programs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from imagelint.findings import ImageReport
from imagelint.inspection import inspect_source
from imagelint.options import Options
from imagelint.report.summarise import summarise

if TYPE_CHECKING:
    from imagelint.repair.outcome import FixReport

Source = str | os.PathLike[str]


def scan(source: Source, *, notes: bool = False, **options: Unpack[Options]) -> ImageReport:
    """Scan one image. Raises ImagelintError if that cannot be done."""
    with inspect_source(source, options) as inspection:
        return summarise(inspection, notes=notes)


def fix(
    source: Source,
    *,
    to: Iterable[str] | str = (),
    context: Source | None = None,
    unsafe: bool = False,
    replace: bool = False,
    **options: Unpack[Options],
) -> FixReport:
    """Plan a repair, and write it to each destination and as a build context, if given."""
    from imagelint.repair.deliver import Delivery
    from imagelint.repair.outcome import describe_plan
    from imagelint.repair.planner import Planner

    delivery = Delivery([to] if isinstance(to, str) else to, context, replace, options.get("insecure", False))
    with inspect_source(source, options, before_reading=delivery.check) as inspection:
        planner = Planner(inspection)
        plan = planner.plan(unsafe=unsafe)
        report = describe_plan(inspection, plan, planner.run_time_settings(plan))
        report.written = delivery.deliver(inspection, plan)
        return report
