"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from onnx_rewrite import Term, decomposes, op, require, rewrites
from onnx_rewrite.dsl import DType, cast, dtype_of, require_exact, require_unquantized
from onnx_rewrite.patterns.helpers.arithmetic import computes_in_float16, require_float32
from onnx_rewrite.patterns.helpers.float16 import SMALLEST_NORMAL
from onnx_rewrite.patterns.helpers.quantizing import centred, is_all, merged, offset, spread
from onnx_rewrite.patterns.helpers.shapes import move_axis, reshape

#: Around this number, float32 holds the whole numbers and nothing between them.
_ROUNDER = 1.5 * 2**23


def _require_normal(scale: Term, x: Term) -> None:
    """Q/DQ ops keep a constant scale in float32. As a factor of x in float16, a small one loses its digits."""
    if computes_in_float16() and scale.constant and not x.constant:
        sizes = abs(scale.value.astype(np.float32))
        is_kept = (sizes >= SMALLEST_NORMAL) | (sizes == sizes.clip(max=1).astype(np.float16))
        require(is_kept.all(), "its scale is too small for float16")


def _steps(x: Term, scale: Term, axis: int, block_size: int, precision: int) -> Term:
    """x / scale in the precision that the standard asks for, as float32."""
    working = dtype_of(precision) if precision else scale.dtype
    require(working.kind != "i", "its scale is an integer")
    working = working if working.itemsize > 1 else np.dtype(np.float32)
    _require_normal(scale, x)
    x = cast(x, working)
    return cast(x if is_all(scale, 1) else x / spread(cast(scale, working), x, axis, block_size), np.float32)


def _code_dtype(zero: Term | None, output_dtype: int) -> DType:
    return zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)


def _require_rounding(steps: Term, code: DType) -> None:
    """For a formula that works out codes in floats. Those of weights are folded, so the target does not."""
    if not steps.constant:
        require_unquantized()
        if code.itemsize > 1:
            require_float32("codes")


def _code_range(code: DType) -> tuple[int, int]:
    require("int" in code.name, "its codes are floats")
    return int(ml_dtypes.iinfo(code).min), int(ml_dtypes.iinfo(code).max)


def _clipped(x: Term, low: Any, high: Any) -> Term:
    """Clip takes no bounds that differ along an axis."""
    return op.Min(op.Max(x, low), high) if isinstance(low, Term) and low.rank else op.Clip(x, low, high)


@decomposes("QuantizeLinear")
def quantize(
    x: Term, scale: Term, zero: Term | None = None, *, output_dtype: int, precision: int, saturate: int, **layout: int
) -> Term:
    """clip(round(x / scale) + zero); codes that are floats are rounded and clipped by the Cast"""
    code, shift = _code_dtype(zero, output_dtype), offset(zero, x, **layout)
    y = _steps(x, scale, precision=precision, **layout)
    _require_rounding(y, code)
    if "int" not in code.name:
        return op.Cast(y if shift is None else y + shift, to=code, saturate=saturate)
    return cast(op.Clip(op.Round(y) if shift is None else op.Round(y) + shift, *_code_range(code)), code)


@decomposes("QuantizeLinear")
def quantize_by_adding(
    x: Term, scale: Term, zero: Term | None = None, *, output_dtype: int, precision: int, saturate: int, **layout: int
) -> Term:
    """clip(x / scale + R) - (R - zero) with R = 1.5 · 2²³, where float32 rounds the sum to a whole number"""
    require_float32("sums")
    code, shift = _code_dtype(zero, output_dtype), offset(zero, x, **layout)
    (low, high), origin = _code_range(code), _ROUNDER if shift is None else _ROUNDER - shift
    # The Floor changes nothing, but makes an optimiser round the sum before it goes on.
    rounded = op.Floor(_steps(x, scale, precision=precision, **layout) + _ROUNDER)
    return cast(_clipped(rounded, origin + low, origin + high) - origin, code)


@decomposes("QuantizeLinear", same_op=True)
def quantize_per_tensor(
    x: Term, scale: Term, zero: Term | None = None, *, axis: int, block_size: int, precision: int, **options: int
) -> Term:
    """QuantizeLinear(x / scale, 1, zero), where all zero points are the same"""
    require(scale.type.count != 1 or x.dtype != np.float32, "it has one scale for float32 already")
    if _code_dtype(zero, options["output_dtype"]).itemsize > 1:
        require_float32("codes")
    shared = None if zero is None else merged(zero)
    require(shared is None or shared.rank == 0, "its zero points must be one constant")
    return op.QuantizeLinear(_steps(x, scale, axis, block_size, precision), np.float32(1), shared, **options)


def _require_exact_codes(x: Term, zero: Term | None) -> None:
    """float16 holds codes of 8 bits, but wider ones only up to 2,048."""
    if computes_in_float16() and x.dtype.itemsize > 1:
        for codes in [x] if zero is None else [x, zero]:
            require_exact(codes, np.float32)


