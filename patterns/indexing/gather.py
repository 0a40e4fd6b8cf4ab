"""Ops that read elements by index."""

from __future__ import annotations

import math

import numpy as np

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import FREE_ELEMENTS, Array, cast, is_float, require_finite, same_size
from onnx_rewrite.patterns.helpers.indices import (
    MOST_PIECES,
    column,
    coordinates,
    flat_index,
    flat_rows,
    from_front,
    joined,
    merged,
    positions,
    replaced,
    tuple_length,
)
from onnx_rewrite.patterns.helpers.shapes import (
    END,
    along,
    arange,
    is_static,
    move_axis,
    part,
    reshape,
    transpose,
)


@decomposes("GatherElements")
def gather_elements(x: Term, indices: Term, *, axis: int) -> Term:
    """Gather from the flattened tensor, at each element's row-major position."""
    return op.Gather(merged(x, x.rank), flat_index(coordinates(indices, axis, x.shape[axis]), x.shape))


@decomposes("GatherND")
def gather_nd(x: Term, indices: Term, *, batch_dims: int) -> Term:
    """Merge the batch axes and the indexed ones, and Gather at each tuple's row-major position."""
    depth = batch_dims + tuple_length(indices, x.rank - batch_dims)
    batch, indexed = x.shape[:batch_dims], x.shape[batch_dims:depth]
    places = [*(positions(indices.shape[:-1], axis) for axis in range(batch_dims)), flat_rows(indices, indexed)]
    return op.Gather(merged(x, depth), flat_index(places, [*batch, math.prod(indexed)]))


@decomposes("ReverseSequence")
def reverse_sequence(x: Term, lengths: Term, *, batch_axis: int, time_axis: int) -> Term:
    """Step t comes from step length - 1 - t where t < length, and else stays."""
    steps, lengths = positions(x.shape[:2], time_axis), along(lengths, batch_axis, 2)
    source = op.Where(steps < lengths, lengths - 1 - steps, steps)
    places = replaced([positions(x.shape[:2], batch_axis)] * 2, time_axis, source)
    return op.Gather(merged(x, 2), flat_index(places, x.shape[:2]))


@decomposes("Gather", same_op=True)
def gather_from_front(x: Term, indices: Term, *, axis: int) -> Term:
    """A negative index plus the size of the axis."""
    require(indices.constant and (indices.value < 0).any(), "it has no constant negative index")
    return op.Gather(x, from_front(indices, x.shape[axis]), axis=axis)


def _shaped(picked: Term, x: Term, indices: Term, axis: int) -> Term:
    """What was picked with the flattened indices, in the shape that Gather gives."""
    if indices.rank == 0:
        return op.Squeeze(picked, [axis])
    return picked if indices.rank == 1 else reshape(picked, replaced(x.shape, axis, *indices.shape))


@decomposes("Gather", same_op=True)
def gather_with_vector(x: Term, indices: Term, *, axis: int) -> Term:
    """Flatten the indices, and give the result their shape."""
    require(indices.rank != 1, "its indices are a vector already")
    return _shaped(op.Gather(x, op.Reshape(indices, [-1]), axis=axis), x, indices, axis)


@decomposes("Gather", same_op=True)
def gather_behind_batch(x: Term, indices: Term, *, axis: int) -> Term:
    """The first axis becomes the second, behind a batch of 1."""
    require(axis % x.rank == 0, "it is not along the first axis")
    return op.Squeeze(op.Gather(op.Unsqueeze(x, [0]), indices, axis=1), [0])


def _places(x: Term, indices: Term, axis: int) -> Array:
    """Constant indices as a vector, counted from the front where the size of the axis is known."""
    require(indices.constant, "its indices must be constant")
    size, places = x.shape[axis], indices.value.ravel().astype(np.int64)
    require(not is_static(size) or ((-size <= places) & (places < size)).all(), "an index is out of range")
    return places % size if is_static(size) and places.size else places


@decomposes("Gather")
def gather_by_slices(x: Term, indices: Term, *, axis: int) -> Term:
    """One slice for each run of consecutive indices, joined."""
    places = _places(x, indices, axis)
    starts = np.flatnonzero((places == 0) | (np.diff(places, prepend=places[:1]) != 1))
    require(len(starts) <= MOST_PIECES, f"its indices form more than {MOST_PIECES} runs")
    runs = [(int(run[0]), int(run[-1]) + 1 or END) for run in np.split(places, starts)[1:]] or [(0, 0)]
    pieces = {run: x if run[0] == 0 and same_size(run[1], x.shape[axis]) else part(x, axis, *run) for run in runs}
    return _shaped(joined([pieces[run] for run in runs], axis), x, indices, axis)


@decomposes("Gather")
def gather_by_strided_slice(x: Term, indices: Term, *, axis: int) -> Term:
    """Evenly spaced indices are one slice."""
    places = _places(x, indices, axis)
    steps = np.diff(places)
    require(steps.size and (steps == steps[0]).all(), "its indices have no common stride")
    first, last, step = int(places[0]), int(places[-1]), int(steps[0])
    require(step not in (0, 1) and min(first, last) >= 0, "its indices have no common stride")
    end = last + 1 if step > 0 else last - 1 if last else -END
    return _shaped(part(x, axis, first, end, step), x, indices, axis)


@decomposes("Gather")
def gather_by_gather_nd(x: Term, indices: Term, *, axis: int) -> Term:
    """With the axis in front, each index is a tuple of one."""
    picked = op.GatherND(move_axis(x, axis, 0), op.Unsqueeze(cast(indices, np.int64), [-1]))
    new, before = indices.rank, axis % x.rank
    return transpose(picked, [*range(new, new + before), *range(new), *range(new + before, picked.rank)])


@decomposes("Gather")
def gather_by_matmul(x: Term, indices: Term, *, axis: int) -> Term:
    """The product with one-hot rows, for finite data."""
    size = int(x.shape[axis])
    require(size <= FREE_ELEMENTS, f"its axis is longer than {FREE_ELEMENTS:,}")
    require(x.dtype != bool and not x.dtype.hasobject, "its elements are not numbers")
    if is_float(x.dtype):
        require_finite(x)
    places = op.Reshape(from_front(indices, size), [-1])
    if axis % x.rank == x.rank - 1:
        return _shaped(x @ cast(column(arange(size)) == places, x.dtype), x, indices, axis)
    picked = cast(column(places) == arange(size), x.dtype) @ move_axis(x, axis, -2)
    return _shaped(move_axis(picked, -2, axis), x, indices, axis)
