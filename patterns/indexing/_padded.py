"""Computes what follows from a NonZero as if it had found every position, and keeps the mask beside each value.

Exporters spell boolean indexing in dozens of ways, but all of them pass the found positions along one axis through ops
that treat each position by itself. So one step for each kind of op covers them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_rewrite import Term, op, require
from onnx_rewrite.dsl import (
    BOOL,
    Call,
    NotApplicable,
    cast,
    dims_in,
    is_integer,
    is_repeatable,
    never_negative,
    same_size,
    traits,
)
from onnx_rewrite.patterns.helpers.indices import flat_rows, joined, merged, positions, replaced, tuple_length
from onnx_rewrite.patterns.helpers.shapes import (
    arange,
    axis_order,
    before_reshapes,
    ints,
    is_static,
    part,
    positive,
    reduced_axes,
    reshape,
    same_shape,
)

#: How many ops back a NonZero is looked for, and two masks are compared.
_FURTHEST, _FURTHEST_IN_MASKS = 64, 6


def _is_same(a: Term | None, b: Term | None, depth: int = _FURTHEST_IN_MASKS) -> bool:
    """Exporters compute a mask again wherever the source spells it out again."""
    if a is b or a is None or b is None:
        return a is b
    if a.constant and b.constant:
        return a.dtype == b.dtype and np.array_equal(a.value, b.value)
    one, other = a.producer, b.producer
    if not (depth and one and other and one.op == other.op and is_repeatable(one.op) and len(one.outputs) == 1):
        return False
    is_alike = one.attributes.keys() == other.attributes.keys() and len(one.inputs) == len(other.inputs)
    is_alike = is_alike and all(np.array_equal(value, other.attributes[k]) for k, value in one.attributes.items())
    return is_alike and all(_is_same(x, y, depth - 1) for x, y in zip(one.inputs, other.inputs))


def reshaped(x: Term, dims: Sequence[Any]) -> Term:
    """With one Reshape at most, however many came before."""
    return reshape(before_reshapes(x), dims)


class Selection(NamedTuple):
    """The true elements of a mask, in row-major order. Each stands for `repeats` positions in a row."""

    mask: Term
    repeats: Any = 1

    @staticmethod
    def of(mask: Term, repeats: Any = 1) -> Selection:
        """Without the steps that only reshape a mask, change its dtype or repeat it along its last axes."""
        call = mask.producer
        if call is None or call.op not in traits.VIEWS | {"Cast", "Expand"}:
            return Selection(mask, repeats)
        source = call.input(0)
        if call.op in traits.VIEWS or (call.op == "Cast" and source.dtype == BOOL):
            return Selection.of(source, repeats)
        own = [*[1] * (mask.rank - source.rank), *source.shape]
        for axis in range(mask.rank + 1) if call.op == "Expand" else ():
            if same_shape(own, [*mask.shape[:axis], *[1] * (mask.rank - axis)]):
                return Selection.of(source, repeats * math.prod(mask.shape[axis:]))
        return Selection(mask, repeats)

    def equals(self, other: Selection) -> bool:
        return same_size(self.repeats, other.repeats) and _is_same(self.mask, other.mask)

    @property
    def length(self) -> Any:
        return math.prod(self.mask.shape) * self.repeats

    @property
    def kept(self) -> Term:
        """One bool for each position."""
        truths, count = self.mask, math.prod(self.mask.shape)
        if not same_size(self.repeats, 1):
            truths = op.Expand(reshaped(truths, [count, 1]), [count, self.repeats])
        return reshaped(truths, [self.length])

    @property
    def size(self) -> Term:
        """How many are selected."""
        return op.ReduceSum(cast(self.kept, np.int64), keepdims=0)


class Padded(NamedTuple):
    """A value that is `full` without the positions on one axis that are not selected. These may hold anything."""

    full: Term
    axis: int
    selection: Selection

    @property
    def kept(self) -> Term:
        return reshaped(self.selection.kept, [self.selection.length, *[1] * (self.full.rank - 1 - self.axis)])

    def filled(self, value: Any) -> Term:
        return op.Where(self.kept, self.full, np.array(value, self.full.dtype))


def every_position(x: Term) -> Term:
    """What NonZero gives if no element is zero."""
    require(x.rank > 0, "its input is a scalar")
    rows = (positions(x.shape, axis) for axis in range(x.rank))
    rows = (row if x.rank == 1 else op.Expand(row, list(x.shape)) for row in rows)
    return joined([reshape(row, [1, math.prod(x.shape)]) for row in rows], 0)


def is_in_order(rows: Term, size: Any) -> bool:
    """Whether these are all indices from 0 to `size`, each once."""
    return rows.constant and same_size(rows.value.size, size) and (rows.value.ravel() == np.arange(size)).all()


def covers(indices: Term, x: Term) -> bool:
    """Whether these are the tuples that NonZero finds in a mask over x's first axes. That needs no fixed sizes."""
    call = indices.producer
    found = (
        call.input(0).producer if call and call.op == "Transpose" and call.attributes.get("perm") != [0, 1] else None
    )
    return bool(found and found.op == "NonZero" and same_shape(found.input(0).shape, x.shape[: found.input(0).rank]))


