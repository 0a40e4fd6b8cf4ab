"""The left side of a `rewrites` rule, as terms over variables."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from onnx_rewrite.ir.types import UNKNOWN
from onnx_rewrite.terms.builder import ONE_OF, REST, build, pattern_mode
from onnx_rewrite.terms.signals import InvalidRule, NotApplicable
from onnx_rewrite.terms.term import Call, Term, calls_behind

SUM, PRODUCT = frozenset(["Add", "Sub", "Sum"]), frozenset(["Mul", "Div", "Reciprocal"])
_ALONE = ("And", "Or", "Xor", "Max", "Min", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
#: For each op whose operands can be regrouped, the ops that can spell the same thing.
FAMILIES = {op: family for family in (SUM, PRODUCT, *(frozenset([op]) for op in _ALONE)) for op in family}
COMMUTATIVE = frozenset(["Equal"])
#: How many variables `*xs` stands for when a pattern is first read. It can be taken in twos and in threes.
_USUAL_COUNT = 6
#: The most variables that `*xs` stands for, unless they are the inputs of one node.
MOST_REPEATS = 16


def spellings(op: str) -> frozenset[str]:
    return FAMILIES.get(op) or frozenset([op])


class Variable(Term):
    """Stands for any value, or where it is given as an attribute, for any value of that."""

    __slots__ = ("optional", "variable")

    def __init__(self, variable: str, optional: bool = False) -> None:
        super().__init__(UNKNOWN)
        self.variable, self.optional = variable, optional


class Pattern:
    """A variable with the default None also matches an absent input. `**rest` takes one op's other attributes.

    `*xs` stands for `count` variables. With `choices`, each `one_of` in turn is replaced by that alternative.
    """

    def __init__(self, function: Callable[..., Any], count: int = _USUAL_COUNT, choices: Sequence[int] = ()) -> None:
        self.function, self.count = function, count
        self.signature = inspect.signature(function)
        self.takes_rest = bool(self._named(inspect.Parameter.VAR_KEYWORD))
        self.repeated = next(iter(self._named(inspect.Parameter.VAR_POSITIONAL)), None)
        self.variables: dict[str, Variable] = {}
        self.roots = self._traced()
        self.calls = calls_behind(self.roots)
        self._check()
        if choices:
            self._choose(choices)
        self.choices = [call for call in self.calls if call.op == ONE_OF]
        #: The ops of its nodes, in their order.
        self.ops = [call.op for call in self.calls if call.op != ONE_OF]
        #: The ops in which a match can end.
        self.root_ops = list(dict.fromkeys(op for root in self.roots for op in ops_at(root)))

    def _named(self, *kinds: Any) -> list[str]:
        return [name for name, parameter in self.signature.parameters.items() if parameter.kind in kinds]

    def _traced(self) -> tuple[Term, ...]:
        positional, keywords = [], {REST: Variable(REST)} if self.takes_rest else {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                continue
            for each in self._repeats() if name == self.repeated else [name]:
                self.variables[each] = variable = Variable(each, parameter.default is None)
                if parameter.kind == parameter.KEYWORD_ONLY:
                    keywords[name] = variable
                else:
                    positional.append(variable)
        try:
            with pattern_mode():
                returned = self.function(*positional, **keywords)
        except NotApplicable:
            raise InvalidRule("a pattern cannot ask for types or shapes; do that in the rule, with `require`") from None
        return tuple(returned) if isinstance(returned, tuple | list) else (returned,)

    def _repeats(self) -> list[str]:
        return [f"{self.repeated}[{index}]" for index in range(self.count)]

    def _check(self) -> None:
        if not self.roots or not all(isinstance(root, Term) and "" not in ops_at(root) for root in self.roots):
            raise InvalidRule("a pattern must return the result of an op, or a tuple of such results")
        if len(set(self.roots)) < len(self.roots):
            raise InvalidRule("a pattern returns one value twice")
        if unused := self.variables.keys() - variables_of(self.calls):
            raise InvalidRule(f"the pattern does not use its variable {min(unused)}")
        if len(self.roots) > 1 and len(self.search_orders[0]) < len(self.roots):
            raise InvalidRule("the roots of a pattern must have inputs in common")

    def _choose(self, choices: Sequence[int]) -> None:
        taken: dict[Term | None, Term | None] = {}
        pending = iter(choices)
        for call in self.calls:
            call.inputs = [taken.get(term, term) for term in call.inputs]
            if call.op == ONE_OF:
                taken[call.outputs[0]] = call.inputs[next(pending)]
        self.roots = tuple(root for term in self.roots if (root := taken.get(term, term)) is not None)
        self.calls = calls_behind(self.roots)

    @functools.cached_property
    def inputs_of(self) -> dict[Term, frozenset[str]]:
        """For each root, the variables that it reads."""
        calls = {root: calls_behind([root]) for root in self.roots}
        found = {root: [term for call in calls[root] for term in call.inputs] for root in self.roots}
        return {root: frozenset(t.variable for t in terms if isinstance(t, Variable)) for root, terms in found.items()}

    @functools.cached_property
    def search_orders(self) -> list[list[Term]]:
        """For each root, the last first: that root, then the others so that each shares an input with one before it."""
        orders = []
        for first in reversed(self.roots):
            order = [first]
            for known in order:
                others = (root for root in reversed(self.roots) if root not in set(order))
                order += [root for root in others if self.inputs_of[root] & self.inputs_of[known]]
            orders.append(order)
        return orders

    @functools.cached_property
    def depth(self) -> int:
        """The most nodes on a path from a variable to a root."""
        depths: dict[Call | None, int] = {}
        for call in self.calls:
            inner = max((depths.get(term.call, 0) for term in call.inputs if term is not None), default=0)
            depths[call] = inner + (call.op != ONE_OF)
        return max(depths.values())

    @functools.cached_property
    def needs(self) -> set[frozenset[str]]:
        """A model can match only if it has one op of each of these sets."""
        needs: dict[Call | None, set[frozenset[str]]] = {}
        for call in self.calls:
            inner = [set() if term is None else needs.get(term.call, set()) for term in call.inputs]
            needs[call] = set.intersection(*inner) if call.op == ONE_OF else {spellings(call.op)}.union(*inner)
        return set().union(*(needs[root.call] for root in self.roots))

    @functools.cached_property
    def is_matched_last(self) -> bool:
        """Whether a match has to know the nodes after its root: another root, or the end of a longer alternative."""
        return len(self.roots) > 1 or self.roots[0].call in self.choices

    @functools.cached_property
    def root_needs(self) -> set[frozenset[str]]:
        """A root can match only if one op of each of these sets computes an input of it."""
        root: Any = self.roots[0].call
        family = FAMILIES.get(root.op, frozenset())
        feeding = [set(ops_at(term)) for term in root.inputs]
        return {family.union(*map(spellings, ops)) for ops in feeding if not ops & {"", *family}}

    @functools.cached_property
    def is_unary(self) -> bool:
        """Such a pattern, as `x * 1`, matches no op on two run-time values, however that is regrouped."""
        operands = [term for term in self.calls[-1].inputs if term is not None and not term.constant]
        return len(self.calls) == len(operands) == 1

    @functools.cache  # noqa: B019 (a rule's pattern lives as long as the program)
    def with_count(self, count: int) -> Pattern | None:
        """The pattern for so many values of `*xs`, unless its function cannot take that many."""
        try:
            return Pattern(self.function, count) if count > 0 else None
        except (InvalidRule, IndexError, ValueError):
            return None

    def variants(self, most: int = 8) -> list[Pattern]:
        """Patterns with no `one_of`, to test a rule on. Where there are too many, each alternative is in some."""
        counted = filter(None, map(self.with_count, (3, 2, 1, 4, _USUAL_COUNT))) if self.repeated else [self]
        return [
            Pattern(self.function, pattern.count, choices)
            for pattern in itertools.islice(counted, 3)
            for choices in _combinations([len(call.inputs) for call in pattern.choices], most)
        ]

    def arguments(self, bound: Mapping[str, Any]) -> dict[str, Any]:
        """What a match gives to the rule: None for what it has not bound, and a tuple for `*xs`."""
        found = dict.fromkeys(self.variables) | dict(bound)
        if self.repeated:
            found[self.repeated] = tuple(map(found.pop, self._repeats()))
        return found

    def built_on(self, bound: Mapping[str, Any]) -> list[Term]:
        """The roots of a pattern with no `one_of`, for these values of its variables."""
        made: dict[Term, Term] = {}

        def value(item: Any) -> Any:
            if isinstance(item, Variable):
                return bound[item.variable]
            return item if not isinstance(item, Term) else item.value.tolist() if item.constant else made[item]

        rest = {name: given for name, given in bound.items() if name not in self.variables}
        for call in self.calls:
            given = {name: value(item) for name, item in call.attributes.items() if name != REST}
            given |= (rest if REST in call.attributes else {}) | {"outputs": len(call.outputs)}
            made.update(zip(call.outputs, build(call.op, list(map(value, call.inputs)), given)))
        return [made[root] for root in self.roots]


def ops_at(term: Term | None) -> list[str]:
    """The ops that may give a term of a pattern, with "" where a variable or a literal may."""
    if term is None or term.call is None:
        return [""]
    return [op for inner in term.call.inputs for op in ops_at(inner)] if term.call.op == ONE_OF else [term.call.op]


def variables_of(calls: Sequence[Call]) -> set[str]:
    items = (item for call in calls for item in (*call.inputs, *call.attributes.values()))
    return {item.variable for item in items if isinstance(item, Variable)}


def _combinations(sizes: Sequence[int], most: int) -> Iterator[Sequence[int]]:
    if math.prod(sizes) <= most:
        yield from itertools.product(*map(range, sizes))
        return
    yield from ([index % size for size in sizes] for index in range(max(sizes)))
    draw = random.Random(0).randrange
    yield from ([draw(size) for size in sizes] for _ in range(most - max(sizes)))
