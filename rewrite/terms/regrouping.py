"""The ways to read a sum or a product as a list of operands, and when its numbers are a pattern's."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from onnx_rewrite.ir.types import DType, is_float
from onnx_rewrite.terms.pattern import FAMILIES, PRODUCT
from onnx_rewrite.terms.term import Call, Term

#: A term of a sum or factor of a product, with -1 where it is subtracted or divided by.
Operand = tuple[Term, int]
#: A larger constant is not read to see whether it repeats one number.
_MOST_COPIES = 4096


def family_at(op: str, term: Term) -> frozenset[str]:
    """Among integers, dividing does not undo multiplying."""
    family = FAMILIES[op]
    return family if family is not PRODUCT or (term.type.dtype and is_float(term.dtype)) else frozenset(["Mul"])


def spelt_as(op: str, term: Term) -> frozenset[str]:
    """The ops that the term may come from, where a pattern has `op`."""
    return family_at(op, term) if op in FAMILIES and op in family_at(op, term) else frozenset([op])


def opened(operand: Operand) -> list[Operand]:
    term, sign = operand
    call: Any = term.call
    inverted = {"Sub": 1, "Div": 1, "Reciprocal": 0}.get(call.op)
    return [(item, -sign if index == inverted else sign) for index, item in enumerate(call.inputs)]


def flattened(operand: Operand, family: frozenset[str], whole: Container[Term]) -> Iterator[Operand]:
    """The operands of nested calls of the family. The inner terms that are in `whole` are not opened."""
    for term, sign in opened(operand):
        if term.call is None or term.call.op not in family or term in whole:
            yield term, sign
        else:
            yield from flattened((term, sign), family, whole)


def frontiers(
    frontier: list[Operand], calls: tuple[Call, ...], family: frozenset[str], most: int, start: int = 0
) -> Iterator[tuple[list[Operand], tuple[Call, ...]]]:
    """Each way of opening nested calls of the family into at most `most` operands, the least opened first."""
    if len(frontier) > most or len(calls) > 2 * most:
        return
    yield frontier, calls
    for index in range(start, len(frontier)):
        term = frontier[index][0]
        if term.call is not None and term.call.op in family and not is_scalar(term):
            wider = [*frontier[:index], *opened(frontier[index]), *frontier[index + 1 :]]
            yield from frontiers(wider, (*calls, term.call), family, most, index)


def is_scalar(term: Term) -> bool:
    """Whether it is a constant that holds one number, once or throughout."""
    count = term.constant and term.type.count
    return count == 1 or (1 < (count or 0) <= _MOST_COPIES and bool(((value := term.value) == value.flat[0]).all()))


def stretches(scalars: Sequence[Operand], operands: Sequence[Operand]) -> bool:
    """A constant of shape [1, 1] or [3] is no mere number where it adds axes to the result, or may lengthen one."""
    others = [t.type.shape or () for t, _ in operands if not any(t is scalar for scalar, _ in scalars)]
    return not all(
        any(len(other) >= back and size in (1, other[-back]) for other in others)
        for scalar, _ in scalars
        for back, size in enumerate(scalar.shape[::-1], 1)
    )


def scalars_agree(found: Sequence[Operand], asked: Sequence[Operand], is_sum: bool, dtype: DType | None) -> bool:
    neutral = 0 if is_sum else 1
    given, wanted = (
        [(t.value.item(0), sign) for t, sign in side if t.value.item(0) != neutral] for side in (found, asked)
    )
    if dtype is None or len(given) > len(wanted):
        return False

    def combined(numbers: Sequence[tuple[Any, int]], direction: int) -> Any:
        if is_sum:
            return sum(number * sign * direction for number, sign in numbers)
        return math.prod(n if sign == direction else 1 / n if n else math.inf for n, sign in numbers)

    # A lone constant is compared as it is written, so that `x / 3` must have exactly 3.
    direction = given[0][1] if len(given) == 1 else 1
    return _close(combined(given, direction), combined(wanted, direction), dtype, len(given))


@functools.cache
def _precision(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def _close(found: Any, asked: Any, dtype: DType, roundings: int = 1) -> bool:
    """Equal, or a rounding away from a number that the dtype cannot hold. Relative only: 1e-12 is not 0."""
    if found == asked or not is_float(dtype):
        return bool(found == asked)
    with np.errstate(all="ignore"):
        exact = roundings <= 1 and float(np.asarray(asked, dtype)) == asked
    return not exact and math.isfinite(asked) and abs(found - asked) <= roundings * _precision(dtype) * abs(asked)


def equals_literal(term: Term, literal: Any, user: Call | None) -> bool:
    if not term.constant or term.type.count != literal.size:
        return False
    if term.type.shape != literal.shape:
        operands = [(other, 1) for other in (user.inputs if user else ()) if other is not None]
        if literal.ndim or stretches([(term, 1)], operands):
            return False
    pairs = zip(term.value.ravel().tolist(), literal.ravel().tolist())
    return all(_close(found, asked, term.dtype) for found, asked in pairs)