class Padding:
    """The padded forms of the values behind one node."""

    def __init__(self) -> None:
        self._found: dict[Term, Padded | None] = {}
        self._depth = 0

    def of(self, term: Term | None) -> Padded | None:
        """None for a value whose size follows from no NonZero. Declines where an op mixes the positions."""
        if term is None or term.type.count is not None or self._depth > _FURTHEST:
            return None
        if term not in self._found:
            self._depth += 1
            call = term.producer
            self._found[term] = _STEPS[call.op](self, call, term) if call and call.op in _STEPS else None
            self._depth -= 1
        return self._found[term]

    def sizes(self, vector: Term) -> list[Any]:
        """The elements of a shape, with a Selection for each that counts its positions."""
        call = None if vector.constant else vector.producer
        first, *rest = call.inputs if call else [None]
        if call is None or first is None:
            return dims_in(vector, "sizes", signed=True)
        if call.op == "Shape":
            x = self.of(first)
            dims = replaced(x.full.shape, x.axis, x.selection) if x else list(first.shape)
            return dims[call.attributes["start"] : call.attributes.get("end")]
        if call.op in traits.VIEWS or (call.op == "Concat" and vector.rank == 1):
            pieces = call.inputs if call.op == "Concat" else [first]
            return [size for piece in pieces if piece is not None for size in self.sizes(piece)]
        if call.op in ("Gather", "Slice") and all(term is None or term.constant for term in rest):
            places = _again(call, vector, reshape(arange(math.prod(first.shape)), first.shape))
            return [self.sizes(first)[place] for place in ints(places, "sizes")]
        if call.op == "Where" and _tests_for_minus_one(first, call.input(2)):  # as in torch's expand()
            sizes = self.sizes(call.input(2))
            if all(isinstance(size, Selection) or never_negative(size) for size in sizes):
                return sizes
        if call.op == "ReduceSum" and vector.type.count == 1 and (mask := _before_cast(first)).dtype == BOOL:
            return [Selection.of(mask)]
        return dims_in(vector, "sizes", signed=True)


def _tests_for_minus_one(condition: Term, x: Term) -> bool:
    test = condition.producer
    is_test = test is not None and test.op == "Equal" and test.input(0) is x and test.input(1).constant
    return bool(test and is_test and (test.input(1).value == -1).all() and same_shape(condition.shape, x.shape))


def _before_cast(x: Term) -> Term:
    call = x.producer
    return call.input(0) if call and call.op == "Cast" else x


Step = Callable[[Padding, Call, Term], Padded | None]
_STEPS: dict[str, Step] = {}


