"""Reductions that are built from sums and maxima."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.patterns._precision import cast, widened
from onnx_rewrite.patterns._reducing import count, magnitude, mirrored
from onnx_rewrite.patterns._shapes import part, reduced_axes, reshape


def _dropped(kept: Term, axes: Term | None, keepdims: int, **over: Any) -> Term:
    """A result that still has its reduced axes, without them where they are not wanted."""
    return kept if keepdims else op.ReduceSum(kept, axes, keepdims=0, **over)


@decomposes("ReduceL1")
def reduce_l1(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """sum(|x|)"""
    return op.ReduceSum(abs(x), axes, **options)


@decomposes("ReduceSumSquare")
def reduce_sum_square(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """sum(x²)"""
    return op.ReduceSum(x * x, axes, **options)


@decomposes("ReduceL2")
@widened
def reduce_l2(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """sqrt(sum(x²))"""
    wide = x if is_float(x.dtype) else cast(x, np.float64)
    return cast(op.Sqrt(op.ReduceSum(wide * wide, axes, **options)), x.dtype)


@decomposes("ReduceL2")
def reduce_l2_scaled(x: Term, axes: Term | None = None, *, keepdims: int, **over: Any) -> Term:
    """m · sqrt(sum((x / m)²)) with m = max|x|, so that no square overflows or vanishes"""
    require(is_float(x.dtype), "only floats need scaling")
    unit = x / (largest := magnitude(x, axes, **over))
    return _dropped(largest * op.Sqrt(op.ReduceSum(unit * unit, axes, **over)), axes, keepdims, **over)


@decomposes("ReduceMean")
@widened
def reduce_mean(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """sum(x) / n"""
    wide = x if is_float(x.dtype) else cast(x, np.int64)
    return cast(op.ReduceSum(wide, axes, **options) / count(wide, axes, **options), x.dtype)


@decomposes("ReduceLogSum")
@widened
def reduce_log_sum(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """log(sum(x))"""
    return op.Log(op.ReduceSum(x, axes, **options))


@decomposes("ReduceLogSumExp")
@widened
def reduce_log_sum_exp(x: Term, axes: Term | None = None, *, keepdims: int, **over: Any) -> Term:
    """m + log(sum(exp(x - m))), with m = max(x) kept finite"""
    most = float(ml_dtypes.finfo(x.dtype).max)
    peak = op.Clip(op.ReduceMax(x, axes, **over), -most, most)
    return _dropped(peak + op.Log(op.ReduceSum(op.Exp(x - peak), axes, **over)), axes, keepdims, **over)


@decomposes("ReduceMin")
def reduce_min(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """-max(-x)"""
    return mirrored(op.ReduceMax(mirrored(x), axes, **options))


@decomposes("ReduceMax")
def reduce_max_by_min(x: Term, axes: Term | None = None, **options: Any) -> Term:
    """-min(-x)"""
    return mirrored(op.ReduceMin(mirrored(x), axes, **options))


@decomposes("ReduceProd")
@widened
def reduce_prod(x: Term, axes: Term | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Term:
    """The last of the running products along each axis"""
    over = reduced_axes(x, axes, noop_with_empty_axes)
    for axis in over:
        one = op.Expand(np.ones((), x.dtype), [1 if a == axis else size for a, size in enumerate(x.shape)])
        x = part(op.CumProd(op.Concat(one, x, axis=axis), axis), axis, -1)
    return x if keepdims else reshape(x, [size for axis, size in enumerate(x.shape) if axis not in over])
