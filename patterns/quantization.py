"""Quantisation."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import dtype_of, is_float
from onnx_rewrite.patterns._precision import cast
from onnx_rewrite.patterns._shapes import along, arange, reshape


def _spread(parameter: Term, x: Term, axis: int, block_size: int = 0) -> Term:
    """A scale or a zero point, shaped to broadcast against x."""
    if parameter.type.count == 1:
        return reshape(parameter, [])
    if block_size:
        return op.Gather(parameter, arange(x.shape[axis]) / block_size, axis=axis)
    return along(parameter, axis, x.rank)


@decomposes("QuantizeLinear")
def quantize(
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Term:
    """clip(round(x / scale) + zero)"""
    code = dtype_of(output_dtype or 2) if zero is None else zero.dtype
    require(not is_float(code), "its codes are floats")
    working = dtype_of(precision) if precision else scale.dtype
    y = op.Round(cast(cast(x, working) / _spread(cast(scale, working), x, axis, block_size), np.float32))
    y = y if zero is None else y + _spread(cast(zero, np.float32), x, axis, block_size)
    return cast(op.Clip(y, int(ml_dtypes.iinfo(code).min), int(ml_dtypes.iinfo(code).max)), code)


@decomposes("DequantizeLinear")
def dequantize(x: Term, scale: Term, zero: Term | None = None, *, axis: int, block_size: int, output_dtype: int) -> Any:
    """(x - zero) · scale"""
    y = cast(x, np.float32)
    y = y if zero is None else y - _spread(cast(zero, np.float32), x, axis, block_size)
    y = y * _spread(cast(scale, np.float32), x, axis, block_size)
    return cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)
