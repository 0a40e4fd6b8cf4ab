"""Ops that reduce, accumulate or rank along axes."""

from __future__ import annotations

from math import prod

import numpy as np

from onnx_rewrite.rulecheck.generators.draft import FLOATS, Draft
from onnx_rewrite.rulecheck.generators.registry import generates
from onnx_rewrite.rulecheck.generators.values import is_integer, without_nan

#: A sum of this many small numbers overflows float16.
_VERY_LONG = 40_000


@generates("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare")
@generates("ReduceLogSum", "ReduceLogSumExp", dtypes=FLOATS)
def reduce(node: Draft) -> None:
    selects = node.op_type in ("ReduceMax", "ReduceMin")
    # The mean of nothing is undefined, and so was its maximum before opset 18.
    shape = node.shape(empty=node.op_type != "ReduceMean" and not (selects and node.version < 18))
    fix = np.abs if node.op_type == "ReduceLogSum" and not node.chance(0.2) else None
    if node.is_long and node.dtype == "float16" and node.op_type != "ReduceProd":
        node.tensor(shape := [_VERY_LONG], tame=True, fix=lambda x: np.abs(x) + 1)
    elif is_integer(node.dtype) and node.op_type == "ReduceProd":
        few = np.arange(prod(shape)).reshape(shape) < 8  # More factors could overflow.
        node.tensor(shape, tame=True, fix=lambda x: np.where(few, x, 1))
    else:
        node.tensor(shape, tame=is_integer(node.dtype) and not selects, fix=fix)
    node.flag("keepdims", 1)
    node.flag("noop_with_empty_axes")
    as_input = node.has("noop_with_empty_axes")
    axes = node.axes(len(shape), at_least=0 if as_input else 1)
    if node.wants("axes", 0.75) and (axes or as_input):
        node.parameter("axes", axes)


@generates("ArgMax", "ArgMin")
def arg_extreme(node: Draft) -> None:
    shape = node.shape(min_rank=1)
    axis = node.axis_attribute(len(shape))
    shape[axis] = shape[axis] or 1
    node.flag("keepdims", 1)
    node.flag("select_last_index")
    node.tensor(shape, fix=without_nan)


@generates("TopK")
def top_k(node: Draft) -> None:
    shape = node.shape(min_rank=1, empty=False)
    k = node.integer(1, shape[node.axis_attribute(len(shape))])
    node.flag("largest", 1)
    node.attribute("sorted", 1)  # Otherwise the order is undefined.
    node.tensor(shape, fix=without_nan)
    node.parameter(*(("K", [k]) if node.has("K") else ("k", k)))
    node.output(True, True)


@generates("CumProd", "CumSum")
def cumulative(node: Draft) -> None:
    shape = node.shape(min_rank=1)
    node.tensor(shape, tame=is_integer(node.dtype))
    node.parameter("axis", node.axis(len(shape)))
    node.flag("exclusive")
    node.flag("reverse")


@generates("Hardmax", "LogCumSumExp", "LogSoftmax", "Softmax")
def along_axis(node: Draft) -> None:
    shape = node.shape(min_rank=1)
    node.axis_attribute(len(shape))
    node.tensor(shape, fix=without_nan if node.op_type == "Hardmax" else None)
