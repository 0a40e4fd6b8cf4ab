"""Ops that write elements by index. Most routes see the data as a table, and each update as one of its rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.analysis.folding import FREE_ELEMENTS
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.patterns._indices import coordinates, flat_index, flat_rows, merged, positions, sorting
from onnx_rewrite.patterns._precision import cast, widened
from onnx_rewrite.patterns._shapes import along, arange, is_static, part, reshape

#: Comparing every row with every update may make a tensor of this many elements.
_MOST_PAIRS = 1 << 24
_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@decomposes("ScatterElements")
def scatter_elements(x: Term, indices: Term, updates: Term, *, axis: int, reduction: str) -> Term:
    """ScatterND into the flattened tensor, at each element's row-major position."""
    places = op.Reshape(flat_index(coordinates(indices, axis, x.shape[axis]), x.shape), [-1, 1])
    return reshape(op.ScatterND(merged(x, x.rank), places, merged(updates, x.rank), reduction=reduction), x.shape)


@decomposes("TensorScatter")
def tensor_scatter(cache: Term, update: Term, starts: Term | None = None, *, axis: int, mode: str) -> Term:
    """Step s of a sample is written at its start + s, modulo the cache's length if circular."""
    depth = axis % cache.rank + 1
    *places, steps = (positions(update.shape[:depth], other) for other in range(depth))
    steps = steps if starts is None else steps + along(starts, 0, depth)
    steps = op.Mod(steps, cache.shape[axis]) if mode == "circular" else steps
    rows = op.Reshape(flat_index([*places, steps], cache.shape[:depth]), [-1, 1])
    return reshape(op.ScatterND(merged(cache, depth), rows, merged(update, depth)), cache.shape)


def _on_rows(x: Term, indices: Term, updates: Term, write: Callable[[Term, Term, Term], Term]) -> Term:
    """Apply `write` to the data as a matrix, the vector of the rows that are written, and the matrix of updates."""
    depth, count = int(indices.shape[-1]), math.prod(indices.shape[:-1])
    require(depth, "its index tuples are empty")
    if is_static(count) and not count:
        return x
    width = math.prod(x.shape[depth:])
    table, rows = reshape(x, [math.prod(x.shape[:depth]), width]), reshape(flat_rows(indices, x.shape[:depth]), [count])
    return reshape(write(table, rows, reshape(updates, [count, width])), x.shape)


def _column(vector: Term) -> Term:
    return op.Reshape(vector, [-1, 1])


def _combination(x: Term, reduction: str) -> Any:
    require(reduction in _COMBINE, f"its reduction is {reduction}")
    require(x.dtype != bool, "it combines truth values")
    return op[_COMBINE[reduction]]


def _hits(table: Term, rows: Term, width: Any = 1) -> Term:
    """For each row of the table and each update, whether the one is written by the other."""
    pairs = int(table.shape[0] * rows.shape[0] * width)
    require(pairs <= _MOST_PAIRS, f"comparing each row with each update takes more than {_MOST_PAIRS:,} elements")
    hits: Term = _column(arange(table.shape[0])) == rows
    return hits


@decomposes("ScatterND")
def scatter_nd_with_int64(x: Term, indices: Term, updates: Term, *, reduction: str) -> Term:
    """The same, with indices in int64."""
    require(indices.dtype != np.int64, "its indices are int64 already")
    return op.ScatterND(x, cast(indices, np.int64), updates, reduction=reduction)


@decomposes("ScatterND")
def scatter_nd_by_elements(x: Term, indices: Term, updates: Term, *, reduction: str) -> Term:
    """ScatterElements, with a row's index repeated for each of its elements."""

    def write(table: Term, rows: Term, new: Term) -> Term:
        return op.ScatterElements(table, op.Expand(_column(rows), [1, new.shape[1]]), new, reduction=reduction)

    require(reduction != "mean", "its reduction is mean")
    return _on_rows(x, indices, updates, write)


@decomposes("ScatterND")
def scatter_nd_by_gather(x: Term, indices: Term, updates: Term) -> Term:
    """Join the data and the updates, and Gather each row from the one or the other."""

    def write(table: Term, rows: Term, new: Term) -> Term:
        size, count = int(table.shape[0]), int(rows.shape[0])
        if rows.constant and size <= max(FREE_ELEMENTS, 8 * count):
            source: Any = np.arange(size)
            require(((rows.value >= 0) & (rows.value < size)).all(), "an index is out of range")
            source[rows.value] = size + np.arange(count)
        else:
            last = op.ReduceMax(cast(_hits(table, rows), np.float32) * np.arange(1, count + 1), [1], keepdims=0)
            source = op.Where(op.Less(0, last), cast(last, np.int64) + (size - 1), arange(size))
        return op.Gather(op.Concat(table, new, axis=0), source)

    return _on_rows(x, indices, updates, write)