def _step(*ops: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        _STEPS.update(dict.fromkeys(ops, step))
        return step

    return register


def _again(call: Call, result: Term, *first: Term | None) -> Term:
    """The op that gave `result`, with other first inputs."""
    inputs, count = [*first, *call.inputs[len(first) :]], len(call.outputs)
    outputs = getattr(op, call.op)(*inputs, **call.attributes, outputs=count)
    return outputs[next(index for index, output in enumerate(call.outputs) if output is result)]


def _common(values: list[Padded], ranks: list[int], rank: int) -> tuple[int, Selection]:
    """The axis and selection of values that broadcast to this rank."""
    axes = {value.axis + rank - own for value, own in zip(values, ranks)}
    is_shared = len(axes) == 1 and all(value.selection.equals(values[0].selection) for value in values)
    require(is_shared, "it combines what different masks select")
    return axes.pop(), values[0].selection


def _is_flat(term: Term | None, axis: int, rank: int) -> bool:
    """Whether it broadcasts along this axis of a result of this rank."""
    return term is None or axis < rank - term.rank or same_size(term.shape[axis - rank], 1)


@_step("NonZero")
def _non_zero(padding: Padding, call: Call, result: Term) -> Padded:
    x = call.input(0)
    return Padded(every_position(x), 1, Selection.of(x if x.dtype == BOOL else x != 0))


@_step("Compress")
def _compress(padding: Padding, call: Call, result: Term) -> Padded:
    x, mask, axis = call.input(0), call.input(1), call.attributes.get("axis")
    x, axis = (merged(x, x.rank), 0) if axis is None else (x, axis % x.rank)
    full = x if same_size(x.shape[axis], mask.shape[0]) else part(x, axis, 0, mask.shape[0])
    require(full is x or never_negative(x.shape[axis] - mask.shape[0]), "its condition may be longer than its axis")
    return Padded(full, axis, Selection.of(mask))


@_step(*traits.UNARY, *traits.BROADCASTING, "Concat")
def _elementwise(padding: Padding, call: Call, result: Term) -> Padded | None:
    found = [padding.of(term) for term in call.inputs]
    if not (values := [value for value in found if value]):
        return None
    axis, selection = _common(values, [value.full.rank for value in values], result.rank)
    if call.op == "Concat":
        is_apart = all(found) and call.attributes["axis"] % result.rank != axis
    else:
        is_apart = all(value or _is_flat(term, axis, result.rank) for term, value in zip(call.inputs, found))
    require(is_apart, f"its {call.op} depends on where the selected elements stand")
    inputs = [value.full if value else term for term, value in zip(call.inputs, found)]
    if call.op in ("Div", "Mod") and is_integer(result.dtype) and found[1]:  # a mask may be there to avoid a 0
        inputs[1] = found[1].filled(1)
    return Padded(_again(call, result, *inputs), axis, selection)


@_step("Transpose")
def _transpose(padding: Padding, call: Call, result: Term) -> Padded | None:
    if not (x := padding.of(call.input(0))):
        return None
    return Padded(
        _again(call, result, x.full), axis_order(x.full, call.attributes.get("perm")).index(x.axis), x.selection
    )


@_step(*traits.VIEWS - {"Identity"})
def _reshape(padding: Padding, call: Call, result: Term) -> Padded | None:
    if not (x := padding.of(call.input(0))):
        return None
    old, new = x.full.shape, result.shape
    before, after = math.prod(old[: x.axis]), math.prod(old[x.axis + 1 :])
    if len(new) == 1 and same_size(before, 1):
        return Padded(reshaped(x.full, [math.prod(old)]), 0, x.selection._replace(repeats=x.selection.repeats * after))
    for axis, size in enumerate(new):
        fits = same_size(math.prod(new[:axis]), before) and same_size(math.prod(new[axis + 1 :]), after)
        if fits and not is_static(size):
            dims = [next((own for own in old if same_size(own, dim)), dim) for dim in new]
            return Padded(reshaped(x.full, replaced(dims, axis, old[x.axis])), axis, x.selection)
    raise NotApplicable("a reshape mixes the selected elements")


@_step("Expand")
def _expand(padding: Padding, call: Call, result: Term) -> Padded | None:
    if result.type.shape is None:
        return None
    source, x, rank = call.input(0), padding.of(call.input(0)), result.rank
    sizes = padding.sizes(call.input(1))
    counted = [Padded(source, axis, size) for axis, size in enumerate(sizes) if isinstance(size, Selection)]
    if not counted and not x:
        return None
    axis, selection = _common([*counted, *filter(None, [x])], [len(sizes)] * len(counted) + [source.rank], rank)
    if not x and not _is_flat(source, axis, rank):
        return None
    place = axis - rank + len(sizes)
    require(counted or place < 0 or same_size(sizes[place], 1), "it expands the selected elements to another number")
    dims = [selection.length if isinstance(size, Selection) else size for size in sizes]
    is_idle = x and len(dims) <= source.rank and same_shape(x.full.shape[source.rank - len(dims) :], dims)
    return x if is_idle else Padded(op.Expand(x.full if x else source, dims), axis, selection)


def _mixed_axes(call: Call, rank: int) -> list[int]:
    """The axes of its first input along which an op does not treat each position by itself."""
    if call.op in traits.REDUCTIONS:
        return reduced_axes(call.input(0), call.input(1), call.attributes["noop_with_empty_axes"])
    if call.op == "Slice":
        return list(range(int(call.input(1).shape[0]))) if call.input(3) is None else ints(call.input(3), "axes")
    if call.op == "MatMul":
        return [-1] if call.input(1).rank == 2 else list(range(rank))
    if call.op == "Gemm":
        return [1] if not call.attributes["transA"] and _is_flat(call.input(2), 0, 2) else [0, 1]
    axis = call.attributes["axis"] % rank
    return list(range(axis, rank)) if call.op.endswith("Normalization") else [axis]


@_step(*traits.REDUCTIONS, "ArgMax", "ArgMin", "Softmax", "LogSoftmax", "LayerNormalization")
@_step("MatMul", "Gemm", "Slice", "Split")
def _row_by_row(padding: Padding, call: Call, result: Term) -> Padded | None:
    if not (x := padding.of(call.input(0))):
        return None
    mixed = positive(_mixed_axes(call, x.full.rank), x.full.rank)
    if x.axis in mixed and call.op in traits.REDUCTIONS:  # its size no longer varies, and it gets a rewrite of its own
        return None
    is_apart = x.axis not in mixed and (call.op != "LayerNormalization" or call.input(1).rank <= len(mixed))
    require(is_apart, f"its {call.op} mixes the selected elements")
    dropped = sum(axis < x.axis for axis in mixed) * (result.rank < x.full.rank)
    return Padded(_again(call, result, x.full), x.axis - dropped, x.selection)


@_step("Gather")
def _gather(padding: Padding, call: Call, result: Term) -> Padded | None:
    data, indices = call.input(0), call.input(1)
    x, at = padding.of(data), padding.of(indices)
    axis = call.attributes["axis"] % data.rank if x or at else 0
    if x:
        require(not at and axis != x.axis, "it picks among the selected elements")
        return Padded(_again(call, result, x.full), x.axis + (indices.rank - 1) * (axis < x.axis), x.selection)
    return at and Padded(_picked(data, at, axis), axis + at.axis, at.selection)


@_step("GatherND")
def _gather_nd(padding: Padding, call: Call, result: Term) -> Padded | None:
    data, indices = call.input(0), call.input(1)
    if not (at := padding.of(indices)):
        return None
    require(not call.attributes["batch_dims"], "its GatherND has batch axes")
    rows = rows_of(data, at)
    flat = merged(data, tuple_length(indices, data.rank))
    return rows._replace(full=flat if covers(indices, data) else _picked(flat, rows, 0))


def rows_of(data: Term, tuples: Padded) -> Padded:
    """The row-major position of each index tuple."""
    require(tuples.axis < tuples.full.rank - 1, "its index tuples run along the selected elements")
    return tuples._replace(full=flat_rows(tuples.full, data.shape[: tuple_length(tuples.full, data.rank)]))


def _picked(data: Term, at: Padded, axis: int) -> Term:
    """An index that is not selected may be out of range, as a label of -100 is."""
    size = data.shape[axis]
    if is_in_order(at.full, size):
        return reshaped(data, replaced(data.shape, axis, *at.full.shape))
    require(not same_size(size, 0), "it reads an empty tensor")
    return op.Gather(data, at.filled(0), axis=axis)
