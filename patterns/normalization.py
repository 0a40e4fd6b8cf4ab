"""Normalisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.ir.types import dtype_of
from onnx_rewrite.patterns._precision import cast
from onnx_rewrite.patterns._shapes import along

#: Scale and shift cancel the mean only after rounding. Up to this many deviations from 0, that costs two digits.
_MOST_DEVIATIONS = 100


@decomposes("BatchNormalization")
def scale_shift(x: Term, scale: Term, bias: Term, mean: Term, var: Term, *, epsilon: float, momentum: float) -> Term:
    """x · w + b, with w = scale / sqrt(var + ε) and b = bias - mean · w folded in float64"""
    require(all(term.value is not None for term in (scale, bias, mean, var)), "its statistics must be constant")
    g, b, m, v = (term.value.astype(np.float64) for term in (scale, bias, mean, var))
    deviation = np.sqrt(v + epsilon)
    require((abs(m) <= _MOST_DEVIATIONS * deviation).all(), "its mean is too large beside its variance")
    shape = [-1] + [1] * (x.rank - 2)
    return x * (g / deviation).reshape(shape) + (b - m * g / deviation).reshape(shape)


@decomposes("BatchNormalization")
def batch_norm(x: Term, scale: Term, bias: Term, mean: Term, var: Term, *, epsilon: float, momentum: float) -> Term:
    """(x - mean) · scale / sqrt(var + ε) + bias"""
    g, b, m, v = (along(cast(term, x.dtype), min(1, x.rank - 1), x.rank) for term in (scale, bias, mean, var))
    return (x - m) * (g / op.Sqrt(v + epsilon)) + b


@decomposes("LayerNormalization")
def layer_norm(x: Term, scale: Term, bias: Term | None = None, *, axis: int, epsilon: float, stash_type: int) -> Any:
    """(x - mean) / sqrt(var + ε) · scale + bias, over the axes from `axis` on"""
    axes = list(range(axis, 0 if axis < 0 else x.rank))
    wide = cast(x, np.promote_types(x.dtype, np.float32))
    centred = wide - (mean := op.ReduceMean(wide, axes))
    deviation = op.Sqrt(op.ReduceMean(centred * centred, axes) + epsilon)
    y = cast(centred / deviation, x.dtype) * scale
    return y if bias is None else y + bias, cast(mean, dtype_of(stash_type)), cast(1 / deviation, dtype_of(stash_type))


@decomposes("RMSNormalization")
def rms_norm(x: Term, scale: Term, *, axis: int, epsilon: float, stash_type: int) -> Term:
    """x / sqrt(mean(x²) + ε) · scale, over the axes from `axis` on"""
    wide = cast(x, np.promote_types(x.dtype, np.float32))
    mean_square = op.ReduceMean(wide * wide, list(range(axis, 0 if axis < 0 else x.rank)))
    return cast(wide / op.Sqrt(mean_square + epsilon), scale.dtype) * scale
