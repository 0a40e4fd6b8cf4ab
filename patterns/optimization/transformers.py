"""Rules of the `fuse` pass: attention and rotary embedding as exporters spell them, into the single ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from onnx_rewrite import Term, one_of, op, require, rewrites
from onnx_rewrite.dsl import (
    FLOAT32,
    Call,
    NotApplicable,
    constant,
    dtype_of,
    is_float,
    require_within,
    same_size,
    traits,
)
from onnx_rewrite.patterns.helpers.attention import repeated_heads
from onnx_rewrite.patterns.helpers.elementwise import in_16_bits, limits, one_number
from onnx_rewrite.patterns.helpers.shapes import (
    axis_order,
    before_reshapes,
    ints,
    is_static,
    positive,
    reshape_statically,
    same_shape,
    sliced_range,
    transpose,
)

#: Scores and masks up to this size do not overflow float32 in a sum, not even with its lowest number.
_TAME = 1e30
#: In 16 bits, a sum with a number below this one loses digits of a score that its weight depends on.
_COARSE = -32
_LOWEST = float(np.finfo(np.float32).min)
_HEADS_FIRST = [0, 2, 1, 3]


def _spanning(x: Term, dims: Sequence[Any]) -> Term:
    """x broadcast against a shape. The spelt-out ops do that by themselves, and the single ones do not."""
    wide = op.Expand(x, list(dims))
    return x if same_shape(wide.shape, x.shape) else wide


def _with_rank(x: Term, rank: int) -> Term:
    require(x.rank <= rank, "it adds axes")
    return op.Unsqueeze(x, list(range(rank - x.rank))) if x.rank < rank else x


def _spelt_attention(  # type: ignore[no-untyped-def]
    q, k, v, axis, perm=None, of_q=None, of_k=None, factor=None, divisor=None,
    mask=None, seen=None, hidden=None, fill=None, wide=None, narrow=None, for_nan=None,
):  # fmt: skip
    keys = one_of(op.Transpose(k, perm=perm), k)
    scores = one_of(q * of_q, q) @ one_of(keys * of_k, keys)
    scores = one_of(scores * factor, scores / divisor, scores)
    scores = one_of(scores + mask, op.Where(seen, scores, fill), op.Where(hidden, fill, scores), scores)
    in_float32 = op.Cast(op.Softmax(op.Cast(scores, to=wide), axis=axis), to=narrow)
    weights = one_of(in_float32, op.Softmax(scores, axis=axis))
    return one_of(op.Where(op.IsNaN(weights), for_nan, weights), weights) @ v


def _heads(x: Term) -> Term:
    """For the rule checker: [n, 2, 3, 4] from whatever it draws."""
    return op.Reshape(op.Tile(op.Reshape(op.Tanh(x), [-1]), [24]), [-1, 2, 3, 4])


def _example(low: float, is_guarded: bool) -> Any:
    def attention(x: Term) -> Term:
        q = _heads(x)
        seen = op.Slice(q, [1], [4], [3]) > 0
        scores = (q * 0.5) @ op.Transpose(op.Cos(q), perm=[0, 1, 3, 2]) + op.Where(seen, constant(0, FLOAT32), low)
        weights = op.Softmax(scores, axis=-1)
        return (op.Where(op.IsNaN(weights), 0, weights) if is_guarded else weights) @ op.Sin(q)

    return attention


@rewrites(_spelt_attention, examples=[_spelt_attention, _example(-math.inf, True), _example(_LOWEST, False)])
def fuse_attention(
    q: Term, k: Term, v: Term, axis: int, perm: list[int] | None,
    of_q: Term | None, of_k: Term | None, factor: Term | None, divisor: Term | None,
    mask: Term | None, seen: Term | None, hidden: Term | None, fill: Term | None,
    wide: int | None, narrow: int | None, for_nan: Term | None,
) -> Term:  # fmt: skip
    """softmax(scale · Q Kᵀ + mask) V, with the same result for a row that is all masked, and for NaN under a guard"""
    rank = q.rank
    require(rank == k.rank == v.rank in (3, 4) and axis % rank == rank - 1, "it is not over the keys of each head")
    require(is_float(q.dtype) and q.dtype != np.float64, "the single op would scale in float32")
    require(wide is None or (dtype_of(wide) == FLOAT32 and v.dtype == q.dtype), "its Softmax changes the dtype")
    require(for_nan is None or one_number(for_nan, q) == 0, "its guard does not give 0")
    scale = math.prod(one_number(term, q) for term in (of_q, of_k, factor) if term is not None)
    scale /= 1 if divisor is None else one_number(divisor, q) or math.inf
    require(1 / _TAME < scale < _TAME, "its scale is not positive")
    *leading, rows, columns = perm or range(rank)
    scores = q @ transpose(k, [*leading, rows, columns]) * scale
    if fill is not None:
        mask = _added(scores, seen, hidden, fill)
    is_tame = for_nan is None or _are_tame(scores, mask)
    mask = None if mask is None else _with_rank(_same_blind_rows(mask, for_nan is not None), rank)
    y = _attention(q, transpose(k, [*leading, columns, rows]), v, mask, scale=scale, softmax_precision=wide)
    return y if is_tame else op.Where(op.IsNaN(y), _with_no_weight(v), y)


def _with_no_weight(v: Term) -> Term:
    """What a row of zeros makes of V, as where the guard has put them: 0, or NaN for a feature that is not finite."""
    with suppress(NotApplicable):
        return repeated_heads(op.ReduceSum(_unrepeated(v) * 0, [2]), v.shape[1])
    return op.ReduceSum(v * 0, [-2])


def _added(scores: Term, seen: Term | None, hidden: Term | None, fill: Term) -> Term:
    """The mask whose sum with the scores is `fill` at the hidden keys, since it absorbs them."""
    low = one_number(fill, scores)
    require(low < 0, "it is not filled with a low number")
    reach = min(-low * float(limits(scores.dtype).eps) / 8, _TAME)
    require_within(scores, -reach, reach)
    zero = constant(0, scores.dtype)
    return op.Where(hidden, fill, zero) if seen is None else op.Where(seen, zero, fill)


def _are_tame(scores: Term, mask: Term | None) -> bool:
    """Whether Softmax gives NaN only for a row that is all masked."""
    return scores.facts.within(-_TAME, _TAME) and (mask is None or mask.facts.within(-math.inf, _TAME))


def _same_blind_rows(mask: Term, is_guarded: bool) -> Term:
    """A mask with which Attention gives what the formula does for a query that sees no key."""
    best = (op.ReduceMax(mask, [-1]) if mask.constant and mask.rank else mask).facts.low
    require(is_guarded or best > -math.inf, "a row may be all masked, and give NaN where the single op gives 0")
    if (call := mask.producer) is not None and call.op == "Where":
        condition, *choices = map(call.input, range(3))
        if all(x.constant and x.type.count == 1 and x.rank <= condition.rank for x in choices):
            values = [x.value.item() for x in choices]
            if sorted(values) == [-math.inf, 0]:
                return ~condition if values[0] else condition
    is_coarse = in_16_bits(mask) and best < _COARSE
    require(not is_coarse, "a row may be all masked, and what 16 bits make of it depends on the runtime")
    # ONNX Runtime takes the lowest float for -∞, and gives 0 for a uniform row. This is the float next to it.
    return mask * (1 - 2.0**-24) if best <= _LOWEST else mask


def _attention(q: Term, k: Term, v: Term, mask: Term | None, **options: Any) -> Term:
    """The single op on operands of one rank. With rank 3 there is one head."""
    ones = [1] * (q.rank - 3)
    if q.rank == 4:
        heads = k.shape[1]
        require(same_size(heads, v.shape[1]), "its keys and values differ in their heads")
        fits = all(same_size(x.shape[1], 1) or same_size(x.shape[1], q.shape[1]) for x in (k, mask) if x is not None)
        require(fits, "its queries have fewer heads than its keys or its mask")
    else:
        options |= {"q_num_heads": 1, "kv_num_heads": 1}
    if mask is not None:
        q = _spanning(q, [mask.shape[0], *ones, mask.shape[-2], 1])
    for other in (k, v):
        q = _spanning(q, [other.shape[0], *ones, 1, 1])
    k, v = (_spanning(x, [q.shape[0], *ones, v.shape[-2], 1]) for x in (k, v))
    if mask is not None:  # a mask that is shorter than the keys would be padded
        length = (v if same_size(v.shape[-2], k.shape[-2]) else k).shape[-2]  # K may be gone once it is turned back
        mask = _spanning(mask, [q.shape[-2], length])
        mask = mask if mask.rank == 4 else op.Unsqueeze(mask, [1])
    return op.Attention(q, k, v, mask, **options)


def _grouped_example(x: Term) -> Term:
    q = op.Tile(heads := _heads(x), [1, 2, 1, 1])
    k, v = (op.Reshape(op.Expand(op.Unsqueeze(f(heads), [2]), [2, 1, 1]), [-1, 4, 3, 4]) for f in (op.Cos, op.Sin))
    return op.Attention(q, k, v)


@rewrites(lambda q, k, v, mask=None, **rest: op.Attention(q, k, v, mask, **rest), examples=[_grouped_example])
def group_attention_heads(q: Term, k: Term, v: Term, mask: Term | None, **rest: Any) -> Term:
    """Attention on the heads of K and V themselves, where each was repeated for a group of queries."""
    keys, values = _unrepeated(k), _unrepeated(v)
    require(same_size(keys.shape[1], values.shape[1]), "its keys and values differ in their heads")
    return op.Attention(q, keys, values, mask, **rest)


def _unrepeated(x: Term) -> Term:
    """The heads that x has several times in a row: Reshape(Expand([batch, head, 1, position, feature]))."""
    call = (wide := before_reshapes(x)).producer
    require(x.rank == 4 and call is not None and call.op == "Expand", "its heads are not repeated")
    source = call.input(0)
    if wide is x:
        require(same_shape(source.shape[1::2], x.shape[1::2]) and source.rank == 4, "its heads are broadcast")
        return op.Expand(_unrepeated(source), [x.shape[0], 1, x.shape[2], 1])
    require(source.rank == wide.rank == 5 and same_size(source.shape[2], 1), "its heads are not repeated in a row")
    (batch, heads, times, *matrix), once = wide.shape, op.Squeeze(source, [2])
    require(same_shape(x.shape, [batch, heads * times, *matrix]), "more than its heads is merged")
    return _spanning(once, [batch, heads, *matrix])


def _spelt_packing(q, k, v, mask=None, **rest):  # type: ignore[no-untyped-def]
    q, k, v = (op.Transpose(x, perm=_HEADS_FIRST) for x in (q, k, v))
    return op.Transpose(op.Attention(q, k, v, mask, **rest), perm=_HEADS_FIRST)


@rewrites(_spelt_packing)
def pack_attention_heads(q: Term, k: Term, v: Term, mask: Term | None, **rest: Any) -> Term:
    """Attention on [batch, position, head · feature], which moves the heads itself."""
    require(all(is_static(*x.shape[2:]) for x in (q, k, v)), "the sizes of its heads are not known")
    sizes = zip(() if mask is None else mask.shape[-2::-1], (q.shape[1], q.shape[2], q.shape[0]))
    require(all(own in (1, size) for own, size in sizes if is_static(own, size)), "its mask does not fit its queries")
    a, b, c = (reshape_statically(before_reshapes(x), [*x.shape[:2], math.prod(x.shape[2:])]) for x in (q, k, v))
    y = op.Attention(a, b, c, mask, **rest | {"q_num_heads": q.shape[2], "kv_num_heads": k.shape[2]})
    return reshape_statically(y, [*y.shape[:2], q.shape[2], v.shape[3]])


def _spelt_rotation(  # type: ignore[no-untyped-def]
    x, cos, sin, axis, start=None, middle=None, second=None, end=None, axes=None, steps=None,
    along=None, sizes=None, count=None,
):  # fmt: skip
    sliced = op.Slice(x, start, middle, axes, steps), op.Slice(x, second, end, axes, steps)
    split = op.Split(x, sizes, axis=along, num_outputs=count, outputs=2)
    return x * cos + one_of(*(op.Concat(-b, a, axis=axis) for a, b in (sliced, split))) * sin


def _rotary_example(x: Term) -> Term:
    heads = _heads(x)
    half = op.Slice(heads, [0, 1], [1, 3], [1, 3])
    angles, (a, b) = op.Concat(half, half, axis=-1), (op.Slice(heads, [i], [i + 2], [3]) for i in (0, 2))
    return heads * op.Cos(angles) + op.Concat(-b, a, axis=3) * op.Sin(angles)


@rewrites(_spelt_rotation, examples=[_spelt_rotation, _rotary_example])
def fuse_rotary_embedding(
    x: Term, cos: Term, sin: Term, axis: int, start: Term, middle: Term, second: Term, end: Term, axes: Term,
    steps: Term | None, along: int | None, sizes: Term | None, count: int | None,
) -> Term:  # fmt: skip
    """x · cos + [-x₂ x₁] · sin, for the halves x₁ and x₂ of each head, where both are turned by the same angles"""
    require(x.rank == 4 and axis % 4 == 3 and is_static(width := x.shape[3]), "it does not turn a head's features")
    half = width // 2
    if along is None:
        found = [sliced_range(x, *bounds, axes, steps) for bounds in ((start, middle), (second, end))]
        are_halves = found == [(3, range(half)), (3, range(half, width))]
    else:
        first, _ = op.Split(x, sizes, axis=along, num_outputs=count, outputs=2)
        are_halves = along % 4 == 3 and same_size(first.shape[3], half)
    require(are_halves and 0 < 2 * half == width, "the parts are not its halves")
    require(all(t.rank and same_size(t.shape[-1], width) for t in (cos, sin)), "its tables are not one for a feature")
    tables = [_with_rank(_one_half(table), 4) for table in (cos, sin)]
    for table in tables:
        require(same_size(table.shape[1], 1), "its angles differ from head to head")
        x = _spanning(x, [*table.shape[:3], 1])
    return op.RotaryEmbedding(x, *(_spanning(op.Squeeze(t, [1]), [x.shape[0], x.shape[2], 1]) for t in tables))


def _one_half(table: Term, depth: int = 12) -> Term:
    """Half of a table whose last axis holds the same values twice, as after Concat(angles, angles)."""
    differ = "the halves may be turned by different angles"
    if table.constant:
        first, second = np.split(table.value, 2, axis=-1)
        require(first.tobytes() == second.tobytes(), differ)
        return constant(first)
    call: Any = table.producer
    require(call is not None and depth, differ)
    source, *others = call.inputs[::-1] if call.op == "Mul" and call.inputs[0].constant else call.inputs
    if call.op == "Concat":
        is_twice = len(others) == 1 and others[0] is source
        require(is_twice and call.attributes["axis"] % table.rank == table.rank - 1, differ)
        return source
    require(same_shape(source.shape[-1:], table.shape[-1:]) and _treats_alike(call, source, others), differ)
    half = _one_half(source, depth - 1)
    if call.op == "Reshape":
        return reshape_statically(half, [*table.shape[:-1], half.shape[-1]])
    return op[call.op](half, *others, **call.attributes)


def _treats_alike(call: Call, source: Term, others: Sequence[Term | None]) -> bool:
    """Whether an op that keeps the length of the last axis does the same at each place on it."""
    last = source.rank - 1
    if call.op == "Gather":
        return bool(call.attributes["axis"] % source.rank != last)
    if call.op == "Slice":
        return call.input(3) is not None and last not in positive(ints(call.input(3), "axes"), source.rank)
    if call.op == "Transpose":
        return axis_order(source, call.attributes.get("perm"))[-1] == last
    is_elementwise = call.op in traits.UNARY or call.op == "Mul"
    return call.op in traits.VIEWS or (is_elementwise and all(x is None or x.type.count == 1 for x in others))
