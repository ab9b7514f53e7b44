"""The graph of an image's objects: who loads whom, and which versioned symbols bind across each edge."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from imagelint.analysis.analyze import Run
from imagelint.analysis.loads import Load, Role
from imagelint.analysis.state import State
from imagelint.loader.model import Failure, Fault, Loaded, Via
from imagelint.text import decode

if TYPE_CHECKING:
    import networkx

    Graph = networkx.DiGraph[str]

Edges = dict[tuple[str, str], dict[str, Any]]
_STARTS = (Role.ENTRYPOINT, Role.PROGRAM, Role.TOOL, Role.MODULE)


class Use(NamedTuple):
    """One object gets another, in some process."""

    user: Loaded
    used: Loaded
    kind: str  # "needs", "opens" or "preloads"
    name: str  # as it was asked for
    is_first: bool  # this request is the one that mapped it

    @property
    def via(self) -> Via:
        return self.used.via if self.is_first else Via.LOADED


def steps(run: Run) -> dict[State, Load]:
    """Map every step of every process to a load that takes it. Steps that fail come last."""
    every: dict[State, Load] = {}
    for load in run.loads():
        for state in load.state.history():
            every.setdefault(state, load)
    return dict(sorted(every.items(), key=lambda item: item[0].failure is not None))


def uses(state: State, load: Load) -> Iterator[Use]:
    """Yield what one step asked for and got, even if it then failed."""
    step = state.step
    if step.root and (opener := _opener(state, load)):
        yield Use(opener, step.root, "opens", step.request.name, step.root in step.mapped)
    for loaded in step.mapped:
        if loaded.preloaded:
            yield Use(state.process.program, loaded, "preloads", loaded.request, True)
        for name, needed in loaded.dependencies.items():
            yield Use(loaded, needed, "needs", name, needed.parent is loaded)


def _opener(state: State, load: Load) -> Loaded | None:
    """Return who makes a step's dlopen call, unless the analysis made it up to reach the file."""
    if not state.opens or state.opens[-1].stands_for or load.subject.role is Role.ORPHAN:
        return None
    caller = state.opens[-1].caller
    return state.object_at(caller) if caller else state.process.program


def build_graph(run: Run) -> Graph:
    """Join all processes of a run. A file that can get either of two copies has an edge to each.

    Nodes are real paths, or bare names for what was not found. Each has a `role`. An edge has a `kind`, and
    may have a `name`, a `via`, an `error`, and `symbols`: the imports that it serves, by version.
    """
    import networkx

    roles: dict[str, str] = {}
    edges: Edges = {}
    bound: set[tuple[str, ...]] = set()
    for state, load in steps(run).items():
        for use in uses(state, load):
            edge = edges.setdefault((use.user.path, use.used.path), {})
            if edge.get("via", Via.LOADED) == Via.LOADED:
                edge.update(kind=use.kind, name=use.name, via=use.via.value)
        for loaded in state.step.mapped:
            roles.setdefault(loaded.path, "host" if loaded.host else "library")
            # One process stands for all in which a file has the same direct dependencies.
            key = (loaded.path, *[item.path for item in loaded.dependencies.values()])
            if key not in bound and not state.failure:
                bound.add(key)
                _add_bindings(edges, loaded, state)
        if state.failure:
            _add_failure(roles, edges, state.failure, state, load)
    for load in sorted(run.loads(), key=lambda load: -list(Role).index(load.subject.role)):
        if root := load.state.step.root:
            roles[root.path] = load.subject.role.value

    graph: Graph = networkx.DiGraph()
    graph.add_nodes_from((path, {"role": role}) for path, role in roles.items())
    graph.add_edges_from((*ends, facts) for ends, facts in edges.items())
    return graph


def _add_bindings(edges: Edges, loaded: Loaded, state: State) -> None:
    for provider, by_version in state.process.bindings(loaded).items():
        if provider is not loaded:
            edge = edges.setdefault((loaded.path, provider.path), {"kind": "binds"})
            symbols = edge.setdefault("symbols", {})
            for version, names in by_version.items():
                symbols[version] = symbols[version] | names if version in symbols else names


def _add_failure(roles: dict[str, str], edges: Edges, failure: Failure, state: State, load: Load) -> None:
    if load.subject.role is Role.ORPHAN and failure.fault is Fault.MISSING_SYMBOL:
        return  # its symbols may come from a host that we know nothing about
    wanted = failure.candidate or failure.name or "".join(map(decode, failure.symbols[:1]))
    wanted = failure.provider.path if failure.provider else wanted
    roles.setdefault(wanted, "unusable" if failure.candidate else "missing")
    asker = failure.requester or (_opener(state, load) if state.opens else state.process.program)
    if asker:
        kind = "binds" if failure.symbols else "opens" if state.opens and not failure.requester else "needs"
        edges.setdefault((asker.path, wanted), {"kind": kind})["error"] = failure.message


def around(graph: Graph, centres: Collection[str], depth: int) -> Graph:
    """Return the centres, what lies within `depth` edges up or down, and a shortest way to each of them."""
    import networkx

    present = [centre for centre in centres if centre in graph]
    upward = graph.reverse(copy=False)
    kept: set[str] = set()
    for direction in (graph, upward):
        kept.update(*islice(networkx.bfs_layers(direction, present), depth + 1))
    loading = networkx.subgraph_view(upward, filter_edge=lambda *ends: upward.edges[ends]["kind"] != "binds")
    for centre in present:
        if kept.isdisjoint(loading[centre]):
            ways = networkx.single_source_shortest_path(loading, centre)
            kept.update(next((way for path, way in ways.items() if graph.nodes[path]["role"] in _STARTS), ()))
    return graph.subgraph(kept)
