"""The minimum cut of a directed graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable


def source_side(
    edges: Iterable[tuple[Hashable, Hashable, int | None]], source: Hashable, sink: Hashable
) -> set[Hashable]:
    """The smallest side that holds `source` in any minimum cut. An edge whose cost is None is not to be cut."""
    import networkx

    edges = list(edges)
    prohibitive = 1 + sum(cost or 0 for _, _, cost in edges)
    costs: Counter[tuple[Hashable, Hashable]] = Counter()
    for start, end, cost in edges:
        costs[start, end] += prohibitive if cost is None else cost
    # Of equal cuts, networkx gives the one with the smallest side for the sink, so the graph is reversed.
    graph: networkx.DiGraph[Hashable] = networkx.DiGraph()
    graph.add_nodes_from([source, sink])
    graph.add_weighted_edges_from(((end, start, cost) for (start, end), cost in costs.items()), "capacity")
    _, (_, side) = networkx.minimum_cut(graph, sink, source, flow_func=networkx.flow.edmonds_karp)
    return set(side)
