"""ONNX's full check of a result, and the repairs that let a model pass it. No weight is read for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import onnx

from onnx_rewrite.ir import types, walk
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.passes.lower.ir_version import fit_ir_version
from onnx_rewrite.passes.lower.local_functions import define_functions
from onnx_rewrite.planning.pinning import reader_of
from onnx_rewrite.planning.plan import Plan, Request
from onnx_rewrite.storage import Stored
from onnx_rewrite.storage.tensors import LARGE, byte_size, is_external, tensors_of
from onnx_rewrite.support.errors import ModelError, VerificationError
from onnx_rewrite.support.text import listed, printable
from onnx_rewrite.terms.annotations import contradicts, redeclare, stale_annotations

#: Checking and measuring take longer than lowering, so without verification a model of more nodes is spared them.
_MOST_NODES_UNASKED = 5_000
#: The last three are what C++'s own exceptions become.
_REFUSALS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, IndexError, RuntimeError)
_INDEX_TYPES, _MOST_INDEX_BYTES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64), 1 << 20
#: The checker takes any op of a domain that it does not know.
_FOREIGN_DOMAIN = "onnx_rewrite.foreign"
#: The checker looks for no file where the location of external data starts with this.
_NO_FILE = "#"
_OPSET_IMPORTS = 3  # the IR version that brought them


def is_spared(model: Stored, verify: bool) -> bool:
    return not verify and len(model.proto.graph.node) > _MOST_NODES_UNASKED


def repair_original(original: Stored, request: Request, verify: bool) -> list[str]:
    """Repair a model before it is planned or run, as both trust its annotations. Returns a note for each repair."""
    if is_spared(original, verify):
        return []
    stale = stale_annotations(reader_of(Model(original), {}, False, request.library.formula_of))
    notes = []
    if stale and _inferred_outputs(original) is not None:  # what follows from an invalid node is no better
        for value, type_ in stale:
            redeclare(value, type_)
        notes.append(f"corrected the declared type of {listed(list(dict.fromkeys(v.name for v, _ in stale)), 6)}")
    return notes + _repair_for_checker(original)[0]


def write_valid(plan: Plan, original: Stored, verify: bool) -> tuple[Stored, list[str]]:
    """Write a plan, and return the result with a note for each repair. With `verify` it must pass the check."""
    source = plan.context.model.stored
    ir_version, is_checked = source.proto.ir_version, not is_spared(source, verify)
    result = plan.write()
    notes = define_functions(result, plan.request)
    notes += fit_ir_version(result, plan.request.target, was_lowered=result.proto.ir_version < ir_version)
    repairs, fault = _repair_for_checker(result) if is_checked else ([], None)
    if fault and verify:
        if _inferred_outputs(original) is None:
            raise ModelError(f"the model fails ONNX's check, and so would the result (--no-verify writes it): {fault}")
        raise VerificationError(f"the result fails ONNX's check: {fault}")
    return result, notes + repairs


def _repair_for_checker(stored: Stored) -> tuple[list[str], str | None]:
    """Try to make a model pass the check. Returns a note for each repair, and the complaint that is left."""
    notes: list[str] = []
    if (first := _complaint(stored)) is None:
        return notes, None
    _repair_structure(stored)
    if (left := _complaint(stored)) != first:
        notes.append("put the order of nodes, imports, names and defaults as ONNX's checker asks")
    if left and _drop_refused_annotations(stored):
        notes.append("dropped the inner annotations, and any size of an output, that ONNX's checker disputes")
        left = _complaint(stored)
    return notes, left


def _complaint(stored: Stored) -> str | None:
    """Why the model fails ONNX's full check.

    Two things that runtimes accept are let through: an input or output whose rank cannot be known, and an op in the
    default domain that the standard lacks or has withdrawn. Whether such an op may stay is for the target to say.
    """
    skeleton = _skeleton(stored)
    try:
        _checked(skeleton)
    except _REFUSALS as error:
        return printable(" ".join(str(error).partition("\n(op_type:")[0].split()))
    return None


def _checked(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the types that ONNX infers, which is the second half of its full check."""
    ends = (*skeleton.graph.input, *skeleton.graph.output)
    vague = [(value, value.SerializeToString()) for value in ends if _is_vague(value.type)]
    for value, _ in vague:
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    onnx.checker.check_model(skeleton)
    for value, written in vague:
        value.ParseFromString(written)
    return onnx.shape_inference.infer_shapes(skeleton, check_type=True, strict_mode=True)


def _is_vague(type_: onnx.TypeProto) -> bool:
    return type_.WhichOneof("value") in (None, "tensor_type") and not type_.tensor_type.HasField("shape")


