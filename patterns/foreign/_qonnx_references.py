"""qonnx's quantisers in NumPy, as its source defines them."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_rewrite.dsl import Array


def _rounded(x: Array, mode: str) -> Any:
    size = np.abs(x)
    if (mode := mode.upper()) in ("UP", "HALF_DOWN"):
        return np.copysign(np.ceil(size - 0.5 * (mode != "UP")), x)
    if mode in ("DOWN", "HALF_UP"):
        return np.copysign(np.floor(size + 0.5 * (mode != "DOWN")), x)
    return {"ROUND": np.rint, "HALF_EVEN": np.rint, "CEIL": np.ceil, "FLOOR": np.floor}[mode](x)


def _clipped(codes: Array, bits: Array, signed: int, narrow: int) -> Any:
    half = 2.0 ** (round(bits.item()) - 1)
    return np.clip(codes, narrow - half, half - 1) if signed else np.clip(codes, 0, 2 * half - 1 - narrow)


def int_quant(x: Array, scale: Array, zero: Array, bits: Array, *, signed: int, narrow: int, rounding_mode: str) -> Any:
    codes = x / scale + zero
    if signed and round(bits.item()) == 1:
        return ((2 * (codes >= 0) - 1).astype(x.dtype) - zero) * scale
    return (_rounded(_clipped(codes, bits, signed, narrow), rounding_mode) - zero) * scale


def trunc(x: Array, scale: Array, zero: Array, *rest: Array, rounding_mode: str, signed: int, narrow: int) -> Any:
    codes = np.rint(x / scale + zero)
    if len(rest) == 2:
        return (_rounded(codes / 2.0 ** round(rest[0].item() - rest[1].item()), rounding_mode) - zero) * scale
    _, new_scale, bits = rest
    step = 2 ** np.rint(np.log2(new_scale / scale))
    return (_rounded(_clipped(codes / step, bits, signed, narrow), rounding_mode) - zero / step) * new_scale


def float_quant(x: Array, scale: Array, *layout: Array, rounding_mode: str) -> Any:
    exponent_bits, digits, bias = (round(number.item()) for number in layout[:3])
    y = x / scale
    step = np.ldexp(np.ones_like(y), np.maximum(np.frexp(y)[1] - 1, 1 - bias) - digits)
    limit = np.minimum(layout[3], (2 - 2.0**-digits) * 2.0 ** (2**exponent_bits - 1 - bias))
    return np.clip(_rounded(y / step, rounding_mode) * step, -limit, limit) * scale


def multi_threshold(x: Array, thresholds: Array, *, out_scale: float, out_bias: float, data_layout: str) -> Any:
    channel = data_layout.index("C") if data_layout else 2 if x.ndim == 3 else 1
    counts: Any = sum(np.moveaxis(x, channel, -1) >= column for column in thresholds.T)
    return np.moveaxis(counts, -1, channel).astype(x.dtype) * out_scale + out_bias
