"""Ops that read elements by index."""

from __future__ import annotations

import math

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._indices import coordinates, flat_index, flat_rows, positions
from onnx_rewrite.patterns._shapes import reshape


@decomposes("GatherElements")
def gather_elements(x: Term, indices: Term, *, axis: int) -> Term:
    """Gather from the flattened tensor, at each element's row-major position."""
    return op.Gather(op.Reshape(x, [-1]), flat_index(coordinates(indices, axis, x.shape[axis]), x.shape))


@decomposes("GatherND")
def gather_nd(x: Term, indices: Term, *, batch_dims: int) -> Term:
    """Merge the batch axes and the indexed ones, and Gather at each tuple's row-major position."""
    depth = batch_dims + int(indices.shape[-1])
    batch, indexed = x.shape[:batch_dims], x.shape[batch_dims:depth]
    places = [*(positions(indices.shape[:-1], axis) for axis in range(batch_dims)), flat_rows(indices, indexed)]
    rows = reshape(x, [math.prod(x.shape[:depth]), *x.shape[depth:]])
    return op.Gather(rows, flat_index(places, [*batch, math.prod(indexed)]))
