"""ArgMax, ArgMin and TopK."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._precision import cast
from onnx_rewrite.patterns._reducing import WHOLE_IN_FLOAT32, mirrored, reduced_shape
from onnx_rewrite.patterns._shapes import END, along, arange, is_static, part, reshape


def _first_or_last(misses: Term, axis: int, keepdims: int, last: int) -> Term:
    """The index of the first or last false along an axis. Floats, which more targets take, where they hold it."""
    n = misses.shape[axis]
    dtype = np.float32 if is_static(n) and n <= WHOLE_IN_FLOAT32 else np.int64
    index, penalty = along(cast(arange(n), dtype), axis, misses.rank), cast(misses, dtype) * n
    best = op.ReduceMax(index - penalty, [axis], keepdims=keepdims) if last else None
    return cast(best if last else op.ReduceMin(index + penalty, [axis], keepdims=keepdims), np.int64)


@decomposes("ArgMax")
def arg_max(x: Term, *, axis: int, keepdims: int, select_last_index: int) -> Term:
    """min(i + n · [x < max(x)])"""
    return _first_or_last(x < op.ReduceMax(x, [axis]), axis, keepdims, select_last_index)


@decomposes("ArgMin")
def arg_min(x: Term, *, axis: int, keepdims: int, select_last_index: int) -> Term:
    """min(i + n · [min(x) < x])"""
    return _first_or_last(op.ReduceMin(x, [axis]) < x, axis, keepdims, select_last_index)


@decomposes("ArgMin")
def arg_min_by_arg_max(x: Term, **options: Any) -> Term:
    """argmax(-x)"""
    return op.ArgMax(mirrored(x), **options)


@decomposes("ArgMax")
def arg_max_by_top_k(x: Term, *, axis: int, keepdims: int) -> Term:
    """The index of the top 1"""
    return reshape(op.TopK(x, [1], axis=axis)[1], reduced_shape(x, [axis % x.rank], keepdims))


@decomposes("ArgMax")
def arg_max_from_the_end(x: Term, *, axis: int, keepdims: int, select_last_index: int) -> Term:
    """n - 1 - argmax(x reversed), for the last of equal maxima"""
    require(select_last_index, "it already takes the first index")
    return x.shape[axis] - 1 - op.ArgMax(part(x, axis, -1, -END, -1), axis=axis, keepdims=keepdims)
