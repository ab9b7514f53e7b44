"""The ways to give `scan` more than one image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from imagelint.cli.shared import option, split_paths
from imagelint.options import Options

if TYPE_CHECKING:
    from imagelint.findings import Report
    from imagelint.review import Review

from_option = option(
    "--from",
    "lists",
    multiple=True,
    metavar="FILE",
    split=split_paths,
    help="Scan each source in this file, one on a line; - is standard input.",
)
all_tags_option = option(
    "--all-tags", "repositories", multiple=True, metavar="REPOSITORY", help="Scan each of its tags."
)
scheduler_option = option("--scheduler", metavar="ADDRESS", help="Read and analyse on this Dask cluster.")


def all_sources(sources: Sequence[str], lists: Sequence[str], repositories: Sequence[str]) -> list[str]:
    from imagelint.many.listing import listed_sources

    if not (sources or lists or repositories):
        raise click.UsageError("Give a SOURCE, --from FILE or --all-tags REPOSITORY.")
    return [*sources, *(source for file in lists for source in listed_sources(file))]


def scan_many(
    sources: Sequence[str],
    repositories: Sequence[str],
    scheduler: str | None,
    review: Review,
    fail_on: str,
    options: Options,
) -> Report:
    from imagelint.many.sweep import sweep

    swept = sweep(sources, review, options, repositories=repositories, scheduler=scheduler)
    report = review.gather(swept.images, fail_on)
    report.remarks += swept.remarks
    for image in report.images:
        if image.error:
            options["progress"].say(f"error: {image.source}: {image.error}")
    return report
