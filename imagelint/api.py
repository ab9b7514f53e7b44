"""What the commands do, for programs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from imagelint.config import Config, load_config
from imagelint.findings import ImageReport
from imagelint.inspection import inspect_source
from imagelint.options import Options
from imagelint.review import prepare_review

if TYPE_CHECKING:
    from imagelint.repair.outcome import FixReport

Source = str | os.PathLike[str]


def scan(
    source: Source,
    *,
    notes: bool = False,
    config: Source | None = None,
    baseline: Source | None = None,
    **options: Unpack[Options],
) -> ImageReport:
    """Scan one image. Raises ImagelintError if that cannot be done.

    Unlike the command, this reads a configuration file only if `config` names one.
    """
    settings = Config() if config is None else load_config(config)
    options = {"policies": settings.policies, "runtime": settings.runtime, **options}
    return prepare_review(settings, options, notes=notes, baseline=baseline).of_source(source, options)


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
