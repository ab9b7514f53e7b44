from __future__ import annotations

import click

from imagelint.cli.shared import option, reads_image, show, text_or_json, wants_color
from imagelint.options import Options


@click.command("why")
@click.argument("source")
@click.argument("library")
@option("--all", "everything", is_flag=True, help="Shorten no list.")
@text_or_json
@reads_image
def command(source: str, library: str, everything: bool, form: str, options: Options) -> None:
    """Show every copy of a library, and who gets which.

    LIBRARY is a soname, a path, a symbol (NAME or NAME@VERSION) or a symbol version. For each copy, this
    also says what would break without it.
    """
    from imagelint.explore.why import answer
    from imagelint.inspection import inspect_source
    from imagelint.report.formats import to_json
    from imagelint.report.why_text import render_why

    with inspect_source(source, options) as inspection:
        found = answer(inspection, library)
    text = to_json(found) if form == "json" else render_why(found, color=wants_color(), everything=everything)
    show(text, options)
