"""Nodes of a pattern that fit each other, as those of a real model do.

Nodes that are drawn one by one never add up to attention or a rotary embedding. So a pattern is also drawn from its
root down: each node is wished a shape, and works out what to wish of its operands. An operand that exists already, or
has sizes written in the pattern, may come out otherwise, and the node then follows it. Most choices are the usual
ones, and a few are near misses, such as unequal halves, which a rule has to decline.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from onnx_rewrite.ir import traits
from onnx_rewrite.ir.schemas import paired, schema_of
from onnx_rewrite.ir.types import BOOL, FLOAT32, INT64, Array, DType, code_of, is_float
from onnx_rewrite.rulecheck.generators.dimensions import Shape
from onnx_rewrite.rulecheck.generators.tape import Tape
from onnx_rewrite.rulecheck.generators.values import ValuePicker
from onnx_rewrite.rulecheck.operands import PatternValue
from onnx_rewrite.rulecheck.oracle.traits import ELEMENTWISE
from onnx_rewrite.terms.builder import REST
from onnx_rewrite.terms.pattern import Variable
from onnx_rewrite.terms.term import Call, Term, calls_behind

_FAR = 2**63 - 1


class Slicing(NamedTuple):
    """How the Slices of one value share it out."""

    #: The parts that no Slice has taken yet.
    parts: list[int]
    strided: bool
    #: How far the cuts are from the even ones.
    slip: int


class Drawing(ABC):
    """The model of a pattern, so far."""

    def __init__(self, calls: Sequence[Call], numbers: Sequence[float], dtype: DType, picker: ValuePicker) -> None:
        self.calls, self.numbers, self.dtype, self.picker = calls, numbers, dtype, picker
        #: What the variables and the calls have become. An absent input is None.
        self.values: dict[Term, PatternValue | None] = {}
        self.settings: dict[str, Any] = {}
        #: The axis of the last Concat, whose parts are likely to be cut along it too.
        self.axis = -1
        self.slicings: dict[Term | None, Slicing] = {}

    @abstractmethod
    def draw(self, call: Call, wish: PatternValue | None) -> None:
        """Add the call's node and those behind it, with a result like `wish` if that can be. Raises NoExample."""


class Fitting(Tape):
    """One node, which is wished a result of this `shape` and `dtype`. Its operands go by their positions."""

    def __init__(self, tape: bytes, drawing: Drawing, call: Call, wish: PatternValue) -> None:
        super().__init__(tape)
        schema = schema_of(call.op)
        assert schema is not None
        self.drawing, self.call, self.schema = drawing, call, schema
        self.shape, self.dtype = list(wish.array.shape), wish.array.dtype

    def known(self, position: int) -> Array | None:
        """The operand, if it is written in the pattern or has been drawn."""
        if (term := self.call.input(position)) is not None and term.constant:
            return np.asarray(term.value)
        return value.array if term is not None and (value := self.drawing.values.get(term)) else None

    def is_free(self, position: int) -> bool:
        return isinstance(term := self.call.input(position), Variable) and term not in self.drawing.values

    def bind(self, position: int, array: Array | None, *, constant: bool = False) -> None:
        if isinstance(term := self.call.input(position), Variable):
            self.drawing.values.setdefault(
                term, None if array is None else PatternValue(term.variable, array, constant)
            )

    def operand(self, position: int, shape: Shape, dtype: DType | None = None, *, constant: bool = False) -> Shape:
        """Wish the operand a shape. Returns the one that it has."""
        term, dtype = self.call.inputs[position], dtype or self.dtype
        if self.is_free(position):
            self.bind(position, self.drawing.picker.array(dtype, shape), constant=constant)
        elif term is not None and term.call is not None and term not in self.drawing.values:
            self.drawing.draw(term.call, PatternValue("", np.zeros(shape, dtype)))
        array = np.asarray(self.known(position))
        if term is not None and not term.constant:
            self.dtype = array.dtype
        return list(array.shape)

    def parameter(self, position: int, proposal: Sequence[int]) -> list[int]:
        """The integers in force, which are those proposed unless the pattern has others. None of an absent input."""
        self.bind(position, np.array(proposal, INT64), constant=True)
        return [] if (known := self.known(position)) is None else known.ravel().tolist()

    def attribute(self, name: str, proposal: Any) -> Any:
        asked = self.call.attributes.get(name)
        if isinstance(asked, Variable):
            return self.drawing.settings.setdefault(asked.variable, proposal)
        if asked is None and REST in self.call.attributes and name in self.schema.kinds:
            return self.drawing.settings.setdefault(REST, {}).setdefault(name, proposal)
        return asked

    def mostly(self, probability: float) -> bool:
        """True on the simplest tape, which is to make the usual choices."""
        return not self.chance(1 - probability)

    def usual_axis(self, usual: int = -1) -> int:
        rank = max(len(self.shape), 1)
        axis = self.pick(*[usual] * 7, self.integer(0, rank - 1))
        return self.pick(axis, axis % rank)


