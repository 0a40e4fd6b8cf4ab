"""Which outputs depend on random ops, and so cannot be compared by value."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from onnx_rewrite.backends.protos import nodes, scopes
from onnx_rewrite.equivalence.graphs import SELECTORS, SHAPE_READERS, constants, downstream, walk
from onnx_rewrite.storage import Stored

RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
_SHAPED_BY_VALUES = {*SELECTORS, "Range", "If", "Loop"}


@dataclass(frozen=True)
class Randomness:
    """The tensors whose values are random, and those among them whose shapes may be too."""

    values: frozenset[str] = frozenset()
    shapes: frozenset[str] = frozenset()


def randomness(model: Stored) -> Randomness:
    graph = model.proto.graph
    if not any(node.op_type in RANDOM or node.op_type == "Dropout" for node in nodes(model.proto)):
        return Randomness()
    known = {name: tensor for scope in scopes(model.proto) for name, tensor in constants(scope).items()}
    functions = {(function.domain, function.name): function for function in model.proto.functions}

    def draws(node: onnx.NodeProto) -> bool:
        if function := functions.pop((node.domain, node.op_type), None):  # popped, in case it calls itself
            found = any(map(draws, walk(function.node)))
            functions[node.domain, node.op_type] = function
            return found
        if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:
            return not any(name in known and not model.array(known[name]).any() for name in node.input[1:])
        return node.op_type in RANDOM

    drawn = [name for node in graph.node if any(map(draws, walk([node]))) for name in node.output]
    values = downstream(graph, drawn, stops=SHAPE_READERS)
    sized = [name for node in graph.node if node.op_type in _SHAPED_BY_VALUES for name in node.output if name in values]
    shapes = downstream(graph, sized)
    return Randomness(values | shapes, shapes)
