from __future__ import annotations

import click

from imagelint.cli.outputs import Output, format_option, write_reports
from imagelint.cli.shared import (
    baseline_option,
    current_config,
    fail_on_option,
    notes_option,
    reads_image,
    verify_option,
)
from imagelint.options import Options


@click.command("scan")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@format_option
@fail_on_option
@notes_option
@baseline_option
@verify_option
@reads_image
def command(
    sources: tuple[str, ...],
    outputs: list[Output],
    fail_on: str,
    notes: bool,
    baseline: str | None,
    verify: bool,
    options: Options,
) -> None:
    """Find what will not load in an image.

    A SOURCE is an image name, an archive, an OCI layout or a root directory. A prefix forces the choice:
    registry:, docker:, podman:, docker-archive:, oci-archive:, oci-dir: or dir:.
    """
    from imagelint.review import prepare_review

    review = prepare_review(
        current_config(), options, notes=notes, baseline=baseline, verify=sources if verify else ()
    )
    report = review.gather([review.of_source(source, options) for source in sources], fail_on)
    write_reports(report, outputs, options)
    if report.failed:
        raise click.exceptions.Exit(1)
