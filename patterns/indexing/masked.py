"""NonZero, and boolean indexing whose result has a fixed shape although the number of selected elements varies."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_rewrite import Rule, Term, decomposes, op, require, rewrites
from onnx_rewrite.dsl import FLOAT32, INT64, NotApplicable, as_term, cast, constant, is_float, is_half, same_size
from onnx_rewrite.patterns.helpers.float16 import require_fits
from onnx_rewrite.patterns.helpers.indices import column, merged, padded, replaced, tuple_length
from onnx_rewrite.patterns.helpers.reducing import lowest, mirrored
from onnx_rewrite.patterns.helpers.shapes import arange, part, reduced_axes, reshape
from onnx_rewrite.patterns.indexing._padded import (
    Padded,
    Padding,
    Selection,
    covers,
    every_position,
    is_in_order,
    reshaped,
    rows_of,
)


@decomposes("NonZero")
def constant_non_zero(x: Term) -> Term:
    """The positions in a constant, found now"""
    require(x.constant and x.rank > 0 and not x.dtype.hasobject, "the size of its result depends on the data")
    return constant(np.nonzero(x.value), INT64)


@decomposes("NonZero")
def non_zero_by_range(x: Term) -> Term:
    """Every position, where no element can be zero"""
    require(not x.dtype.hasobject and x.facts.nonzero, "the size of its result depends on the data")
    return every_position(x)


def _selected(padding: Padding, x: Term) -> Padded:
    if (found := padding.of(x)) is None:
        raise NotApplicable("its input follows from no NonZero")
    return found


def _where(mask: Term) -> Term:
    return op.Transpose(op.NonZero(mask), perm=[1, 0])


def _count(mask: Term) -> Term:
    return op.ReduceSum(op.Cast(op.Reshape(mask, [-1]), to=INT64))


def _positives(x: Term) -> Term:
    return op.GatherND(x, _where(x > 0))


def _rows(x: Term) -> Term:
    """The rows that start with a positive number."""
    return op.Squeeze(_where(op.Gather(op.Flatten(x), 0, axis=1) > 0), [1])


def _first(values: Term, at: Term) -> Term:
    return op.Slice(op.Reshape(values, [-1]), [0], op.Shape(at, end=1), [0])


def _examples(*formulas: Callable[[Term], Term]) -> list[Callable[[Term], Term]]:
    """Behind an Identity, x is drawn as the data that is indexed, and not in the dtype of the indices."""

    def example(formula: Callable[[Term], Term]) -> Callable[[Term], Term]:
        return lambda x: formula(op.Identity(x))

    return list(map(example, formulas))


_WRITES = _examples(
    lambda x: op.ScatterND(x, at := _where(x < 0), op.GatherND(x, at) * 2),
    lambda x: op.ScatterND(x, _where(mask := x > 0), op.Expand(op.ReduceMax(x, keepdims=0), _count(mask))),
    lambda x: op.ScatterND(x, at := _where(x > 0), _first(6 / _positives(x), at)),
    lambda x: op.ScatterND(x, at := _where(x > 0), _first(x, at)),
    lambda x: op.ScatterND(x, at := _where(x > 1), _first(_positives(x), at)),
    lambda x: op.ScatterND(x, op.Unsqueeze(-1 - (at := _rows(x)), [1]), abs(op.Gather(x, at))),
)


def _aligned(padding: Padding, updates: Term, at: Padded) -> Term:
    """The updates with one for each position of `at`, whether or not it is selected."""
    call = updates.producer
    if call and call.op == "Slice" and updates.rank == 1 and call.input(1).constant and not call.input(1).value.any():
        # As many as are needed. If there were any other number, the ScatterND would fail.
        is_in_a_row = call.input(4) is None or (call.input(4).constant and (call.input(4).value == 1).all())
        updates = call.input(0) if is_in_a_row else updates
    source = padding.of(updates)
    require(not source or source.axis == at.axis, "its updates are selected along another axis")
    if source and source.selection.equals(at.selection):
        return source.full
    places = _ranks(at.selection)
    if source:  # from the rank among the selected to the position, both counted from 1
        length = source.selection.length
        slots = op.Expand(constant(0, INT64), [length + 1])
        places = op.Gather(op.ScatterND(slots, column(_ranks(source.selection)), arange(length) + 1), places)
    return op.Gather(padded(source.full if source else updates, {at.axis: (1, 0)}), places, axis=at.axis)


def _ranks(selection: Selection) -> Term:
    """1, 2, 3 ... for the selected positions, and 0 for the others."""
    ones = cast(selection.kept, INT64)
    return op.CumSum(ones, 0) * ones


@rewrites(lambda x, indices, updates: op.ScatterND(x, indices, updates), examples=_WRITES)
def masked_write(x: Term, indices: Term, updates: Term) -> Term:
    """x[mask] = f(y[mask]) is Where(mask, f(y), x). Other updates find their places by a running count of the mask."""
    padding = Padding()
    at = rows_of(x, _selected(padding, indices))
    values, depth = _aligned(padding, updates, at), tuple_length(indices, x.rank)
    size, rest = math.prod(x.shape[:depth]), x.shape[depth:]
    if covers(indices, x) or is_in_order(at.full, size):
        kept = at.kept if at.full.rank == 1 else op.Expand(at.kept, list(at.full.shape))
        return op.Where(reshaped(kept, [*x.shape[:depth], *[1] * len(rest)]), reshaped(values, x.shape), x)
    # What is not selected goes to one more row, which is then cut off.
    rows = op.Unsqueeze(op.Where(at.kept, at.full, size), [-1])
    return reshape(part(op.ScatterND(padded(merged(x, depth), {0: (0, 1)}), rows, values), 0, 0, size), x.shape)


def _masked_reduction(name: str) -> Callable[[Callable[..., Term]], Rule]:
    reduce = getattr(op, name)
    examples = _examples(
        lambda x: reduce(_positives(x), keepdims=0),
        lambda x: reduce(op.Transpose(op.Gather(x, _rows(x))) - 1, [-1]),
        lambda x: reduce(op.Compress(x, [False, True], axis=0), [0]),
        lambda x: reduce(op.Compress(op.Reshape(x, [-1]), [True, False, True]), keepdims=0),
    )
    return rewrites(lambda x, keepdims, axes=None: reduce(x, axes, keepdims=keepdims), examples=examples)


def _reduced(x: Term, axes: Term | None) -> Padded:
    found = _selected(Padding(), x)
    require(found.axis in reduced_axes(x, axes), "it keeps the selected elements apart")
    return found


@_masked_reduction("ReduceSum")
def masked_sum(x: Term, keepdims: int, axes: Term | None = None) -> Term:
    """The sum of x[mask] is that of Where(mask, x, 0)"""
    return op.ReduceSum(_reduced(x, axes).filled(0), axes, keepdims=keepdims)


@_masked_reduction("ReduceMean")
def masked_mean(x: Term, keepdims: int, axes: Term | None = None) -> Term:
    """The sum of Where(mask, x, 0) over the number of its selected elements, or 0 if there are none"""
    require(is_float(x.dtype), "it is for floats")
    found, dtype = _reduced(x, axes), FLOAT32 if is_half(x) else x.dtype
    others = math.prod(found.full.shape[axis] for axis in reduced_axes(x, axes) if axis != found.axis)
    total = op.ReduceSum(cast(found.filled(0), dtype), axes, keepdims=keepdims)
    count = op.ReduceSum(cast(found.selection.kept, dtype), keepdims=0)
    count = count if same_size(others, 1) else count * op.Cast(others, to=dtype)
    require_fits(total, count)
    return cast(total / op.Max(count, 1), x.dtype)


@_masked_reduction("ReduceMax")
def masked_max(x: Term, keepdims: int, axes: Term | None = None) -> Term:
    """The maximum of x[mask] is that of Where(mask, x, -∞)"""
    return op.ReduceMax(_reduced(x, axes).filled(lowest(x)), axes, keepdims=keepdims)


@_masked_reduction("ReduceMin")
def masked_min(x: Term, keepdims: int, axes: Term | None = None) -> Term:
    """The minimum of x[mask] is that of Where(mask, x, ∞)"""
    return op.ReduceMin(_reduced(x, axes).filled(mirrored(lowest(x))), axes, keepdims=keepdims)


@rewrites(
    lambda x, **rest: op.Shape(x, **rest),
    examples=_examples(lambda x: op.Shape(op.NonZero(x)), lambda x: op.Shape(op.Gather(x, _rows(x)), end=1)),
)
def masked_count(x: Term, start: int = 0, end: int | None = None) -> Term:
    """The length of x[mask] is the sum of the mask"""
    found = _selected(Padding(), x)
    sizes = replaced([[size] for size in found.full.shape], found.axis, op.Unsqueeze(found.selection.size, [0]))
    require(sizes[start:end], "it gives no size")
    return op.Concat(*(as_term(size, INT64) for size in sizes[start:end]), axis=0)
