"""From the nodes of a pattern to a model: which values are constant, which sizes are symbols, what surrounds it."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

from onnx_rewrite.ir.schemas import newest_opset
from onnx_rewrite.ir.types import Array, code_of
from onnx_rewrite.rulecheck.generators import Example
from onnx_rewrite.rulecheck.generators.tape import Tape
from onnx_rewrite.rulecheck.operands import PatternValue
from onnx_rewrite.rulecheck.trial import NoExample


def assembled(
    tape: Tape,
    nodes: Sequence[onnx.NodeProto],
    sources: Sequence[PatternValue],
    roots: Sequence[PatternValue],
) -> Example:
    constants = tape.weighted({"parameters": 5, "all but first": 10, "some": 3, "none": 2, "all": 1})
    symbolic = tape.weighted({"none": 13, "first": 3, "some": 2, "all": 2})
    nodes = list(nodes)
    if nodes[-1].op_type == "Identity":  # An output needs a node of its own, so the last Identity always stays.
        nodes.append(helper.make_node("Identity", [roots[-1].name], ["output"]))
        roots = [*roots[:-1], PatternValue("output", roots[-1].array)]

    model, feeds = _model(nodes), dict[str, Array]()
    for value in sources:
        is_weight = constants == "all but first" or (constants == "some" and tape.chance(0.5))
        is_fixed = value.literal or constants == "all" or (value.parameter and constants != "none")
        if is_fixed or (feeds and is_weight):
            model.graph.initializer.append(numpy_helper.from_array(value.array, value.name))
        else:
            feeds[value.name] = value.array
            model.graph.input.append(_declared(value, _dims(tape, value, "none" if value.parameter else symbolic)))
    model.graph.output.extend(_declared(root, [None] * root.array.ndim) for root in roots)
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise NoExample("the model that was drawn is not valid") from error
    return Example(model, feeds)


def _model(nodes: Sequence[onnx.NodeProto]) -> onnx.ModelProto:
    standard = [helper.make_opsetid("", newest_opset())]
    others = [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in nodes} - {""})]
    graph, ir_version = helper.make_graph(nodes, "pattern", [], []), helper.find_min_ir_version_for(standard)
    return onnx.ModelProto(graph=graph, ir_version=ir_version, opset_import=[*standard, *others])


def _declared(value: PatternValue, dims: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, code_of(value.array.dtype), dims)


def _dims(tape: Tape, value: PatternValue, symbolic: str) -> list[int | str]:
    """Equal sizes share a symbol, except where only some sizes are symbols."""
    axes = list(enumerate(value.array.shape))
    if symbolic == "some":
        return [f"{value.name}{axis}" if tape.chance(0.5) else size for axis, size in axes]
    return [f"d{size}" if symbolic == "all" or (symbolic == "first" and not axis) else size for axis, size in axes]