def _scaled(y: Term, scale: Term, output_dtype: int, **layout: int) -> Term:
    _require_normal(scale, y)
    return cast(
        y * spread(cast(scale, np.float32), y, **layout), dtype_of(output_dtype) if output_dtype else scale.dtype
    )


@decomposes("DequantizeLinear")
def dequantize(x: Term, scale: Term, zero: Term | None = None, *, output_dtype: int, **layout: int) -> Term:
    """(x - zero) · scale"""
    if not (x.constant and scale.constant):
        _require_exact_codes(x, zero)
    return _scaled(centred(x, zero, **layout), scale, output_dtype, **layout)


@decomposes("DequantizeLinear", same_op=True)
def dequantize_per_tensor(x: Term, scale: Term, zero: Term | None = None, *, output_dtype: int, **layout: int) -> Term:
    """(DequantizeLinear(x, 1) - zero) · scale"""
    require(scale.type.count != 1 or scale.dtype != np.float32, "it has one float32 scale already")
    require(not (x.constant and x.dtype == np.int32), "a bias is as small in floats")
    _require_exact_codes(x, zero)
    y, shift = op.DequantizeLinear(x, np.float32(1)), offset(zero, x, **layout)
    return _scaled(y if shift is None else y - shift, scale, output_dtype, **layout)


def _as_bytes(codes: Term | None) -> Term | None:
    return None if codes is None else cast(codes, np.uint8 if codes.dtype.name.startswith("u") else np.int8)


def _require_under_a_byte(code: DType) -> None:
    require(code.name in ("int2", "uint2", "int4", "uint4"), "it is for codes of 2 or 4 bits")


@decomposes("DequantizeLinear", same_op=True)
def dequantize_bytes(x: Term, scale: Term, zero: Term | None = None, **options: int) -> Term:
    """The same on codes of 8 bits, for codes of fewer"""
    _require_under_a_byte(x.dtype)
    return op.DequantizeLinear(_as_bytes(x), scale, _as_bytes(zero), **options)


@decomposes("DequantizeLinear", same_op=True)
def dequantize_blocks_as_rows(
    x: Term, scale: Term, zero: Term | None = None, *, axis: int, block_size: int, output_dtype: int
) -> Term:
    """The same on a matrix with one row, and so one scale, for each block"""
    require(block_size and scale.rank == x.rank > 0, "it is not in blocks")
    require(x.shape[axis] % block_size == 0, "its last block is short")
    moved, blocks = move_axis(x, axis, -1), math.prod(scale.shape)
    each = [None if term is None else reshape(move_axis(term, axis, -1), [blocks]) for term in (scale, zero)]
    rows = op.DequantizeLinear(reshape(moved, [blocks, block_size]), *each, axis=0, output_dtype=output_dtype)
    return move_axis(reshape(rows, moved.shape), -1, axis)


def _quantized_and_back(x: Term, scale: Term, axis: int, zero: Term | None = None) -> Term:
    return op.DequantizeLinear(op.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)


@rewrites(_quantized_and_back)
def quantize_in_bytes(x: Term, scale: Term, axis: int, zero: Term | None = None) -> Term:
    """Codes of 2 or 4 bits held in 8, and clipped to their range"""
    _require_under_a_byte(code := _code_dtype(zero, 0))
    codes = op.QuantizeLinear(x, scale, _as_bytes(zero), axis=axis)
    return op.DequantizeLinear(op.Clip(codes, *_code_range(code)), scale, _as_bytes(zero), axis=axis)


@rewrites(_quantized_and_back)
def quantize_in_floats(x: Term, scale: Term, axis: int, zero: Term | None = None) -> Term:
    """round(clip(x / scale, low - zero, high - zero)) · scale, with no tensor of codes"""
    code = _code_dtype(zero, 0)
    (low, high), shift = _code_range(code), offset(zero, x, axis)
    steps = _steps(x, scale, axis, block_size=0, precision=0)
    _require_rounding(steps, code)
    # Clipping first keeps what is rounded small and finite.
    clipped = _clipped(steps, low, high) if shift is None else _clipped(steps, low - shift, high - shift)
    return _scaled(op.Round(clipped), scale, 0, axis=axis)


@decomposes("DynamicQuantizeLinear")
def dynamic_quantize(x: Term) -> Any:
    """QuantizeLinear with the scale and zero point that spread x's range, 0 included, over 0 to 255"""
    require_float32("scale and codes")
    above, below = op.Relu(op.ReduceMax(x, keepdims=0)), op.Relu(-op.ReduceMin(x, keepdims=0))
    span = above + below
    scale = op.Where(span > 0, span / 255, 1)
    zero = op.QuantizeLinear(below, scale)
    return op.QuantizeLinear(x, scale, zero), scale, zero
