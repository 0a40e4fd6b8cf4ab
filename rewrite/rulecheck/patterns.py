"""The examples for a `rewrites` rule: models that match its pattern.

The nodes are drawn from the roots down, each by its op's generator, which is told the shapes and the dtype of the
operands that exist by then. In other models the nodes are fitted to each other instead, and the more so the more
of them have a say in shapes; see `fitting`. Each node is run as soon as it has its operands, which shows whether it is
valid.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnx_rewrite.backends import BackendError
from onnx_rewrite.ir import attributes
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.planning.single import apply_rule
from onnx_rewrite.rulecheck.assembly import assembled
from onnx_rewrite.rulecheck.calling import holds, literals_in
from onnx_rewrite.rulecheck.fitting import FITTERS, Drawing, Fitting, wish_for
from onnx_rewrite.rulecheck.generators import Draft, Example
from onnx_rewrite.rulecheck.generators.draft import DTYPES, FLOATS
from onnx_rewrite.rulecheck.generators.tape import Tape
from onnx_rewrite.rulecheck.generators.values import ValuePicker
from onnx_rewrite.rulecheck.operands import PatternValue, draft_for, literal, run
from onnx_rewrite.rulecheck.oracle.traits import ELEMENTWISE
from onnx_rewrite.rulecheck.producers import with_producer
from onnx_rewrite.rulecheck.trial import ExampleSource, NoExample
from onnx_rewrite.runtime.run import runtime_session
from onnx_rewrite.terms.application import Application
from onnx_rewrite.terms.builder import ONE_OF, REST
from onnx_rewrite.terms.pattern import Pattern, Variable, ops_at
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.signals import require
from onnx_rewrite.terms.term import Call, Term

#: A tape has bytes for the model as a whole, then for each node, then for `*xs`, each `one_of` and a producer.
#: Every node's draft starts with the shared ones, which choose the dtype and the kind of values.
_SHARED, _LAYOUT, _WHOLE, _NODE = 5, 24, 48, 48
_TRIES = 6
#: How many values `*xs` stands for: the first few of these that the pattern can take.
_COUNTS, _MOST_COUNTS = (2, 3, 1, 4, 6), 3


class PatternExamples(ExampleSource):
    name = "its pattern"

    def __init__(self, rule: Rewrite, left: Callable[..., Any]) -> None:
        self._rule, pattern = rule, Pattern(left)
        counted = filter(None, map(pattern.with_count, _COUNTS)) if pattern.repeated else [pattern]
        self._patterns = list(counted)[:_MOST_COUNTS]
        self._numbers = tuple(dict.fromkeys([0.0, 1.0, *map(float, literals_in(rule.function, int | float))]))
        self._variant = functools.cache(functools.partial(Pattern, left))
        self._nodes_end = _WHOLE + _NODE * max(len(pattern.ops) for pattern in self._patterns)
        self.tape_length = self._nodes_end + 3 + max(len(pattern.choices) for pattern in self._patterns)

    def _chosen(self, tape: bytes) -> tuple[Pattern, dict[Call, int]]:
        choices = Tape(tape[self._nodes_end :])
        pattern = choices.pick(*self._patterns)
        return pattern, {call: choices.integer(0, len(call.inputs) - 1) for call in pattern.choices}

    def draw(self, tape: bytes) -> Example:
        pattern, choices = self._chosen(tape)
        variant = self._variant(pattern.count, tuple(choices.values()))
        with np.errstate(all="ignore"):
            example = _PatternDraft(variant, tape[: self._nodes_end], self._numbers).example()
        return example if self._rule.domain else with_producer(Tape(tape[-2:]), example)

    def alternatives(self, tape: bytes | None = None) -> set[str]:
        pattern, choices = self._chosen(tape) if tape else (self._patterns[0], {})
        found, reached = set(), {root.call for root in pattern.roots}
        for call in reversed(pattern.calls):
            for index, term in enumerate(call.inputs if call in reached else ()):
                if term is not None and choices.get(call, index) == index:
                    reached.add(term.call)
                    if call.op == ONE_OF:
                        found.add(f"{_text(term)} of one_of({', '.join(map(_text, call.inputs))})")
        return found

    def is_valid(self, example: Example) -> bool:
        """NumPy broadcasts what an op would refuse, so ONNX Runtime must not refuse the model either."""
        try:
            runtime_session(example.model)(example.feeds)
        except BackendError as error:
            return error.unsupported
        return True

    def inside(self, example: Example) -> Any:
        observed = _Observed(self._rule.function, left=self._rule.left)
        apply_rule(observed, example.model, example.feeds)

        def value(item: Any) -> Any:
            if isinstance(item, Term):
                require(item.constant or item.name in example.feeds, "its inputs cannot be computed for its domain")
                return item.value if item.constant else example.feeds[item.name or ""]
            return tuple(map(value, item)) if isinstance(item, tuple) else item

        mask = holds(self._rule, [], {name: value(item) for name, item in observed.bound.items()})
        return mask if all(node.op_type in ELEMENTWISE for node in example.model.graph.node) else mask.all()


class _Observed(Rewrite):
    """Keeps the variables of the last match that it applied to."""

    bound: Mapping[str, Any]

    def apply(
        self, roots: Sequence[Term], bound: Mapping[str, Any], application: Application | None = None
    ) -> list[Term]:
        results, self.bound = super().apply(roots, bound, application), bound
        return results


def _text(term: Term | None) -> str:
    return f"`{term.variable}`" if isinstance(term, Variable) else ops_at(term)[0] or "a number"


class _PatternDraft(Drawing):
    """One model of the pattern. A variable's value has the variable's name."""

    def __init__(self, pattern: Pattern, tape: bytes, numbers: tuple[float, ...]) -> None:
        self._shared, self._layout, self._tape = tape[:_SHARED], Tape(tape[_SHARED:_LAYOUT]), Tape(tape[_LAYOUT:_WHOLE])
        self._roots, calls = pattern.roots, pattern.calls
        kinds = Tape(tape[_SHARED - 2 : _SHARED] + tape[_LAYOUT:_WHOLE][::-1])
        dtype = np.dtype(kinds.weighted({name: DTYPES[name] for name in FLOATS}))
        super().__init__(calls, numbers, dtype, ValuePicker(kinds))
        shaping = sum(call.op not in ELEMENTWISE for call in calls) if len(calls) > 1 else 0
        self._is_fitted = shaping > 0 and not self._tape.chance(max(1 - 0.25 * shaping, 0.2))
        if self._is_fitted and not self._tape.chance(0.5):  # A long pattern needs its many usual choices all at once.
            tape = bytes(0 if byte % 4 else byte for byte in tape)
        self._tapes = {call: tape[at : at + _NODE] for call, at in zip(calls, range(_WHOLE, len(tape), _NODE))}
        if self._is_fitted and not self._tape.chance(0.5):  # Like nodes make like choices, as for q, k and v.
            by_op = {call.op: self._tapes[call] for call in calls}
            self._tapes = {call: by_op[call.op] for call in calls}
        self._literals: list[PatternValue] = []
        self._nodes: list[onnx.NodeProto] = []

    def example(self) -> Example:
        for root in self._roots:
            if root.call is not None and root not in self.values:
                self.draw(root.call, self._wish_for(root))
        variables = [value for term, value in self.values.items() if value and isinstance(term, Variable)]
        roots = [value for root in self._roots if (value := self.values[root])]
        return assembled(self._layout, self._nodes, [*variables, *self._literals], roots)

    def _wish_for(self, root: Term) -> PatternValue | None:
        if not self._is_fitted:
            return None
        first = self.values.get(self._roots[0])
        return first if first and not self._tape.chance(0.4) else wish_for(self._tape, root, self)

    def draw(self, call: Call, wish: PatternValue | None) -> None:
        drafts: list[Draft] = []
        if self._is_fitted and wish and call.op in FITTERS:
            try:
                FITTERS[call.op](Fitting(self._tapes[call], self, call, wish))
            except (LookupError, ValueError, ArithmeticError) as error:  # an axis that this rank lacks
                raise NoExample(f"no {call.op} fits its operands") from error
        elif call.op not in ELEMENTWISE:
            drafts = self._planned(call, wish)
        for term in call.inputs:
            if term is not None and term.call is not None and term not in self.values:
                self.draw(term.call, next(filter(None, self._known(call)), wish))
        if self._is_settled(call):
            is_added = self._add(call, None, wish)
        else:
            is_added = any(
                self._add(call, draft, wish) for each in (drafts, self._drafts(call, wish)) for draft in each
            )
        if not is_added:
            raise NoExample(f"no valid {call.op} was drawn for its operands")

    def _planned(self, call: Call, wish: PatternValue | None) -> list[Draft]:
        """An op such as Conv needs certain shapes, so it is drafted before the nodes that compute its operands."""
        if (draft := next(self._drafts(call, wish), None)) is None:
            return []
        fits = True
        for term, label in zip(call.inputs, draft.inputs):
            if label in draft.operands and term is not None and term.call is not None and term not in self.values:
                self.draw(term.call, PatternValue("", wished := draft.operands[label].value))
                fits &= (found := self.values[term]) is not None and found.array.shape == wished.shape
        return [draft] if fits else []

    def _known(self, call: Call) -> list[PatternValue | None]:
        return [None if term is None else self.values.get(term) for term in call.inputs]

    def _is_settled(self, call: Call) -> bool:
        """Whether it has nothing left to draw."""
        free = [term for term in call.inputs if isinstance(term, Variable) and term not in self.values]
        unset = [a for a in call.attributes.values() if isinstance(a, Variable) and a.variable not in self.settings]
        return not free and not unset

    def _drafts(self, call: Call, wish: PatternValue | None) -> Iterator[Draft]:
        tape, known = self._tapes[call], self._known(call)
        for turn in range(0, 7 * _TRIES, 7):
            with suppress(NoExample):
                yield draft_for(call, self._shared + tape[turn:] + tape[:turn], known, self.settings, wish)

    def _add(self, call: Call, draft: Draft | None, wish: PatternValue | None) -> bool:
        """Append the call's node with the draft's operands and attributes for its unbound variables, if it runs."""
        values, settings = dict(self.values), dict(self.settings)
        drawn = [draft.operands.get(label) for label in draft.inputs] if draft else []
        for term, operand in zip(call.inputs, drawn + [None] * len(call.inputs)):
            if isinstance(term, Variable) and term not in values:
                if operand is None and not term.optional:
                    return False
                values[term] = (
                    PatternValue(term.variable, self._operand(call, operand.value), operand.dims is None)
                    if operand
                    else None
                )
        inputs = [None if term is None else values.get(term) for term in call.inputs]
        literals: list[PatternValue] = []
        try:
            for position, term in enumerate(call.inputs):
                if term is not None and term not in values:
                    name = f"constant_{len(self._literals) + len(literals)}"
                    literals.append(PatternValue(name, literal(call, position, inputs, wish), literal=True))
                    inputs[position] = literals[-1]
            node = self._node(call, inputs, self._attributes(call, draft.attributes if draft else {}, settings))
            results = run(node, inputs)
        except NoExample:
            return False
        values |= {term: PatternValue(name, x) for term, name, x in zip(call.outputs, node.output, results)}
        self.values, self.settings = values, settings
        self._literals += literals
        self._nodes.append(node)
        return True

    def _operand(self, call: Call, drawn: Any) -> Any:
        """Sometimes one number throughout, as in a product with 1 or a power of 2."""
        number = self._tape.pick(*self.numbers)
        if self._tape.chance(0.2) and self.values and call.op in ELEMENTWISE and drawn.dtype.kind == "f":
            return np.full_like(drawn, number)
        return drawn

    def _attributes(self, call: Call, drafted: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
        chosen = dict(settings.setdefault(REST, drafted)) if REST in call.attributes else {}
        for name, asked in call.attributes.items():
            if isinstance(asked, Variable) and name != REST:
                drawn, number = drafted.get(name), self._tape.pick(*self.numbers)
                # Only the generator knows whether the attribute may be negative, as a slope may and an epsilon may not.
                is_swapped = isinstance(drawn, float) and self._tape.chance(0.3) and (number >= 0 or drawn < 0)
                asked = settings.setdefault(asked.variable, number if is_swapped else drawn)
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
