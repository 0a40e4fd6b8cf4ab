"""Attention and position embeddings."""

from __future__ import annotations

import functools
import operator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require, widened
from onnx_rewrite.dsl import (
    NotApplicable,
    attributes_as,
    cast,
    constant,
    inputs_as,
    is_half,
    is_quantized,
    require_finite,
    same_size,
)
from onnx_rewrite.patterns.helpers.attention import (
    ABSORBING,
    absorbing_mask,
    appended,
    capped,
    hidden_on_grid,
    key_offsets,
    merged_heads,
    penalty,
    products,
    repeated_heads,
    rotated,
    scaled,
    shares_in_float16,
    split_heads,
    unpacked,
    weighted,
)
from onnx_rewrite.patterns.helpers.float16 import in_float16
from onnx_rewrite.patterns.helpers.loops import repeat, zeros
from onnx_rewrite.patterns.helpers.masks import require_quantizable, split_mask
from onnx_rewrite.patterns.helpers.shapes import arange, move_axis, reshape


@dataclass(frozen=True, eq=False)
class _AttentionInputs:
    query: Term
    key: Term
    value: Term
    mask: Term | None = None
    past_key: Term | None = None
    past_value: Term | None = None
    #: How many of each sequence's keys are no padding.
    lengths: Term | None = None


@dataclass(frozen=True)
class _AttentionAttributes:
    q_num_heads: int | None
    kv_num_heads: int | None
    scale: float | None
    softcap: float
    is_causal: int
    left_window_size: int
    right_window_size: int
    qk_matmul_output_mode: int
    softmax_precision: int | None


@decomposes("Attention")
@inputs_as(_AttentionInputs)
@attributes_as(_AttentionAttributes)
def attention(
    inputs: _AttentionInputs, *, attributes: _AttentionAttributes, outputs: tuple[bool, ...]
) -> tuple[Term, ...]:
    """softmax(cap(scale · Q Kᵀ) + mask) V, in float32 at least, with 0 for a query that sees no key"""
    query, past, mask, lengths = inputs.query, inputs.past_key, inputs.mask, inputs.lengths
    scale, softcap, shown_step = attributes.scale, attributes.softcap, attributes.qk_matmul_output_mode
    require(past is None or lengths is None, "it has both a past and nonpad_kv_seqlen")
    keys = appended(past, split_heads(inputs.key, attributes.kv_num_heads))
    values = appended(inputs.past_value, split_heads(inputs.value, attributes.kv_num_heads))
    dtype = np.float64 if np.float64 in (query.dtype, values.dtype) else np.float32
    q, k, v = (cast(x, dtype) for x in (split_heads(query, attributes.q_num_heads), keys, values))
    left, right = attributes.left_window_size, 0 if attributes.is_causal else attributes.right_window_size
    visible = _visible(q, k, 0 if past is None else past.shape[2], lengths, left, right)
    shows_scores = any(outputs[3:]) and shown_step < 3
    if mask is not None and (in_float16(q) or is_quantized()) and not shows_scores:
        q, mask = _without_huge_constant(q, k, mask, visible)
    raw = products(q, k, scale)
    scores = capped(raw, softcap)
    bias = _bias(q, k, mask, visible)
    biased = scores if bias is None else scores + bias
    may_see_nothing = mask is not None or lengths is not None or left >= 0
    if is_quantized() and bias is not None:
        require(not shows_scores or shown_step < 2, "its masked scores would not survive quantisation")
        shares, keep = _shares_on_grid(scores, mask, visible, may_see_nothing)
    else:
        bias, keep = _without_blind_rows(bias, mask) if bias is not None and may_see_nothing else (bias, None)
        if in_float16(q):
            shares = shares_in_float16(q, k, scale, softcap, bias)
        else:
            shares = op.Softmax(scores if bias is None else scores + bias, axis=-1)
    y, weights = (x if keep is None else x * keep for x in (weighted(shares, v), shares))
    shown = (raw, scores, biased, weights)[shown_step]
    return cast(y if query.rank == 4 else merged_heads(y), query.dtype), keys, values, cast(shown, query.dtype)


def _visible(q: Term, k: Term, past: Any, lengths: Term | None, left: int, right: int) -> list[Term]:
    """The conditions under which a query sees a key. A window's side below 0 is open."""
    queries, keys = q.shape[2], k.shape[2]
    ends = None if lengths is None else op.Unsqueeze(lengths, [1, 2, 3])
    lead = key_offsets(queries, keys, past if ends is None else ends - queries)
    conditions = []
    if right >= 0:
        conditions.append(lead < right + 1)
    if left >= 0:
        conditions.append(op.Less(-left - 1, lead))
    if ends is not None:
        conditions.append(arange(keys) < ends)
    return conditions


def _bias(q: Term, k: Term, mask: Term | None, visible: list[Term]) -> Term | None:
    """What is added to the scores. Keys past the end of a short mask are hidden."""
    if mask is None:
        return penalty(functools.reduce(operator.and_, visible), q) if visible else None
    bias = penalty(mask, q) if mask.dtype == bool else cast(mask, q.dtype)
    if not same_size(mask.shape[-1], k.shape[2]):
        bias = op.Pad(bias, [*[0] * (2 * mask.rank - 1), k.shape[2] - mask.shape[-1]], -np.inf)
    return op.Where(functools.reduce(operator.and_, visible), bias, -np.inf) if visible else bias


