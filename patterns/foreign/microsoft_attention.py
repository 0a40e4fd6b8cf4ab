"""ONNX Runtime's attention ops, as its CPU kernels compute them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require, widened
from onnx_rewrite.dsl import attributes_as, cast, is_quantized, same_size
from onnx_rewrite.patterns.foreign.microsoft import plus
from onnx_rewrite.patterns.foreign.microsoft_quantized import matmul_integer_to_float
from onnx_rewrite.patterns.helpers.attention import (
    ABSORBING,
    absorbing_mask,
    appended,
    hidden_on_grid,
    key_offsets,
    merged_heads,
    penalty,
    products,
    shares_in_float16,
    split_heads,
    weighted,
)
from onnx_rewrite.patterns.helpers.float16 import LARGEST, in_float16
from onnx_rewrite.patterns.helpers.loops import stack
from onnx_rewrite.patterns.helpers.shapes import arange, part

LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class _MultiHead:
    num_heads: int
    unidirectional: int = 0
    scale: float = 0.0
    mask_filter_value: float = -10000.0


@dataclass(frozen=True)
class _Projected(_MultiHead):
    qkv_hidden_sizes: Sequence[int] = ()
    do_rotary: int = 0
    rotary_embedding_dim: int = 0
    past_present_share_buffer: int = 0

    def require_plain(self) -> None:
        is_plain = not self.do_rotary and not self.past_present_share_buffer
        require(is_plain, "it has do_rotary or past_present_share_buffer")


@decomposes("com.microsoft::Attention")
@widened.for_accuracy
@attributes_as(_Projected)
def projected_attention(
    x: Term, weights: Term, bias: Term | None = None, mask: Term | None = None, past: Term | None = None,
    extra: Term | None = None, *, attributes: _Projected, outputs: tuple[bool, ...],
) -> tuple[Term, ...]:  # fmt: skip
    """MultiHeadAttention on the three parts of x @ weights + bias"""
    attributes.require_plain()
    widths = attributes.qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    q, k, v = _biased([x @ columns for columns in cut(weights, widths)], bias)
    y, *present = _attend(q, k, v, mask, extra, _unstacked(past), attributes)
    return (y, stack(present)) if any(outputs[1:]) else (y,)


@decomposes("com.microsoft::QAttention")
@attributes_as(_Projected)
def quantized_attention(
    x: Term, weights: Term, bias: Term, x_scale: Term, w_scale: Term, mask: Term | None = None,
    x_zero: Term | None = None, w_zero: Term | None = None, past: Term | None = None, *, attributes: _Projected,
    outputs: tuple[bool, ...],
) -> tuple[Term, ...]:  # fmt: skip
    """MultiHeadAttention on the three parts of MatMulIntegerToFloat(x, weights) + bias"""
    attributes.require_plain()
    projected = matmul_integer_to_float(x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    q, k, v = cut(projected, attributes.qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    y, *present = _attend(q, k, v, mask, None, _unstacked(past), attributes)
    return (y, stack(present)) if any(outputs[1:]) else (y,)


def _unstacked(past: Term | None) -> list[Term | None]:
    """The cached keys and values, which these ops keep in one tensor."""
    return [None if past is None else op.Gather(past, index) for index in (0, 1)]


def cut(x: Term, widths: Sequence[Any]) -> list[Term]:
    """Consecutive parts of the last axis."""
    return [part(x, x.rank - 1, sum(widths[:index]), sum(widths[: index + 1])) for index in range(len(widths))]


@decomposes("com.microsoft::MultiHeadAttention")
@widened.for_accuracy
@attributes_as(_MultiHead)
def multi_head_attention(
    query: Term, key: Term, value: Term, bias: Term | None = None, mask: Term | None = None, extra: Term | None = None,
    past_key: Term | None = None, past_value: Term | None = None, *, attributes: _MultiHead,
) -> tuple[Term, ...]:  # fmt: skip
    """softmax(scale · Q Kᵀ + extra + mask) V, where the mask adds `mask_filter_value` to the keys that it hides"""
    require(query.rank == 3 and key.rank == value.rank != 5, "its inputs are packed")
    if key.rank == 3:
        query, key, value = _biased([query, key, value], bias)
    else:  # Keys and values that are split into heads come from a cache, and have their bias already.
        [query] = _biased([query], bias)
    return _attend(query, key, value, mask, extra, [past_key, past_value], attributes)


def _biased(inputs: list[Term], bias: Term | None) -> list[Term]:
    """The query, and any key and value, each plus its part of the bias."""
    return inputs if bias is None else [x + own for x, own in zip(inputs, cut(bias, [x.shape[2] for x in inputs]))]


def _attend(
    query: Term, key: Term, value: Term, mask: Term | None, extra: Term | None, past: list[Any], attributes: _MultiHead
) -> tuple[Term, ...]:
    """The result, and the keys and values for the cache."""
    q, k, v = (split_heads(x, attributes.num_heads) for x in (query, key, value))
    k, v = appended(past[0], k), appended(past[1], v)
    unmasked, seen = None if mask is None else _unmasked(mask, q.shape[0], k.shape[2]), None
    if attributes.unidirectional:
        is_self_attention = same_size(q.shape[2], key.shape[-2]) or same_size(q.shape[2], 1)
        require(is_self_attention, "it is unidirectional, and may have another number of keys than of queries")
        seen = key_offsets(q.shape[2], k.shape[2], k.shape[2] - q.shape[2]) < 1
    scale, low = attributes.scale or None, attributes.mask_filter_value
    if unmasked is not None and low <= ABSORBING and (in_float16(q) or is_quantized()):
        sees_a_key, visible = absorbing_mask(unmasked if seen is None else unmasked & seen, q)
        q, extra = q * sees_a_key, None if extra is None else extra * sees_a_key
        # With the lowest constant, a later key is no more hidden than a masked one.
        unmasked, seen = None, visible if seen is None or low <= LOWEST else visible & seen
    if in_float16(q) and not is_quantized():
        bias = None if unmasked is None else penalty(unmasked, q, max(low, -LARGEST))
        bias = bias if seen is None else _hiding(seen, bias, q, -np.inf)
        shares = shares_in_float16(q, k, scale, 0, extra if bias is None else plus(bias, extra))
    else:
        shares = op.Softmax(masked(plus(products(q, k, scale), extra), unmasked, seen, low), axis=-1)
    return merged_heads(weighted(shares, v)), k, v


def masked(scores: Term, unmasked: Term | None, seen: Term | None, low: float) -> Term:
    """A masked key has `low` added to its score. One that is not yet `seen` is hidden altogether."""
    if is_quantized():
        scores = scores if unmasked is None else hidden_on_grid(scores, unmasked, -low)
        return scores if seen is None else hidden_on_grid(scores, seen)
    bias = None if unmasked is None else penalty(unmasked, scores, low)
    return plus(scores, bias if seen is None else _hiding(seen, bias, scores, LOWEST))


def _hiding(seen: Term, bias: Term | None, like: Term, low: float) -> Term:
    return penalty(seen, like, low) if bias is None else op.Where(seen, bias, low)


def _unmasked(mask: Term, batch: Any, keys: Any) -> Term:
    """[batch, 1, query or 1, key]. A vector holds the end of each sequence, and maybe after those their starts."""
    require(mask.rank <= 3, "its mask has four axes")
    if mask.rank > 1:
        return op.Less(0, op.Unsqueeze(mask, [1, 2] if mask.rank == 2 else [1]))
    bounds, places = op.Unsqueeze(mask, [1, 2, 3]), cast(arange(keys), mask.dtype)
    if same_size(mask.shape[0], batch):
        return places < bounds
    has_starts = cast(op.Equal(mask.shape[0], 2 * batch), mask.dtype)
    starts = part(op.Concat(bounds, bounds, axis=0), 0, batch, 2 * batch) * has_starts
    return (places < part(bounds, 0, 0, batch)) & ~(places < starts)


@decomposes("com.microsoft::RotaryEmbedding")
def rotary_from_offset(
    x: Term, positions: Term, cos: Term, sin: Term, *, interleaved: int = 0, num_heads: int = 0,
    rotary_embedding_dim: int = 0, scale: float = 1.0, is_packed_batching: int = 0,
) -> Term:  # fmt: skip
    """The standard RotaryEmbedding. A lone position is that of the first token."""
    require(scale == 1 and not is_packed_batching, "it has a scale or is_packed_batching")
    if positions.rank < 2:
        positions = op.Expand(arange(x.shape[-2]) + positions, [x.shape[0], x.shape[-2]])
    width = rotary_embedding_dim or 2 * cos.shape[1]
    heads = None if x.rank == 4 else num_heads if rotary_embedding_dim else int(x.shape[2] // width)
    cos, sin = (t if same_size(t.shape[1], width // 2) else part(t, 1, 0, width // 2) for t in (cos, sin))
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim, "num_heads": heads}
    return op.RotaryEmbedding(x, cos, sin, positions, **options)
