"""qonnx's quantisers, as Brevitas and FINN write them. Their domain has had several names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import cast, constant, require_no_nan, require_unquantized
from onnx_rewrite.patterns.foreign import _qonnx_references as references
from onnx_rewrite.patterns.helpers.arithmetic import require_countable, require_float32
from onnx_rewrite.patterns.helpers.quantizing import ROUNDING, is_all
from onnx_rewrite.patterns.helpers.shapes import aligned, reshape

_ROUNDINGS: dict[str, Callable[[Term], Term]] = {
    "ROUND": op.Round,
    "HALF_EVEN": op.Round,
    "CEIL": op.Ceil,
    "FLOOR": op.Floor,
    "UP": lambda x: op.Sign(x) * op.Ceil(abs(x)),
    "DOWN": lambda x: op.Sign(x) * op.Floor(abs(x)),
    "HALF_UP": lambda x: op.Sign(x) * op.Floor(abs(x) + 0.5),
    "HALF_DOWN": lambda x: op.Sign(x) * op.Ceil(abs(x) - 0.5),
}


def _rounded(x: Term, mode: str) -> Term:
    require(mode.upper() in _ROUNDINGS, f"its rounding_mode is none of {', '.join(_ROUNDINGS)}")
    return _ROUNDINGS[mode.upper()](x)


def _require_nearest(mode: str) -> None:
    require(mode.upper() in ("ROUND", "HALF_EVEN"), "it does not round to the nearest, with ties to even")


def _whole(term: Term, what: str, least: int = 1) -> int:
    require(term.constant and term.type.count == 1, f"its {what} must be one constant")
    require((value := float(term.value.item())) in range(least, 1024), f"its {what} must be a small whole number")
    return int(value)


def _code_range(bits: Term, signed: int, narrow: int) -> tuple[float, float]:
    """A narrow range lacks its lowest code where it is signed, and else its highest."""
    count, spare = 2.0 ** _whole(bits, "bit width"), bool(narrow)
    return (spare - count / 2, count / 2 - 1) if signed else (0, count - 1 - spare)


def _codes(x: Term, scale: Term, zero: Term, bits: Term) -> Term:
    """x / scale + zero, not yet rounded. Constants are worked out here, whatever the target computes in."""
    codes = x / scale if is_all(zero, 0) else x / scale + zero
    if not codes.constant:
        require_countable(2 ** _whole(bits, "bit width"))
    return codes


def _reals(codes: Term, scale: Term, zero: Term) -> Term:
    return (codes if is_all(zero, 0) else codes - zero) * scale


def _bipolar(x: Term) -> Term:
    return op.Where(x >= 0, constant(1, x.dtype), -1)


@decomposes("*::Quant", "*::IntQuant", reference=references.int_quant)
def int_quant(
    x: Term, scale: Term, zero: Term, bits: Term, *, signed: int, narrow: int, rounding_mode: str = "ROUND"
) -> Term:
    """(round(clip(x / scale + zero)) - zero) · scale. One signed bit stands for -1 or 1."""
    require_unquantized()
    codes = _codes(x, scale, zero, bits)
    if signed and is_all(bits, 1):
        return _reals(_bipolar(codes), scale, zero)
    return _reals(_rounded(op.Clip(codes, *_code_range(bits, signed, narrow)), rounding_mode), scale, zero)


@decomposes("*::Quant", "*::IntQuant", reference=references.int_quant, error=ROUNDING)
def int_quant_in_bytes(
    x: Term, scale: Term, zero: Term, bits: Term, *, signed: int, narrow: int, rounding_mode: str = "ROUND"
) -> Term:
    """DQ(Q(clip(x))), which a target that quantises reads as its own quantisation"""
    _require_nearest(rounding_mode)
    require(x.dtype == np.float32 and bool(signed) < _whole(bits, "bit width") <= 8, "its codes are no bytes")
    require(is_all(zero, 0), "its zero point is not 0")
    require(scale.constant and (scale.value > 0).all(), "its scale must be constant and positive")
    require(max(scale.rank, zero.rank) <= x.rank, "its scale or zero point adds axes")
    axes = [axis for axis, size in enumerate(aligned(scale, x.shape)) if size > 1]
    require(len(axes) <= 1, "its scale varies along several axes")
    require_no_nan(x)
    low, high = _code_range(bits, signed, narrow)
    steps = reshape(scale, [scale.type.count] if axes else [])
    if high - low < 255:
        x = op.Min(op.Max(x, scale * low), scale * high) if axes else op.Clip(x, steps * low, steps * high)
    zeros, axis = np.zeros(steps.shape, np.int8 if high < 128 else np.uint8), axes[0] if axes else None
    return op.DequantizeLinear(op.QuantizeLinear(x, steps, zeros, axis=axis), steps, zeros, axis=axis)


@decomposes("*::BipolarQuant", reference=lambda x, scale: np.where(x >= 0, scale, -scale))
def bipolar_quant(x: Term, scale: Term) -> Term:
    """scale where x ≥ 0, and -scale elsewhere"""
    return op.Where(x >= 0, scale, -scale)


@decomposes("*::Trunc", reference=references.trunc)
def truncated_codes(
    x: Term, scale: Term, zero: Term, bits: Term, fifth: Term, sixth: Term | None = None, *, rounding_mode: str,
    signed: int = 1, narrow: int = 0,
) -> Term:  # fmt: skip
    """The codes of x without their lowest bits. Version 1 names the bits to keep; version 2 a scale, then the bits."""
    require_unquantized()
    codes = op.Round(_codes(x, scale, zero, bits))
    if sixth is None:
        step = 2.0 ** (_whole(bits, "bit width") - _whole(fifth, "bit width"))
        return _reals(_rounded(codes / step, rounding_mode), scale, zero)
    require(scale.constant and fifth.constant, "its scales must be constant")
    steps = constant(np.exp2(np.round(np.log2(fifth.value / scale.value))), x.dtype)
    kept = op.Clip(codes / steps, *_code_range(sixth, signed, narrow))
    return _reals(_rounded(kept, rounding_mode), fifth, zero / steps)


@decomposes("*::FloatQuant", reference=references.float_quant)
def float_quant(
    x: Term, scale: Term, exponent_bits: Term, mantissa_bits: Term, bias: Term, largest: Term, *,
    rounding_mode: str = "ROUND", saturation: int = 1, has_inf: int = 0, has_nan: int = 0, has_subnormal: int = 0,
) -> Term:  # fmt: skip
    """x / scale, rounded to a whole number of the steps that its exponent has in a small float, times scale"""
    require(saturation, "it does not saturate")
    # Log may miss the exponent next to a power of 2, which is then the nearest number by the steps of both exponents.
    _require_nearest(rounding_mode)
    digits, lowest = _whole(mantissa_bits, "mantissa width", 0), 1 - _whole(bias, "exponent bias", -1023)
    highest = lowest + 2 ** _whole(exponent_bits, "exponent width") - 2
    require(digits <= 10 and -100 < lowest <= highest < 100, "its floats are wider than float16")
    require_float32("exponents")
    limit = op.Min(cast(largest, x.dtype), (2 - 2.0**-digits) * 2.0**highest)
    y = op.Clip(x / scale, -(2.0 ** (highest + 1)), 2.0 ** (highest + 1))
    step = op.Pow(constant(2, x.dtype), op.Floor(op.Log(op.Max(abs(y), 2.0**lowest * 1.5)) / math.log(2)) - digits)
    return op.Min(op.Max(op.Round(y / step) * step, -limit), limit) * scale


@decomposes("*::MultiThreshold", reference=references.multi_threshold)
def multi_threshold(
    x: Term, thresholds: Term, *, out_scale: float = 1.0, out_bias: float = 0.0, data_layout: str = "",
    out_dtype: Any = None,
) -> Term:  # fmt: skip
    """out_scale · (how many of its channel's thresholds x reaches) + out_bias"""
    layout = data_layout or ("NWC" if x.rank == 3 else "NC")
    channel = layout.index("C") if "C" in layout else 1
    require(thresholds.rank == 2 and channel < x.rank, "it needs channels, and a row of thresholds for each or for all")
    require_countable(thresholds.shape[1])
    rows = reshape(thresholds, [thresholds.shape[0], *[1] * (x.rank - 1 - channel), thresholds.shape[1]])
    counts = op.ReduceSum(cast(op.Unsqueeze(x, [x.rank]) >= rows, x.dtype), [x.rank], keepdims=0)
    counts = counts if out_scale == 1 else counts * out_scale
    return counts + out_bias if out_bias else counts
