"""How the Reshapes and Casts around a refused rank or dtype cancel. With `simplifications`, these run only there."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_rewrite import Term, op, require, rewrites
from onnx_rewrite.dsl import (
    INT64,
    as_term,
    cast,
    dims_in,
    dtype_of,
    has_float32,
    require_exact,
    require_no_nan,
    require_unquantized,
    same_size,
)
from onnx_rewrite.patterns.helpers.precision import holds_every
from onnx_rewrite.patterns.helpers.shapes import is_static


@rewrites(lambda x, first, second: op.Cast(op.Cast(x, to=first), to=second))
def casts_through_integers(x: Term, first: int, second: int) -> Term:
    """One Cast, after dropping the fraction where there may be one. No value may wrap round on the way."""
    middle, last = dtype_of(first), dtype_of(second)
    require(middle.kind in "iu" and x.dtype.kind in "iuf" and last.kind in "biuf", "it does not pass through integers")
    if x.dtype.kind != "f":
        require_exact(x, middle)
    elif last.kind in "iu" and not holds_every(last, middle):  # a float out of range has no defined Cast
        require_exact(x, last)
    if x.dtype.kind != "f" or last.kind in "iu" or x.facts.whole:
        return cast(x, last)
    require_unquantized()
    return cast(op.Floor(op.Relu(x)) - op.Floor(op.Relu(-x)), last)


@rewrites(lambda x, low: op.Max(op.Floor(x), low), examples=[lambda x: op.Max(op.Floor(x + 2**23), 2**23)])
def floor_below_bound(x: Term, low: Term) -> Term:
    """max(x, low) alone, where low is so large that float32 has no fractions above it."""
    require(x.dtype == np.float32 and has_float32() and low.facts.low >= 2**23, "the bound is too low")
    return op.Max(x, low)


@rewrites(lambda x, a, b: x - a - b)
def offsets_together(x: Term, a: Term, b: Term) -> Term:
    """x - (a + b), for whole numbers that no step rounds."""
    require(a.constant and b.constant, "it is for constant offsets")
    steps = x, a, b, x - a, a + b, x - (a + b)
    require(all(step.facts.whole for step in steps), "it is for whole numbers")
    for step in steps:
        require_exact(step, x.dtype)
    return x - (a + b)


@rewrites(lambda x, to: op.Cast(op.Cast(x, to=bool), to=to))
def casts_through_bool(x: Term, to: int) -> Term:
    """x where it is 0 or 1 already, else |sign(x)|, where x is not NaN."""
    require(x.dtype.kind in "if" and dtype_of(to).kind in "iuf", "it does not pass from numbers to numbers")
    require_no_nan(x)
    if x.facts.whole and x.facts.within(0, 1):
        return cast(x, dtype_of(to))
    if x.dtype.kind == "i" and dtype_of(to).kind == "f":  # rounding keeps an integer's sign, however large it is
        x = cast(x, dtype_of(to))
    return cast(op.Abs(op.Sign(x)), dtype_of(to))


@rewrites(lambda x: op.Cast(op.Cast(x, to=np.float32), to=np.float16))
def integers_to_float16(x: Term) -> Term:
    """One Cast, since float32 rounds only those integers that are infinite in float16."""
    require(x.dtype.kind in "iu", "it is not from integers")
    return cast(x, np.float16)


@rewrites(lambda x, to, **rest: op.Shape(op.Cast(x, to=to), **rest))
def shape_before_cast(x: Term, to: int, **rest: Any) -> Term:
    """The shape of x."""
    return op.Shape(x, **rest)


def _dimension_after(x: Term, shape: Term, allowzero: int, axis: int) -> Any:
    """A dimension of Reshape(x, shape), from where the Reshape takes it, so that the Reshape need not be computed."""
    dims = op.Reshape(x, shape, allowzero=allowzero).shape
    if is_static(dims[axis]):
        return dims[axis]
    if twins := [dim for dim in x.shape if same_size(dim, dims[axis])]:
        return twins[0]
    if allowzero and same_size(dims_in(shape, "dimensions", signed=True)[axis], dims[axis]):
        return op.Gather(shape, [axis])
    fixed = math.prod(dim for dim in dims if is_static(dim))
    require(fixed and sum(not is_static(dim) for dim in dims) == 1, "a dimension cannot be traced")
    return math.prod(x.shape) // fixed


@rewrites(
    lambda x, shape, allowzero, start, end: op.Shape(op.Reshape(x, shape, allowzero=allowzero), start=start, end=end)
)
def shape_before_reshape(x: Term, shape: Term, allowzero: int, start: int, end: int | None) -> Any:
    """Each dimension from where the Reshape takes it."""
    axes = range(op.Reshape(x, shape, allowzero=allowzero).rank)[start:end]
    return as_term([_dimension_after(x, shape, allowzero, axis) for axis in axes], INT64)


@rewrites(
    lambda x, first, second, allowzero: op.Reshape(op.Reshape(x, first, allowzero=allowzero), second, allowzero=1)
)
def reshape_once(x: Term, second: Term) -> Term:
    """The second Reshape alone, since it copies no dimension from the first."""
    return op.Reshape(x, second, allowzero=1)


def _reshaped_twice(x: Term, first: Term, second: Term, allowzero: int) -> Term:
    return op.Reshape(op.Reshape(x, first, allowzero=allowzero), second)


@rewrites(_reshaped_twice)
def reshape_once_copying(x: Term, first: Term, second: Term, allowzero: int) -> Term:
    """The second Reshape alone, with the dimensions that it would copy from the first spelt out."""
    between = op.Reshape(x, first, allowzero=allowzero).shape

    def meant(axis: int, size: Any) -> Any:
        if is_static(size):
            return size or _dimension_after(x, first, allowzero, axis)
        asked = op.Gather(second, [axis])
        if axis >= len(between) or same_size(size, between[axis]):
            return asked
        is_zero = 1 - cast(cast(asked, bool), INT64)
        return asked + is_zero * _dimension_after(x, first, allowzero, axis)

    sizes = dims_in(second, "dimensions", signed=True)
    return op.Reshape(x, [meant(axis, size) for axis, size in enumerate(sizes)], allowzero=1)


#: These tidy up between a lowered QuantizeLinear and the lowered DequantizeLinear that reads it.
CODES_IN_FLOATS = floor_below_bound, casts_through_integers, offsets_together