def _without_huge_constant(q: Term, k: Term, mask: Term, visible: list[Term]) -> tuple[Term, Term]:
    """Queries and a mask of bools that do the same as a mask made of 0 and a constant such as -3.4e38."""
    scores = products(q, k, 1)
    with suppress(NotApplicable):
        require(mask.dtype == q.dtype and same_size(mask.shape[-1], k.shape[2]), "it is no such mask")
        rest, found = split_mask(scores + mask)
        flags = found.hidden.facts
        if rest is scores and -np.inf < found.low <= ABSORBING and flags.whole and flags.within(0, 1):
            unmasked = op.Expand(found.hidden, list(mask.shape)) < 0.5
            sees_a_key, bools = absorbing_mask(functools.reduce(operator.and_, visible, unmasked), q)
            return q * sees_a_key, bools
    return q, mask


def _without_blind_rows(bias: Term, mask: Term | None) -> tuple[Term, Term | None]:
    """The bias with zeros for a query that sees no key, and a factor that is 0 for such a query and else 1."""
    highest = op.ReduceMax(bias, [-1])  # Without a mask of numbers, the bias is either 0 or -∞.
    blind = highest < 0 if mask is None or mask.dtype == bool else op.Equal(highest, -np.inf)
    if blind.constant and not blind.value.any():
        return bias, None
    return op.Where(blind, 0, bias), op.Where(blind, 0, constant(1, bias.dtype))


def _shares_on_grid(
    scores: Term, mask: Term | None, visible: list[Term], may_see_nothing: bool
) -> tuple[Term, Term | None]:
    """The Softmax and that factor without an infinity, for a target that quantises."""
    if mask is not None:
        require(same_size(mask.shape[-1], scores.shape[-1]), "its mask may be shorter than its keys")
        if mask.dtype == bool:
            visible = [*visible, mask]
        else:
            require_finite(mask)
            require_quantizable(mask)
            scores = scores + cast(mask, scores.dtype)
    if not visible:
        return op.Softmax(scores, axis=-1), None
    seen = functools.reduce(operator.and_, visible)
    keep = op.ReduceMax(cast(seen, scores.dtype), [-1]) if may_see_nothing else None
    return op.Softmax(hidden_on_grid(scores, seen), axis=-1), keep


@decomposes("RotaryEmbedding")
@widened.for_accuracy
def rotary_embedding(
    x: Term, cos: Term, sin: Term, positions: Term | None = None, *, interleaved: int, rotary_embedding_dim: int,
    num_heads: int | None,
) -> Term:  # fmt: skip
    """(a·cos - b·sin, a·sin + b·cos) for each pair (a, b) of a head's features"""
    heads, head_axis = (x, 1) if x.rank == 4 else (unpacked(x, num_heads), 2)
    cos, sin = (op.Unsqueeze(t if positions is None else op.Gather(t, positions), [head_axis]) for t in (cos, sin))
    y = rotated(heads, cos, sin, rotary_embedding_dim or heads.shape[3], interleaved)
    return y if x.rank == 4 else reshape(y, x.shape)


@decomposes("LinearAttention")
def linear_attention(
    query: Term, key: Term, value: Term, past: Term | None = None, decay: Term | None = None, beta: Term | None = None,
    *, q_num_heads: int, kv_num_heads: int, v_num_heads: int, update_rule: str, scale: float, chunk_size: int,
    outputs: tuple[bool, ...],
) -> tuple[Term, ...]:  # fmt: skip
    """For each token: S ← exp(decay)·S; S ← S + kᵀ β(v - k S); output scale · q S"""
    given = ("gated" in update_rule, "delta" in update_rule) == (decay is not None, beta is not None)
    require(given, f"its inputs do not fit update_rule={update_rule}")

    def heads(x: Term, count: int) -> Term:
        return unpacked(cast(x, np.float32) if is_half(x) else x, count)

    count, batch, traced = v_num_heads or kv_num_heads, query.shape[0], any(outputs[2:])
    q = scaled(repeated_heads(heads(query, q_num_heads), v_num_heads or q_num_heads, 2), scale or None)
    k, v = repeated_heads(heads(key, kv_num_heads), count, 2), heads(value, count)
    fading = None if decay is None else op.Exp(heads(decay, count))
    rate = None if beta is None else op.Unsqueeze(cast(beta, q.dtype), [3])
    first = zeros([batch, count, k.shape[3], v.shape[3]], q) if past is None else cast(past, q.dtype)

    def step(t: Term, state: Term) -> list[Term]:
        def token(x: Term, axis: int) -> Term:
            return op.Unsqueeze(op.Gather(x, t, axis=1), [axis])

        state = state if fading is None else state * token(fading, 3)
        update = token(v, 2) if rate is None else token(rate, 2) * (token(v, 2) - token(k, 2) @ state)
        state = state + token(k, 3) * update
        read = reshape(op.Gather(q, t, axis=1), [batch, count, q.shape[2] // count, q.shape[3]]) @ state
        return [state, *(op.Reshape(row, [-1]) for row in [read, state][: 1 + traced])]

    last, *rows = repeat(query.shape[1], step, first)
    shapes = [batch, q.shape[2] * v.shape[3]], first.shape
    y, *states = (move_axis(op.Reshape(row, [0, *dims]), 0, 1) for row, dims in zip(rows, shapes))
    return cast(y, query.dtype), *(cast(x, (query if past is None else past).dtype) for x in (last, *states))
