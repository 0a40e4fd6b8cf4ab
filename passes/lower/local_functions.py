"""Writes a non-standard op's formula into the model as its local function, so that any runtime can run the op."""

from __future__ import annotations

import onnx
from onnx import helper

from onnx_rewrite.ir import types, walk
from onnx_rewrite.ir.extract import extract
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.traits import CONSTANT
from onnx_rewrite.passes.lower.report import report_of
from onnx_rewrite.planning.pinning import reader_of
from onnx_rewrite.planning.plan import Request, plan
from onnx_rewrite.planning.refusal import refusal
from onnx_rewrite.storage import Stored, load
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable
from onnx_rewrite.terms.guards import TESTED_INPUTS
from onnx_rewrite.terms.premises import Premises
from onnx_rewrite.terms.reader import TypedModel, Visit
from onnx_rewrite.terms.scope import Reader

_LOCAL_FUNCTIONS = 8  # the IR version that brought them


def define_functions(model: Stored, request: Request) -> list[str]:
    """Give each node whose rule is a `local_function` that formula as its function, lowered to the target.

    Returns the report's notes on what those formulas approximate or take for granted.
    """
    proto, library = model.proto, request.library
    ops = {op for rule in library.local_functions for op in rule.ops} - {
        f"{f.domain}::{f.name}" for f in proto.functions
    }
    if not ops or not request.target.functions or ops.isdisjoint(map(walk.op_of, walk.nodes(proto))):
        return []
    inner = Request(library, request.target.denying(ops), walk.opset_of(proto), exact=request.exact)

    def reader() -> Reader:
        return reader_of(Model(model), {}, False, library.formula_of)

    visits = [visit for visit in TypedModel(reader()).visits if visit.op in ops]
    premises = Premises(reader, {})
    # A model's own inputs are taken to be finite, but a function's may be any of its values, such as a mask of -∞.
    unbounded = {
        (visit.op, index)
        for visit in visits
        for index, name in enumerate(visit.node.inputs)
        if visit.path or (facts := premises.of(name)) is None or not facts.finite
    }
    functions: dict[str, onnx.FunctionProto] = {}
    notes: dict[str, None] = {}
    for visit in visits:
        function, own_notes = _function_for(visit, proto, inner, unbounded)
        notes |= dict.fromkeys(f"in {printable(visit.op)}, {note}" for note in own_notes)
        if functions.setdefault(visit.op, function) != function:
            raise UsageError(
                f"{printable(visit.op)} cannot be one local function: at node {printable(visit.node.label)} its "
                "formula is not that of the nodes before; pass what differs as an input"
            )
    proto.functions.extend(functions.values())
    proto.ir_version = max(proto.ir_version, _LOCAL_FUNCTIONS)
    return list(notes)


def _function_for(
    visit: Visit, like: onnx.ModelProto, request: Request, unbounded: set[tuple[str, int]]
) -> tuple[onnx.FunctionProto, tuple[str, ...]]:
    node, proto = visit.node, visit.node.proto
    inputs = [name and f"input_{index}" for index, name in enumerate(node.inputs)]
    outputs = [f"output_{index}" for index in range(len(node.outputs))]
    declared = [types.value_info(name, term.type) for name, term in zip(inputs, visit.inputs) if term is not None]
    alone = Node(node.op, inputs, outputs, proto, node.opset, (), proto.op_type)
    model = extract(like, [alone], declared, outputs)
    tested = (name for index, name in enumerate(inputs) if (visit.op, index) in unbounded)
    helper.set_model_props(model, {TESTED_INPUTS: "\n".join(tested)})
    planned = plan(load(model), request)
    if planned.blockers:
        raise refusal(planned.blockers, request.target.name)
    notes, body = report_of(planned, ()).notes, planned.write().proto
    constants = [helper.make_node(CONSTANT, [], [tensor.name], value=tensor) for tensor in body.graph.initializer]
    formals = [f"input_{index}" for index in range(len(inputs))]
    nodes, names = [*constants, *body.graph.node], [attribute.name for attribute in proto.attribute]
    return helper.make_function(proto.domain, proto.op_type, formals, outputs, nodes, body.opset_import, names), notes
