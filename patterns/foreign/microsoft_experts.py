"""ONNX Runtime's mixture of experts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from onnx_rewrite import Term, decomposes, op, require, widened
from onnx_rewrite.dsl import attributes_as, require_unquantized
from onnx_rewrite.patterns.helpers.elementwise import times
from onnx_rewrite.patterns.helpers.indices import merged, positions
from onnx_rewrite.patterns.helpers.loops import backwards
from onnx_rewrite.patterns.helpers.shapes import part, reshape, transpose

_ACTIVATIONS: dict[str, Callable[[Term], Term]] = {
    "relu": op.Relu,
    "gelu": lambda x: op.Gelu(x, approximate="tanh"),
    "silu": lambda x: x * op.Sigmoid(x),
    "identity": lambda x: x,
}


@dataclass(frozen=True)
class _Experts:
    k: int = 1
    normalize_routing_weights: int = 0
    use_sparse_mixer: int = 0
    activation_type: str = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: int = 0
    swiglu_limit: float = math.inf
    swiglu_limit_after_activation: int = 0


@decomposes("com.microsoft::MoE")
@widened.for_accuracy
@attributes_as(_Experts)
def mixture_of_experts(
    x: Term, logits: Term, w1: Term, b1: Term | None = None, w2: Term | None = None, b2: Term | None = None,
    w3: Term | None = None, b3: Term | None = None, *, attributes: _Experts,
) -> Term:  # fmt: skip
    """Every expert on every token, and the sum of each token's best k by their share of softmax(logits)"""
    require(w2 is not None and w1.rank == w2.rank == 3, "it needs two layers of weights, with a matrix for each expert")
    assert w2 is not None
    require(not attributes.use_sparse_mixer, "it has use_sparse_mixer")
    require_unquantized()
    tokens = merged(x, x.rank - 1)
    hidden = _activated(_layer(tokens, w1, b1), None if w3 is None else _layer(tokens, w3, b3), attributes)
    # Of equal experts the CPU kernel takes the last, and TopK the first.
    shares, chosen = op.TopK(backwards(op.Softmax(logits, axis=1), 1), [attributes.k], axis=1)
    if attributes.normalize_routing_weights:
        shares = shares / op.ReduceSum(shares, [1])
    rows = (w1.shape[0] - 1 - chosen) * tokens.shape[0] + positions(chosen.shape, 0)
    results = op.Gather(merged(_layer(hidden, w2, b2), 2), rows)
    return reshape(op.ReduceSum(results * op.Unsqueeze(shares, [2]), [1], keepdims=0), x.shape)


def _layer(x: Term, weights: Term, bias: Term | None) -> Term:
    """[expert, token, feature]. Old releases declare the last two sizes of the same weights the other way round."""
    if weights.shape[2] != x.shape[-1]:
        weights = reshape(weights, [weights.shape[0], weights.shape[2], weights.shape[1]])
    y = x @ transpose(weights, [0, 2, 1])
    return y if bias is None else y + op.Unsqueeze(bias, [1])


def _activated(first: Term, third: Term | None, attributes: _Experts) -> Term:
    """SwiGLU takes its two operands from two layers, or from one: interleaved with fusion 1, and as halves with 2."""
    kind, fusion, limit = attributes.activation_type, attributes.swiglu_fusion, attributes.swiglu_limit
    require(kind == "swiglu" or kind in _ACTIVATIONS, f"its activation is none of swiglu, {', '.join(_ACTIVATIONS)}")
    require(fusion in (0, 1, 2) and not attributes.swiglu_limit_after_activation, "its SwiGLU has another form")
    require((third is not None) == (kind == "swiglu" and not fusion), "its third layer does not fit its activation")
    if kind != "swiglu":
        return _ACTIVATIONS[kind](first)
    if third is None:
        half = first.shape[2] // 2
        spans = [(0, 2 * half, 2), (1, 2 * half, 2)] if fusion == 1 else [(0, half, 1), (half, 2 * half, 1)]
        first, third = (part(first, 2, *span) for span in spans)
    if limit < math.inf:
        first, third = op.Min(first, limit), op.Clip(third, -limit, limit)
    linear = third + attributes.activation_beta if attributes.activation_beta else third
    return first * op.Sigmoid(times(first, attributes.activation_alpha)) * linear
