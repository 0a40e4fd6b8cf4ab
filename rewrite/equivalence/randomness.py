"""Which outputs depend on random ops, and so cannot be compared by value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

from onnx_rewrite.equivalence.graphs import all_nodes, bodies, constants, reads, walk
from onnx_rewrite.storage import Stored

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
_SHAPED_BY_VALUES = {"NonZero", "Compress", "Unique", "NonMaxSuppression", "Range", "If", "Loop"}


@dataclass(frozen=True)
class Randomness:
    """The tensors whose values are random, and those among them whose shapes may be too."""

    values: frozenset[str] = frozenset()
    shapes: frozenset[str] = frozenset()


def randomness(model: Stored) -> Randomness:
    graph = model.proto.graph
    if not any(node.op_type in _RANDOM or node.op_type == "Dropout" for node in all_nodes(model.proto)):
        return Randomness()
    known = constants(graph)
    for node in all_nodes(model.proto):
        for body in bodies(node):
            known |= constants(body)
    functions = {(function.domain, function.name): function for function in model.proto.functions}

    def draws(node: onnx.NodeProto) -> bool:
        if function := functions.pop((node.domain, node.op_type), None):  # popped, in case it calls itself
            found = any(map(draws, walk(function.node)))
            functions[node.domain, node.op_type] = function
            return found
        if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:
            return not any(name in known and not model.array(known[name]).any() for name in node.input[1:])
        return node.op_type in _RANDOM

    readers = defaultdict(list)
    for node in graph.node:
        for name in reads(node):
            readers[name].append(node)

    def downstream(nodes: Iterable[onnx.NodeProto], stops: tuple[str, ...] = ()) -> frozenset[str]:
        reached: set[str] = set()
        pending = list(nodes)
        while pending:
            for name in set(pending.pop().output) - reached:
                reached.add(name)
                pending.extend(reader for reader in readers[name] if reader.op_type not in stops)
        return frozenset(reached)

    values = downstream((node for node in graph.node if any(map(draws, walk([node])))), stops=("Shape", "Size"))
    shapes = downstream(n for n in graph.node if n.op_type in _SHAPED_BY_VALUES and not values.isdisjoint(n.output))
    return Randomness(values | shapes, shapes)
