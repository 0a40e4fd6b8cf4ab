"""Steps on axes and shapes that many rules share. All of them work on dimensions that are known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from onnx_rewrite.dsl.builder import op
from onnx_rewrite.dsl.dim import same_size
from onnx_rewrite.dsl.signals import require
from onnx_rewrite.dsl.term import Term

#: As the end of a slice: the end of the axis.
END = 2**63 - 1


def is_static(*dims: Any) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether two shapes are sure to be equal."""
    return len(a) == len(b) and all(map(same_size, a, b))


def ints(term: Term, what: str) -> list[int]:
    """The elements of an input that must be constant."""
    require(term.value is not None, f"its {what} must be constant")
    return [int(element) for element in term.value.flat]


def positive(axes: Iterable[int], rank: int) -> list[int]:
    return [axis % rank for axis in axes]


def reduced_axes(x: Term, axes: Term | None, noop_with_empty_axes: int = 0) -> list[int]:
    """The axes that a reduction takes away, counted from the front."""
    given = [] if axes is None else positive(ints(axes, "axes"), max(x.rank, 1))
    return sorted(given) if given or noop_with_empty_axes else list(range(x.rank))


def reshape(x: Term, dims: Sequence[Any]) -> Term:
    """x in the shape `dims`, which has no -1. Converters want that shape constant, so it is wherever it can be."""
    if same_shape(x.shape, dims):
        return x
    spelt = [
        0 if not is_static(d) and axis < x.rank and same_size(d, x.shape[axis]) else d for axis, d in enumerate(dims)
    ]
    moved = [axis for axis, dim in enumerate(spelt) if not is_static(dim)]
    has_zero = any(same_size(dim, 0) for dim in dims)
    if not moved and not has_zero:
        return op.Reshape(x, spelt)
    if len(moved) == 1 and all(is_static(dim) and dim for axis, dim in enumerate(dims) if axis not in moved):
        return op.Reshape(x, [-1 if axis in moved else dim for axis, dim in enumerate(dims)])
    return op.Reshape(x, list(dims), allowzero=1)


def transpose(x: Term, order: Iterable[int]) -> Term:
    order = list(order)
    return x if order == list(range(x.rank)) else op.Transpose(x, perm=order)


def move_axis(x: Term, source: int, destination: int) -> Term:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return transpose(x, order)


def along(vector: Term, axis: int, rank: int) -> Term:
    """A vector shaped to broadcast along one axis of a tensor of that rank."""
    return reshape(vector, [*vector.shape, *[1] * (rank - 1 - axis % rank)])


def part(x: Term, axis: int, start: Any, end: Any = END, step: int = 1) -> Term:
    """`x[start:end:step]` along one axis."""
    return op.Slice(x, [start], [end], [axis], None if step == 1 else [step])


def arange(count: Any) -> Term:
    """0, 1, ..., count - 1 in int64; a constant where the count is one."""
    return op.Range(0, count, 1)
