"""Reductions."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.patterns._precision import is_half, widened
from onnx_rewrite.patterns._shapes import reduced_axes


@decomposes("ReduceL2")
@widened
def reduce_l2(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """sqrt(sum(x²))"""
    return op.Sqrt(op.ReduceSum(x * x, axes, **options))


@decomposes("ReduceL2")
def reduce_l2_scaled(x: Term, axes: Term | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Term:
    """m · sqrt(sum((x / m)²)) with m = max|x|, so that no square overflows or vanishes"""
    require(is_half(x), "only 16-bit floats need scaling")
    limits, over = ml_dtypes.finfo(x.dtype), {"noop_with_empty_axes": noop_with_empty_axes}
    largest = op.Clip(op.ReduceMax(op.Abs(x), axes, **over), float(limits.tiny), float(limits.max))
    unit = x / largest
    norm = largest * op.Sqrt(op.ReduceSum(unit * unit, axes, **over))
    return norm if keepdims else op.ReduceSum(norm, axes, keepdims=0, **over)


@decomposes("ReduceMean")
@widened
def reduce_mean(x: Term, axes: Term | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Term:
    """sum(x) / n"""
    require(is_float(x.dtype), "the sum of integers may overflow")
    count = math.prod(x.shape[axis] for axis in reduced_axes(x, axes, noop_with_empty_axes))
    return op.ReduceSum(x, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes) / count