@decomposes("ScatterND")
def scatter_nd_by_loop(x: Term, indices: Term, updates: Term) -> Term:
    """One update after another replaces its row."""

    def write(table: Term, rows: Term, new: Term) -> Term:
        every = _column(arange(table.shape[0]))

        def step(i: Term, going: Term, current: Term) -> tuple[Term, ...]:
            return going, op.Where(every == op.Gather(rows, i), op.Gather(new, i), current)

        return op.Loop(rows.shape[0], None, table, body=step)

    require(not is_static(*x.shape, *indices.shape), "its shapes are static")
    return _on_rows(x, indices, updates, write)


@decomposes("ScatterND")
def scatter_nd_of_distinct_rows(x: Term, indices: Term, updates: Term, *, reduction: str) -> Term:
    """Where no index repeats: read the rows, combine them with the updates, and write them back."""
    combine = _combination(x, reduction)

    def write(table: Term, rows: Term, new: Term) -> Term:
        require(rows.constant and np.unique(rows.value).size == rows.value.size, "its indices may repeat")
        return op.ScatterND(table, _column(rows), combine(op.Gather(table, rows), new))

    return _on_rows(x, indices, updates, write)


@decomposes("ScatterND")
@widened
def scatter_nd_by_reduction(x: Term, indices: Term, updates: Term, *, reduction: str) -> Term:
    """Each row is combined with the reduction of all updates, where those for other rows are made neutral."""
    combine = _combination(x, reduction)
    reduce = {"add": op.ReduceSum, "mul": op.ReduceProd, "max": op.ReduceMax, "min": op.ReduceMin}[reduction]

    def write(table: Term, rows: Term, new: Term) -> Term:
        neutral = {"add": 0, "mul": 1}.get(reduction, op.Unsqueeze(table, [1]))
        own = op.Where(op.Unsqueeze(_hits(table, rows, table.shape[1]), [2]), new, neutral)
        return combine(table, reduce(own, [1], keepdims=0))

    return _on_rows(x, indices, updates, write)


def _running(values: Term, keys: Term, combine: Any) -> Term:
    """Each row combined with all earlier rows of the same key, by doubling the reach. The keys are sorted."""
    count = keys.shape[0]
    every = arange(count)

    def double(_: Term, going: Term, current: Term, reach: Term) -> tuple[Term, ...]:
        earlier = op.Where(every < reach, every, every - reach)
        is_same = _column((earlier < every) & (op.Gather(keys, earlier) == keys))
        combined = op.Where(is_same, combine(op.Gather(current, earlier), current), current)
        return going if is_static(count) else reach * 2 < count, combined, reach * 2

    trips, going = ((count - 1).bit_length(), None) if is_static(count) else (count, True)
    result: Term = op.Loop(trips, going, values, 1, body=double)[0]
    return result


@decomposes("ScatterND")
@widened
def scatter_nd_by_sorting(x: Term, indices: Term, updates: Term, *, reduction: str) -> Term:
    """Sort the updates by row and combine each run. Its last element is written; the others go to spare rows."""
    combine = _combination(x, reduction)

    def write(table: Term, rows: Term, new: Term) -> Term:
        keys, order = sorting(rows)
        totals = combine(op.Gather(table, keys), _running(op.Gather(new, order), keys, combine))
        has_next = part(op.Concat(keys, [-1], axis=0), 0, 1) == keys
        places = op.Where(has_next, arange(rows.shape[0]) + table.shape[0], keys)
        return part(op.ScatterND(op.Concat(table, new, axis=0), _column(places), totals), 0, 0, table.shape[0])

    return _on_rows(x, indices, updates, write)


@decomposes("ScatterND")
def scatter_nd_of_truths(x: Term, indices: Term, updates: Term, *, reduction: str) -> Term:
    """On 0 and 1, a sum is the maximum and a product the minimum."""
    require(x.dtype == bool and reduction in _COMBINE, "it combines no truth values")
    extreme = "max" if reduction in ("add", "max") else "min"
    return cast(op.ScatterND(cast(x, np.float32), indices, cast(updates, np.float32), reduction=extreme), bool)


@decomposes("ScatterND")
@widened
def scatter_nd_mean(x: Term, indices: Term, updates: Term, *, reduction: str) -> Term:
    """The sum of each value over its row's count, so that nothing overflows. Integers sum their remainders apart."""
    require(reduction == "mean", "its reduction is not mean")
    dtype = x.dtype if is_float(x.dtype) or x.dtype == np.uint64 else np.dtype(np.int64)

    def write(table: Term, rows: Term, new: Term) -> Term:
        def summed(old: Term, added: Term) -> Term:
            return op.ScatterND(old, _column(rows), added, reduction="add")

        counts = summed(*(op.Expand(np.ones((), dtype), [matrix.shape[0], 1]) for matrix in (table, new)))
        pairs = [(cast(table, dtype), counts), (cast(new, dtype), op.Gather(counts, rows))]
        if is_float(dtype):
            return summed(*(value / count for value, count in pairs))
        wholes = summed(*(value / count for value, count in pairs))
        rests = summed(*(value - value / count * count for value, count in pairs))
        return cast(wholes + (rests - op.Mod(rests, counts)) / counts, x.dtype)

    return _on_rows(x, indices, updates, write)
