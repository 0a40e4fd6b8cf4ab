"""ONNX Runtime's attention ops."""

from __future__ import annotations

import numpy as np
from onnx import helper

from onnx_rewrite.rulecheck.generators.draft import Draft
from onnx_rewrite.rulecheck.generators.families.microsoft import FLOATS, microsoft
from onnx_rewrite.rulecheck.generators.families.microsoft_quantized import levels, weights
from onnx_rewrite.rulecheck.generators.registry import generates


def _options(node: Draft) -> int:
    """Returns the number of heads."""
    node.flag("unidirectional")
    for name in ("do_rotary", "past_present_share_buffer"):
        node.attribute(name, 0)
    node.attribute("scale", 0.0, 1.0, 0.25)
    node.attribute("mask_filter_value", -10000.0, -3.0, float(np.finfo(np.float32).min))
    return int(node.attribute("num_heads", 2, 1, 3, needed=True))


def _mask(node: Draft, batch: int, queries: int, keys: int, *kinds: str) -> None:
    kind = node.pick("none", "ends", "keys", "pairs", *kinds)
    if kind == "none":
        node.connect("")
        return
    shape = {"ends": [batch], "spans": [2 * batch], "keys": [batch, keys], "pairs": [batch, queries, keys]}[kind]
    mask = node.values.integers(shape, 0, keys if len(shape) == 1 else 1)
    node.operand(mask, dtype="int32", dims=shape)


@generates(*microsoft("Attention"), dtypes=("float32",))
def attention(node: Draft) -> None:
    heads, batch, steps, width, size = _options(node), node.dim(high=2), *(node.dim(high=4) for _ in range(3))
    past = node.dim(high=3) if node.chance(0.3) else 0
    node.attribute("rotary_embedding_dim", 0)
    usual = [heads * size] * 3
    sizes = usual if past else node.attribute("qkv_hidden_sizes", [*usual[:2], heads * node.dim()], default=usual)
    node.tensor([batch, steps, width], tame=True)
    node.tensor([width, sum(sizes)], tame=True, fix=lambda weights: weights / 4)
    node.tensor([sum(sizes)], tame=True, fix=lambda bias: bias / 4)
    _mask(node, batch, steps, past + steps, "spans")
    node.tensor_if(past, [2, batch, heads, past, size])
    node.tensor_if(not past and node.chance(0.3), [node.pick(batch, 1), heads, steps, steps])
    node.output(True, bool(past))
    node.returns(3)
    node.returns(5, output=1)


@generates(*microsoft("QAttention"), dtypes=("float32",))
def quantized_attention(node: Draft) -> None:
    heads, batch, steps, width, size = _options(node), node.dim(high=2), *(node.dim(high=4) for _ in range(3))
    past, dtype, columns = node.dim(high=3) if node.chance(0.3) else 0, node.pick("uint8", "int8"), 3 * heads * size
    per_column = node.pick([], [columns])
    levels(node, [batch, steps, width], "uint8")
    weights(node, [width, columns], dtype)
    node.tensor([columns], tame=True, fix=lambda bias: bias / 4)
    for shape in ([], per_column):
        node.operand(node.values.uniform(shape, 0.001, 0.01))
    _mask(node, batch, steps, past + steps)
    levels(node, [], "uint8", optional=True)
    levels(node, per_column, dtype, optional=True)
    node.tensor_if(past, [2, batch, heads, past, size])
    node.output(True, bool(past))
    node.returns(3)
    node.returns(5, output=1)


@generates(*microsoft("MultiHeadAttention"), dtypes=("float32",))
def multi_head_attention(node: Draft) -> None:
    heads, batch, queries, size = _options(node), node.dim(high=2), node.dim(high=4), node.dim(high=4)
    past, split = node.dim(high=3) if node.chance(0.3) else 0, node.chance(0.2)
    keys, value_size = node.pick(queries, node.dim(high=4)), size if past or split else node.dim(high=4)
    split = split and not past
    node.tensor([batch, queries, heads * size], tame=True)
    for width in (size, value_size):
        node.tensor([batch, heads, keys, width] if split else [batch, keys, heads * width], tame=True)
    node.tensor_if(node.chance(0.4), [heads * (2 * size + value_size)])
    _mask(node, batch, queries, past + keys)
    node.tensor_if(node.chance(0.3), [node.pick(batch, 1), node.pick(heads, 1), queries, past + keys])
    for _ in ("key", "value"):
        node.tensor_if(past, [batch, heads, past, size])
    node.output(True, bool(past), bool(past))
    node.returns(3)


