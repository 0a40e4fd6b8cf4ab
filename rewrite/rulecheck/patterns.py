"""The examples for a `rewrites` rule: models that match its pattern.

The nodes are drawn in order, each by its op's generator, which is told the shapes and the dtype of the operands that
exist by then. Each node is run at once, which gives those for the next, and shows whether it is valid.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_rewrite.backends import BackendError
from onnx_rewrite.ir import attributes
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.rulecheck.assembly import assembled
from onnx_rewrite.rulecheck.calling import holds
from onnx_rewrite.rulecheck.generators import Draft, Example
from onnx_rewrite.rulecheck.generators.tape import Tape
from onnx_rewrite.rulecheck.operands import PatternValue, draft_for, literal, run
from onnx_rewrite.rulecheck.oracle.traits import ELEMENTWISE
from onnx_rewrite.rulecheck.trial import ExampleSource, NoExample
from onnx_rewrite.runtime.run import runtime_session
from onnx_rewrite.terms.builder import REST
from onnx_rewrite.terms.pattern import Pattern, Variable
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.term import Call, Term

#: A tape has bytes for the model as a whole, then for each node. Every node's draft starts with the shared ones,
#: which choose the dtype and the kind of values.
_SHARED, _LAYOUT, _WHOLE, _NODE = 5, 24, 48, 48
_TRIES = 6


class PatternExamples(ExampleSource):
    name = "its pattern"

    def __init__(self, rule: Rewrite, pattern: Pattern) -> None:
        self._rule, self._pattern = rule, pattern
        self._numbers = tuple(dict.fromkeys([0.0, 1.0, *_numbers_in(inspect.unwrap(rule.function).__code__)]))
        self.tape_length = _WHOLE + _NODE * len(pattern.calls)

    def draw(self, tape: bytes) -> Example:
        return _PatternDraft(self._pattern, self._rule.domain is not None, tape, self._numbers).example()

    def is_valid(self, example: Example) -> bool:
        """NumPy broadcasts what an op would refuse, so ONNX Runtime must not refuse the model either."""
        try:
            runtime_session(example.model)(example.feeds)
        except BackendError as error:
            return error.unsupported
        return True

    def inside(self, example: Example) -> Any:
        graph, calls = example.model.graph, self._pattern.calls
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | example.feeds
        bound: dict[str, Any] = {name: values.get(name) for name in self._pattern.variables}
        for call, node in zip(calls, graph.node):
            schema = schema_of(call.op)
            given = (schema.defaults if schema else {}) | {a.name: attributes.from_proto(a) for a in node.attribute}
            for name, value in given.items():
                if isinstance(asked := call.attributes.get(name), Variable):
                    bound[asked.variable] = value
                elif REST in call.attributes and asked is None:
                    bound[name] = value
        mask = holds(self._rule, [], self._pattern.arguments(bound))
        return mask if all(call.op in ELEMENTWISE for call in calls) else mask.all()


def _numbers_in(code: CodeType) -> Iterator[float]:
    """A rule that asks for a certain slope or exponent has that number in its code."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _numbers_in(constant)
        for item in constant if isinstance(constant, tuple | frozenset) else [constant]:
            if isinstance(item, int | float):
                yield float(item)


