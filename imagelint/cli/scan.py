from __future__ import annotations

from collections.abc import Sequence

import click

from imagelint.cli.many import all_sources, all_tags_option, from_option, scan_many, scheduler_option
from imagelint.cli.outputs import Output, format_option, write_reports
from imagelint.cli.shared import (
    baseline_option,
    current_config,
    fail_on_option,
    notes_option,
    option,
    reads_image,
    verify_option,
)
from imagelint.options import Options


@click.command("scan")
@click.argument("sources", metavar="SOURCE...", nargs=-1)
@from_option
@all_tags_option
@scheduler_option
@format_option
@fail_on_option
@notes_option
@baseline_option
@option("--dockerfile", metavar="FILE", help="Point each finding at the instruction that caused it.")
@verify_option
@reads_image
def command(
    sources: Sequence[str],
    lists: Sequence[str],
    repositories: Sequence[str],
    scheduler: str | None,
    outputs: list[Output],
    fail_on: str,
    notes: bool,
    baseline: str | None,
    dockerfile: str | None,
    verify: bool,
    options: Options,
) -> None:
    """Find what will not load in an image.

    A SOURCE is an image name, an archive, an OCI layout or a root directory. A prefix forces the choice:
    registry:, docker:, podman:, docker-archive:, oci-archive:, oci-dir: or dir:.
    """
    from imagelint.review import prepare_review

    sources = all_sources(sources, lists, repositories)
    to_verify = [*sources, *repositories] if verify else ()
    review = prepare_review(
        current_config(), options, notes=notes, baseline=baseline, dockerfile=dockerfile, verify=to_verify
    )
    if len(sources) > 1 or lists or repositories or scheduler:
        report = scan_many(sources, repositories, scheduler, review, fail_on, options)
    else:
        report = review.gather([review.of_source(sources[0], options)], fail_on)
    write_reports(report, outputs, options)
    if any(image.error for image in report.images):
        raise click.exceptions.Exit(2)
    if report.failed:
        raise click.exceptions.Exit(1)
