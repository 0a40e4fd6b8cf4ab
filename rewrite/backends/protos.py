"""Walks over a model's graphs and nodes, bodies and local functions included."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

STANDARD = ("", "ai.onnx")


def scopes(model: ModelProto) -> Iterator[GraphProto | FunctionProto]:
    waiting: list[GraphProto | FunctionProto] = [*model.functions, model.graph]
    while waiting:
        scope = waiting.pop()
        yield scope
        waiting += (a.g for node in scope.node for a in node.attribute if a.type == AttributeProto.GRAPH)


def nodes(model: ModelProto) -> Iterator[NodeProto]:
    return (node for scope in scopes(model) for node in scope.node)


def opset_of(model: ModelProto) -> int:
    """The version of the default domain, or 0 where the model imports none."""
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD), default=0)


def copied(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy
