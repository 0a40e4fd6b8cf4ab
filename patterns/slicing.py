"""Slice and Split."""

from __future__ import annotations

import itertools

from onnx_rewrite import decomposes
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._indices import dims_in
from onnx_rewrite.patterns._shapes import part


@decomposes("Split")
def split(x: Term, lengths: Term | None = None, *, axis: int, num_outputs: int) -> tuple[Term, ...]:
    """One slice for each part."""
    if lengths is None:
        sizes = [(x.shape[axis] + num_outputs - 1) // num_outputs] * num_outputs
    else:
        sizes = dims_in(lengths, "lengths")
    return tuple(part(x, axis, *span) for span in itertools.pairwise([0, *itertools.accumulate(sizes)]))
