"""Applies a rule, as the engine would, to small nodes whose elements are variables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_rewrite.analysis.inference import inferred_call
from onnx_rewrite.dsl.builder import REST
from onnx_rewrite.dsl.pattern import Variable
from onnx_rewrite.dsl.rule import Decomposition, Rewrite
from onnx_rewrite.dsl.signals import Mistake, StepAside
from onnx_rewrite.dsl.term import Call, Term, constant
from onnx_rewrite.ir.types import BOOL, INT64, DType, Type, is_float, tensor_name
from onnx_rewrite.opsets.schemas import paired, schema_of
from onnx_rewrite.proofs.forms import Form, defaults_of, float_choices, forms_of
from onnx_rewrite.proofs.formula import Stuck

#: What constant operands hold. With an epsilon of 1/4, the first are variances whose deviations are rational.
_CONSTANTS = [(3.75, 0.75, 2.0), (2.0,), (-1.5, 0.5, 0.0), (0.5,), (3.0,), (-1.0,), (1.0,), (0.0,), (-0.5,), (4.0,)]


@dataclass
class Instance:
    """One application of a rule. `inputs` and `named` are what a domain's `holds` is asked about."""

    text: str
    inputs: Sequence[Term | None]
    named: dict[str, Any]
    originals: Sequence[Term]
    results: Sequence[Term | None]
    #: The operands by name, for a counterexample.
    operands: dict[str, Term] = field(default_factory=dict)


def _filled(shape: tuple[int, ...], dtype: DType, values: Sequence[float], start: int) -> Term:
    array = np.resize(np.roll(values, -start), math.prod(shape)).reshape(shape)
    return constant((abs(array) if dtype.kind == "u" else array).astype(dtype))


def _operands(op: str, form: Form, dtype: DType, values: Sequence[float] | None) -> list[Term | None] | None:
    """None where the op does not take the dtype. With `values`, the tensors after the first are constants."""
    schema, terms = schema_of(op), []
    formals = [formal.types for formal, _ in paired(schema.inputs, form.operands)] if schema else None
    for index, operand in enumerate(form.operands):
        if not isinstance(operand, tuple):
            terms.append(None if operand is None else constant(operand, INT64))
            continue
        own = BOOL if (op, index) == ("Where", 0) else dtype
        if not (tensor_name(own) in formals[index] if formals else is_float(dtype)):
            return None
        terms.append(_filled(operand, own, values, index) if values and index else Term(Type(own, operand)))
    return terms


def _call(op: str, inputs: Sequence[Any], attributes: dict[str, Any], outputs: int) -> Call:
    if schema_of(op) is None:
        return Call(op, inputs, attributes, [inputs[0].type])
    numeric = {name: defaults_of(op)[name] if isinstance(value, Term) else value for name, value in attributes.items()}
    call = inferred_call(op, inputs, numeric, outputs)
    call.attributes = attributes
    return call


def _applied(rule: Decomposition, op: str, form: Form, inputs: Any, floats: dict[str, Any]) -> Instance:
    attributes = {**defaults_of(op), **form.attributes, **floats}
    call, schema = _call(op, inputs, attributes, form.outputs), schema_of(op)
    names = [formal.name for formal, _ in paired(schema.inputs, inputs)] if schema else []
    names = names if len(set(names)) == len(inputs) else [f"input {index + 1}" for index in range(len(inputs))]
    operands = {name: term for name, term in [*zip(names, inputs), *floats.items()] if isinstance(term, Term)}
    shown = ", ".join(f"{name}={value!r}" for name, value in attributes.items() if not isinstance(value, Term))
    return Instance(f"{op}({shown})" if shown else op, inputs, attributes, call.outputs, rule.apply(call), operands)


def decomposed(rule: Decomposition, op: str, dtype: DType, symbolic: bool) -> Iterator[Instance]:
    """With `symbolic`, float attributes are variables too; a rule that needs their values raises RuleError."""
    for form in forms_of(op):
        several = sum(isinstance(operand, tuple) for operand in form.operands) > 1
        # Rules look for special constants in elementwise ops; elsewhere one set shows how they are folded.
        constants = (
            _CONSTANTS
            if all(len(shape or ()) < 2 for shape in form.operands if not isinstance(shape, int))
            else _CONSTANTS[:1]
        )
        for values in [None, *(constants if several else [])]:
            if (inputs := _operands(op, form, dtype, values)) is None:
                break
            choices: list[dict[str, Any]] = list(float_choices(op))
            if symbolic:
                choices = [{name: Term(Type(dtype, ())) for name in choices[0]}]
            elif values and "epsilon" in choices[0]:
                choices = choices[1:2]
            for floats in choices:
                try:
                    yield _applied(rule, op, form, inputs, floats)
                except StepAside:
                    if symbolic and not values:
                        raise


