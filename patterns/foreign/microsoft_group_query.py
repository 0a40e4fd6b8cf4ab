"""ONNX Runtime's GroupQueryAttention, as its CPU kernel computes it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require, widened
from onnx_rewrite.dsl import attributes_as, cast, inputs_as, is_quantized
from onnx_rewrite.patterns.foreign.microsoft import plus
from onnx_rewrite.patterns.foreign.microsoft_attention import LOWEST, cut, masked
from onnx_rewrite.patterns.helpers.attention import (
    absorbing_mask,
    appended,
    capped,
    merged_heads,
    penalty,
    products,
    rotated,
    shares_in_float16,
    split_heads,
    weighted,
)
from onnx_rewrite.patterns.helpers.float16 import in_float16
from onnx_rewrite.patterns.helpers.indices import padded
from onnx_rewrite.patterns.helpers.shapes import along, arange, is_static, part, reshape


@dataclass(frozen=True, eq=False)
class _GroupQueryInputs:
    #: Without a key and a value, the query holds all three.
    query: Term
    key: Term | None = None
    value: Any = None
    past_key: Any = None
    past_value: Any = None
    #: The position of each sequence's last token, and the length of the longest, with the new tokens.
    last: Any = None
    total: Any = None
    cos: Any = None
    sin: Any = None
    position_ids: Term | None = None
    bias: Term | None = None
    #: For each head, the score of one more key, whose value is 0.
    sink: Term | None = None
    #: Only for a quantised cache.
    key_scale: Term | None = None
    value_scale: Term | None = None
    query_norm: Term | None = None
    key_norm: Term | None = None


@dataclass(frozen=True)
class _GroupQueryAttributes:
    num_heads: int
    kv_num_heads: int
    scale: float = 0.0
    softcap: float = 0.0
    causal: int = 1
    local_window_size: int = -1
    sliding_window_cache: int = 0
    do_rotary: int = 0
    rotary_interleaved: int = 0
    #: 1 stands for a sink of 0.
    smooth_softmax: int = -1
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float = 0.0
    k_norm_epsilon: float = 0.0
    qk_output: int = 0
    k_quant_type: str = "NONE"
    v_quant_type: str = "NONE"
    kv_cache_bit_width: int = 0


@decomposes("com.microsoft::GroupQueryAttention")
@widened.for_accuracy
@inputs_as(_GroupQueryInputs)
@attributes_as(_GroupQueryAttributes)
def group_query_attention(inputs: _GroupQueryInputs, *, attributes: _GroupQueryAttributes) -> tuple[Term, ...]:
    """Causal attention over a cache, into which the new keys and values are written so that they end at `last`"""
    require(inputs.last is not None and inputs.total is not None, "it lacks the lengths of its sequences")
    require(attributes.causal and attributes.local_window_size, "it is not causal, or its window is empty")
    q, k, v = _heads(inputs, attributes)
    is_plain = attributes.k_quant_type == attributes.v_quant_type == "NONE"
    require(is_plain and (inputs.past_key is None or inputs.past_key.dtype == k.dtype), "its cache is quantised")
    batch, _, steps, _ = q.shape
    total = reshape(cast(inputs.total, np.int64), [])
    ends = reshape(cast(inputs.last, np.int64), [batch, 1, 1]) + 1
    cached = op.Where(total == steps, 0, ends - steps)  # a first prompt may be padded on the right
    if attributes.do_rotary:
        q, k = _rotated([q, k], inputs, cached + arange(steps), total == steps, attributes.rotary_interleaved)

    def cache(held: Term, places: Term) -> list[Term]:
        return [_written(inputs.past_key, k, held, places), _written(inputs.past_value, v, held, places)]

    if not attributes.sliding_window_cache:
        places = arange(total if inputs.past_key is None else op.Max(total, inputs.past_key.shape[2]))
        keys, values = cache(cached, places)
        bias = None if inputs.bias is None else padded(inputs.bias, {3: (0, places.shape[0] - inputs.bias.shape[3])})
        return _attend(q, keys, values, bias, inputs.sink, cached, ends, attributes), keys, values
    # Places count from the oldest token that the past holds. The new tokens see the cache before it loses any more.
    window = attributes.local_window_size
    require(inputs.past_key is not None and window > 0, "its sliding cache needs a past and a window")
    capacity = inputs.past_key.shape[2]
    oldest, places = _evicted(cached, capacity, window), arange(capacity + steps)
    bias = None if inputs.bias is None else _columns(inputs.bias, op.Min(oldest + places, total - 1))
    keys, values = cache(cached - oldest, places)
    y = _attend(q, keys, values, bias, inputs.sink, cached - oldest, ends - oldest, attributes)
    return y, *cache(cached - oldest, _evicted(ends, capacity, window) - oldest + arange(capacity))


def _heads(inputs: _GroupQueryInputs, attributes: _GroupQueryAttributes) -> tuple[Term, Term, Term]:
    """The queries, keys and values, split into heads and normalised."""
    query, key, value = inputs.query, inputs.key, inputs.value
    heads, groups = attributes.num_heads, attributes.kv_num_heads
    if key is None:
        width = query.shape[2] // (heads + 2 * groups)
        query, key, value = cut(query, [heads * width, groups * width, groups * width])
    q, k, v = split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)
    may_match = not is_static(k.shape[2], q.shape[2]) or k.shape[2] == q.shape[2]
    require(may_match, "it has another number of keys than of queries")
    require((inputs.query_norm is None) == (inputs.key_norm is None), "it normalises only its queries or its keys")
    if inputs.query_norm is not None:
        q = op.RMSNormalization(q, inputs.query_norm, epsilon=attributes.q_norm_epsilon or attributes.qk_norm_epsilon)
        k = op.RMSNormalization(k, inputs.key_norm, epsilon=attributes.k_norm_epsilon or attributes.qk_norm_epsilon)
    return q, k, v


def _rotated(
    each: list[Term], inputs: _GroupQueryInputs, positions: Term, is_first: Term, interleaved: int
) -> list[Term]:
    """A first prompt counts on from the very first of the `position_ids`, in every sequence."""
    require(inputs.cos is not None and inputs.sin is not None, "it rotates, but lacks its tables")
    if inputs.position_ids is not None:
        given = op.Unsqueeze(inputs.position_ids, [1])
        positions = op.Where(is_first, positions + part(op.Reshape(given, [-1]), 0, 0, 1), given)
    cos, sin = (op.Gather(table, positions) for table in (inputs.cos, inputs.sin))
    return [rotated(x, cos, sin, 2 * cos.shape[3], interleaved) for x in each]


def _written(past: Term | None, new: Term, cached: Term, places: Term) -> Term:
    """For each entry of the batch, those places of: its `cached` rows of the past, then the new rows, then zeros."""
    rows = padded(appended(past, new), {2: (0, 1)})
    batch, heads, length, width = rows.shape
    source = op.Where(places < cached, places, op.Min(places - cached + (length - 1 - new.shape[2]), length - 1))
    first_rows = reshape(arange(batch * heads) * length, [batch, heads, 1])
    return op.Gather(reshape(rows, [batch * heads * length, width]), first_rows + source)


def _evicted(length: Term, capacity: Any, window: int) -> Term:
    """How many tokens of a sequence a sliding cache has lost. When it overflows, it keeps only the last window."""
    at_once = capacity - window + 1
    return op.Max(length - window, 0) / at_once * at_once


def _columns(bias: Term, places: Term) -> Term:
    """The bias at each sequence's own places."""
    dims = [places.shape[0], *bias.shape[1:3], 1]
    return op.GatherElements(op.Expand(bias, dims), op.Expand(op.Unsqueeze(places, [1]), dims), axis=3)


