"""Guards and steps that the elementwise rules share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from onnx_rewrite import Term, one_of, op, require
from onnx_rewrite.dsl import FLOAT64, Array, DType, cast, computed_in, constant, is_float, is_half, is_integer
from onnx_rewrite.patterns.helpers.shapes import same_shape


def for_floats(x: Term) -> None:
    require(is_float(x.dtype), "it is for floats")


def for_integers(x: Term) -> None:
    require(is_integer(x.dtype), "it is for integers")


def require_no_infinity(x: Term) -> None:
    """For a formula that passes NaN on, but makes NaN of an infinity."""
    require(x.facts.magnitude < math.inf, "its input may be infinite")


def require_float64() -> None:
    require(computed_in(FLOAT64) == FLOAT64, "it needs float64 arithmetic, which the target lacks")


def in_16_bits(x: Term) -> bool:
    """Whether the target computes this float tensor in 16 bits, whatever dtype it declares."""
    return is_float(x.dtype) and computed_in(x.dtype).itemsize == 2


def limits(dtype: DType) -> Any:
    """`finfo` or `iinfo`, for the dtypes that NumPy lacks too."""
    source: Any = ml_dtypes
    return source.finfo(dtype) if is_float(dtype) else source.iinfo(dtype)


def width(x: Term) -> int:
    """In bits."""
    return 8 * x.dtype.itemsize


def at_least_float32(x: Term) -> Term:
    """16-bit floats as float32, and anything else as it is."""
    return cast(x, np.float32) if is_half(x) else x


def always(x: Term, test: Callable[[Array], Any]) -> bool:
    """Whether x is constant, and each element passes the test."""
    with np.errstate(all="ignore"):
        return x.value is not None and bool(np.all(test(x.value.astype(FLOAT64))))


def constant_scalar(x: Term, what: str) -> Any:
    """The one number that fills a constant."""
    require(
        x.value is not None and x.value.size and (x.value == x.value.flat[0]).all(), f"its {what} must be one constant"
    )
    return x.value.flat[0].item()


def nan_in(*xs: Term) -> list[Term]:
    """A mask of the NaNs of each term that may hold one."""
    return [op.IsNaN(x) for x in xs if is_float(x.dtype) and not always(x, lambda v: v == v)]


def filled(value: Any, like: Term, dtype: Any = None) -> Term:
    result: Term = op.Expand(constant(value, like.dtype if dtype is None else dtype), op.Shape(like))
    return result


def stretched(x: Term, other: Term) -> Term:
    """x as broadcasting with an operand that is otherwise not needed would leave it."""
    fits = other.rank == 0 or (other.type.count == 1 and other.rank <= x.rank) or same_shape(x.shape, other.shape)
    return x if fits else op.Expand(x, op.Shape(other))


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """c₀ + c₁ · x + c₂ · x² + ..., by Horner's scheme."""
    first, *rest = coefficients
    return x * (polynomial(x, rest) if len(rest) > 1 else rest[0]) + first


def times(x: Term, factor: float) -> Term:
    return x if factor == 1 else x * factor


def one_number(term: Term, beside: Term) -> float:
    """The value of a constant that adds no axis to the tensor `beside` it."""
    require(term.constant and term.type.count == 1 and term.rank <= beside.rank, "its constant is no number")
    require(is_float(term.dtype), "it is for floats")
    return float(term.value.item())


def any_square(x: Term) -> Term:
    """For a pattern: both spellings of x²."""
    return one_of(x**2, x * x)
