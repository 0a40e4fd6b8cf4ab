"""The limits that hold for every op: versions, dtypes, ranks, sizes and local functions.

Each is tried with several plain ops, and stands only if none of them gets past it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, helper, numpy_helper

from onnx_rewrite.errors import UsageError
from onnx_rewrite.generators.draft import DTYPES
from onnx_rewrite.generators.example import code_of
from onnx_rewrite.ir.model import ir_version_of
from onnx_rewrite.ir.types import dtype_of
from onnx_rewrite.opsets.schemas import OLDEST_WRITTEN, newest_opset, schema_of
from onnx_rewrite.probing.trials import Outcome, Runner, attempt, truth
from onnx_rewrite.targets.names import dtype_name
from onnx_rewrite.targets.vocabulary import Table

_PLAIN_OPS = ("Relu", "Add", "Mul", "Sigmoid", "Concat", "Identity", "Transpose", "Not", "Cast", "Conv")
_FIRST_OPSETS = (13, 11, 17, 9, 21, 7)
_SHAPE = (1, 2, 3, 4)
_MOST_RANK, _MOST_DIM = 8, 1 << 17


def envelope(backend: Runner) -> Table:
    """The keys of a target. Raises UsageError if the backend runs nothing."""
    plain, table = _Plain(backend), Table()
    versions = ((opset, ir) for ir in (None, 4) for opset in (*_FIRST_OPSETS, *range(8, newest_opset() + 1)))
    for plain.opset, plain.max_ir_version in versions:
        if plain.works():
            break
    else:
        raise UsageError(f"the backend runs none of the simplest models: {plain.first_failure}")

    newest_ir = next(ir for ir in range(onnx.IR_VERSION, 2, -1) if ir < 4 or plain.works(ir_version=ir))
    plain.max_ir_version = newest_ir
    if newest_ir < onnx.IR_VERSION:
        table["max_ir_version"] = newest_ir
    opsets = [opset for opset in range(OLDEST_WRITTEN, newest_opset() + 1) if plain.works(opset=opset)]
    # Older opsets are not probed, so their models are converted unless they seem to do as well.
    takes_old = (
        opsets[0] == OLDEST_WRITTEN and plain.count(opset=OLDEST_WRITTEN - 1) >= plain.count(opset=opsets[0]) - 1
    )
    table["opset"] = ({} if takes_old else {"min": opsets[0]}) | (
        {"max": opsets[-1]} if opsets[-1] < newest_opset() else {}
    )

    if lacking := {dtype for dtype in DTYPES if not plain.works(dtype=dtype)}:
        every = (dtype_name(dtype_of(code)) for code in onnx.TensorProto.DataType.values() if code)
        table["dtypes"] = [dtype for dtype in every if dtype not in lacking]
    if rank := _largest(lambda rank: plain.works(shape=(*[1] * (rank - 4), *_SHAPE)), len(_SHAPE), _MOST_RANK):
        table["max_rank"] = rank
    if size := _largest(lambda size: plain.works(shape=(1, 1, 1, size)), max(_SHAPE), _MOST_DIM):
        table["max_dim"] = size
    if not plain.works(dynamic=True):
        table["static_shapes"] = True
    elif not plain.works(shape=(1, 0, 3, 4)):
        table["refuse"] = [{"form": ["empty_tensor"], "sometimes": True}]
    if newest_ir < 8 or not plain.works(in_function=True, ir_version=8):
        table["functions"] = False
    return table


def _largest(works: Callable[[int], bool], low: int, high: int) -> int | None:
    """The last number that works, where `low` does; None if `high` does too."""
    if works(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if works(middle) else (low, middle)
    return low


class _Plain:
    """Runs the plain ops with one thing changed."""

    def __init__(self, backend: Runner) -> None:
        self.backend, self.opset, self.first_failure = backend, 13, ""
        self.max_ir_version: int | None = None

    def works(self, **changes: Any) -> bool:
        return any(outcome.passed for outcome in self._outcomes(**changes))

    def count(self, **changes: Any) -> int:
        return sum(outcome.passed for op, outcome in zip(_PLAIN_OPS[:4], self._outcomes(**changes))) * 2

    def _outcomes(
        self, opset: int = 0, ir_version: int = 0, dtype: str = "float32", shape: Sequence[int] = _SHAPE,
        dynamic: bool = False, in_function: bool = False,
    ) -> Iterator[Outcome]:  # fmt: skip
        opset = opset or self.opset
        ir_version = ir_version or min(max(ir_version_of(opset), 4), self.max_ir_version or onnx.IR_VERSION)
        x = (np.arange(np.prod(shape)) % 3).reshape(shape).astype(dtype)
        for op in _PLAIN_OPS:
            schema = schema_of(op, opset)
            if (
                schema is None
                or f"tensor({onnx.TensorProto.DataType.Name(code_of(dtype)).lower()})" not in schema.inputs[0].types
            ):
                continue
            model = _model(op, x, opset, ir_version, dynamic)
            if in_function:
                _wrap_in_function(model)
            if (expected := truth(model, {"x": x})) is not None:
                outcome = attempt(self.backend, model, {"x": x}, expected)
                self.first_failure = self.first_failure or outcome.complaint or f"its result for {op} is wrong"
                yield outcome


def _model(op: str, x: Any, opset: int, ir_version: int, dynamic: bool) -> ModelProto:
    attributes: Any = {"Concat": {"axis": 0}, "Cast": {"to": onnx.TensorProto.FLOAT}}.get(op, {})
    inputs = {"Add": "xx", "Mul": "xx", "Concat": "xx", "Conv": "xw"}.get(op, "x")
    weights = [numpy_helper.from_array(np.ones((1, x.shape[1], *[1] * (x.ndim - 2)), x.dtype), "w")] * (op == "Conv")
    dims = ["batch", *x.shape[1:]] if dynamic else x.shape
    graph = helper.make_graph(
        [helper.make_node(op, list(inputs), ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info("x", code_of(x.dtype), dims)],
        [helper.make_tensor_value_info("y", attributes.get("to", code_of(x.dtype)), [None] * x.ndim)],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)
    return onnx.shape_inference.infer_shapes(model)


def _wrap_in_function(model: ModelProto) -> None:
    node = model.graph.node[0]
    inputs = list(dict.fromkeys(node.input))
    model.functions.append(helper.make_function("local", "Call", inputs, ["y"], [node], model.opset_import))
    model.opset_import.add(domain="local", version=1)
    node.CopyFrom(helper.make_node("Call", inputs, ["y"], domain="local"))
