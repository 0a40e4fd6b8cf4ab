"""Spelt-out functions, as the single op."""

from __future__ import annotations

import math

from onnx_rewrite import op, rewrites
from onnx_rewrite.dsl.term import Term


@rewrites(lambda x: 0.5 * x * (1 + op.Erf(x / math.sqrt(2))))
def fuse_gelu(x: Term) -> Term:
    """x/2 · (1 + erf(x / √2))"""
    return op.Gelu(x)
