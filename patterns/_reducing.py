"""Steps that reductions, scans and normalisations share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_rewrite.dsl.builder import op
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.patterns._shapes import reduced_axes, reshape, transpose

#: float32 holds every whole number up to this one.
WHOLE_IN_FLOAT32 = 2**24
#: Bounds on a scale that float16 holds as normal numbers, and their reciprocals too.
_LEAST_SCALE, _MOST_SCALE = 2.0**-14, 2.0**14


def mirrored(x: Term) -> Term:
    """The order of the values turned round, with no overflow. It is its own inverse."""
    if x.dtype == bool:
        return ~x
    return -x if is_float(x.dtype) else (np.iinfo(x.dtype).max if x.dtype.kind == "u" else -1) - x


def count(x: Term, axes: Term | None, **options: Any) -> Any:
    """How many elements go into each result of a reduction."""
    if axes is None or axes.value is not None:
        return math.prod(x.shape[axis] for axis in reduced_axes(x, axes, options["noop_with_empty_axes"]))
    return op.Cast(op.ReduceSum(op.Expand(np.int64(1), op.Shape(x)), axes, **options), to=x.dtype)


def reduced_shape(x: Term, over: Sequence[int], keepdims: int) -> list[Any]:
    return [1 if axis in over else size for axis, size in enumerate(x.shape) if keepdims or axis not in over]


def grouped(x: Term, *groups: Sequence[int]) -> Term:
    """x with one axis for each group of its axes."""
    moved = transpose(x, [axis for group in groups for axis in group])
    return reshape(moved, [math.prod(x.shape[axis] for axis in group) for group in groups])


def others(x: Term, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in axes]


def magnitude(x: Term, axes: Any, least: float = _LEAST_SCALE, **options: Any) -> Term:
    """About max|x|, but never 0 or infinite: what to divide x by so that its squares stay within range."""
    return op.Clip(op.ReduceMax(op.Abs(x), axes, **options), max(least, _LEAST_SCALE), _MOST_SCALE)