class _PatternDraft(Tape):
    """One model of the pattern. A variable's value has the variable's name."""

    def __init__(self, pattern: Pattern, has_domain: bool, tape: bytes, numbers: tuple[float, ...]) -> None:
        super().__init__(tape[_LAYOUT:_WHOLE])
        self._layout, self._has_domain = Tape(tape[_SHARED:_LAYOUT]), has_domain
        self._pattern, self._numbers = pattern, numbers
        starts = range(_WHOLE, len(tape), _NODE)
        self._shared = tape[:_SHARED]
        self._tapes = {call: tape[start : start + _NODE] for call, start in zip(self._pattern.calls, starts)}
        self._values: dict[Term, PatternValue | None] = {}
        self._settings: dict[str, Any] = {}
        self._sources: list[PatternValue] = []
        self._nodes: list[onnx.NodeProto] = []
        # An op such as Conv needs a certain shape, so it is drawn first, as a template for the values before it.
        calls = self._pattern.calls
        self._anchor = self.pick(*[call for call in calls if call.op not in ELEMENTWISE] or calls[:1])
        self._template: PatternValue | None = None

    def example(self) -> Example:
        anchor = next(self._drafts(self._anchor), None)
        if anchor and anchor.inputs:
            self._template = PatternValue("", anchor.operands[anchor.inputs[0]].value)
        for call in self._pattern.calls:
            first = [anchor] if anchor and call is self._anchor else []
            if not any(self._add(call, draft) for drafts in (first, self._drafts(call)) for draft in drafts):
                raise NoExample(f"no valid {call.op} was drawn for its operands")
        roots = [value for root in self._pattern.roots if (value := self._values[root])]
        return assembled(self._layout, self._nodes, self._sources, roots, plain=self._has_domain)

    def _drafts(self, call: Call) -> Iterator[Draft]:
        tape = self._tapes[call]
        known = [self._values.get(term) if term is not None else None for term in call.inputs]
        for turn in range(0, 7 * _TRIES, 7):
            with suppress(NoExample):
                yield draft_for(call, self._shared + tape[turn:] + tape[:turn], known, self._settings, self._template)

    def _add(self, call: Call, draft: Draft) -> bool:
        """Append the call's node with the draft's operands and attributes for its unbound variables, if it runs."""
        values, settings = dict(self._values), dict(self._settings)
        drawn = [draft.operands.get(label) for label in draft.inputs] + [None] * len(call.inputs)
        fresh: list[PatternValue] = []
        for term, operand in zip(call.inputs, drawn):
            if isinstance(term, Variable) and term not in values:
                if operand is None and not term.optional:
                    return False
                values[term] = (
                    PatternValue(term.variable, self._operand(call, operand.value), operand.dims is None)
                    if operand
                    else None
                )
                fresh += filter(None, [values[term]])
        inputs = [values.get(term) if term is not None else None for term in call.inputs]
        try:
            for position, term in enumerate(call.inputs):
                if term is not None and term not in values:
                    name = f"constant_{len(self._sources) + len(fresh)}"
                    inputs[position] = PatternValue(name, literal(call, position, inputs, self._template), literal=True)
                    fresh += filter(None, [inputs[position]])
            node = self._node(call, inputs, self._attributes(call, draft, settings))
            results = run(node, inputs)
        except NoExample:
            return False
        values |= {term: PatternValue(name, x) for term, name, x in zip(call.outputs, node.output, results)}
        self._values, self._settings = values, settings
        self._sources += fresh
        self._nodes.append(node)
        return True

    def _operand(self, call: Call, drawn: Any) -> Any:
        """Sometimes one number throughout, as in a product with 1 or a power of 2."""
        number = self.pick(*self._numbers)
        if self.chance(0.2) and self._values and call.op in ELEMENTWISE and drawn.dtype.kind == "f":
            return np.full_like(drawn, number)
        return drawn

    def _attributes(self, call: Call, draft: Draft, settings: dict[str, Any]) -> dict[str, Any]:
        chosen = dict(draft.attributes) if REST in call.attributes else {}
        for name, asked in call.attributes.items():
            if isinstance(asked, Variable) and name != REST:
                drawn, number = draft.attributes.get(name), self.pick(*self._numbers)
                asked = settings.setdefault(
                    asked.variable, number if isinstance(drawn, float) and self.chance(0.3) else drawn
                )
            chosen[name] = asked
        return {name: value for name, value in chosen.items() if value is not None and name != REST}

    def _node(self, call: Call, inputs: list[PatternValue | None], given: dict[str, Any]) -> onnx.NodeProto:
        domain, _, op = call.op.replace("*::", "custom::").rpartition("::")
        names = [value.name if value else "" for value in inputs]
        while names and not names[-1]:
            names.pop()
        stem = f"{op.lower()}_{len(self._nodes)}"
        outputs = [f"{stem}_{index}" if index else stem for index in range(len(call.outputs))]
        node = helper.make_node(op, names, outputs, domain=domain or None)
        schema = schema_of(call.op)
        for name, value in given.items():
            kind = schema.kinds[name] if schema else None
            value = float(value) if kind == onnx.AttributeProto.FLOAT else value
            if schema is None or attributes.key(value) != attributes.key(schema.defaults.get(name)):
                node.attribute.append(attributes.to_proto(name, value, kind))
        return node
