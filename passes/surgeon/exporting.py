"""Writes a `Graph` as ONNX. Each message starts as a copy of its source, and takes only what the Graph holds.

graphsurgeon's own exporter starts from nothing, so it drops metadata, overloads, annotations and unread initializers,
and fails on optional inputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, TypeVar

import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import Message
from onnx import AttributeProto, helper, numpy_helper
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter
from onnx_graphsurgeon.ir.tensor import LazyValues

from onnx_rewrite.ir import walk
from onnx_rewrite.ir.extract import Weight
from onnx_rewrite.ir.model import SEPARATE_INITIALIZERS, ir_version_of
from onnx_rewrite.passes.surgeon.importing import full_name, source_of
from onnx_rewrite.support.errors import ModelError
from onnx_rewrite.support.text import printable

M = TypeVar("M", bound=Message)
#: Constants by name. None stands for an initializer of an outer graph's source.
Constants = dict[str, Any]


def export_model(graph: gs.Graph) -> onnx.ModelProto:
    source = source_of(graph) or onnx.ModelProto()
    if len({function.unique_id for function in graph.functions}) < len(graph.functions):
        raise ModelError("the Graph has lost the overloads of its functions; pass the ModelProto or its path instead")
    model = deepcopy(source)
    _write_graph(graph, source.graph, model.graph, None)
    _replace(model.functions, map(_function, graph.functions))
    _replace(model.opset_import, _imports(graph, model.graph.node))
    _restore_overloads(model, source)
    for field in ("producer_name", "producer_version"):
        if getattr(graph, field):  # a copy of a Graph has neither
            setattr(model, field, getattr(graph, field))
    # By default it would get the newest IR version, which runtimes may not read yet.
    model.ir_version = graph.ir_version or max(ir_version_of(walk.opset_of(model) or 1), SEPARATE_INITIALIZERS)
    if model.ir_version < SEPARATE_INITIALIZERS:
        _upgrade_if_unlisted(model)
    return model


def _restore_overloads(model: onnx.ModelProto, source: onnx.ModelProto) -> None:
    keys = [*walk.functions_of(source), *map(walk.callee, walk.nodes(source))]
    overloaded = {(domain, full_name(name, overload)): (name, overload) for domain, name, overload in keys if overload}
    for function in model.functions:
        if (key := (function.domain, function.name)) in overloaded:
            function.name, function.overload = overloaded[key]
    for node in walk.nodes(model):
        if (key := (node.domain, node.op_type)) in overloaded:
            node.op_type, node.overload = overloaded[key]


def _upgrade_if_unlisted(model: onnx.ModelProto) -> None:
    """Old IR versions list every initializer as an input. In newer ones, that would make it a variable."""
    graphs = [scope for scope in walk.scopes(model) if isinstance(scope, onnx.GraphProto)]
    if any({t.name for t in graph.initializer} - {value.name for value in graph.input} for graph in graphs):
        model.ir_version = SEPARATE_INITIALIZERS
        stored = {tensor.name for tensor in model.graph.initializer}
        _replace(model.graph.input, [value for value in model.graph.input if value.name not in stored])


def _write_graph(graph: gs.Graph, source: onnx.GraphProto, into: onnx.GraphProto, outer: Constants | None) -> Constants:
    """Returns the constants that it reads from the outer graphs, which have `outer`."""
    old_weights: dict[str, Weight] = {tensor.name: tensor for tensor in source.initializer}
    old_weights |= {tensor.values.name: tensor for tensor in source.sparse_initializer}
    tensors = _tensors(graph)
    constants = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, gs.Constant)}
    visible = (outer or {}) | dict.fromkeys(old_weights) | constants
    _replace(into.node, [_node(node, visible, constants) for node in graph.nodes])
    captured = {name: t for name, t in constants.items() if name not in old_weights and _is_outer(t, outer or {})}
    own = {name: tensor for name, tensor in constants.items() if name not in captured}

    # An initializer that nothing read is not in the Graph, so the pass did not remove it.
    was_read = {name for node in walk.nested(source.node) for name in node.input} | {v.name for v in source.output}
    was_read.update(tensors)
    weights = {name: old for name, old in old_weights.items() if name in own or name not in was_read}
    weights |= {name: _weight(tensor, old_weights.get(source_of(tensor))) for name, tensor in own.items()}
    _replace(into.initializer, (w for w in weights.values() if isinstance(w, onnx.TensorProto)))
    _replace(into.sparse_initializer, (w for w in weights.values() if isinstance(w, onnx.SparseTensorProto)))

    new_names = {name: name for name in (*weights, *tensors)}
    new_names |= {source_of(tensor): name for name, tensor in (tensors | own).items() if source_of(tensor)}
    _write_declarations(graph, source, into, tensors, weights, is_main=outer is None)
    _replace(into.quantization_annotation, (n for n in source.quantization_annotation if n.tensor_name in new_names))
    for note in into.quantization_annotation:
        note.tensor_name = new_names[note.tensor_name]
        for entry in note.quant_parameter_tensor_names:
            entry.value = new_names.get(entry.value, entry.value)
    _set(into, name=graph.name, doc_string=graph.doc_string)
    return captured


def _is_outer(tensor: gs.Constant, outer: Constants) -> bool:
    """Without a source to tell, a constant that is another object hides the outer one of its name."""
    return tensor.name in outer and (source_of(tensor) is not None or outer[tensor.name] is tensor)


def _write_declarations(
    graph: gs.Graph,
    source: onnx.GraphProto,
    into: onnx.GraphProto,
    tensors: Mapping[str, Any],
    weights: Mapping[str, Weight],
    is_main: bool,
) -> None:
    # Where a value is declared twice, the Graph took its type from the first of value_info, inputs and outputs.
    imported = {value.name: value for value in (*source.output, *source.input, *source.value_info)}

    def declared(values: Iterable[Any], field: Iterable[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
        sources = imported | {value.name: value for value in field}
        return [_declaration(t, sources.get(source_of(t)), imported.get(source_of(t))) for t in values]

    inputs, outputs = declared(graph.inputs, source.input), declared(graph.outputs, source.output)
    if is_main and (untyped := [value.name for value in (*inputs, *outputs) if not value.HasField("type")]):
        raise ModelError(f"the Graph's input or output {printable(untyped[0])} has no dtype")
    fed = {value.name for value in inputs}
    for position, value in enumerate(source.input):
        if value.name in weights and value.name not in fed:  # an input with a default
            inputs.insert(
                position, declared([tensors[value.name]], source.input)[0] if value.name in tensors else value
            )
    order = {value.name: position for position, value in enumerate(source.value_info)}
    listed = {tensor.name for tensor in (*graph.inputs, *graph.outputs)}
    made = (tensor for node in graph.nodes for tensor in node.outputs if tensor.name and tensor.name not in listed)
    typed = {tensor.name for tensor in made if tensor.dtype is not None}
    inner = [tensor for name, tensor in tensors.items() if name in typed or source_of(tensor) in order]
    inner.sort(key=lambda tensor: order.get(source_of(tensor), len(order)))
    unread = [value for value in source.value_info if value.name in weights and value.name not in tensors]
    _replace(into.input, inputs)
    _replace(into.output, outputs)
    _replace(into.value_info, [*declared(inner, source.value_info), *unread])


def _function(function: gs.Function) -> onnx.FunctionProto:
    source = source_of(function) or onnx.FunctionProto()
    proto, tensors = deepcopy(source), _tensors(function)
    constants = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, gs.Constant)}
    nodes = [_node(node, constants, constants) for node in function.nodes]
    # A function has no initializers.
    held = [helper.make_node("Constant", [], [name], value=_weight(t, None)) for name, t in constants.items()]
    _replace(proto.node, [*held, *nodes])
    _set(proto, name=function.name, overload="", domain=function.domain or "", doc_string=function.doc_string)
    proto.input[:], proto.output[:] = ([t.name for t in side] for side in (function.inputs, function.outputs))
    proto.attribute[:] = [name for name, default in function.attrs.items() if default is None]
    defaults = {name: default for name, default in function.attrs.items() if default is not None}
    _replace(proto.attribute_proto, _attributes(defaults, source.attribute_proto, {}, {}))
    _replace(proto.value_info, (value for value in source.value_info if value.name in tensors))
    _replace(proto.opset_import, _imports(function, proto.node))
    return proto


def _node(node: gs.Node, visible: Constants, constants: Constants) -> onnx.NodeProto:
    """The outer constants that its bodies read are added to `constants`."""
    source = source_of(node) or onnx.NodeProto()
    proto = deepcopy(source)
    _set(proto, op_type=node.op, overload="", name=node.name, domain=node.domain or "")
    proto.input[:], proto.output[:] = ([t.name for t in side] for side in (node.inputs, node.outputs))
    _replace(proto.attribute, _attributes(node.attrs, source.attribute, visible, constants))
    return proto


def _attributes(
    values: Mapping[str, Any], sources: Iterable[AttributeProto], visible: Constants, constants: Constants
) -> list[AttributeProto]:
    old = {attribute.name: attribute for attribute in sources}
    written = []
    for name, value in values.items():
        source = old.get(name, AttributeProto())
        if isinstance(value, gs.Graph):
            body = source_of(value) or onnx.GraphProto()
            new = helper.make_attribute(name, body)
            for captured, tensor in _write_graph(value, body, new.g, visible).items():
                constants.setdefault(captured, tensor)
        elif isinstance(value, gs.Constant):
            new = helper.make_attribute(name, _weight(value, source.t))
        elif isinstance(value, gs.Node.AttributeRef) and value.name == source.ref_attr_name:
            new = source
        elif isinstance(value, AttributeProto):
            new = value
        elif isinstance(value, list) and not value:
            new = AttributeProto(name=name, type=source.type or AttributeProto.INTS)
        else:
            (new,) = OnnxExporter.export_attributes({name: value})
        written.append(_with_metadata(new, source))
    position = {name: index for index, name in enumerate(old)}
    return sorted(written, key=lambda attribute: position.get(attribute.name, len(position)))


def _weight(tensor: gs.Constant, source: Weight | None) -> Weight:
    if isinstance(tensor._values, LazyValues):  # its values were never read
        stored: Weight = tensor._values.tensor
        if tensor.name != (stored if isinstance(stored, onnx.TensorProto) else stored.values).name:
            stored = deepcopy(stored)
            (stored if isinstance(stored, onnx.TensorProto) else stored.values).name = tensor.name
        return stored
    if tensor.export_dtype == tensor.dtype:  # graphsurgeon's exporter garbles strings and packed dtypes
        values = tensor.values
    else:
        values = tensor.values.astype(helper.tensor_dtype_to_np_dtype(dtype_to_onnx(tensor.export_dtype)))
    new = numpy_helper.from_array(values, tensor.name)
    return _with_metadata(new, source) if isinstance(source, onnx.TensorProto) else new


def _declaration(
    tensor: Any, source: onnx.ValueInfoProto | None, imported: onnx.ValueInfoProto | None
) -> onnx.ValueInfoProto:
    """The source's type holds unless the pass changed the dtype or the shape."""
    value = deepcopy(source or onnx.ValueInfoProto())
    value.name = tensor.name
    shape = None if tensor.shape is None else list(tensor.shape)
    for candidate in filter(None, (source, imported)):
        before = OnnxImporter.import_tensor(candidate)
        if (str(before.dtype), before.shape) == (str(tensor.dtype), shape):
            return value
    kind = getattr(tensor, "type", "tensor_type")
    if tensor.dtype is None:
        value.ClearField("type")
    elif kind == "optional_type":
        value.type.optional_type.elem_type.CopyFrom(tensor.dtype)
    elif isinstance(tensor.dtype, Message) or not (dtype := dtype_to_onnx(tensor.dtype)):
        raise ModelError(f"the Graph has lost the type of {printable(tensor.name)}; pass the ModelProto or its path")
    elif kind == "sequence_type":
        value.type.sequence_type.elem_type.CopyFrom(helper.make_tensor_type_proto(dtype, shape))
    elif kind == "sparse_tensor_type":
        value.type.CopyFrom(helper.make_sparse_tensor_type_proto(dtype, shape))
    else:
        value.type.tensor_type.CopyFrom(helper.make_tensor_type_proto(dtype, shape).tensor_type)
    return value


