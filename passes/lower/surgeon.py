"""Runs a user's pass over an onnx-graphsurgeon `Graph`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_rewrite.ir.model import Model
from onnx_rewrite.passes.surgeon import from_graph, is_graph, to_graph
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import Error, UsageError
from onnx_rewrite.support.text import printable


def run_function(function: Callable[[Any], Any], stored: Stored) -> Stored:
    """The pass edits the `Graph` that it is given, or returns another."""
    from onnx_rewrite.passes.surgeon.importing import link_model

    graph = to_graph(original := stored.filled())
    try:
        returned = function(graph)
    except Error:
        raise
    except Exception as error:
        name = getattr(function, "__name__", "a pass")
        raise UsageError(f"the pass {name} failed: {type(error).__name__}: {printable(error)}") from error
    graph = returned if is_graph(returned) else graph
    for local in filter(_is_unsorted, graph.functions):
        local.toposort(recurse_functions=False, mode="nodes")
    link_model(graph, original)  # a copy of a Graph has no links
    result = stored.edited(from_graph(graph))
    Model(result).graph.write(result.proto.graph)  # sorts the nodes
    return result


def _is_unsorted(graph: Any) -> bool:
    made_at = {tensor.name: index for index, node in enumerate(graph.nodes) for tensor in node.outputs if tensor.name}
    return any(made_at.get(tensor.name, -1) > index for index, node in enumerate(graph.nodes) for tensor in node.inputs)
