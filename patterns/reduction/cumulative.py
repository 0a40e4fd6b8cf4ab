"""Running sums and products, in log₂(n) steps that each double the stretch that an element covers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require, widened
from onnx_rewrite.patterns.helpers.float16 import length, require_safe_products
from onnx_rewrite.patterns.helpers.reducing import Combine, edge, finite
from onnx_rewrite.patterns.helpers.shapes import ints, is_static, part, reshape


def _doubled(x: Term, axis: int, reach: Any, combine: Combine, reverse: int) -> Term:
    """Each element combined with the one `reach` places before it, or after it, where there is one."""
    both = combine(part(x, axis, 0, -reach), part(x, axis, reach))
    parts = (both, part(x, axis, -reach)) if reverse else (part(x, axis, 0, reach), both)
    return reshape(op.Concat(*parts, axis=axis), x.shape)


def _in_steps(x: Term, axis: int, steps: int, combine: Combine, reverse: int) -> Term:
    for step in range(steps):
        x = _doubled(x, axis, 2**step, combine, reverse)
    return x


def running(x: Term, axis: int, combine: Combine, reverse: int = 0) -> Term:
    """Each element combined with all those before it, or after it."""
    if is_static(n := x.shape[axis]):
        return _in_steps(x, axis, max(n - 1, 0).bit_length(), combine, reverse)

    def body(_: Term, going: Term, y: Term, reach: Term) -> tuple[Term, ...]:
        return reach * 2 < n, _doubled(y, axis, reach, combine, reverse), reach * 2

    return op.Loop(63, True, x, np.int64(1), body=body)[0]


def _shifted(x: Term, axis: int, first: int, reverse: int) -> Term:
    """x moved one place on, or back, with `first` in the gap."""
    gap = edge(x, axis, first)
    y = part(op.Concat(x, gap, axis=axis), axis, 1) if reverse else part(op.Concat(gap, x, axis=axis), axis, 0, -1)
    return reshape(y, x.shape)


def _axis(x: Term, axis: Term) -> int:
    return 0 if x.rank == 1 else ints(axis, "axis")[0]


@decomposes("CumSum", same_op=True)
def cum_sum_from_front(x: Term, axis: Term, **options: Any) -> Term:
    """The same with its axis counted from the front"""
    require((a := ints(axis, "axis")[0]) < 0, "its axis is not negative")
    return op.CumSum(x, a + x.rank, **options)


@decomposes("CumSum")
@widened.for_accuracy
def cum_sum(x: Term, axis: Term, *, exclusive: int, reverse: int) -> Term:
    """x[i] += x[i - s] for s = 1, 2, 4, ..."""
    a = _axis(x, axis)
    return running(_shifted(x, a, 0, reverse) if exclusive else x, a, operator.add, reverse)


@decomposes("CumSum")
@widened.for_accuracy
def cum_sum_without_loop(x: Term, axis: Term, *, exclusive: int, reverse: int) -> Term:
    """x[i] += x[i - s] for every s that a size can reach, on an axis of unknown length"""
    require(not is_static(x.shape[a := _axis(x, axis)]), "the length of its axis is known")
    steps = int(op.Shape(x).facts.high).bit_length()
    return _in_steps(_shifted(x, a, 0, reverse) if exclusive else x, a, steps, operator.add, reverse)


@decomposes("CumProd")
@widened.for_accuracy
def cum_prod(x: Term, axis: Term, *, exclusive: int, reverse: int) -> Term:
    """x[i] *= x[i - s] for s = 1, 2, 4, ..."""
    a = _axis(x, axis)
    require_safe_products(x, length(x, [a]))
    return running(_shifted(x, a, 1, reverse) if exclusive else x, a, operator.mul, reverse)


def _log_add_exp(a: Term, b: Term) -> Term:
    peak = finite(op.Max(a, b))
    return peak + op.Log(op.Exp(a - peak) + op.Exp(b - peak))


@decomposes("LogCumSumExp")
@widened.for_accuracy
def log_cum_sum_exp(x: Term, *, axis: int) -> Term:
    """x[i] = log(exp(x[i]) + exp(x[i - s])) for s = 1, 2, 4, ..., with the larger taken out of the sum"""
    return running(x, axis, _log_add_exp)


@decomposes("CumSum", "CumProd")
def cumulative_run_time_axis(x: Term, axis: Term, *, op_type: str, **options: Any) -> Term:
    """The result along every axis, and of those the one that is asked for"""
    require(axis.value is None and x.rank > 1, "its axis is known")
    y, axis = op[op_type](x, 0, **options), reshape(axis, [])
    for a in range(1, x.rank):
        y = op.Where((axis == a) | (axis == a - x.rank), op[op_type](x, a, **options), y)
    return y