def wish_for(tape: Tape, root: Term, drawing: Drawing) -> PatternValue:
    """Sizes that mostly differ, so that no two axes can be mistaken for each other, and a last one that has halves."""
    sizes = [tape.pick(1, 1, 2), tape.pick(1, 2, 2), tape.pick(2, 2, 4, 4, 3, 1), tape.pick(3, 3, 5, 2, 4, 1)]
    sizes.append(tape.pick(4, 4, 2, 6, 6, 8, 3))
    rank = _rank(root, drawing, tape.pick(4, 4, 4, 3, 3, 2))
    return PatternValue("", np.zeros(([1] * rank + sizes)[-rank:] if rank else [], drawing.dtype))


def _rank(term: Term | None, drawing: Drawing, default: int) -> int:
    """The rank that the pattern implies for the term, if its free variables have the rank `default`."""
    if term is None or term.constant:
        return 0
    if value := drawing.values.get(term):
        return value.array.ndim
    if (call := term.call) is None:
        return default
    listed = len(np.ravel(second.value)) if (second := call.input(1)) is not None and second.constant else None
    if isinstance(perm := call.attributes.get("perm"), list):
        return len(perm)
    if call.op == "Reshape":
        return default if listed is None else listed
    if call.op in ELEMENTWISE or call.op in ("MatMul", "Concat"):
        ranks = [_rank(each, drawing, default) for each in call.inputs if each is not None and not each.constant]
        return max([rank for rank in ranks if rank != default and (rank > default or call.op == "MatMul")] or [default])
    return _rank(call.input(0), drawing, default) + {"Unsqueeze": 1, "Squeeze": -1}.get(call.op, 0) * (listed or 1)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    changed = list(shape)
    changed[axis] = size
    return changed


def _elementwise(node: Fitting) -> None:
    """The operand with most behind it has the whole shape. The others are mostly scalars, rows, tables or masks."""
    inputs = node.call.inputs[: 1 if node.call.op == "Clip" else None]
    formals = [formal for formal, _ in paired(node.schema.inputs, inputs)]
    behind = {i: calls_behind([term]) for i, term in enumerate(inputs) if term is not None and not term.constant}
    uses = {i: sum(each is inputs[i] for call in node.drawing.calls for each in call.inputs) for i in behind}
    order = sorted(behind, key=lambda i: (len(formals[i].types) == 1, -len(behind[i]), -uses[i]))
    if node.chance(0.25) and all(len(calls) < 3 for calls in behind.values()):
        order.reverse()
    drawn = [x for i in order if (x := node.known(i)) is not None]
    whole = next((list(x.shape) for x in drawn if x.ndim >= len(node.shape)), None)
    node.dtype = next((x.dtype for x in drawn if x.dtype != BOOL), node.dtype)
    for i in order:
        options = [*([] if node.dtype == BOOL else [node.dtype]), node.drawing.dtype, BOOL, INT64]
        dtype, before = next(filter(formals[i].accepts, options), node.dtype), node.dtype
        if whole is None:
            shape = node.operand(i, node.shape, dtype)
            whole = shape if len(shape) >= len(node.shape) or prod(shape) > prod(node.shape[-2:]) else None
        elif any(each in node.drawing.values for call in behind[i] for each in call.inputs):
            node.operand(i, whole, dtype)
        else:
            _beside(node, i, whole, dtype)
        node.dtype = before if node.dtype == BOOL else node.dtype


def _beside(node: Fitting, position: int, whole: Shape, dtype: DType) -> None:
    """A lesser operand of an elementwise op."""
    ops = {call.op for call in calls_behind([term for i, term in enumerate(node.call.inputs) if i != position])}
    is_cut = any(call.op in ("Slice", "Split") for call in node.drawing.calls)
    is_product = node.call.op in ("Mul", "Div", "Pow")
    shares = {"scalar": 4, "row": 4, "table": 1, "any": 1, "same": 1}
    if dtype == BOOL or (is_cut and "MatMul" not in ops if is_product else "MatMul" in ops and len(whole) > 3):
        shares["table"] = 14
    elif "MatMul" in ops:
        shares["scalar" if is_product else "row"] = 12
    kind = node.weighted(dict(sorted(shares.items(), key=lambda item: -item[1])))
    ones, leading = node.byte(), node.pick(0, 1)
    batch = [size if axis < leading else 1 for axis, size in enumerate(whole[:-2])] if node.chance(0.5) else []
    shape = {
        "scalar": node.pick([], [], [], [1], [1] * len(whole)),
        "row": whole[-1:],
        "table": [*batch, *whole[-2:]],
        "any": [1 if ones >> axis & 1 else size for axis, size in enumerate(whole)],
        "same": whole,
    }[kind]
    if node.is_free(position) and (values := _usual_values(node, kind, shape, dtype, is_product)) is not None:
        node.bind(position, values.astype(dtype), constant=node.mostly(0.85))
    node.operand(position, shape, dtype, constant=node.mostly(0.6))


