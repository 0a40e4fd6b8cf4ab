"""Applies a rewrite to its own pattern, built on small tensors whose elements are variables."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from onnx_rewrite.ir.schemas import Formal, Schema, paired, schema_of
from onnx_rewrite.ir.types import BOOL, INT64, DType, Type, code_of
from onnx_rewrite.rulecheck.proofs.formula import Unprovable
from onnx_rewrite.rulecheck.proofs.instances import CONSTANTS, Instance, filled, on_widest_range
from onnx_rewrite.rulecheck.proofs.translation import has_meaning
from onnx_rewrite.terms.builder import REST
from onnx_rewrite.terms.matching import Matcher
from onnx_rewrite.terms.pattern import Pattern, Variable, variables_of
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.signals import InvalidRule, NotApplicable
from onnx_rewrite.terms.term import Term, constant

#: The values of a variable that an op takes as one of these inputs or attributes.
_VALUES: dict[str, list[Any]] = {
    "axes": [[-1], [0], [0, 1]],
    "axis": [-1, 0],
    "perm": [[1, 0], [0, 1]],
    "shape": [[2, 2], [1, 2, 2]],
    "approximate": ["none", "tanh"],
    "epsilon": [0.25],
    "to": [code_of(np.dtype(name)) for name in ("float32", "float64", "int32", "bool")],
    **{name: [0, 1] for name in ("keepdims", "noop_with_empty_axes", "transA", "transB")},
}
_FLOATS = [0.25, 2.0, -1.5, float(np.float32(1 / 6))]
#: The shapes of an op's inputs, where the op leaves no choice. Every axis that must agree with another has length 2.
_SHAPES: dict[str, list[Any]] = {
    "Clip": [None, (), ()],
    "Pad": [None, None, ()],
    "BatchNormalization": [None, *[(2,)] * 4],
    "InstanceNormalization": [(1, 2, 2), (2,), (2,)],
    "Gemm": [(2, 2), (2, 2), (2,)],
    **{op: [(1, 2, 3), (2, 2, 2), (2,)] for op in ("Conv", "ConvTranspose")},
}
#: Otherwise: the shapes of the tensors in order. The last holds for the rest.
_FREE_SHAPES: list[list[Any]] = [[(2, 2)], [(2, 2), (2,)], [(2, 2), ()], [(2,), (2, 1)], [(2, 2), (2, 2), ()]]
_MOST_CHOICES = 16
#: A prime, so that an example which tiles it has no two equal rows next to each other.
_EXAMPLE_SHAPE = (5,)


class _Roles:
    """What each variable can be, going by the ops that take it."""

    def __init__(self, pattern: Pattern) -> None:
        self.values: dict[str, list[Any]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.truths: set[str] = set()
        #: The defaults of the attributes that `**rest` takes.
        self.rest: dict[str, Any] = {}
        for call in pattern.calls:
            if (schema := schema_of(call.op)) is None:
                raise Unprovable(f"the prover has no small cases for {call.op} in a pattern")
            shapes = itertools.chain(_SHAPES.get(call.op, []), itertools.repeat(None))
            for (formal, term), shape in zip(paired(schema.inputs, call.inputs), shapes):
                if isinstance(term, Variable):
                    self._note_input(term.variable, schema, formal, shape)
            for name, value in call.attributes.items():
                if name == REST:
                    self.rest = {name: value for name, value in schema.defaults.items() if name not in call.attributes}
                elif isinstance(value, Variable):
                    is_float = isinstance(schema.defaults.get(name), float) and name not in _VALUES
                    self.values[value.variable] = _FLOATS if is_float else _values(schema, name)
        self.tensors = [name for name in pattern.variables if name in variables_of(pattern.calls) - self.values.keys()]

    def _note_input(self, name: str, schema: Schema, formal: Formal, shape: Any) -> None:
        if formal.types <= {"tensor(int64)", "tensor(int32)"}:
            self.values[name] = [constant(value, INT64) for value in _values(schema, formal.name)]
        elif formal.types == {"tensor(bool)"}:
            self.truths.add(name)
        if shape is not None:
            self.shapes[name] = shape

    def bindings(self, dtype: DType) -> Iterator[dict[str, Any]]:
        choices = list(itertools.islice(itertools.product(*self.values.values()), _MOST_CHOICES))
        several = len(self.tensors) > 1
        for shapes in (shapes for shapes in _FREE_SHAPES if len(shapes) <= max(len(self.tensors), 1)):
            for values in [(), *CONSTANTS[:4], CONSTANTS[5]] if several else [()]:
                bound: dict[str, Any] = {**self.rest, **({"epsilon": 0.25} if "epsilon" in self.rest else {})}
                for index, name in enumerate(self.tensors):
                    shape = self.shapes.get(name, shapes[min(index, len(shapes) - 1)])
                    own = BOOL if name in self.truths else dtype
                    bound[name] = filled(shape, own, values, index) if values and index else Term(Type(own, shape))
                yield from ({**bound, **dict(zip(self.values, choice))} for choice in choices)


def _values(schema: Schema, name: str) -> list[Any]:
    if name not in _VALUES:
        raise Unprovable(f"the prover has no small cases for the {name} of {schema.op}")
    return _VALUES[name]


def _unapplied(pattern: Pattern, given: dict[str, Any]) -> Instance:
    bound = {name: Term(x.type) if isinstance(x, Term) and not x.constant else x for name, x in given.items()}
    operands = {name: value for name, value in bound.items() if isinstance(value, Term)}
    shown = ", ".join(f"{name}={value!r}" for name, value in bound.items() if name not in operands)
    text = f"the pattern with {shown}" if shown else "the pattern"
    return Instance(text, [], bound, pattern.built_on(bound), (), operands)


def matched(rule: Rewrite, dtype: DType) -> Iterator[Instance]:
    """On its own pattern; or else on its examples, where the pattern needs more than the small cases give."""
    examples = [pattern for pattern in map(Pattern, rule.examples) if len(pattern.variables) == len(pattern.roots) == 1]
    examples = [pattern for pattern in examples if all(map(has_meaning, pattern.ops))]
    is_applied = False
    try:
        if math.prod(len(call.inputs) for call in rule.pattern.choices) > _MOST_CHOICES:
            raise Unprovable("its pattern has too many alternatives")
        for pattern in rule.pattern.variants(_MOST_CHOICES):
            for instance in _matched(rule, pattern, dtype):
                is_applied = True
                yield instance
    except Unprovable:
        if is_applied or not examples:
            raise
    for example in () if is_applied else examples:
        yield from _on_example(rule, example, dtype)


def _on_example(rule: Rewrite, example: Pattern, dtype: DType) -> Iterator[Instance]:
    def applied(new: Instance) -> list[Term]:
        match = next(Matcher().matches(rule.pattern, new.originals[0]), None)
        if match is None:
            raise NotApplicable("the example does not match")
        new.text, new.named = "an example of the pattern", match.bound
        return rule.apply(match.roots, match.bound)

    bound = dict.fromkeys(example.variables, Term(Type(dtype, _EXAMPLE_SHAPE)))
    with suppress(NotApplicable, InvalidRule):
        if instance := on_widest_range(functools.partial(_unapplied, example, bound), applied):
            yield instance


def _matched(rule: Rewrite, pattern: Pattern, dtype: DType) -> Iterator[Instance]:
    for bound in _Roles(pattern).bindings(dtype):
        try:
            pattern.built_on(bound)
        except (NotApplicable, InvalidRule, ValueError):  # the shapes or the dtype do not fit the pattern
            continue
        build = functools.partial(_unapplied, pattern, bound)
        if instance := on_widest_range(build, lambda new: rule.apply(new.originals, pattern.arguments(new.named))):
            yield instance
