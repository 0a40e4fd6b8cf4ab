"""Spelt-out formulas whose inner values may overflow float16 although their result does not."""

from __future__ import annotations

import math

from onnx_rewrite import Term, one_of, op, require, rewrites
from onnx_rewrite.patterns.helpers.elementwise import any_square, one_number
from onnx_rewrite.patterns.helpers.float16 import FEW_TERMS
from onnx_rewrite.patterns.helpers.moments import over_rms
from onnx_rewrite.patterns.helpers.shapes import reduced_axes


@rewrites(lambda x, axes, epsilon: op.Sqrt(op.ReduceMean(any_square(x), axes) + epsilon))
def scaled_root_mean_square(x: Term, axes: Term, epsilon: Term) -> Term:
    """m · sqrt(mean((x / m)²) + ε / m²) with m = max|x|: the divisor of an RMS or a layer normalisation"""
    require(x.rank and x.type.count != 0, "it has no elements to scale by")
    require(math.isfinite(number := one_number(epsilon, x)), "its constant is not finite")
    return over_rms(x, reduced_axes(x, axes), number)[1]


@rewrites(
    lambda a, b, factor=None, divisor=None: one_of((a @ b) * factor, (a @ b) / divisor),
    examples=[lambda a, b: (a @ b) * 0.125, lambda a, b: (a @ b) / 8],
)
def factor_before_product(a: Term, b: Term, factor: Term | None, divisor: Term) -> Term:
    """(a · factor) @ b, as for attention scores, which may overflow before they are scaled"""
    number = 1 / (one_number(divisor, a @ b) or math.inf) if factor is None else one_number(factor, a @ b)
    # A smaller factor would lose the digits of small elements.
    require(1 / FEW_TERMS <= abs(number) < 1, f"its factor is not between 1/{FEW_TERMS} and 1")
    return (a * number) @ b
