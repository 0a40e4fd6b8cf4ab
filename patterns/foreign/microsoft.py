"""ONNX Runtime's fused activations, norms and products, and the ops that it had before the standard did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, refuses, require, widened
from onnx_rewrite.dsl import cast
from onnx_rewrite.patterns.helpers.arithmetic import require_float32
from onnx_rewrite.patterns.helpers.float16 import scaled_product
from onnx_rewrite.patterns.helpers.indices import positions
from onnx_rewrite.patterns.helpers.loops import repeat
from onnx_rewrite.patterns.helpers.shapes import arange, move_axis, part, reshape

#: The activations that can be fused into a product, with the names of their parameters.
_FUSABLE = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}

no_generation = refuses(
    [f"com.microsoft::{name}" for name in ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")],
    "it is a whole decoding loop; export the decoder by itself, and choose the tokens outside the model",
)


def plus(x: Term, *others: Term | None) -> Term:
    """The sum of those that are given."""
    return sum((other for other in others if other is not None), x)


@decomposes("com.microsoft::Gelu", "com.microsoft::BiasGelu")
def bias_gelu(x: Term, bias: Term | None = None) -> Term:
    """Gelu(x + bias)"""
    return op.Gelu(plus(x, bias))


@decomposes("com.microsoft::FastGelu")
def fast_gelu(x: Term, bias: Term | None = None) -> Term:
    """Gelu(x + bias), in its form with tanh"""
    return op.Gelu(plus(x, bias), approximate="tanh")


@decomposes("com.microsoft::QuickGelu")
def quick_gelu(x: Term, *, alpha: float = 1.702) -> Term:
    """x · sigmoid(alpha · x)"""
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)


@decomposes("::LayerNormalization")
def early_layer_norm(
    x: Term, scale: Term, bias: Term | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Term, ...]:
    """The standard LayerNormalization, which ONNX Runtime's optimiser also writes at opsets before 17"""
    return op.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type, outputs=3)


@decomposes("::SimplifiedLayerNormalization")
def simplified_layer_norm(x: Term, scale: Term, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Term:
    """RMSNormalization"""
    return op.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


@decomposes("com.microsoft::SkipLayerNormalization")
@widened.for_accuracy
def skip_layer_norm(
    x: Term, skip: Term, gamma: Term, beta: Term | None = None, bias: Term | None = None, *, epsilon: float = 1e-12
) -> tuple[Term | None, ...]:
    """LayerNormalization(x + skip + bias); the last output is that sum"""
    total = plus(x, bias, skip)
    return op.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total


@decomposes("com.microsoft::SkipSimplifiedLayerNormalization")
@widened.for_accuracy
def skip_rms_norm(
    x: Term, skip: Term, gamma: Term, bias: Term | None = None, *, epsilon: float = 1e-12
) -> tuple[Term | None, ...]:
    """RMSNormalization(x + skip + bias); the last output is that sum"""
    total = plus(x, bias, skip)
    return op.RMSNormalization(total, gamma, epsilon=epsilon), None, None, total


@decomposes("com.microsoft::EmbedLayerNormalization")
def embed_layer_norm(
    ids: Term, segment_ids: Term | None = None, words: Any = None, positions: Any = None, segments: Any = None,
    gamma: Any = None, beta: Any = None, mask: Term | None = None, position_ids: Term | None = None, *,
    epsilon: float = 1e-12, mask_index_type: int = 1,
) -> tuple[Term, ...]:  # fmt: skip
    """LayerNormalization(words[ids] + positions + segments[segment_ids]), each mask's number of ones, and the sum"""
    places = op.Gather(positions, arange(ids.shape[1]) if position_ids is None else position_ids)
    total = plus(op.Gather(words, ids), places, None if segment_ids is None else op.Gather(segments, segment_ids))
    ones = op.ReduceSum(ids * 0 if mask is None else cast(mask == 1, np.int32), [1], keepdims=0)
    return op.LayerNormalization(total, gamma, beta, epsilon=epsilon), ones, total


@decomposes("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul")
def fused_matmul(
    a: Term,
    b: Term,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Term:
    """alpha · a @ b. `transBatch` moves an operand's first axis to its rows; `trans` then swaps rows and columns."""

    def arranged(x: Term, batch: int, swap: int) -> Term:
        x = move_axis(x, 0, -2) if batch else x
        return move_axis(x, -1, -2) if swap and x.rank > 1 else x

    return scaled_product(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB), alpha)


@decomposes("com.microsoft::FusedConv")
def fused_conv(
    x: Term, w: Term, bias: Term | None = None, z: Term | None = None, *, activation: str = "",
    activation_params: Sequence[float] = (), auto_pad: str = "NOTSET", group: int = 1, kernel_shape: Any = None,
    pads: Any = None, strides: Any = None, dilations: Any = None,
) -> Term:  # fmt: skip
    """activation(Conv(x, w, bias) + z)"""
    window = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides, "dilations": dilations}
    y = plus(op.Conv(x, w, bias, auto_pad=auto_pad, group=group, **window), z)
    if activation == "Clip":
        require(len(activation_params) == 2, "its Clip needs two bounds")
        return op.Clip(y, *activation_params)
    return _activated(y, activation, dict(zip(_FUSABLE.get(activation, ()), activation_params)))


