"""Steps on axes and shapes that many rules share. All of them work on dimensions that are known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from onnx_rewrite import Term, op, require
from onnx_rewrite.dsl import same_size, traits

#: As the end of a slice: the end of the axis.
END = 2**63 - 1


def is_static(*dims: Any) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether two shapes are sure to be equal."""
    return len(a) == len(b) and all(map(same_size, a, b))


def aligned(x: Term, dims: Sequence[Any]) -> list[Any]:
    """The shape of x as it broadcasts to `dims`."""
    own = [*[1] * (len(dims) - x.rank), *x.shape]
    require(all(same_size(a, 1) or same_size(a, b) for a, b in zip(own, dims)), "it is not known what broadcasts")
    return own


def ints(term: Term, what: str) -> list[int]:
    """The elements of an input that must be constant."""
    require(term.value is not None, f"its {what} must be constant")
    return [int(element) for element in term.value.flat]


def positive(axes: Iterable[int], rank: int) -> list[int]:
    return [axis % rank for axis in axes]


def reduced_axes(x: Term, axes: Term | None, noop_with_empty_axes: int = 0) -> list[int]:
    """The axes that are reduced, counted from the front."""
    given = [] if axes is None else positive(ints(axes, "axes"), max(x.rank, 1))
    return sorted(given) if given or noop_with_empty_axes else list(range(x.rank))


def constant_shape(x: Term, dims: Sequence[Any]) -> list[int] | None:
    """The shape `dims` as Reshape's constant operand for x, with 0 to copy a dimension and -1 for the rest."""
    if any(same_size(dim, 0) for dim in dims):
        return None
    operand = [0 if not is_static(d) and i < x.rank and same_size(d, x.shape[i]) else d for i, d in enumerate(dims)]
    if is_static(*operand):
        return operand
    # -1 cannot be worked out beside a dimension that may be 0.
    return [dim if is_static(dim) else -1 for dim in dims] if sum(not is_static(dim) for dim in dims) == 1 else None


def reshape(x: Term, dims: Sequence[Any]) -> Term:
    """x in the shape `dims`, which has no -1. Converters want that shape constant, so it is wherever it can be."""
    if same_shape(x.shape, dims):
        return x
    operand = constant_shape(x, dims)
    return op.Reshape(x, list(dims), allowzero=1) if operand is None else op.Reshape(x, operand)


def reshape_statically(x: Term, dims: Sequence[Any]) -> Term:
    """As `reshape`, but reading no shape at run time, which would keep the tensors that `dims` came from alive."""
    fits = same_shape(x.shape, dims) or is_static(*dims) or constant_shape(x, dims) is not None
    require(fits, "several of its dimensions are known only at run time")
    return reshape(x, dims)


def is_reshaping(x: Term) -> bool:
    """Whether x is another tensor in a new shape."""
    return x.producer is not None and x.producer.op in traits.VIEWS - {"Identity"}


def before_reshapes(x: Term) -> Any:
    """The tensor that a chain of reshapes starts from."""
    source: Any = x
    while is_reshaping(source):
        source = source.producer.inputs[0]
    return source


def axis_order(x: Term, perm: list[int] | None) -> list[int]:
    """A Transpose's `perm`, whose default reverses the axes."""
    return list(range(x.rank))[::-1] if perm is None else perm


def keeps_order(x: Term, perm: list[int] | None) -> bool:
    """Whether a Transpose moves only axes of length 1, so that the elements stay as they lie."""
    moved = [axis for axis in axis_order(x, perm) if not same_size(x.shape[axis], 1)]
    return moved == sorted(moved)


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


def sliced_range(x: Term, start: Term, end: Term, axes: Term, steps: Term | None) -> tuple[int, range]:
    """The one axis of a Slice, and the places on it that are taken, in a row."""
    require(axes.type.count == 1 and (steps is None or ints(steps, "steps") == [1]), "it is no run along one axis")
    axis = ints(axes, "axes")[0] % x.rank
    require(is_static(x.shape[axis]), "the length of its axis is not known")
    return axis, range(x.shape[axis])[ints(start, "bounds")[0] : ints(end, "bounds")[0]]
