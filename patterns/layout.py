"""Ops that move elements without reading them."""

from __future__ import annotations

import itertools
import math

from onnx_rewrite import decomposes
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._shapes import ints, part, reshape


@decomposes("Flatten")
def flatten(x: Term, *, axis: int) -> Term:
    """A matrix: the axes before `axis` are its rows, the rest its columns."""
    return reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@decomposes("Split")
def split(x: Term, lengths: Term | None = None, *, axis: int, num_outputs: int) -> tuple[Term, ...]:
    """One slice for each part."""
    if lengths is None:
        sizes = [(x.shape[axis] + num_outputs - 1) // num_outputs] * num_outputs
    else:
        sizes = ints(lengths, "lengths")
    return tuple(part(x, axis, *span) for span in itertools.pairwise([0, *itertools.accumulate(sizes)]))