@decomposes("com.microsoft::FusedGemm")
def fused_gemm(
    a: Term, b: Term, c: Term | None = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
    activation: str = "", activation_alpha: Any = None, activation_beta: Any = None, activation_gamma: Any = None,
) -> Term:  # fmt: skip
    """activation(Gemm(a, b, c))"""
    y = op.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma})


@decomposes("com.microsoft::Trilu")
def standard_trilu(x: Term, k: Term | None = None, *, upper: int = 1) -> Term:
    """The standard Trilu"""
    return op.Trilu(x, k, upper=upper)


@decomposes("com.microsoft::GridSample")
def standard_grid_sample(
    x: Term, grid: Term, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: int = 0
) -> Term:
    """The standard GridSample"""
    return op.GridSample(x, grid, mode=mode.removeprefix("bi"), padding_mode=padding_mode, align_corners=align_corners)


@decomposes("com.microsoft::Inverse")
@widened.for_accuracy
def matrix_inverse(x: Term) -> Term:
    """Gauss-Jordan elimination of [x, I], each pivot the largest that is left in its column"""
    require_float32("pivots")
    size, row_number = x.shape[-1], positions(x.shape, x.rank - 2)
    identity = op.Expand(cast(row_number == arange(size), x.dtype), list(x.shape))

    def eliminate(k: Term, rows: Term) -> list[Term]:
        at = reshape(k, [1])
        sizes = op.Where(row_number < k, -1, abs(op.Gather(rows, at, axis=-1)))
        is_pivot = row_number == op.ArgMax(sizes, axis=-2)
        pivot = op.ReduceSum(op.Where(is_pivot, rows, 0), [-2])
        pivot, rows = pivot / op.Gather(pivot, at, axis=-1), op.Where(is_pivot, op.Gather(rows, at, axis=-2), rows)
        return [op.Where(row_number == k, pivot, rows - op.Gather(rows, at, axis=-1) * pivot)]

    [rows] = repeat(size, eliminate, op.Concat(x, identity, axis=-1))
    return reshape(part(rows, x.rank - 1, size), x.shape)


def _activated(x: Term, name: str, parameters: dict[str, float]) -> Term:
    if not name:
        return x
    require(name in _FUSABLE, f"its activation is none of {', '.join(_FUSABLE)}")
    require(all(parameters.get(key) is not None for key in _FUSABLE[name]), f"its {name} lacks a parameter")
    return op[name](x, **{key: parameters[key] for key in _FUSABLE[name]})
