"""A graph as DOT or GraphML."""

from __future__ import annotations

import io

import msgspec

from imagelint.explore.export import GraphEdge, GraphNode, GraphReport
from imagelint.policy.model import release_key
from imagelint.text import printable

_FILLS = {"missing": "#fde0dd", "unusable": "#fde0dd", "host": "#e5f5e0", "library": "white"}
_MOST_VERSIONS = 3


def to_dot(graph: GraphReport) -> str:
    lines = [
        "digraph imagelint {",
        "  rankdir=LR;",
        '  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=10];',
        '  edge [fontname="Helvetica", fontsize=9];',
        *map(_dot_node, graph.nodes),
        *map(_dot_edge, graph.edges),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _quoted(*lines: str | None) -> str:
    # Graphviz reads entities as well as backslashes in a label.
    escaped = (
        printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        for line in lines
        if line
    )
    return '"' + "\\n".join(escaped) + '"'


def _dot_node(node: GraphNode) -> str:
    directory, _, name = node.id.rpartition("/")
    facts = (node.version, node.layer and f"layer {node.layer}", node.role != "library" and node.role)
    label = _quoted(name, directory, ", ".join(fact for fact in facts if fact))
    style = f'fillcolor="{_FILLS.get(node.role, "#deebf7")}"' + ", penwidth=2" * node.focus
    return f"  {_quoted(node.id)} [label={label}, {style}];"


def _dot_edge(edge: GraphEdge) -> str:
    versions = sorted(filter(None, edge.versions), key=release_key, reverse=True)
    if len(versions) > _MOST_VERSIONS:
        versions[_MOST_VERSIONS - 1 :] = [f"and {len(versions) - _MOST_VERSIONS + 1} more"]
    how = "dlopen" if edge.kind == "opens" else edge.via
    style = {"opens": ", style=dashed", "binds": ", style=dotted"}.get(edge.kind, "")
    if edge.error:
        # The nodes already name the files.
        reason = edge.error.partition(" (required by")[0].split(": ")
        versions = [": ".join(part for part in reason if not part.startswith("/"))]
        style += f", color=red, fontcolor=red, penwidth=2, tooltip={_quoted(edge.error)}"
    return f"  {_quoted(edge.source)} -> {_quoted(edge.target)} [label={_quoted(how, *versions)}{style}];"


def to_graphml(report: GraphReport) -> str:
    import networkx

    graph: networkx.DiGraph[str] = networkx.DiGraph(source=_xml_text(report.graph["source"]))
    for node in map(_scalars, report.nodes):
        graph.add_node(str(node.pop("id")), **node)
    for edge in map(_scalars, report.edges):
        graph.add_edge(str(edge.pop("source")), str(edge.pop("target")), **edge)
    buffer = io.BytesIO()
    networkx.write_graphml_xml(graph, buffer, named_key_ids=True, prettyprint=False)
    return buffer.getvalue().decode().replace("><node ", ">\n<node ").replace("><edge ", ">\n<edge ") + "\n"


def _scalars(record: GraphNode | GraphEdge) -> dict[str, str | int]:
    """GraphML has no lists or tables, so these become words."""
    fields = msgspec.to_builtins(record)
    if isinstance(record, GraphEdge):
        fields["versions"] = " ".join(filter(None, record.versions))
        fields["symbol_count"] = sum(record.versions.values())
        fields["symbols"] = " ".join(
            f"{name}@{version}" if version else name
            for version, names in record.symbols.items()
            for name in names
        )
    else:
        fields["packages"] = "; ".join(record.packages)
    return {
        key: _xml_text(value) if isinstance(value, str) else value for key, value in fields.items() if value
    }


def _xml_text(text: str) -> str:
    return printable(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