def _attend(
    q: Term,
    k: Term,
    v: Term,
    bias: Term | None,
    sink: Term | None,
    cached: Term,
    ends: Term,
    attributes: _GroupQueryAttributes,
) -> Term:
    """The queries stand behind the `cached` keys. Each sees the keys up to its own place that lie before `ends`."""
    positions, places, window = cached + arange(q.shape[2]), arange(k.shape[2]), attributes.local_window_size
    has_sink = sink is not None or attributes.smooth_softmax == 1
    if attributes.softcap or has_sink:  # that kernel alone ends the window of a padded query at the last real token
        positions = op.Min(positions, ends - 1)
    lead = places - op.Unsqueeze(positions, [3])
    seen = (lead < 1) & (places < op.Unsqueeze(ends, [3]))
    seen = seen & op.Less(-window, lead) if window > 0 else seen
    if has_sink:
        # One more key and value of zeros, which every query sees and whose bias is the sink.
        seen = op.Concat(seen, op.Expand(np.True_, [*seen.shape[:3], 1]), axis=3)
        bias = None if bias is None else padded(bias, {3: (0, 1)})
        if sink is not None:
            bias = plus(padded(along(sink, 1, 4), {2: (k.shape[2], 0)}), bias)
        k, v = padded(k, {2: (0, 1)}), padded(v, {2: (0, 1)})
    y = weighted(_shares(q, k, bias, seen, attributes), v)
    if window > 0:  # it can lie wholly in the padding
        y = y * op.Unsqueeze(cast(positions - window + 1 < ends, y.dtype), [3])
    return merged_heads(y)


def _shares(q: Term, k: Term, bias: Term | None, seen: Term, attributes: _GroupQueryAttributes) -> Term:
    scale, softcap = attributes.scale or None, attributes.softcap
    if in_float16(q) and not is_quantized():
        return shares_in_float16(q, k, scale, softcap, plus(penalty(absorbing_mask(seen, q)[1], q), bias))
    return op.Softmax(masked(plus(capped(products(q, k, scale), softcap), bias), None, seen, LOWEST), axis=-1)