def _usual_values(node: Fitting, kind: str, shape: Shape, dtype: DType, is_product: bool) -> Array | None:
    """What models have there, and rules ask for: a positive number, a mask, or each angle's cosine twice."""
    number = node.pick(0.5, 0.125, 2.0, 0.3, 1e-5, node.pick(*node.drawing.numbers))
    if node.chance(0.25) or not (is_float(dtype) or dtype == BOOL):
        return None
    if kind == "scalar":
        return np.full(shape, number)
    if kind != "table" or len(shape) < 2:
        return None
    if not is_product:
        causal = np.broadcast_to(np.tri(shape[-2], shape[-1], dtype=BOOL), shape)
        seen = node.pick(causal, causal, node.drawing.picker.uniform(shape) < 0.7)
        if dtype == BOOL:
            return node.pick(seen, ~seen)
        return np.where(seen, 0, node.pick(-1e4, -np.inf, np.finfo(dtype).min))
    half = np.cos(node.drawing.picker.uniform(_with(shape, -1, -(-shape[-1] // 2)), 0, 2 * np.pi))
    return node.pick(np.tile(half, 2), np.tile(half, 2), np.repeat(half, 2, -1))[..., : shape[-1]]


def _cast(node: Fitting) -> None:
    """A model widens its values, and casts the result back."""
    node.attribute("to", code_of(node.dtype))
    inner = node.call.inputs[0]
    is_widened = inner is not None and any(call.op == "Cast" for call in calls_behind([inner]))
    node.operand(0, node.shape, FLOAT32 if is_widened else node.drawing.dtype)


def _matmul(node: Fitting) -> None:
    batch, (rows, columns) = node.shape[:-2], [1, 1, *node.shape][-2:]
    inner, right = node.pick(columns, rows, 4, 2, 3, 6), node.known(1)
    left = node.operand(0, [*batch, rows, inner if right is None else right.shape[-2:][0]])
    is_weight = node.is_free(1) and (node.mostly(0.85) if len(left) < 4 else node.chance(0.1))
    shared = node.pick(*[None] * 10, 0, -1) if left[:-2] else None
    batch = [] if is_weight else left[:-2] if shared is None else _with(left[:-2], shared, 1)
    node.operand(1, [*batch, left[-1], columns], constant=is_weight)


def _transpose(node: Fitting) -> None:
    axes = list(range(len(node.shape)))
    usual = [*axes[:-2], *axes[:-3:-1]], [*axes[:-3], *axes[-3:-1][::-1], *axes[-1:]]
    perm = node.attribute("perm", node.pick(*usual, *usual, node.shuffled(axes))) or axes[::-1]
    shape = ([1] * len(perm) + node.shape)[-len(perm) :]
    node.operand(0, [shape[perm.index(axis)] for axis in range(len(perm))])


def _along_axis(node: Fitting) -> None:
    node.attribute("axis", node.usual_axis())
    node.attribute("keepdims", int(node.mostly(0.9)))
    node.shape = node.operand(0, node.shape)
    node.parameter(1, [node.usual_axis()])


def _concat(node: Fitting) -> None:
    axis = node.drawing.axis = node.attribute("axis", node.usual_axis())
    count, shape = len(node.call.inputs), node.shape
    sizes, is_even = [max(shape[axis] // count, 1)] * count, node.mostly(0.8)
    for position, size in enumerate(sizes):
        shape = node.operand(position, shape if position and is_even else _with(shape, axis, size + position % 2))


def _split(node: Fitting) -> None:
    axis, count = node.attribute("axis", node.usual_axis(node.drawing.axis)), len(node.call.outputs)
    size = node.shape[axis] * count if (listed := node.known(1)) is None else int(listed.sum())
    size = node.operand(0, _with(node.shape, axis, size))[axis]
    first = size // count + node.chance(0.15)
    sizes = node.parameter(1, [first, *[size // count] * (count - 2), size - first - size // count * (count - 2)])
    node.attribute("num_outputs", None if sizes else count)


def _slice(node: Fitting) -> None:
    """The Slices of one value share it out, in runs or in turns. A lone one takes a half."""
    source = node.call.inputs[0]
    slices = [call for call in node.drawing.calls if call.op == "Slice" and call.inputs[0] is source]
    count, steps = max(len(slices), 2), node.known(4)
    [axis, *_] = node.parameter(3, [node.usual_axis(node.drawing.axis)]) or [0]
    strided = node.chance(0.3) and node.is_free(4) if steps is None else steps.flat[0] > 1
    drawn = Slicing(node.shuffled(range(count)), strided, node.pick(*[0] * 10, 1, -1))
    parts, strided, slip = node.drawing.slicings.setdefault(source, drawn)
    written = 0 if strided else max(_size_for(call, count) for call in slices)
    size = node.operand(0, _with(node.shape, axis, written or node.shape[axis] * count))[axis]
    part, end = parts.pop(), node.pick(size, _FAR)
    cuts = [0, *(size * index // count + slip for index in range(1, count)), end]
    node.parameter(1, [part if strided else cuts[part]])
    node.parameter(2, [end if strided else cuts[part + 1]])
    if isinstance(step := node.call.input(4), Variable) and step.optional and not strided and node.chance(0.5):
        node.bind(4, None)
    node.parameter(4, [count if strided else 1])


def _size_for(call: Call, count: int) -> int:
    """The size of which a Slice with written bounds takes one of `count` parts; 0 if they do not tell."""
    start, end = (int(np.ravel(t.value)[0]) if t is not None and t.constant else 0 for t in call.inputs[1:3])
    if start < 0 or end < 0:
        return -min(start, end) * count
    return start * count // (count - 1) if end > 2**16 else max(end, (end - start) * count)


def _reshape(node: Fitting) -> None:
    """It splits an axis, as into heads, or merges two."""
    source, shape = node.call.inputs[0], node.shape
    if (written := node.known(1)) is not None:
        padded = ([1] * written.size + shape)[len(shape) :]
        shape = [int(size) if size > 0 else wished for size, wished in zip(written, padded)]
    rank = _rank(source, node.drawing, len(shape))
    if rank == len(shape) != _rank(source, node.drawing, len(shape) + 1):
        rank = max(rank + node.pick(-1, -1, -1, -1, 1, 0), 1)
    fewer, extra = min(rank, len(shape)), abs(rank - len(shape))
    at = node.pick(*[fewer - 1] * 4, node.integer(0, fewer - 1))
    new = (call.input(1) for call in calls_behind([source]) if call.op == "Unsqueeze")
    if rank > len(shape) and (axes := next(new, None)) is not None and axes.constant:
        at = max(int(np.ravel(axes.value)[0]) % rank - 1, 0)
    before, group, after = shape[:at], shape[at : at + 1 + len(shape) - fewer], shape[at + 1 + len(shape) - fewer :]
    if rank > len(shape):
        factor = node.pick(*[n for n in (2, 2, 3, 4) if prod(group) % n == 0] or [1])
        found = node.operand(0, [*before, *[1] * (extra - 1), prod(group) // factor, factor, *after])
        target = [*found[:at], prod(found[at : at + extra + 1]), *found[at + extra + 1 :]]
    else:
        found = node.operand(0, [*before, prod(group), *after])
        target = [*found[:at], found[at] // prod(group[1:]), *group[1:], *found[at + 1 :]]
    if not node.attribute("allowzero", int(node.chance(0.3))) and node.chance(0.3):
        target[:at] = [0] * at
    node.parameter(1, _with(target, node.integer(0, len(target) - 1), -1) if node.chance(0.3) else target)


def _unsqueeze(node: Fitting) -> None:
    axes = [axis % len(node.shape) for axis in node.parameter(1, [node.pick(-1, 1, 2, 0)])]
    node.operand(0, [size for axis, size in enumerate(node.shape) if axis not in axes])


def _expand(node: Fitting) -> None:
    shape = node.operand(0, _with(node.shape, node.usual_axis(0), 1) if node.is_free(0) else node.shape)
    padded = zip([1] * (len(node.shape) - len(shape)) + shape, [1] * (len(shape) - len(node.shape)) + node.shape)
    node.parameter(1, [wished if size == 1 else size for size, wished in padded])


def _gather(node: Fitting) -> None:
    """One of q, k and v by a written index, or else the rows of a table."""
    axis, indices = node.attribute("axis", 0) or 0, node.known(1)
    rank = max(len(node.shape) - 1, 0) if indices is None else indices.ndim
    at = axis % (len(node.shape) - rank + 1)
    least = 0 if indices is None else int(indices.max(initial=0)) + 1
    table = [*node.shape[:at], max(least, 3), *node.shape[at + rank :]]
    size = node.operand(0, table, constant=indices is None and node.mostly(0.8))[axis]
    node.bind(1, node.drawing.picker.integers(node.shape[at : at + rank], 0, size - 1))


#: Any other op is drawn by its generator.
FITTERS: dict[str, Callable[[Fitting], None]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys([*traits.REDUCTIONS, "Softmax", "LogSoftmax"], _along_axis),
    "Cast": _cast,
    "Concat": _concat,
    "Expand": _expand,
    "Gather": _gather,
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
