"""Runs a user's pass over an onnx-graphsurgeon `Graph`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.walk import nodes, op_of
from onnx_rewrite.passes.surgeon import from_graph, is_graph, to_graph
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import Error, UsageError
from onnx_rewrite.support.text import listed, printable


@dataclass(frozen=True)
class PassEdits:
    """What a user's pass did: the numbers of nodes by op, and the weights that are new, gone or other."""

    name: str
    removed: Mapping[str, int]
    added: Mapping[str, int]
    changed: Mapping[str, int]
    weights: tuple[str, ...]

    def __str__(self) -> str:
        kinds = {"removed": self.removed, "added": self.added, "changed": self.changed}
        done = [f"{verb} {listed([f'{n:,} {op}' for op, n in ops.items()], 6)}" for verb, ops in kinds.items() if ops]
        done += [f"edited the weights {listed(self.weights)}"] if self.weights else []
        return f"the pass {printable(self.name)} {'; '.join(done) or 'changed no node and no weight'}"


def run_function(function: Callable[[Any], Any], stored: Stored) -> tuple[Stored, PassEdits]:
    """The pass edits the `Graph` that it is given, or returns another."""
    from onnx_rewrite.passes.surgeon.importing import link_model

    name = getattr(function, "__name__", type(function).__name__)
    graph = to_graph(original := stored.filled())
    try:
        returned = function(graph)
    except Error:
        raise
    except Exception as error:
        raise UsageError(f"the pass {name} failed: {type(error).__name__}: {printable(error)}") from error
    graph = returned if is_graph(returned) else graph
    for local in filter(_is_unsorted, graph.functions):
        local.toposort(recurse_functions=False, mode="nodes")
    link_model(graph, original)  # a copy of a Graph has no links
    result = stored.edited(from_graph(graph))
    Model(result).graph.write(result.proto.graph)  # sorts the nodes
    return result, _edits(name, original, result.proto)


def _edits(name: str, before: onnx.ModelProto, after: onnx.ModelProto) -> PassEdits:
    """A node is known by its op and outputs."""
    old, new = ({(op_of(node), *node.output): node for node in nodes(model)} for model in (before, after))
    had, has = ({tensor.name: tensor for tensor in model.graph.initializer} for model in (before, after))
    return PassEdits(
        name,
        dict(Counter(key[0] for key in old if key not in new)),
        dict(Counter(key[0] for key in new if key not in old)),
        dict(Counter(key[0] for key in old if key in new and old[key] != new[key])),
        tuple(weight for weight in had | has if had.get(weight) != has.get(weight)),
    )


def _is_unsorted(graph: Any) -> bool:
    made_at = {tensor.name: index for index, node in enumerate(graph.nodes) for tensor in node.outputs if tensor.name}
    return any(made_at.get(tensor.name, -1) > index for index, node in enumerate(graph.nodes) for tensor in node.inputs)
