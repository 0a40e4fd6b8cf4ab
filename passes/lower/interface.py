"""A model's inputs and outputs, and how they are given dtypes and ranks that the target has."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from onnx_rewrite.ir import attributes, sizes, types
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.traits import IDENTITY
from onnx_rewrite.ir.types import DType
from onnx_rewrite.ir.walk import copied, op_of
from onnx_rewrite.planning.ends import ConvertedEnd, refused_scalars
from onnx_rewrite.planning.plan import Request
from onnx_rewrite.storage import Stored, load
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable
from onnx_rewrite.targets import Target

if TYPE_CHECKING:
    from onnx_rewrite.backends import Feeds
    from onnx_rewrite.runtime.inputs import Inputs

_ZIP_MAP = "ai.onnx.ml::ZipMap"
#: For each kind of dtype, what may stand in for it, the best first.
_STAND_INS = {
    "f": ("float32", "float16"),
    "i": ("int32", "float32"),
    "u": ("int32", "float32"),
    "b": ("int32", "float32"),
}


def input_names(path: Path) -> list[str]:
    return [value.name for value in load(path).proto.graph.input]


def refused_ends(proto: onnx.ModelProto, target: Target) -> dict[str, tuple[DType, DType]]:
    """The inputs and outputs whose dtype the target lacks, each with that dtype and its stand-in."""
    stored, found = {tensor.name for tensor in proto.graph.initializer}, {}
    for value in (*proto.graph.input, *proto.graph.output) if target.dtypes is not None else ():
        dtype, _, containers = types.from_proto(value.type)
        if dtype is not None and not containers and value.name not in stored and dtype not in (target.dtypes or ()):
            choices = [np.dtype(name) for name in _STAND_INS.get(dtype.kind, ())]
            if usable := [choice for choice in choices if choice in (target.dtypes or ())]:
                found[value.name] = dtype, usable[0]
    return found


def refused_maps(proto: onnx.ModelProto, target: Target) -> dict[str, list[Any]]:
    """The outputs that come from a ZipMap, with its labels, if the target has no such op."""
    zipped: dict[str, list[Any]] = {}
    for node in () if target.lists(_ZIP_MAP, 1) else proto.graph.node:
        if op_of(node) == _ZIP_MAP:
            lists = (attributes.from_proto(a) for a in node.attribute if a.name.startswith("classlabels"))
            zipped[node.output[0]] = [label for labels in lists for label in labels]
        elif op_of(node) == IDENTITY and node.input[0] in zipped:
            zipped[node.output[0]] = zipped[node.input[0]]
        elif not zipped.keys().isdisjoint(node.input):  # the maps are needed inside the model
            return {}
    return {value.name: zipped[value.name] for value in proto.graph.output if value.name in zipped}


class ConvertedIO(NamedTuple):
    model: Stored
    request: Request
    #: The inputs and outputs that have another dtype, each with the old one and the new.
    ends: dict[str, tuple[DType, DType]]
    #: The inputs of rank 0 that now have the shape [1].
    vectors: list[str]
    #: The outputs that were maps, each with the labels that its columns now stand for.
    unzipped: dict[str, list[Any]]


def converted_io(model: Stored, request: Request) -> ConvertedIO:
    """What --convert-io makes of a model, which is itself left as it is."""
    if maps := refused_maps(model.proto, request.target):
        model = convert_maps(model.with_proto(copied(model.proto)), maps)
    if scalars := refused_scalars(model.proto, request.target):
        model = convert_scalars(model.with_proto(copied(model.proto)), scalars)
        request = replace(request, input_shapes={n: s for n, s in request.input_shapes.items() if n not in scalars})
    if ends := refused_ends(model.proto, request.target):
        model, converted = convert_ends(model.with_proto(copied(model.proto)), ends)
        request = replace(request, converted_ends=converted)
    return ConvertedIO(model, request, ends, scalars, maps)


def convert_ends(stored: Stored, ends: dict[str, tuple[DType, DType]]) -> tuple[Stored, list[ConvertedEnd]]:
    """The model with those dtypes at its ends, and Casts to and from the old ones inside."""
    model = Model(stored)
    graph = model.graph
    passed_through = set(graph.inputs) & set(graph.outputs)
    inner = _renamed_inside(model, {name: old.name for name, (old, _) in ends.items()})

    def cast(source: str, result: str, dtype: DType) -> Node:
        return _node(model, "Cast", source, result, to=types.code_of(dtype))

    graph.nodes[:0] = [cast(name, inner[name], ends[name][0]) for name in graph.inputs if name in ends]
    computed = [name for name in dict.fromkeys(graph.outputs) if name in ends and name not in passed_through]
    graph.nodes += [cast(inner[name], name, ends[name][1]) for name in computed]
    for value in (*stored.proto.graph.input, *stored.proto.graph.output):
        if value.name in ends:
            value.type.tensor_type.elem_type = types.code_of(ends[value.name][1])
    return model.write(model.opset), [ConvertedEnd(name, inner[name], *ends[name]) for name in ends]


def convert_scalars(stored: Stored, names: Collection[str]) -> Stored:
    """The model with the shape [1] at those inputs, and a Squeeze behind each."""
    model = Model(stored)
    inner = _renamed_inside(model, dict.fromkeys(names, "scalar"))
    model.graph.nodes[:0] = [_node(model, "Squeeze", name, inner[name]) for name in names]
    for value in (*stored.proto.graph.input, *stored.proto.graph.output):
        if value.name in names:
            value.type.tensor_type.shape.dim.add(dim_value=1)
    return model.write(model.opset)


def convert_maps(stored: Stored, maps: Mapping[str, list[Any]]) -> Stored:
    """The model with the scores themselves at those outputs, a column for each label."""
    graph = stored.proto.graph
    for node in graph.node:
        if op_of(node) == _ZIP_MAP:
            node.CopyFrom(onnx.helper.make_node(IDENTITY, node.input, node.output, node.name))
    for index, value in reversed(list(enumerate(graph.value_info))):
        if value.type.sequence_type.elem_type.HasField("map_type"):
            del graph.value_info[index]
    for value in graph.output:
        if value.name in maps:
            value.type.CopyFrom(types.to_proto(types.Type(types.FLOAT32, (sizes.unknown(), len(maps[value.name])))))
    model = Model(stored)
    return model.write(model.opset)


def with_vectors(inputs: Inputs, original: onnx.ModelProto, scalars: Collection[str]) -> list[Feeds]:
    """The user's samples for the original, with the shape [1] for those inputs."""
    from onnx_rewrite.runtime.inputs import read_inputs

    samples = read_inputs(inputs, original, original)
    return [{name: x.reshape(1) if name in scalars else x for name, x in sample.items()} for sample in samples]


def _renamed_inside(model: Model, suffixes: Mapping[str, str]) -> dict[str, str]:
    """The new names under which the nodes now know these inputs and outputs."""
    if hidden := suffixes.keys() & model.shadowed:
        raise UsageError(f"the type of {printable(min(hidden))} cannot be changed, as a subgraph reuses its name")
    inner = {name: model.fresh(f"{name}/{suffix}") for name, suffix in suffixes.items()}
    model.graph.rename(inner)
    return inner


def _node(model: Model, op: str, source: str, result: str, **attributes: Any) -> Node:
    proto = onnx.helper.make_node(op, [source], [result], model.fresh(f"{result}/{op}"), **attributes)
    return Node.of(proto, model.opset)
