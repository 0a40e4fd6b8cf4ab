"""Comparisons and logic."""

from __future__ import annotations

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import is_float


@decomposes("Greater")
def greater(a: Term, b: Term) -> Term:
    """b < a"""
    return op.Less(b, a)


@decomposes("LessOrEqual")
def less_or_equal(a: Term, b: Term) -> Term:
    """a < b or a = b"""
    return (a < b) | (a == b) if is_float(a.dtype) else ~(b < a)


@decomposes("GreaterOrEqual")
def greater_or_equal(a: Term, b: Term) -> Term:
    """b ≤ a"""
    return op.LessOrEqual(b, a)


@decomposes("Or")
def or_by_and(a: Term, b: Term) -> Term:
    """not (not a and not b)"""
    return ~(~a & ~b)


@decomposes("Xor")
def xor(a: Term, b: Term) -> Term:
    """not (a = b)"""
    return a != b


@decomposes("IsNaN")
def is_nan(x: Term) -> Term:
    """not (x = x)"""
    return ~op.Equal(x, x)
