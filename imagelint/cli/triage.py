from __future__ import annotations

import sys

import click

from imagelint.cli.shared import option, reads_image, show, text_or_json, wants_color
from imagelint.options import Options


@click.command("triage")
@click.argument("log", required=False)
@option("--image", metavar="SOURCE", help="The image that the job ran, to check the causes against.")
@text_or_json
@reads_image
def command(log: str | None, image: str | None, form: str, options: Options) -> None:
    """Find the root cause in a failed job's log.

    LOG is a file, plain or gzip, or - for standard input. The exit status is 1 if a known cause is found.
    """
    if log is None and sys.stdin.isatty():
        raise click.UsageError("name a log, or pipe one in")
    from imagelint.report.formats import to_json
    from imagelint.report.triage_text import render_triage
    from imagelint.triage.run import triage_log

    triage = triage_log("-" if log is None else log, image, options)
    show(to_json(triage) if form == "json" else render_triage(triage, color=wants_color()), options)
    if triage.causes:
        raise click.exceptions.Exit(1)
