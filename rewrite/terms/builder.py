"""`op`: builds terms, checked against the schemas of the pinned opset."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from onnx_rewrite.ir.attributes import Attributes
from onnx_rewrite.ir.schemas import Formal, Schema, paired, schema_of, standard_ops
from onnx_rewrite.ir.types import FLOAT32, INT64, UNKNOWN, DType, code_of, is_float, tensor_name
from onnx_rewrite.support.text import suggestion
from onnx_rewrite.terms.application import current_application
from onnx_rewrite.terms.inference import inferred_call
from onnx_rewrite.terms.literals import as_array, as_term, natural_dtype
from onnx_rewrite.terms.signals import InvalidRule, NotApplicable
from onnx_rewrite.terms.term import Call, Term, constant, is_visible

#: The key under which a pattern's `**rest` stands among an op's attributes.
REST = "**"
#: The op of a pattern whose inputs are alternatives.
ONE_OF = "one_of"
_Kind = onnx.AttributeProto
_in_pattern: ContextVar[bool] = ContextVar("in_pattern", default=False)


class _Ops:
    """`op.Relu(x)` builds a standard op, and `op["acme::Gate"](x, like=x)` any other, typed like a given term.

    Inputs are positional and attributes are keywords. `outputs=N` asks for optional outputs; several come as a tuple.
    """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if schema_of(name) is None:
            raise InvalidRule(f"ONNX has no op {name}{suggestion(name, standard_ops())}")
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return lambda *inputs, **attributes: build(name, inputs, attributes)


if TYPE_CHECKING:
    from onnx_rewrite.terms.signatures import StandardOps

    op = StandardOps()
else:
    op = _Ops()


@contextmanager
def pattern_mode() -> Iterator[None]:
    """Terms built in this context have no types, and their attributes may be variables."""
    token = _in_pattern.set(True)
    try:
        yield
    finally:
        _in_pattern.reset(token)


def one_of(*alternatives: Any) -> Term:
    """In a pattern: whichever of these matches, in this order. The variables of the others are None."""
    if not _in_pattern.get():
        raise InvalidRule("one_of is for patterns; in a formula, choose with `if` or op.Where")
    if len(alternatives) < 2:
        raise InvalidRule("one_of takes two alternatives or more")
    return Call(ONE_OF, _in_pattern_terms(alternatives), {}, [UNKNOWN]).outputs[0]


def _in_pattern_terms(operands: Sequence[Any]) -> list[Term | None]:
    return [item if item is None or isinstance(item, Term) else constant(as_array(item)) for item in operands]


def build(name: str, inputs: Sequence[Any], given: Attributes) -> Any:
    count, like = given.pop("outputs", None), given.pop("like", None)
    operands = list(inputs)
    while operands and operands[-1] is None:
        operands.pop()
    if not all(is_visible(operand) for operand in operands if isinstance(operand, Term)):
        raise InvalidRule(f"{name} reads a value that was made inside a branch or loop body; return it from the body")
    attributes = {key: value for key, value in given.items() if value is not None}
    if schema := schema_of(name):
        _check_inputs(schema, operands)
        attributes = _attributes(schema, attributes)
    if _in_pattern.get():
        if computed := [key for key, value in attributes.items() if isinstance(value, Term) and value.call]:
            raise InvalidRule(f"{name}'s attribute {computed[0]} takes a value or a variable; test that with `require`")
        types = [UNKNOWN] * (count or (schema.least_outputs if schema else 1))
        call = Call(name, _in_pattern_terms(operands), attributes, types)
    elif schema is None:
        terms = [None if item is None else as_term(item, None) for item in operands]
        call = Call(name, terms, attributes, [UNKNOWN if like is None else like.type] * (count or 1))
        if like is None and (formula_of := current_application().formula_of):
            for output, formula in zip(call.outputs, formula_of(call)):
                output.type = output.type if formula is None else formula.type
    elif name == "Constant":
        return _constant_op(attributes)
    else:
        call = inferred_call(name, _typed(schema, operands), attributes, count)
    return call.outputs if len(call.outputs) > 1 or count is not None else call.outputs[0]


def _constant_op(attributes: Attributes) -> Term:
    if len(attributes) != 1:
        raise InvalidRule("Constant takes one attribute, such as `value`")
    return as_term(next(iter(attributes.values())), None)


def _check_inputs(schema: Schema, operands: Sequence[Any]) -> None:
    formals = schema.inputs
    if len(operands) > len(formals) and not (formals and formals[-1].variadic):
        raise InvalidRule(f"{schema.op} takes {len(formals)} inputs, not {len(operands)}; attributes are keywords")
    for index, formal in enumerate(formals):
        missing = index >= len(operands) or operands[index] is None
        if missing and not formal.optional and not (formal.variadic and index):
            raise InvalidRule(f"{schema.op} needs its input {formal.name}")


def _attributes(schema: Schema, given: Attributes) -> Attributes:
    attributes = dict(schema.defaults)
    for name, value in given.items():
        if _in_pattern.get() and isinstance(value, Term) and (name in schema.kinds or name == REST):
            attributes[name] = value
        elif name in schema.kinds:
            attributes[name] = checked_attribute(schema, name, value)
        elif schema.position(name) is not None:
            raise InvalidRule(f"{name} is an input of {schema.op}, not an attribute: give it by position")
        else:
            raise InvalidRule(f"{schema.op} has no attribute {name}{suggestion(name, schema.kinds)}")
    if REST in attributes:
        return {name: attributes[name] for name in given}
    if missing := schema.required - attributes.keys():
        raise InvalidRule(f"{schema.op} needs its attribute {min(missing)}")
    return attributes


def checked_attribute(schema: Schema, name: str, value: Any) -> Any:
    """The value in the type that the schema gives the attribute. Raises InvalidRule if it cannot be."""
    try:
        return _attribute(schema.kinds[name], value)
    except (TypeError, ValueError):
        kind = _Kind.AttributeType.Name(schema.kinds[name]).lower()
        raise InvalidRule(f"{schema.op}'s attribute {name} is of type {kind}, which {value!r:.60} is not") from None


def _attribute(kind: int, value: Any) -> Any:
    if kind == _Kind.INT:
        if isinstance(value, (np.dtype, type)):
            return code_of(np.dtype(value))
        return int(value) if isinstance(value, np.bool_) else operator.index(value)
    if kind == _Kind.FLOAT:
        return float(np.float32(float(value)))
    if kind == _Kind.TENSOR:
        return np.asarray(value, natural_dtype(value))
    if kind in (_Kind.INTS, _Kind.FLOATS, _Kind.STRINGS):
        element = {_Kind.INTS: _Kind.INT, _Kind.FLOATS: _Kind.FLOAT}.get(kind, _Kind.STRING)  # type: ignore[call-overload]
        return [_attribute(element, item) for item in value]
    if (kind == _Kind.STRING and not isinstance(value, str)) or (kind == _Kind.GRAPH and not callable(value)):
        raise TypeError
    return value


def _typed(schema: Schema, operands: Sequence[Any]) -> list[Term | None]:
    """The operands as terms. A literal takes its dtype from the terms that share its type variable."""
    bound: dict[str | None, Term] = {}
    pairs = list(paired(schema.inputs, operands))
    for formal, operand in pairs:
        if isinstance(operand, Term):
            _check_dtype(schema, formal, operand, bound)
    terms: list[Term | None] = []
    for formal, operand in pairs:
        if operand is not None and not isinstance(operand, Term):
            # An exponent has a type variable of its own, but old opsets and most runtimes want the base's dtype.
            peer = bound.get(formal.variable, bound.get("T", bound.get("T1")) if schema.op == "Pow" else None)
            if peer is not None and schema.op == "Pow" and is_float(natural_dtype(operand)) > is_float(peer.dtype):
                peer = None
            peers = [other for f, other in pairs if f.variable and f.variable == formal.variable] or [operand]
            operand = as_term(operand, _open_dtype(formal, peers) if peer is None else peer.dtype)
            _check_dtype(schema, formal, operand, bound)
        terms.append(operand)
    return terms


def _open_dtype(formal: Formal, literals: Sequence[Any]) -> DType:
    natural = [natural_dtype(literal) for literal in literals if literal is not None]
    arrays = [literal.dtype for literal in literals if isinstance(literal, (np.ndarray, np.generic))]
    choices = [*arrays, *filter(is_float, natural), *natural, INT64, np.dtype("int32"), FLOAT32]
    return next((d for d in choices if d.kind in "US" or tensor_name(d) in formal.types), natural[0])


def _check_dtype(schema: Schema, formal: Formal, term: Term, bound: dict[str | None, Term]) -> None:
    name = term.type.schema_name
    if formal.variable:
        first = bound.setdefault(formal.variable, term)
        if first.type.dtype is None:
            bound[formal.variable] = term
        elif name is not None and first.type.dtype != term.type.dtype:
            raise InvalidRule(f"{schema.op} needs operands of one dtype, not {first.dtype.name} and {term.dtype.name}")
    if name is not None and name not in formal.types:
        raise NotApplicable(f"{schema.op} takes no {term.type._replace(shape=None)}")
