"""Makes a `Graph` whose graphs, functions, nodes and tensors are each linked to the message that they came from."""

from __future__ import annotations

from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, helper
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter

from onnx_rewrite.ir import walk

_LINK = "_onnx_rewrite_source"
_READABLE = {"FLOAT", "INT", "STRING", "TENSOR", "GRAPH", "FLOATS", "INTS", "STRINGS"}


def source_of(item: Any) -> Any:
    """The message that a model, function, body or node came from, or a tensor's first name. None for a new one."""
    return vars(item).get(_LINK)


def full_name(name: str, overload: str) -> str:
    """A Graph has no overloads, so the function `F` with the overload `b` is named `F:b` there."""
    return f"{name}:{overload}" if overload else name


def import_model(model: onnx.ModelProto) -> gs.Graph:
    readable = walk.copied(model)
    for function in readable.functions:
        function.name = full_name(function.name, function.overload)
        _remove_unreadable(function.attribute_proto, keep_graphs=False)
    for node in list(walk.nodes(readable)):
        node.op_type = full_name(node.op_type, node.overload)
        _remove_unreadable(node.attribute, keep_graphs=True)
    graph = gs.import_onnx(readable)
    link_model(graph, model, restore=True)
    return graph


def link_model(graph: gs.Graph, model: onnx.ModelProto, restore: bool = False) -> None:
    """Link whatever has no link yet, by its name. With `restore`, also add the attributes that import left out."""
    vars(graph).setdefault(_LINK, model)
    _link_scope(graph, model.graph, restore)
    sources = {(f.domain, full_name(f.name, f.overload)): f for f in model.functions}
    for function in graph.functions:
        if (source := source_of(function) or sources.get((function.domain, function.name))) is not None:
            vars(function)[_LINK] = source
            _link_scope(function, source, restore)
            if restore:
                _restore(function.attrs, source.attribute_proto)


def _link_scope(graph: gs.Graph, proto: onnx.GraphProto | onnx.FunctionProto, restore: bool) -> None:
    for tensor in graph.tensors().values():
        vars(tensor).setdefault(_LINK, tensor.name)
    sources = {(full_name(node.op_type, node.overload), *node.output): node for node in proto.node}
    for node in graph.nodes:
        if (source := source_of(node) or sources.get((node.op, *(t.name for t in node.outputs)))) is None:
            continue
        vars(node)[_LINK] = source
        if restore:
            _restore(node.attrs, source.attribute)
        for name, body in walk.subgraphs(source):
            if isinstance(inner := node.attrs.get(name), gs.Graph):
                if restore:
                    _separate_initializers(inner, body)
                _link_scope(inner, vars(inner).setdefault(_LINK, body), restore)


def _separate_initializers(graph: gs.Graph, body: onnx.GraphProto) -> None:
    """graphsurgeon takes a body's initializer for the outer tensor that has the same name."""
    own = {tensor.name: OnnxImporter.import_tensor(tensor) for tensor in body.initializer}
    for scope in (graph, *graph.subgraphs(recursive=True)) if own else ():
        scope.outputs = [own.get(tensor.name, tensor) for tensor in scope.outputs]
        for node in scope.nodes:
            node.inputs = [own.get(tensor.name, tensor) for tensor in node.inputs]


def _remove_unreadable(attributes: Any, keep_graphs: bool) -> None:
    """graphsurgeon drops some types of attribute, and fails on bytes that are not UTF-8."""
    for index, attribute in reversed(list(enumerate(attributes))):
        kind, texts = AttributeProto.AttributeType.Name(attribute.type), [attribute.s, *attribute.strings]
        is_text = all(text.decode(errors="replace").encode() == text for text in texts)
        if kind not in _READABLE or not is_text or (kind == "GRAPH" and not keep_graphs):
            del attributes[index]


def _restore(values: dict[str, Any], attributes: Any) -> None:
    for attribute in attributes:
        if attribute.name not in values:
            values[attribute.name] = attribute if attribute.ref_attr_name else helper.get_attribute_value(attribute)
