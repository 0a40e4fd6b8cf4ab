"""Guards for a rule that is right only on part of its inputs. Each declines unless the facts imply its condition."""

from __future__ import annotations

import math
from typing import Any

from onnx_rewrite.ir.facts import Facts, largest_whole, limits_of, of_dtype
from onnx_rewrite.ir.types import FLOAT64, is_float
from onnx_rewrite.terms.application import computed_in as computed_in
from onnx_rewrite.terms.application import is_quantized
from onnx_rewrite.terms.signals import require
from onnx_rewrite.terms.term import Term


def require_unquantized() -> None:
    """For a formula that counts on exact steps, such as Round or Floor, or on inner values of very different sizes."""
    require(not is_quantized(), "it would not survive the target's quantisation")


def require_no_nan(*terms: Term) -> None:
    for term in terms:
        require(not term.facts.nan, f"{_named(term)} may be NaN")


def require_finite(*terms: Term) -> None:
    for term in terms:
        require(term.facts.finite, f"{_named(term)} may be infinite or NaN")


def require_within(term: Term, low: float, high: float) -> None:
    found = term.facts
    require(found.within(low, high), f"{_named(term)} must lie from {low:.10g} to {high:.10g}, but {_reach(found)}")


def require_exact(term: Term, dtype: Any) -> None:
    """The term's whole numbers must stay exact in this dtype, as the target computes in it."""
    dtype = computed_in(dtype)
    low, high = (-largest_whole(dtype), largest_whole(dtype)) if is_float(dtype) else limits_of(dtype)
    if dtype == FLOAT64:  # facts are float64 themselves, and would take 2⁵³ + 1 for 2⁵³
        low, high = low + 1, high - 1
    holder = f"{dtype.name} counts to {high:,.0f}"
    if is_float(dtype) and is_quantized():
        low, high, holder = -1, 1, "the target's quantisation keeps only 0 and ±1 exact"
    if not of_dtype(term.dtype).within(low, high):
        require(term.facts.within(low, high), f"{holder}, but {_named(term)} {_reach(term.facts)}")


def _named(term: Term) -> str:
    return term.name or term.description


def _reach(found: Facts) -> str:
    if found.magnitude == math.inf or found.nan:
        return "may be infinite or NaN"
    return "has no known bound" if found.magnitude >= 2.0**63 else f"may reach {max(found[:2], key=abs):.10g}"
