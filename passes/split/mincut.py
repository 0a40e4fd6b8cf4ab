"""The minimum cut of a directed graph, by Dinic's algorithm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise

#: For each vertex, what more can flow to each neighbour.
_Residual = dict[Hashable, dict[Hashable, int]]


def source_side(
    edges: Iterable[tuple[Hashable, Hashable, int | None]], source: Hashable, sink: Hashable
) -> set[Hashable]:
    """The smallest side that holds `source` in any minimum cut. An edge whose cost is None is not to be cut."""
    edges = list(edges)
    uncut = 1 + sum(cost or 0 for _, _, cost in edges)
    residual: _Residual = defaultdict(lambda: defaultdict(int))
    for start, end, cost in edges:
        residual[start][end] += uncut if cost is None else cost
    while sink in (depths := _depths(residual, source)):
        _saturate(residual, depths, source, sink)
    return set(depths)


def _depths(residual: _Residual, source: Hashable) -> dict[Hashable, int]:
    depths, queue = {source: 0}, [source]
    for vertex in queue:
        for neighbour, room in residual[vertex].items():
            if room and neighbour not in depths:
                depths[neighbour] = depths[vertex] + 1
                queue.append(neighbour)
    return depths


def _saturate(residual: _Residual, depths: dict[Hashable, int], source: Hashable, sink: Hashable) -> None:
    """Send flow along the shortest paths until each has a full edge."""
    onward = {
        a: [b for b, room in residual[a].items() if room and depths[b] == depth + 1] for a, depth in depths.items()
    }
    path = [source]
    while path:
        vertex = path[-1]
        if vertex == sink:
            steps = list(pairwise(path))
            amount = min(residual[a][b] for a, b in steps)
            for a, b in steps:
                residual[a][b] -= amount
                residual[b][a] += amount
            del path[1:]
        elif not onward[vertex]:
            path.pop()
        elif residual[vertex][step := onward[vertex][-1]] and (step == sink or onward[step]):
            path.append(step)
        else:
            onward[vertex].pop()
