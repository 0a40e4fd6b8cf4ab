"""What a route costs. Only the order matters: exact, then unconditional, then sure, then runnable, then quick."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from onnx_rewrite.ir import traits
from onnx_rewrite.ir.sizes import Size
from onnx_rewrite.ir.types import FLOAT64, Type
from onnx_rewrite.terms.form import Form
from onnx_rewrite.terms.rule import Results
from onnx_rewrite.terms.term import Call, Term, calls_behind, next_serial

#: What is assumed of a dimension or a trip count that is not known.
_TYPICAL_SIZE = 32
#: The cost of starting a node, in elements.
_OVERHEAD = 500
_FREE = traits.VIEWS | traits.SHAPE_READERS
#: Multiply-adds in a matrix product run this much faster than elementwise ops.
_PRODUCT_SPEED = 16
#: Beyond this many times the node's own time, and this much in all, a fallback is better than a route.
_MOST_SLOWDOWN, _NOTICEABLE = 32, 1e6
#: So it is beyond this many nodes or Casts, each of which a device has to compile and to start.
_MOST_NODES, _MOST_CASTS = 256, 8


class Cost(NamedTuple):
    error: float = 0.0
    domains: int = 0
    #: Nodes that the target may yet refuse: bridges, and ops that its description is silent on.
    doubts: int = 0
    missing_kernels: int = 0
    time: float = 0.0

    def plus(self, other: Cost) -> Cost:
        return Cost(*map(operator.add, self, other))


def worse_than_fallback(cost: Cost, forms: Sequence[Form], call: Call) -> str | None:
    """Why the call had better run on another processor than become these nodes, as a verb phrase."""

    def has_doubles(types: Iterable[Type]) -> bool:
        return any(type_.dtype is not None and type_.dtype == FLOAT64 for type_ in types)

    if cost.time > max(_MOST_SLOWDOWN * running_time(call), _NOTICEABLE):
        return "be far slower than falling back"
    if len(forms) > _MOST_NODES:
        return f"take {len(forms):,} nodes"
    if (casts := sum(form.op in traits.CASTS for form in forms)) > _MOST_CASTS:
        return f"take {casts} Casts"
    own = [term.type for term in (*call.inputs, *call.outputs) if term is not None]
    return "bring in float64" if has_doubles(t for form in forms for t in form.outputs) > has_doubles(own) else None


def _elements(type_: Type, start: int = 0, end: int | None = None) -> int:
    dims = (_TYPICAL_SIZE,) * 2 if type_.shape is None else type_.shape[start:end]
    return math.prod(map(_typical, dims))


def _typical(size: Size) -> int:
    if isinstance(size, int):
        return size
    return max(sum(factor * _TYPICAL_SIZE ** len(atoms) for atoms, factor in size.terms.items()), 1)


def _time_per_element(call: Call) -> int:
    exponent = call.inputs[1] if call.op in traits.POWERS else None
    if exponent is not None and exponent.constant and exponent.type.count == 1 and exponent.value.item() == 2:
        return 1  # runtimes multiply
    return traits.TIME_PER_ELEMENT.get(call.op, 1)


def running_time(call: Call) -> float:
    """A rough estimate, in float32 elements touched."""
    inputs = [term.type for term in call.inputs if term is not None]
    made = max(_elements(term.type) for term in call.outputs)
    work: float = 0 if call.op in _FREE else made if call.op in traits.PICKING else max([made, *map(_elements, inputs)])
    if call.op in traits.MATRIX_PRODUCTS:
        work += made * _elements(inputs[0], -1) / _PRODUCT_SPEED
    elif call.op in traits.CONVOLUTIONS:
        work += made * _elements(inputs[1], 1) / (_PRODUCT_SPEED if call.attributes["group"] == 1 else 2)
    elif call.op in traits.RECURRENT:  # for each of its steps and rows, each weight is used once
        work += _elements(inputs[0], 0, -1) * sum(map(_elements, inputs[1:3])) / _PRODUCT_SPEED
    elif "kernel_shape" in call.attributes:
        work += made * math.prod(call.attributes["kernel_shape"]) / 2
    # Narrower elements than these are no quicker, as few kernels are written for them.
    width = max([4, *(type_.dtype.itemsize for type_ in (*inputs[:1], call.outputs[0].type) if type_.dtype)]) / 4
    time, body = _OVERHEAD + work * width * _time_per_element(call), call.home
    while body is not None:
        time, body = time * (_TYPICAL_SIZE if body.trips is None else _typical(body.trips)), body.parent
    return time


def total_time(terms: Iterable[Term | None], formula_of: Callable[[Call], Results], since: int = 0) -> float:
    """Of the calls behind the terms from the serial `since` on. An op that does much inside counts as its formula."""
    total = 0.0
    for call in calls_behind(terms, lambda term: term.constant or term.call is None or term.call.serial < since):
        start = next_serial()
        formula = formula_of(call) if "::" in call.op or call.op in traits.COMPOSITE else ()
        total += total_time(formula, formula_of, start) if formula else running_time(call)
    return total
