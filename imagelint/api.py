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
    dockerfile: Source | None = None,
    verify: bool = False,
    **options: Unpack[Options],
) -> ImageReport:
    """Scan one image. Raises ImagelintError if that cannot be done.

    Unlike the command, this reads a configuration file only if `config` names one.
    """
    settings = Config() if config is None else load_config(config)
    options = {"policies": settings.policies, "runtime": settings.runtime, **options}
    review = prepare_review(
        settings, options, notes=notes, baseline=baseline, dockerfile=dockerfile, verify=[source] * verify
    )
    return review.of_source(source, options)


def fix(
    source: Source,
    *,
    to: Iterable[str] | str = (),
    context: Source | None = None,
    unsafe: bool = False,
    replace: bool = False,
    verify: bool = False,
    **options: Unpack[Options],
) -> FixReport:
    """Plan a repair, and write it to each destination and as a build context, if given.

    With `verify`, nothing is written unless the real loader confirms each repair: see `FixReport.withheld`.
    """
    from imagelint.repair.deliver import Delivery
    from imagelint.repair.outcome import describe_plan
    from imagelint.repair.planner import Planner

    delivery = Delivery([to] if isinstance(to, str) else to, context, replace, options.get("insecure", False))
    verifier = None
    if verify:
        from imagelint.verify.verifier import Verifier

        verifier = Verifier([source])
    with inspect_source(source, options, before_reading=delivery.check) as inspection:
        planner = Planner(inspection)
        plan = planner.plan(unsafe=unsafe)
        report = describe_plan(inspection, plan, planner.run_time_settings(plan))
        if verifier:
            verifier.check_plan(inspection, plan, report)
        if not report.withheld:
            report.written = delivery.deliver(inspection, plan)
        return report
