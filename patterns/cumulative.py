"""Running sums and products, in log₂(n) steps that each double the stretch an element covers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._precision import widened
from onnx_rewrite.patterns._reducing import reduced_shape
from onnx_rewrite.patterns._shapes import ints, is_static, part, reshape

Combine = Callable[[Term, Term], Term]


def _doubled(x: Term, axis: int, reach: Any, combine: Combine, reverse: int) -> Term:
    """Each element combined with the one `reach` places before it, or after it, where there is one."""
    both = combine(part(x, axis, 0, -reach), part(x, axis, reach))
    parts = (both, part(x, axis, -reach)) if reverse else (part(x, axis, 0, reach), both)
    return reshape(op.Concat(*parts, axis=axis), x.shape)


def _running(x: Term, axis: int, combine: Combine, reverse: int = 0) -> Term:
    n = x.shape[axis]
    if is_static(n):
        for step in range(max(n - 1, 0).bit_length()):
            x = _doubled(x, axis, 2**step, combine, reverse)
        return x

    def body(_: Term, going: Term, y: Term, reach: Term) -> tuple[Term, ...]:
        return reach * 2 < n, _doubled(y, axis, reach, combine, reverse), reach * 2

    return op.Loop(63, True, x, np.int64(1), body=body)[0]


def _shifted(x: Term, axis: int, first: int, reverse: int) -> Term:
    """x moved one place on, or back, with `first` in the gap."""
    gap = op.Expand(np.array(first, x.dtype), reduced_shape(x, [axis % x.rank], keepdims=1))
    y = part(op.Concat(x, gap, axis=axis), axis, 1) if reverse else part(op.Concat(gap, x, axis=axis), axis, 0, -1)
    return reshape(y, x.shape)


@decomposes("CumSum")
@widened
def cum_sum(x: Term, axis: Term, *, exclusive: int, reverse: int) -> Term:
    """x[i] += x[i - s] for s = 1, 2, 4, ..."""
    [a] = ints(axis, "axis")
    return _running(_shifted(x, a, 0, reverse) if exclusive else x, a, operator.add, reverse)


@decomposes("CumProd")
@widened
def cum_prod(x: Term, axis: Term, *, exclusive: int, reverse: int) -> Term:
    """x[i] *= x[i - s] for s = 1, 2, 4, ..."""
    [a] = ints(axis, "axis")
    return _running(_shifted(x, a, 1, reverse) if exclusive else x, a, operator.mul, reverse)
