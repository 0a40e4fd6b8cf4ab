"""The facts of a term, worked out from the terms behind it when they are first asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_rewrite.ir import facts, traits
from onnx_rewrite.ir.facts import HUGE, Facts, joined, limits_of
from onnx_rewrite.ir.types import FLOAT32, DType, is_float
from onnx_rewrite.terms.application import computed_in
from onnx_rewrite.terms.intervals import BLIND, LARGEST_SIZE, SIZES_FIT, transfer
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Term, Unreadable

#: Takes a term and the facts that its op gives it. Returns them with what else is known or taken for granted.
Refinement = Callable[[Term, Facts], Facts]
NO_OVERFLOW = "the model does not overflow its own floats"
#: A count times a factor up to this is still taken for a count: a stride, a number of channels, a token id.
_LARGEST_FACTOR = 2.0**24


def in_a_route(term: Term, found: Facts) -> Facts:
    """The defaults for a step of a route: its index arithmetic fits 32 bits, and only a narrow float overflows."""
    dtype = term.type.dtype
    if dtype is not None and is_float(dtype):
        dtype = computed_in(dtype)
        return rounded(found, dtype, may_overflow=found.guarded or limits_of(dtype)[1] < 2.0**127)
    return as_size(found) if found.from_sizes else found


def as_size(found: Facts) -> Facts:
    return found.given(-LARGEST_SIZE, LARGEST_SIZE, SIZES_FIT)


def rounded(found: Facts, dtype: DType, may_overflow: bool) -> Facts:
    """The facts of a result once it is stored in a float dtype."""
    if dtype.itemsize < 2:  # some of these have no infinity, and give NaN for it
        return Facts()
    largest = limits_of(dtype)[1]
    if may_overflow and found.magnitude == HUGE:  # even float64 may not hold it
        return found.between(-math.inf, math.inf)._replace(nan=True)
    if any(largest < abs(end) < math.inf for end in found[:2]):
        if may_overflow:  # two infinities may have met inside the op, too
            found = found._replace(nan=found.nan or (found.low < -largest and found.high > largest))
        else:
            ends = (end if math.isinf(end) else min(max(end, -largest), largest) for end in found[:2])
            found = found.between(*ends)._replace(basis=found.basis | {NO_OVERFLOW})
    if dtype == FLOAT32 and found.low >= 2**23:  # it has no fractions there
        found = found._replace(whole=True)
    with np.errstate(all="ignore"):
        return found.between(*np.array(found[:2]).astype(dtype).astype(np.float64))


def facts_of(term: Term, refine: Refinement = in_a_route) -> Facts:
    """Only the terms that can affect the answer are looked at, and so only their weights are read."""
    pending = [term]
    while pending:
        top = pending[-1]
        top.facts_read += 1
        if callable(top.known):
            top.known = top.known()
        if top.known is None:
            sources = _sources(top)
            if waiting := [other for other in sources if other is not None and not isinstance(other.known, Facts)]:
                pending += waiting
                continue
            operands = [None if source is None else _operand(source, refine) for source in sources]
            top.known = _of_constant(top) or refine(top, _derived(top, operands))
        pending.pop()
    assert isinstance(term.known, Facts)
    return term.known


def _of_constant(term: Term) -> Facts | None:
    if not term.constant:
        return None
    try:
        return facts.of_array(term.value)
    except NotApplicable:
        return facts.of_dtype(term.type.dtype)


def _sources(term: Term) -> Sequence[Term | None]:
    """The terms whose facts decide this one's: as a rule its call's inputs, with None for those that do not matter."""
    call = term.call
    if call is None or term.constant or term.type.dtype is None or term.type.dtype.kind == "b":
        return ()
    if call.op == "If":
        return [body.results[term.index] for body in call.bodies]
    if call.op in BLIND or call.bodies:
        return [None] * len(call.inputs)
    return call.inputs[:1] if call.op in traits.MOVING else call.inputs


def _operand(term: Term, refine: Refinement) -> Facts:
    """A finite value that reaches a route on the target is one that the target's floats hold."""
    term.facts_read += 1
    found, dtype = term.known, term.type.dtype
    assert isinstance(found, Facts)
    is_narrowed = refine is in_a_route and dtype is not None and computed_in(dtype) != dtype and not term.constant
    return rounded(found, computed_in(dtype), may_overflow=found.guarded) if is_narrowed else found


def _derived(term: Term, operands: Sequence[Facts | None]) -> Facts:
    given = [x for x in operands if x is not None]
    if term.call is None or isinstance(term.call, Unreadable) or (not operands and term.call.op not in BLIND):
        return facts.of_dtype(term.type.dtype)
    found = joined(*given) if term.call.op == "If" and given else transfer(term, operands)
    from_sizes = found.from_sizes and all(x.from_sizes or x.magnitude <= _LARGEST_FACTOR for x in given)
    return found._replace(from_sizes=from_sizes, guarded=any(x.guarded for x in given))