def _tensors(graph: gs.Graph) -> dict[str, Any]:
    """Those that the graph itself names, without those that only its bodies do."""
    of_nodes = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    return {tensor.name: tensor for tensor in (*graph.inputs, *of_nodes, *graph.outputs) if tensor.name}


def _imports(graph: gs.Graph, nodes: Iterable[onnx.NodeProto]) -> list[onnx.OperatorSetIdProto]:
    imports = list(graph.import_domains or [helper.make_opsetid("", graph.opset)])
    known = {*walk.DEFAULT_DOMAINS, *(entry.domain for entry in imports)}
    return imports + [helper.make_opsetid(name, 1) for name in sorted({n.domain for n in walk.nested(nodes)} - known)]


def _with_metadata(new: M, source: M) -> M:
    """`new`, with the source's doc string, metadata and unknown fields."""
    result = deepcopy(source)
    for field, _ in source.ListFields():
        if field.name not in ("doc_string", "metadata_props"):
            result.ClearField(field.name)
    result.MergeFrom(new)
    return new if new is source else result


def _replace(field: Any, messages: Iterable[Message]) -> None:
    del field[:]
    for message in messages:
        field.add().CopyFrom(message)


def _set(message: Message, **values: str) -> None:
    """An absent field stays absent where its value is the default."""
    for name, value in values.items():
        if getattr(message, name) != value:
            setattr(message, name, value)
