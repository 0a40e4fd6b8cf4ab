"""If, Loop and Scan, with small bodies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from onnx_rewrite.ir.types import code_of
from onnx_rewrite.rulecheck.generators.dimensions import Shape
from onnx_rewrite.rulecheck.generators.draft import DTYPES, FLOATS, Draft
from onnx_rewrite.rulecheck.generators.registry import generates

_NUMBERS = (*FLOATS, "int64", "int32")


def body(
    inputs: Mapping[str, tuple[str, Shape]], steps: Sequence[tuple[str, ...]], outputs: Mapping[str, tuple[str, Shape]]
) -> onnx.GraphProto:
    """A graph from steps of the form (output, op, *inputs). Values are declared by dtype and shape."""

    def declared(values: Mapping[str, tuple[str, Shape]]) -> Iterator[onnx.ValueInfoProto]:
        for name, (dtype, shape) in values.items():
            yield helper.make_tensor_value_info(name, code_of(np.dtype(dtype)), [None] * len(shape))

    nodes = [helper.make_node(op, operands, [output]) for output, op, *operands in steps]
    return helper.make_graph(nodes, "body", list(declared(inputs)), list(declared(outputs)))


def outer(node: Draft, shape: Sequence[int]) -> str:
    """A tensor that is not an operand of the subject."""
    return node.source(node.values.array(node.dtype, shape, tame=True), shape)


def _arithmetic(node: Draft) -> str:
    return node.pick("Add", "Sub", "Mul")


@generates("If", dtypes=("bool",), opsets=range(7, 1000))
def if_(node: Draft) -> None:
    node.operand(np.full(node.pick([], [], [1]), node.chance(0.5)))
    node.dtype = node.weighted({dtype: DTYPES[dtype] for dtype in _NUMBERS})
    shape, count = node.shape(0, 3), node.pick(1, 1, 2)
    a, b = outer(node, shape), outer(node, shape)
    for branch, op in (("then_branch", "Add"), ("else_branch", node.pick("Sub", "Mul"))):
        if branch == "else_branch" and shape and node.chance(0.15):  # The branches need not agree in their sizes.
            a = b = outer(node, [*shape[:-1], 1])
        steps = [(f"{branch}0", op, a, b), (f"{branch}1", node.pick("Neg", "Identity"), f"{branch}0")][:count]
        node.attribute(branch, body({}, steps, {step[0]: (node.dtype, shape) for step in steps}))
    node.output(*[True] * count)


@generates("Loop", dtypes=_NUMBERS, opsets=range(9, 1000))
def loop(node: Draft) -> None:
    shape = node.shape(0, 2, empty=False)
    kind, scans = node.pick("for", "for", "for with condition", "both", "while"), node.chance(0.5)
    # A loop that never runs cannot know the shape of its scan outputs.
    if kind != "while":
        node.parameter("M", node.pick(1, 2, 3, 4, int(scans)))
    if kind != "for":
        node.parameter("cond", scans or not node.chance(0.15))
    node.tensor(shape, "v_initial", tame=True)
    state, flag, counter = (node.dtype, shape), ("bool", list[int]()), ("int64", list[int]())
    steps = [("next", _arithmetic(node), "state", outer(node, shape)), ("again", "Identity", "going")]
    if kind in ("both", "while"):
        steps[1] = ("again", "Less", "step", node.source(np.array(node.integer(0, 3)), None))
    outputs = {"again": flag, "next": state}
    if scans:
        source = node.pick("next", "state", "step")
        steps.append(("seen", "Identity", source))
        outputs["seen"] = counter if source == "step" else state
        node.returns(len(outputs["seen"][1]) + 1, output=1)
    node.attribute("body", body({"step": counter, "going": flag, "state": state}, steps, outputs))
    node.output(True, scans)
    node.returns(len(shape))


@generates("Scan", dtypes=_NUMBERS)
def scan(node: Draft) -> None:
    shape, length = node.shape(0, 2, empty=False), node.dim(high=4)
    batch = [node.dim(high=2)] if node.version == 8 else []
    count, stateful = node.attribute("num_scan_inputs", 1, 1, 2), not node.chance(0.25)
    scans = not stateful or not node.chance(0.25)
    axes = node.attribute("scan_input_axes", [node.axis(len(shape) + 1) for _ in range(count)], default=[0] * count)
    for name in ("scan_input_directions", "directions"):
        node.attribute(name, [node.pick(0, 1) for _ in range(count)])
    if scans:
        node.attribute("scan_output_axes", [node.axis(len(shape) + 1)])
        node.attribute("scan_output_directions", [node.pick(0, 1)])
    if batch:
        node.connect("")
    if stateful:
        node.tensor([*batch, *shape], dtype=node.dtype, tame=True)
    for axis in (axis % (len(shape) + 1) for axis in axes):
        node.tensor([*batch, *shape[:axis], length, *shape[axis:]], dtype=node.dtype, tame=True)
    inputs = (["state"] if stateful else []) + [f"item{index}" for index in range(count)]
    steps: list[tuple[str, ...]] = [("mixed", "Add", inputs[-count], inputs[-1])]
    steps.append(("next", _arithmetic(node), inputs[0], "mixed"))
    if scans:
        steps.append(("seen", "Neg", "next"))
    outputs = (["next"] if stateful else []) + (["seen"] if scans else [])
    value = node.dtype, shape
    node.attribute("body", body(dict.fromkeys(inputs, value), steps, dict.fromkeys(outputs, value)))
    node.output(*[True] * len(outputs))