def _skeleton(stored: Stored) -> onnx.ModelProto:
    """A copy for the checker, with only the values that it may read: sizes, axes and sparse tensors' indices."""
    model = walk.copied(stored.proto)
    sparse = [tensor for graph in _graphs(model) for tensor in graph.sparse_initializer]
    sparse += [a.sparse_tensor for node in walk.nodes(model) for a in node.attribute if a.HasField("sparse_tensor")]
    indices = {id(each): each for each in (tensor.indices for tensor in sparse)}
    for tensor in tensors_of(model):
        size = byte_size(tensor) if types.is_dtype_code(tensor.data_type) else 0
        if id(tensor) in indices or (tensor.data_type in _INDEX_TYPES and size <= _MOST_INDEX_BYTES):
            if is_external(tensor):
                tensor.CopyFrom(onnx.numpy_helper.from_array(stored.array(tensor), tensor.name))
        elif is_external(tensor) or size >= LARGE:
            tensor.CopyFrom(_stub(tensor, tensor.dims))
    opset, functions = Model.opset_in(model), walk.functions_of(model)
    foreign = [node for node in walk.nodes(model) if _is_foreign(node, opset) and walk.callee(node) not in functions]
    for node in foreign:
        node.domain = _FOREIGN_DOMAIN
    for imports in _import_lists(model) if foreign else ():
        imports.add(domain=_FOREIGN_DOMAIN, version=1)
    return model


def _stub(tensor: onnx.TensorProto, dims: Sequence[int]) -> onnx.TensorProto:
    stub = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=dims)
    stub.data_location = onnx.TensorProto.EXTERNAL
    stub.external_data.add(key="location", value=_NO_FILE)
    return stub


def _is_foreign(node: onnx.NodeProto, opset: int) -> bool:
    return not node.domain and ((schema := schema_of(node.op_type, opset)) is None or schema.deprecated)


def _repair_structure(stored: Stored) -> None:
    """Repair what runtimes overlook and the checker does not."""
    proto, model = stored.proto, Model(stored)
    model.write(model.opset)
    proto.ir_version = max(proto.ir_version, _OPSET_IMPORTS)
    for graph in _graphs(proto):
        graph.name = graph.name or "graph"
    imports = (entry for entries in _import_lists(proto) for entry in entries)
    for part in (*walk.nodes(proto), *imports):
        if part.domain == "ai.onnx":
            part.domain = ""
    for node in walk.nodes(proto):  # the checker overlooks this default
        schema = None if node.domain else schema_of(node.op_type, model.opset)
        if schema and "axes" in schema.defaults and all(attribute.name != "axes" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("axes", schema.defaults["axes"]))


def _drop_refused_annotations(stored: Stored) -> bool:
    """For annotations that are at odds with ONNX's inference, but not with ours. Does nothing unless that helps."""
    if (outputs := _inferred_outputs(stored)) is None:
        return False
    _drop_inner_annotations(stored.proto)
    for value, found in zip(stored.proto.graph.output, outputs):
        declared, inferred = types.from_proto(value.type), types.from_proto(found.type)
        if not contradicts(inferred, declared):
            continue
        if len(inferred.shape or ()) != len(declared.shape or ()):
            redeclare(value, inferred)
        for dim, size in zip(value.type.tensor_type.shape.dim, inferred.shape or ()):
            if isinstance(size, int) and dim.HasField("dim_value") and dim.dim_value != size:
                dim.ClearField("dim_value")  # ONNX may be the one that is wrong, as for pools with `ceil_mode`
    return True


def _inferred_outputs(stored: Stored) -> Sequence[onnx.ValueInfoProto] | None:
    """The outputs as ONNX infers them without any annotation. None if the model fails the check even then."""
    bare = stored.with_proto(_skeleton(stored))
    _repair_structure(bare)
    _drop_inner_annotations(bare.proto)
    for graph in _graphs(bare.proto):
        graph.initializer.extend(_stub(tensor.values, tensor.dims) for tensor in graph.sparse_initializer)
        graph.ClearField("sparse_initializer")
        computed = {name for node in graph.node for name in node.output}
        for value in (value for value in graph.output if value.name in computed):
            value.ClearField("type")
    try:
        return list(_checked(bare.proto).graph.output)
    except _REFUSALS:
        return None


def _drop_inner_annotations(model: onnx.ModelProto) -> None:
    for scope in walk.scopes(model):
        scope.ClearField("value_info")
    for body in (body for node in walk.nodes(model) for body in walk.bodies(node)):
        for value in (*body.input, *body.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")


def _import_lists(model: onnx.ModelProto) -> list[Any]:
    return [model.opset_import, *(function.opset_import for function in model.functions)]


def _graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    return (scope for scope in walk.scopes(model) if isinstance(scope, onnx.GraphProto))
