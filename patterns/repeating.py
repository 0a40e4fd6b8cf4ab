"""Tile, Expand and Concat."""

from __future__ import annotations

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.dim import same_size
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._indices import dims_in, replaced
from onnx_rewrite.patterns._shapes import reshape


@decomposes("Tile")
def tile(x: Term, repeats: Term) -> Term:
    """Axis by axis: a new axis in front of it is expanded, then merged with it."""
    for axis, count in enumerate(dims_in(repeats, "repeats")):
        if not same_size(count, 1):
            copies = op.Expand(op.Unsqueeze(x, [axis]), [count, *[1] * (x.rank - axis)])
            x = reshape(copies, replaced(x.shape, axis, count * x.shape[axis]))
    return x
