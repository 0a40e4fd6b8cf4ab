"""Ops that change a tensor's shape and leave its elements in order, and ops that measure it."""

from __future__ import annotations

import math

import numpy as np

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._indices import dims_in
from onnx_rewrite.patterns._precision import cast
from onnx_rewrite.patterns._shapes import END, ints, part, positive, reshape


@decomposes("Flatten")
def flatten(x: Term, *, axis: int) -> Term:
    """A matrix: the axes before `axis` are its rows, the rest its columns."""
    return reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@decomposes("Squeeze")
def squeeze(x: Term, axes: Term | None = None) -> Term:
    """The shape without those axes."""
    gone = [a for a, size in enumerate(x.shape) if size == 1] if axes is None else positive(ints(axes, "axes"), x.rank)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@decomposes("Unsqueeze")
def unsqueeze(x: Term, axes: Term) -> Term:
    """The shape with a 1 at each of those axes."""
    dims, new = list(x.shape), ints(axes, "axes")
    for axis in sorted(positive(new, x.rank + len(new))):
        dims.insert(axis, 1)
    return reshape(x, dims)


@decomposes("Reshape")
def reshape_copying_zeros(x: Term, shape: Term, *, allowzero: int) -> Term:
    """Without `allowzero` a 0 copies the input's dimension, so the input first gets a 0 wherever the shape has one."""
    require(allowzero, "it has no allowzero")
    row = op.Reshape(x, [*[1] * (len(dims_in(shape, "dimensions")) - 1), -1])
    return op.Reshape(op.Expand(row, cast(cast(shape, bool), np.int64)), shape)


@decomposes("Size")
def size(x: Term) -> Term:
    """The length of the flattened tensor."""
    return op.Gather(op.Shape(op.Reshape(x, [-1])), 0)


@decomposes("Shape")
def shape_part(x: Term, *, start: int, end: int | None) -> Term:
    """A slice of the whole shape."""
    require(start or end is not None, "it is the whole shape already")
    return part(op.Shape(x), 0, start, END if end is None else end)