#: What a pattern's variable is given where an op takes it as one of these inputs or attributes.
_ROLES: dict[str, list[Any]] = {
    "axes": [[-1], [0], [0, 1]],
    "axis": [-1, 0],
    "keepdims": [0, 1],
    "noop_with_empty_axes": [0, 1],
    "perm": [[1, 0], [0, 1]],
    "shape": [[2, 2], [1, 2, 2]],
    "approximate": ["none", "tanh"],
    "transA": [0, 1],
    "transB": [0, 1],
}
_FLOAT_ATTRIBUTES = [0.25, 2.0, -1.5, float(np.float32(1 / 6))]
_SCALARS = ("min", "max", "constant_value")
_MOST_MATCHES = 12


def _roles(rule: Rewrite) -> dict[str, list[Any] | str]:
    """For each variable its values, or "tensor", "scalar" or "bool"."""
    roles: dict[str, list[Any] | str] = {}
    for call in rule.pattern.calls:
        if (schema := schema_of(call.op)) is None:
            raise Stuck(f"the prover has no meaning for {call.op}")
        for formal, term in paired(schema.inputs, call.inputs):
            if isinstance(term, Variable):
                kind = "bool" if formal.types == {"tensor(bool)"} else "scalar" if formal.name in _SCALARS else "tensor"
                if formal.types <= {"tensor(int64)", "tensor(int32)"} and formal.name not in _ROLES:
                    raise Stuck(f"the prover has no small cases for the {formal.name} of {call.op}")
                if roles.get(term.variable, "tensor") == "tensor":
                    roles[term.variable] = [constant(v, INT64) for v in _ROLES.get(formal.name, [])] or kind
        for name, value in call.attributes.items():
            if isinstance(value, Variable) and name != REST:
                if name not in _ROLES and not isinstance(schema.defaults.get(name), float):
                    raise Stuck(f"the prover has no small cases for the {name} of {call.op}")
                roles[value.variable] = [0.25] if name == "epsilon" else _ROLES.get(name, _FLOAT_ATTRIBUTES)
    return {name: roles[name] for name in rule.pattern.variables}


def _bindings(rule: Rewrite, dtype: DType) -> Iterator[dict[str, Any]]:
    roles = _roles(rule)
    tensors = [name for name, role in roles.items() if isinstance(role, str)]
    listed = {name: role for name, role in roles.items() if isinstance(role, list)}
    choices = list(itertools.islice(itertools.product(*listed.values()), _MOST_MATCHES))
    for first, rest in [((2, 2), (2, 2)), ((2, 2), (2,)), ((2, 2), ()), ((2,), (2, 1))][: 4 if tensors[1:] else 1]:
        for values in [None, *(_CONSTANTS[:1] + _CONSTANTS[2:3] + _CONSTANTS[6:8] if tensors[1:] else [])]:
            bound: dict[str, Any] = {}
            for index, name in enumerate(tensors):
                shape, own = (
                    () if roles[name] == "scalar" else rest if index else first,
                    BOOL if roles[name] == "bool" else dtype,
                )
                bound[name] = _filled(shape, own, values, index) if values and index else Term(Type(own, shape))
            yield from ({**bound, **dict(zip(listed, choice))} for choice in choices)


def matched(rule: Rewrite, dtype: DType) -> Iterator[Instance]:
    for bound in _bindings(rule, dtype):
        try:
            root = rule.left(**bound)
        except (StepAside, Mistake, ValueError):
            continue
        try:
            result = rule.apply(root, bound)
        except StepAside:
            continue
        operands = {name: value for name, value in bound.items() if isinstance(value, Term)}
        shown = ", ".join(f"{name}={value!r}" for name, value in bound.items() if name not in operands)
        yield Instance(f"the pattern with {shown}" if shown else "the pattern", [], bound, [root], [result], operands)