def _tables(node: Draft, positions: int, half: int) -> None:
    angles = node.values.uniform([positions, half], 0, 2 * np.pi)
    node.operand(np.cos(angles))
    node.operand(np.sin(angles))


@generates(*microsoft("RotaryEmbedding"), dtypes=FLOATS)
def rotary_embedding(node: Draft) -> None:
    batch, steps, heads, half = node.dim(high=2), node.dim(high=4), node.dim(high=3), node.dim(high=4)
    node.flag("interleaved")
    node.tensor(node.pick([batch, steps, heads * 2 * half], [batch, heads, steps, 2 * half]), tame=True)
    part = node.attribute("rotary_embedding_dim", 2 * node.integer(0, half), default=0) // 2
    node.attribute("num_heads", heads, needed=bool(part))
    shape = node.pick([batch, steps], [1])
    node.operand(node.values.integers(shape, 0, 3), dtype="int64", dims=shape)
    _tables(node, steps + 3, part or half)


@generates(*microsoft("GroupQueryAttention"), dtypes=("float32",))
def group_query_attention(node: Draft) -> None:
    kv_heads, size = node.attribute("kv_num_heads", 1, 2, needed=True), node.pick(16, 32)
    heads = node.attribute("num_heads", kv_heads, 2 * kv_heads, needed=True)
    node.attribute("scale", 0.0, 0.1)
    node.attribute("softcap", 0.0, 2.0)
    window = node.attribute("local_window_size", -1, 1, 2, 3, default=-1)
    slides = node.attribute("sliding_window_cache", int(window > 0), 0)
    node.attribute("smooth_softmax", -1, 0, 1)
    node.flag("rotary_interleaved")
    for name, default in {"k_quant_type": "NONE", "v_quant_type": "NONE", "qk_norm_epsilon": 1e-6, "causal": 1}.items():
        node.attribute(name, default)
    stage = node.pick("first prompt", "next token", "next prompt")
    batch, steps = 1 if stage == "next prompt" else node.dim(high=2), 1 if stage == "next token" else node.dim(high=4)
    cached = 0 if stage == "first prompt" else node.dim(high=7 if slides else 3)
    room, total = window + node.pick(0, 1, 2) if slides else node.pick(cached, cached + steps + 1), cached + steps
    widths = [heads * size, kv_heads * size, kv_heads * size]
    for width in [sum(widths), 0, 0] if node.chance(0.3) else widths:
        node.tensor_if(width, [batch, steps, width])
    for _ in ("key", "value"):
        node.tensor_if(room, [batch, kv_heads, room, size])
    lengths = total - np.array([0, *[node.pick(0, 1) if total > (steps if slides else 1) else 0] * (batch - 1)])
    node.operand(lengths - 1, dtype="int32", dims=[batch])
    node.parameter("total", total, dtype="int32")
    if node.flag("do_rotary"):
        _tables(node, total + 2, node.pick(size // 2, 8))
    node.inputs += [""] * (9 - len(node.inputs))
    if node.chance(0.3):
        node.operand(node.values.integers([batch, steps], 0, cached + 2), dtype="int64", dims=[batch, steps])
    node.inputs += [""] * (10 - len(node.inputs))
    node.tensor_if(node.chance(0.3), [node.pick(batch, 1), node.pick(heads, 1), steps, total])
    node.tensor_if(node.chance(0.3), [heads])
    node.output(True, True, True)
    for output, rank in enumerate((3, 4, 4)):
        node.returns(rank, output=output)
    if slides:
        _show_only_resident_rows(node, lengths, room, window)


def _show_only_resident_rows(node: Draft, lengths: np.ndarray, capacity: int, window: int) -> None:
    """The other rows of a sliding cache are not specified, and ONNX Runtime leaves in them whatever was there."""
    at_once = capacity - window + 1
    resident = lengths - at_once * np.maximum(np.ceil((lengths - capacity) / at_once), 0)
    shown = node.source(np.arange(capacity)[:, None] < resident[:, None, None, None], None)
    zero = node.source(np.zeros((), node.dtype), None)
    node.after = [helper.make_node("Where", [shown, name, zero], [f"{name}_resident"]) for name in node.outputs[1:]]
    node.results = [node.outputs[0], *(after.output[0] for after in node.after)]
