"""The rules of the `simplify` pass: ops that do nothing, and chains that one op can do."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_rewrite import Term, op, require, rewrites
from onnx_rewrite.dsl import cast, dtype_of, is_float
from onnx_rewrite.patterns.helpers.precision import holds_every
from onnx_rewrite.patterns.helpers.quantizing import is_all
from onnx_rewrite.patterns.helpers.shapes import (
    before_reshapes,
    ints,
    is_reshaping,
    keeps_order,
    move_axis,
    reshape_statically,
    same_shape,
    transpose,
)

#: The input that an op adds last.
_BIAS_AT = {"Add": 1, "Conv": 2, "InstanceNormalization": 2, "LayerNormalization": 2}


def _unchanged(x: Term, y: Term) -> Term:
    require(same_shape(x.shape, y.shape), "it changes the shape")
    return x


@rewrites(lambda x: op.Identity(x))
def idle_identity(x: Term) -> Term:
    """x"""
    return x


@rewrites(lambda x, ratio=None, training=None, **rest: op.Dropout(x, ratio, training, **rest))
def idle_dropout(x: Term, training: Term | None = None, **_: Any) -> Term:
    """x, outside training"""
    require(training is None or (training.value is not None and not training.value.any()), "it may be training")
    return x


@rewrites(lambda x, to: op.Cast(x, to=to))
def idle_cast(x: Term, to: int) -> Term:
    """x, where it has the dtype already"""
    require(x.dtype == dtype_of(to), "it changes the dtype")
    return x


def _ends_with_bias(x: Term) -> bool:
    """Whether the last step to x adds a constant that is nowhere -0. Only -0 + -0 is -0."""
    call = before_reshapes(x).producer
    bias = call.input(_BIAS_AT[call.op]) if call is not None and call.op in _BIAS_AT else None
    return bias is not None and bias.constant and not np.signbit(bias.value[bias.value == 0]).any()


@rewrites(lambda x: x + 0, examples=[lambda x: x + 0, lambda x, bias: op.Flatten(x + bias) + 0])
def idle_addition(x: Term) -> Term:
    """x + 0 = x, where x is not -0: the sum would be 0, and a division tells the two apart"""
    require(not is_float(x.dtype) or _ends_with_bias(x) or x.facts.nonzero, "it may turn -0 into 0")
    return x


@rewrites(lambda x: x * 1)
def idle_product(x: Term) -> Term:
    """x · 1 = x"""
    return x


@rewrites(lambda x: x**1)
def idle_power(x: Term) -> Term:
    """x¹ = x"""
    return x


@rewrites(lambda x, truth: x & truth)
def idle_conjunction(x: Term, truth: Term) -> Term:
    """x and true = x"""
    require(is_all(truth, 1), "neither operand is always true")
    return _unchanged(x, x & truth)


@rewrites(lambda condition, a, b: op.Where(condition, a, b), examples=[lambda x: op.Where([False], op.Cos(x), x)])
def idle_where(condition: Term, a: Term, b: Term) -> Term:
    """a or b, where the condition is the same throughout"""
    require(is_all(condition, 0) or is_all(condition, 1), "its condition may vary")
    return _unchanged(a if condition.value.all() else b, op.Where(condition, a, b))


@rewrites(lambda x, zeros, axis: op.Softmax(x + zeros, axis=axis))
def mask_of_zeros(x: Term, zeros: Term, axis: int) -> Term:
    """Softmax(x), where a constant mask hides nothing"""
    require(zeros.constant and is_all(zeros, 0), "its mask is not all 0")
    return op.Softmax(_unchanged(x, x + zeros), axis=axis)


@rewrites(lambda x, shape: op.Expand(x, shape))
def idle_expand(x: Term, shape: Term) -> Term:
    """x, where it has the shape already"""
    return _unchanged(x, op.Expand(x, shape))


@rewrites(lambda x, starts, ends, axes=None, steps=None: op.Slice(x, starts, ends, axes, steps))
def idle_slice(x: Term, starts: Term, ends: Term, axes: Term | None = None, steps: Term | None = None) -> Term:
    """x, where the slice takes all of it in order"""
    require(steps is None or (steps.value is not None and (steps.value > 0).all()), "it may go backwards")
    return _unchanged(x, op.Slice(x, starts, ends, axes, steps))


def _sliced_twice(x, starts, ends, axes, first, last, others, steps=None, strides=None):  # type: ignore[no-untyped-def]
    return op.Slice(op.Slice(x, starts, ends, axes, steps), first, last, others, strides)


@rewrites(_sliced_twice, examples=[lambda x: op.Slice(op.Slice(x, [1], [9], [0]), [-1], [0], [-1], [-2])])
def slice_chain(
    x: Term, starts: Term, ends: Term, axes: Term, first: Term, last: Term, others: Term,
    steps: Term | None = None, strides: Term | None = None,
) -> Term:  # fmt: skip
    """One Slice for two along different axes."""
    along = [axis % x.rank for each in (axes, others) for axis in ints(each, "axes")]
    require(len(set(along)) == len(along), "both slice the same axis")
    inner, outer = (
        [1] * len(ints(a, "axes")) if s is None else ints(s, "steps") for s, a in [(steps, axes), (strides, others)]
    )
    begin, end = (ints(a, "bounds") + ints(b, "bounds") for a, b in [(starts, first), (ends, last)])
    return op.Slice(x, begin, end, along, inner + outer if set(inner + outer) != {1} else None)


@rewrites(lambda x, pads, value=None, axes=None, **rest: op.Pad(x, pads, value, axes, **rest))
def idle_pad(x: Term, pads: Term, **_: Any) -> Term:
    """x, where all pads are 0"""
    require(pads.value is not None and not pads.value.any(), "it may pad")
    return x


@rewrites(lambda x, axis: op.Concat(x, axis=axis))
def idle_concat(x: Term) -> Term:
    """x, where it is the only part"""
    return x


@rewrites(lambda x, perm: op.Transpose(x, perm=perm))
def idle_transpose(x: Term, perm: list[int] | None) -> Term:
    """x, where no axis moves"""
    require(x.rank < 2 if perm is None else perm == sorted(perm), "it moves axes")
    return x


@rewrites(lambda x, first, second: op.Transpose(op.Transpose(x, perm=first), perm=second))
def transpose_chain(x: Term, first: list[int] | None, second: list[int] | None) -> Term:
    """One Transpose, by the composed order."""
    backwards = list(range(x.rank))[::-1]
    return transpose(x, [(first or backwards)[axis] for axis in second or backwards])


@rewrites(
    lambda x, perm: op.Transpose(x, perm=perm), examples=[lambda x, perm: op.Transpose(op.Unsqueeze(x, [0]), perm=perm)]
)
def transpose_after_reshape(x: Term, perm: list[int] | None) -> Term:
    """One Reshape, where the Transpose moves only axes of length 1."""
    require(is_reshaping(x) and keeps_order(x, perm), "it reorders elements, or follows no reshape")
    return reshape_statically(before_reshapes(x), op.Transpose(x, perm=perm).shape)


@rewrites(lambda x, perm, shape: op.Reshape(op.Transpose(x, perm=perm), shape))
def transpose_before_reshape(x: Term, perm: list[int] | None, shape: Term) -> Term:
    """The same in the other order."""
    require(keeps_order(x, perm), "it reorders elements")
    return reshape_statically(x, op.Reshape(op.Transpose(x, perm=perm), shape).shape)


def _stacked(x: Term, merged: Any, shape: Any) -> Term:
    return op.Reshape(op.Transpose(op.Reshape(x, merged), perm=[0, 2, 1]), shape)


@rewrites(
    _stacked,
    examples=[
        lambda x: _stacked(op.Reshape(op.Tile(op.Reshape(x, [-1]), [6]), [-1, 1, 2, 3]), [-1, 2, 3], [-1, 1, 3, 2])
    ],
)
def transpose_of_stack(x: Term, merged: Term, shape: Term) -> Term:
    """One Transpose after at most one Reshape, where the last Reshape changes only the leading axes."""
    matrices, result = op.Reshape(x, merged).shape[-2:], _stacked(x, merged, shape).shape
    require(same_shape(result[-2:], matrices[::-1]), "its matrices change")
    return move_axis(reshape_statically(x, [*result[:-2], *matrices]), -1, -2)


@rewrites(lambda x, first, second: op.Cast(op.Cast(x, to=first), to=second))
def cast_chain(x: Term, first: int, second: int) -> Term:
    """One Cast, where the first loses nothing."""
    require(holds_every(dtype_of(first), x.dtype), "the first Cast may change a value")
    require(holds_every(dtype_of(second), x.dtype) or dtype_of(first).kind == x.dtype.kind, "the second may differ")
    return cast(x, dtype_of(second))


@rewrites(lambda x: op.Neg(op.Neg(x)))
def double_negation(x: Term) -> Term:
    """-(-x) = x"""
    return x


@rewrites(lambda x: op.Not(op.Not(x)))
def double_not(x: Term) -> Term:
    """not not x = x"""
    return x


def _one_reshape(x: Term, y: Term, is_constant: bool = True) -> Term:
    require(is_reshaping(x) or same_shape(x.shape, y.shape) or not is_constant, "it is the only one of its chain")
    return reshape_statically(before_reshapes(x), y.shape)


@rewrites(lambda x, shape, allowzero: op.Reshape(x, shape, allowzero=allowzero))
def reshape_chain(x: Term, shape: Term, allowzero: int) -> Term:
    """One Reshape with a constant shape, or none, for a chain that ends in a Reshape."""
    return _one_reshape(x, op.Reshape(x, shape, allowzero=allowzero), shape.constant)


@rewrites(lambda x, axis: op.Flatten(x, axis=axis))
def flatten_chain(x: Term, axis: int) -> Term:
    """One Reshape, or none, for a chain that ends in a Flatten."""
    return _one_reshape(x, op.Flatten(x, axis=axis))


@rewrites(lambda x, axes=None: op.Squeeze(x, axes))
def squeeze_chain(x: Term, axes: Term | None = None) -> Term:
    """One Reshape, or none, for a chain that ends in a Squeeze."""
    return _one_reshape(x, op.Squeeze(x, axes))


@rewrites(lambda x, axes: op.Unsqueeze(x, axes))
def unsqueeze_chain(x: Term, axes: Term) -> Term:
    """One Reshape, or none, for a chain that ends in an Unsqueeze."""
    return _one_reshape(x, op.Unsqueeze(x, axes))


#: The rules that turn two nodes in a row into one or none, exactly. By default, they run on the nodes that routes made.
PAIRS = (
    *(double_negation, double_not, transpose_chain, cast_chain),
    *(reshape_chain, flatten_chain, squeeze_chain, unsqueeze_chain),
)
