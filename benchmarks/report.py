"""The figures as Markdown, and whether they meet the targets."""

import os
import platform
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from benchmarks.bench import Bench, Row
from benchmarks.images import SCALED
from benchmarks.measure import Cost
from benchmarks.rows import CACHED, CHANGED, COLD, FLOOR, TRIVY

HELP = Row("Commands", "none", "--help")
_MB = 1e6


class Check(NamedTuple):
    measure: str
    value: float | None  # None if a figure that it needs was not taken
    limit: float
    unit: str = ""


def _checks(bench: Bench) -> Iterator[Check]:
    costs = {row: cost for row, cost in bench.results.items() if isinstance(cost, Cost)}

    def scan(image: str, what: str = COLD) -> Row:
        return Row("Scans", image, what)

    def ratio(row: Row, other: Row) -> float | None:
        return costs[row].wall / costs[other].wall if row in costs and other in costs else None

    def against(image: str, what: str, peer: str, limit: float) -> Check:
        title = f"`{image}`, {what.removeprefix('imagelint, ')} / {peer}"
        return Check(title, ratio(scan(image, what), scan(image, peer)), limit)

    for image in ("ml", "nemo-sized"):
        yield against(image, COLD, TRIVY, 0.5)
        yield against(image, COLD, FLOOR, 1.5)
    yield against("hpc", COLD, TRIVY, 1)
    yield against("hpc", CACHED, TRIVY, 0.3)
    yield against("ml", CACHED, TRIVY, 0.075)
    yield against("ml", CHANGED, TRIVY, 0.075)
    plan = ratio(Row("Commands", "ml-fault", "fix (plan), cached"), scan("ml", CACHED))
    yield Check("Planning the fix of `ml-fault` / `ml`, cached", plan, 3)
    for image, limit in (("ml", 500), ("nemo-sized", 1500)):
        cost = costs.get(scan(image))
        yield Check(f"Memory on `{image}`", cost.memory / _MB if cost else None, limit, " MB")
    streamed = [
        cost.scratch / _MB
        for row, cost in costs.items()
        if row.what == COLD or (row.section == "Sources" and "engine" not in row.what)
    ]
    # The file system's own records count as written too.
    yield Check("Most scratch disk for a registry, layout or archive", max(streamed, default=None), 1, " MB")
    for image in ("hpc", "ml", "nemo-sized"):
        cost = costs.get(scan(image))
        share = 100 * cost.cache / bench.sizes[image].plain if cost else None
        yield Check(f"Cache / size of `{image}`", share, 1, "%")
    for kind in SCALED:
        large, small = (Row("Scaling", f"{kind}-x{scale}", "new layers") for scale in (10, 1))
        yield Check(f"Time with ten times the {kind}", ratio(large, small), 12)
    for title, row, seconds in (("`--help`", HELP, 0.15), ("The sample, cold", scan("sample"), 0.4)):
        yield Check(title, costs[row].wall if row in costs else None, seconds, " s")


def _table(title: str, header: str, lines: Iterable[Iterable[object]]) -> str:
    columns = header.split(", ")
    rows = (columns, ["---"] * len(columns), *lines)
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def _megabytes(size: int) -> str:
    return f"{size / _MB:,.{1 if 0.05 * _MB <= size < 10 * _MB else 0}f}"


def _verdict(check: Check) -> list[str]:
    target = f"{check.limit:,g}{check.unit}"
    if check.value is None:
        return [check.measure, "", target, "not measured"]
    value = f"{check.value:,.0f}" if check.value >= 100 else f"{check.value:.3g}"
    return [check.measure, value + check.unit, target, "met" if check.value <= check.limit else "**missed**"]


def _figures(row: Row, cost: Cost | str) -> list[object]:
    if isinstance(cost, str):
        return [row.image, row.what, cost, *[""] * 6]
    sizes = map(_megabytes, (cost.memory, cost.scratch, cost.cache, cost.transferred))
    return [row.image, row.what, f"{cost.wall:.2f}", f"{cost.cpu:.2f}", *sizes, cost.runs]


def render(bench: Bench, load: float) -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    sizes = ((name, size.layers, *map(_megabytes, size[1:])) for name, size in bench.sizes.items())
    parts = [
        f"{len(os.sched_getaffinity(0))} CPUs ({platform.machine()}), {memory / 1e9:.0f} GB of memory, "
        f"Python {platform.python_version()}, {bench.jobs} workers. Load average at the start: {load:.1f}.\n",
        _table("Targets", "Measure, Result, At most, Verdict", map(_verdict, _checks(bench))),
        _table("Images", "Image, Layers, Stored MB, Inflated MB", sizes),
    ]
    header = "Image, What, Wall s, CPU s, Memory MB, Scratch MB, Cache MB, Transferred MB, Runs"
    results = sorted(bench.results.items(), key=lambda item: item[0].section != "Scans")
    for section, rows in groupby(results, lambda item: item[0].section):
        parts.append(_table(section, header, (_figures(*item) for item in rows)))
    return "\n".join(parts)
