"""Cuts the wanted part out of an image's graph, as plain records."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from imagelint.analysis.graph import around, build_graph
from imagelint.errors import ConfigError
from imagelint.explore.query import find
from imagelint.inspection import Inspection
from imagelint.report.describe import describe, file_ref, fingerprint
from imagelint.rules.problem import Problem
from imagelint.text import decode

if TYPE_CHECKING:
    from imagelint.analysis.graph import Graph


class GraphNode(msgspec.Struct, omit_defaults=True):
    id: str  # a real path, or the name of what is missing
    role: str
    soname: str | None = None
    version: str | None = None
    packages: list[str] = []
    layer: int | None = None
    focus: bool = False


class GraphEdge(msgspec.Struct, omit_defaults=True):
    source: str
    target: str
    kind: str
    name: str | None = None
    via: str | None = None
    versions: dict[str, int] = {}  # how many symbols bind, by version; "" for those without one
    symbols: dict[str, list[str]] = {}
    error: str | None = None


class GraphReport(msgspec.Struct, kw_only=True):
    """As JSON, this is what networkx.node_link_graph reads."""

    directed: bool = True
    multigraph: bool = False
    graph: dict[str, str]
    nodes: list[GraphNode]
    edges: list[GraphEdge]


def export_graph(
    inspection: Inspection,
    *,
    library: str | None = None,
    finding: str | None = None,
    depth: int | None = None,
    symbols: bool = False,
) -> GraphReport:
    analysis = inspection.analysis
    run, focus = analysis.main, set()
    centres: set[str] = set()
    if library is not None:
        query = find(analysis, library)
        focus = {*(node.path for node in query.files), *query.names, query.text}
    if finding is not None:
        problem = _problem(inspection.problems, finding)
        run = next((other for other in analysis.runs if other.scenario is problem.scenario), run)
        shown = describe(problem, inspection)
        paths = [*shown.paths, *(link.path for chain in shown.chains for link in chain.links)]
        centres = {node.path if (node := analysis.tree.file(path)) else path for path in paths}
        focus |= centres.intersection(problem.files)
    graph = build_graph(run)
    for path in (centres | focus).difference(graph):
        if analysis.tree.file(path) and path.startswith("/"):
            graph.add_node(path, role="unused")
    if library is not None or finding is not None:
        # What a file fails to find is part of its picture.
        centres |= {
            end for start, end, facts in graph.edges(data=True) if start in centres and "error" in facts
        }
        graph = around(graph, centres | focus, int(library is not None) if depth is None else depth)
    return GraphReport(
        graph={"source": inspection.image.source},
        nodes=[_node(inspection, path, graph.nodes[path]["role"], path in focus) for path in sorted(graph)],
        edges=[_edge(graph, start, end, symbols) for start, end in sorted(graph.edges)],
    )


def _problem(problems: list[Problem], text: str) -> Problem:
    text = text.strip().lower()
    for number, problem in enumerate(problems, 1):
        if text in (str(number), problem.rule) or (len(text) >= 6 and fingerprint(problem).startswith(text)):
            return problem
    if not problems:
        raise ConfigError(f"--finding {text}: the image has no findings")
    raise ConfigError(
        f"--finding {text}: expected a finding's place in the report (1 to {len(problems)}), its rule or its"
        " fingerprint"
    )


def _node(inspection: Inspection, path: str, role: str, focus: bool) -> GraphNode:
    node = inspection.analysis.tree.file(path) if role not in ("missing", "host") else None
    if node is None:
        return GraphNode(path, role, focus=focus)
    file, elf = file_ref(path, "", inspection), node.entry.elf
    layer = file.layer.number if file.layer else None
    return GraphNode(path, role, elf.soname if elf else None, file.version, file.packages, layer, focus)


def _edge(graph: Graph, source: str, target: str, with_names: bool) -> GraphEdge:
    facts = graph.edges[source, target]
    bound = dict(sorted((version or "", names) for version, names in facts.get("symbols", {}).items()))
    return GraphEdge(
        *(source, target, facts["kind"], facts.get("name"), facts.get("via")),
        versions={version: len(names) for version, names in bound.items()},
        symbols={version: sorted(map(decode, names)) for version, names in bound.items()}
        if with_names
        else {},
        error=facts.get("error"),
    )
