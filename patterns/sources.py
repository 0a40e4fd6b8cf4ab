"""Ops that make a tensor from little or nothing, and masks made from positions."""

from __future__ import annotations

import numpy as np

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import Array
from onnx_rewrite.patterns._indices import positions, zero


@decomposes("ConstantOfShape")
def constant_of_shape(shape: Term, *, value: Array | None) -> Term:
    """One element, expanded."""
    return op.Expand(np.float32(0) if value is None else value.reshape(()), shape)


def _diagonals(x: Term) -> Term:
    """Column minus row."""
    return positions(x.shape[-2:], 1) - positions(x.shape[-2:], 0)


@decomposes("Trilu")
def trilu(x: Term, k: Term | int = 0, *, upper: int) -> Term:
    """Zero where column - row is below k (upper) or above it (lower)."""
    outside = op.Less(_diagonals(x), k) if upper else op.Less(k, _diagonals(x))
    return x & ~outside if x.dtype == bool else op.Where(outside, zero(x), x)
