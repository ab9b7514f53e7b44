from __future__ import annotations

import click

from imagelint.cli.shared import choice, option, reads_image, show
from imagelint.options import Options


@click.command("graph")
@click.argument("source")
@option("--library", metavar="LIBRARY", help="Only the part around a soname, a path or a symbol.")
@option(
    "--finding", metavar="FINDING", help="Only the part around a finding: its number, rule or fingerprint."
)
@option(
    "--depth",
    type=click.IntRange(0),
    metavar="N",
    help="How many edges that part reaches out: 1 for a library and 0 for a finding, unless given.",
)
@option("--symbols", is_flag=True, help="Name the symbols on each edge, in JSON and GraphML.")
@option(
    "--format", "form", type=choice("dot", "graphml", "json"), default="dot", help="How to print the graph."
)
@reads_image
def command(
    source: str,
    library: str | None,
    finding: str | None,
    depth: int | None,
    symbols: bool,
    form: str,
    options: Options,
) -> None:
    """Export the graph of objects and symbol versions."""
    if depth is not None and library is None and finding is None:
        raise click.UsageError("--depth needs --library or --finding")
    from imagelint.explore.export import export_graph
    from imagelint.inspection import inspect_source
    from imagelint.report.formats import to_json
    from imagelint.report.graph_formats import to_dot, to_graphml

    with inspect_source(source, options) as inspection:
        graph = export_graph(inspection, library=library, finding=finding, depth=depth, symbols=symbols)
    show({"dot": to_dot, "graphml": to_graphml, "json": to_json}[form](graph), options)
