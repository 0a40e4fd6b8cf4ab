"""Max, Min, Clip, Abs and Sign, in terms of each other."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require, widened
from onnx_rewrite.dsl import (
    computed_in,
    constant,
    is_float,
    is_integer,
    require_finite,
    require_no_nan,
    require_unquantized,
    require_within,
)
from onnx_rewrite.patterns.helpers.elementwise import always, constant_scalar, for_floats, in_16_bits, limits, nan_in
from onnx_rewrite.patterns.helpers.shapes import is_static, reshape, same_shape


def _bound(x: Term, y: Term) -> tuple[Term, Any]:
    """Two operands as a tensor and a single constant that leaves its shape alone."""
    x, y = (y, x) if x.constant and not y.constant else (x, y)
    number = constant_scalar(y, "second operand")
    require(y.type.count == 1 and (y.rank == 0 or y.rank <= x.rank), "its second operand must be one constant")
    return x, number


@decomposes("Max", "Min", "Sum")
def in_pairs(*xs: Term, op_type: str) -> Term:
    """f(f(x₁, x₂), x₃)..."""
    require(len(xs) != 2, "it has two inputs already")
    return functools.reduce(op[op_type], xs)


@decomposes("Max", "Min")
def extremum_by_where(*xs: Term, op_type: str) -> Term:
    """b where it is beyond a or is NaN, else a"""

    def pick(a: Term, b: Term) -> Term:
        a, b = (b, a) if a.constant else (a, b)
        return op.Where(functools.reduce(operator.or_, nan_in(b), a < b if op_type == "Max" else b < a), b, a)

    return functools.reduce(pick, xs)


@decomposes("Max", "Min")
def extremum_by_negation(*xs: Term, op_type: str) -> Term:
    """min(a, b) = -max(-a, -b), and the other way round"""
    for_floats(xs[0])
    return -(op.Min if op_type == "Max" else op.Max)(*(-x for x in xs))


@decomposes("Max", "Min")
def extremum_by_clip(a: Term, b: Term, *, op_type: str) -> Term:
    """clip(a, b, ∞) or clip(a, -∞, b)"""
    x, bound = _bound(a, b)
    low, high = (-math.inf, math.inf) if is_float(x.dtype) else (limits(x.dtype).min, limits(x.dtype).max)
    return op.Clip(x, bound, high) if op_type == "Max" else op.Clip(x, low, bound)


@decomposes("Max")
def max_with_zero(a: Term, b: Term) -> Term:
    """max(a, 0) = relu(a)"""
    x, bound = _bound(a, b)
    require(bound == 0, "its second operand must be 0")
    return op.Relu(x)


@decomposes("Max")
def max_by_reduce(a: Term, b: Term) -> Term:
    """The maximum down the columns of a matrix whose two rows are a and b, where neither is NaN"""
    for_floats(a)
    require(same_shape(a.shape, b.shape), "its inputs must have one shape")
    require_no_nan(a, b)
    rows = op.Concat(*(reshape(x, [1, math.prod(x.shape)]) for x in (a, b)), axis=0)
    return reshape(op.ReduceMax(rows, [0]), a.shape)


@decomposes("Max", error=1e-5)
def bound_by_relu(a: Term, b: Term) -> Term:
    """relu(a - b) + b, for a small constant b"""
    for_floats(a)
    x, bound = _bound(a, b)
    # A tiny bound guards a division or a logarithm. It survives, since it is added last.
    require(abs(bound) <= (4e-6 if in_16_bits(x) else 128), "it would round too much")
    return op.Relu(x - bound) + bound


def _small(x: Term) -> float:
    """How large a number may be subtracted and added again, within the error of `max_by_relu`."""
    return 1 if in_16_bits(x) else 1000


@decomposes("Max", error=2e-4)
@widened.for_accuracy
def max_by_relu(a: Term, b: Term) -> Term:
    """relu(a - b) + b, where b is too small to round it away"""
    for_floats(a)
    require(not in_16_bits(a), "16 bits would round it more")
    require_within(b, -_small(b), _small(b))
    return op.Relu(a - b) + b


@decomposes("Max", error=2e-3)
def max_by_relu_in_float16(a: Term, b: Term) -> Term:
    """The same where the difference and the sum are both rounded to float16"""
    require(computed_in(a.dtype) == np.float16, "it is for float16")
    require_within(b, -_small(b), _small(b))
    return op.Relu(a - b) + b


@decomposes("Max")
def max_by_sign(a: Term, b: Term) -> Term:
    """m · a + (1 - m) · b with m = relu(sign(a - b)), for finite inputs on targets that cannot compare"""
    for_floats(a)
    require(not b.facts.within(-_small(b), _small(b)), "there is a shorter route")
    require_finite(a, b)
    first = op.Relu(op.Sign(a - b))
    return first * a + (1 - first) * b


@decomposes("Max", "Min", same_op=True)
def extremum_of_equal_shapes(a: Term, b: Term, *, op_type: str) -> Term:
    """f(a, b), with both broadcast beforehand"""
    require(not same_shape(a.shape, b.shape), "its inputs have one shape already")
    shape = op[op_type](a, b).shape
    require(is_static(*shape), "its shape must be static")

    def spread(x: Term) -> Term:
        return x if same_shape(x.shape, shape) else x * op.Expand(constant(1, x.dtype), list(shape))

    return op[op_type](spread(a), spread(b))


@decomposes("Clip")
def clip(x: Term, low: Term | None = None, high: Term | None = None) -> Term:
    """min(max(x, low), high)"""
    if low is not None and not always(low, np.isneginf):
        # Runtimes fold a Relu into the layer before it.
        x = op.Relu(x) if is_float(x.dtype) and always(low, lambda v: v == 0) else op.Max(x, reshape(low, []))
    return x if high is None or always(high, np.isposinf) else op.Min(x, reshape(high, []))


@decomposes("Abs")
def abs_by_max(x: Term) -> Term:
    """max(x, -x)"""
    return x if x.dtype.kind == "u" else op.Max(x, -x)


@decomposes("Abs")
def abs_by_leaky_relu(x: Term) -> Term:
    """leaky_relu(x, -1)"""
    return op.LeakyRelu(x, alpha=-1)


@decomposes("Abs")
def abs_by_relu(x: Term) -> Term:
    """relu(x) + relu(-x)"""
    for_floats(x)
    return op.Relu(x) + op.Relu(-x)


@decomposes("Sign")
def sign(x: Term) -> Term:
    """1 where x > 0, -1 where x < 0, else x"""
    return op.Where(x > 0, 1, x if x.dtype.kind == "u" else op.Where(x < 0, -1, x))


@decomposes("Sign")
def sign_by_clip(x: Term) -> Term:
    """clip(x, -1, 1), after scaling even the least float up to 1"""
    if is_integer(x.dtype):
        return op.Min(x, 1) if x.dtype.kind == "u" else op.Clip(x, -1, 1)
    require_unquantized()
    scale = 2.0 ** (limits(computed_in(x.dtype)).maxexp * 3 // 4 + 1)
    # The inner Clip keeps a compiler from merging the two factors into an infinite one.
    return op.Clip(op.Clip(x * scale, -1, 1) * scale, -1, 1)
