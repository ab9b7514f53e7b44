from __future__ import annotations

import click

from imagelint.cli.shared import (
    current_config,
    fail_on_option,
    notes_option,
    reads_image,
    show,
    text_or_json,
    wants_color,
)
from imagelint.options import Options


@click.command("diff")
@click.argument("old")
@click.argument("new")
@text_or_json
@fail_on_option
@notes_option
@reads_image
def command(old: str, new: str, form: str, fail_on: str, notes: bool, options: Options) -> None:
    """Show the findings and libraries that changed between two images.

    The exit status is 1 if NEW gained a finding at or above --fail-on.
    """
    from imagelint.gate.compare import compare
    from imagelint.report.diff_text import render_diff
    from imagelint.report.formats import to_json
    from imagelint.review import Review

    report = compare(old, new, Review(current_config(), notes), fail_on, options)
    show(to_json(report) if form == "json" else render_diff(report, color=wants_color()), options)
    if report.failed:
        raise click.exceptions.Exit(1)
