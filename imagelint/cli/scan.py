from __future__ import annotations

import click

from imagelint.cli.outputs import Output, format_option, write_reports
from imagelint.cli.shared import choice, option, reads_image
from imagelint.options import Options


@click.command("scan")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@format_option
@option(
    "--fail-on",
    type=choice("error", "warning", "never"),
    default="error",
    help="What makes the exit status 1.",
)
@option("--notes", is_flag=True, help="Show notes too.")
@reads_image
def command(
    sources: tuple[str, ...], outputs: list[Output], fail_on: str, notes: bool, options: Options
) -> None:
    """Find what will not load in an image.

    A SOURCE is an image name, an archive, an OCI layout or a root directory. A prefix forces the choice:
    registry:, docker:, podman:, docker-archive:, oci-archive:, oci-dir: or dir:.
    """
    from imagelint.api import scan
    from imagelint.findings import Report, Severity

    report = Report(images=[scan(source, notes=notes, **options) for source in sources])
    write_reports(report, outputs, options)
    findings = (finding for image in report.images for finding in image.findings)
    if fail_on != "never" and any(item.severity.weight >= Severity(fail_on).weight for item in findings):
        raise click.exceptions.Exit(1)
