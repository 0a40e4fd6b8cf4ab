"""Arithmetic."""

from __future__ import annotations

import functools
import operator


from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.patterns._precision import cast


@decomposes("Neg")
def neg(x: Term) -> Term:
    """-1 · x"""
    return x * -1


@decomposes("Reciprocal")
def reciprocal(x: Term) -> Term:
    """1 / x"""
    return 1 / x


@decomposes("Ceil")
def ceil(x: Term) -> Term:
    """-floor(-x)"""
    return -op.Floor(-x)


@decomposes("Round")
def round_half_even(x: Term) -> Term:
    """floor(x), and 1 more where the rest is over a half, or is a half and floor(x) is odd"""
    low = op.Floor(x)
    odd = low - 2 * op.Floor(low * 0.5)
    return op.Where(x - low < 0.5, low, op.Where(0.5 < x - low, low + 1, op.Where(x - low == 0.5, low + odd, x)))


@decomposes("Sign")
def sign(x: Term) -> Term:
    """1 where x > 0, -1 where x < 0, else x"""
    return op.Where(x > 0, 1, x if x.dtype.kind == "u" else op.Where(x < 0, -1, x))


@decomposes("Sum")
def sum_by_add(*xs: Term) -> Term:
    """x₁ + x₂ + ..."""
    return functools.reduce(operator.add, xs)


@decomposes("Mod")
def integer_mod(a: Term, b: Term, *, fmod: int) -> Term:
    """a - b · (a / b), and b more where the sign must be the divisor's and is not"""
    require(not is_float(a.dtype), "it is for integers")
    rest = a - a / b * b
    return rest if fmod or a.dtype.kind == "u" else rest + b * cast((rest != 0) & ((rest < 0) ^ (b < 0)), a.dtype)


@decomposes("CastLike")
def cast_like(x: Term, like: Term, **how: object) -> Term:
    """cast(x, the dtype of the other input)"""
    return op.Cast(x, to=like.dtype, **how)
