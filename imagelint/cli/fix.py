from __future__ import annotations

import click

from imagelint.cli.shared import option, reads_image, show, text_or_json, verify_option, wants_color
from imagelint.errors import DestinationError
from imagelint.options import Options


@click.command("fix")
@click.argument("source")
@option(
    "--to",
    multiple=True,
    metavar="DESTINATION",
    help="Write the repaired image: oci-dir:, oci-archive:, docker-archive:, docker:, podman: or registry:.",
)
@option("--context", metavar="DIR", help="Write a Dockerfile that makes the repair, with its files.")
@option("--unsafe", is_flag=True, help="Allow fixes that reach beyond the culprit.")
@option("--replace", is_flag=True, help="Replace an existing file or tag.")
@verify_option
@text_or_json
@reads_image
def command(
    source: str,
    to: tuple[str, ...],
    context: str | None,
    unsafe: bool,
    replace: bool,
    verify: bool,
    form: str,
    options: Options,
) -> None:
    """Repair an image with one added layer.

    Without --to or --context, it only prints the plan. The source is never changed. The exit status is 1
    if errors remain. With --verify, nothing is written unless the real loader confirms each repair.
    """
    from imagelint.api import fix
    from imagelint.findings import Verdict
    from imagelint.report.fix_text import render_fix
    from imagelint.report.formats import to_json

    report = fix(source, to=to, context=context, unsafe=unsafe, replace=replace, verify=verify, **options)
    show(to_json(report) if form == "json" else render_fix(report, color=wants_color()), options)
    if report.withheld is Verdict.COULD_NOT_RUN:
        raise DestinationError("the repair could not be verified, so nothing was written")
    if report.errors_remain or report.withheld:
        raise click.exceptions.Exit(1)
