from __future__ import annotations

import click

from imagelint.cli.shared import option, reads_image, show, text_or_json, wants_color
from imagelint.options import Options


@click.command("trace")
@click.argument("source")
@click.argument("program")
@option(
    "--dlopen", multiple=True, metavar="NAME[:global][:lazy]", help="A library that the program then opens."
)
@option("--no-driver", is_flag=True, help="Do not assume that the host supplies the GPU driver's libraries.")
@text_or_json
@reads_image
def command(
    source: str, program: str, dlopen: tuple[str, ...], no_driver: bool, form: str, options: Options
) -> None:
    """Show what the loader picks for a program, and why.

    The exit status is 1 if a step fails. The entrypoint applies only if --runtime names one that runs it.
    """
    from imagelint.inspection import inspect_source
    from imagelint.report.formats import to_json
    from imagelint.report.trace_text import render_trace
    from imagelint.trace import trace_program

    with inspect_source(source, options) as inspection:
        trace = trace_program(
            inspection, program, dlopen, runtime=options["runtime"], host_driver=not no_driver
        )
    show(to_json(trace) if form == "json" else render_trace(trace, color=wants_color()), options)
    if any(step.error for step in trace.steps):
        raise click.exceptions.Exit(1)
