"""Finds a pattern at a term, however its sums and products are ordered and grouped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_rewrite.ir import attributes
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.support.text import printable
from onnx_rewrite.terms.builder import ONE_OF, REST
from onnx_rewrite.terms.neighbours import Readers, counts_at
from onnx_rewrite.terms.pattern import COMMUTATIVE, FAMILIES, PRODUCT, SUM, Pattern, Variable, ops_at
from onnx_rewrite.terms.regrouping import (
    Operand,
    equals_literal,
    family_at,
    flattened,
    frontiers,
    is_scalar,
    opened,
    scalars_agree,
    spelt_as,
    stretches,
)
from onnx_rewrite.terms.signals import require
from onnx_rewrite.terms.term import Call, Term, Unreadable

_COMPARED_ELEMENTS = 4096
#: One pattern at one node gives up after so many steps, and so many more for each of its variables.
_MOST_STEPS, _STEPS_PER_VARIABLE = 20_000, 20


class Match(NamedTuple):
    #: The value of each variable.
    bound: dict[str, Any]
    #: The calls that the pattern covers.
    calls: tuple[Call, ...]
    #: The term that each of the pattern's roots is, in their order.
    roots: tuple[Term, ...] = ()


class _Partial(NamedTuple):
    """A match so far."""

    bound: dict[str, Any]
    calls: tuple[Call, ...]
    #: The term that a root of the pattern has met, and the alternative that a `one_of` has taken.
    met: dict[Term, Term]
    taken: dict[Term, int]


class Miss(NamedTuple):
    """Why a match failed, after covering this many calls."""

    covered: int
    reason: str


class Matcher:
    """Where `explains` is set, `nearest` keeps the failure that came after the most progress."""

    def __init__(self, explains: bool = False) -> None:
        self.explains = explains
        self.nearest: Miss | None = None
        self._roots: frozenset[Term] = frozenset()
        self._steps = 0

    def matches(self, pattern: Pattern, term: Term, readers: Readers | None = None) -> Iterator[Match]:
        """The matches with a root at the term. Other roots are sought among the `readers`. May raise NotApplicable."""
        counted = map(pattern.with_count, counts_at(pattern, term)) if pattern.repeated else [pattern]
        for each in filter(None, counted):
            self._steps = _MOST_STEPS + _STEPS_PER_VARIABLE * len(each.variables)
            self._roots = frozenset(each.roots)
            for found in self._all_roots(each, term, readers or Readers()):
                yield Match(each.arguments(found.bound), found.calls, tuple(found.met[root] for root in each.roots))

    def _all_roots(self, pattern: Pattern, term: Term, readers: Readers) -> Iterator[_Partial]:
        def other_root(wanted: Term, match: _Partial) -> Iterator[_Partial]:
            if wanted in match.met:
                yield match
                return
            inputs = [match.bound.get(name) for name in sorted(pattern.inputs_of[wanted])]
            taken = set(match.met.values())
            found = [other for other in readers.behind(inputs, pattern) if other not in taken]
            if pattern.repeated:  # in their order, or a failure would be met again in every other order
                found = [other for other in found if _order(other) < min(map(_order, taken))]
            if len(found) < len(pattern.roots) - len(taken) and pattern.repeated:
                return
            if not found:
                self._miss(match, "no other {} before it reads the same inputs", " or ".join(ops_at(wanted)))
            for other in found:
                yield from self._term(wanted, other, match, None)

        for first, *others in pattern.search_orders[: 1 if pattern.repeated else None]:
            for match in self._term(first, term, _Partial({}, (), {}, {}), None):
                yield from _in_turn(other_root, others, match)

    def _miss(self, match: _Partial, reason: str, *subjects: Any) -> None:
        covered = 2 * len(match.calls) + len(match.bound)
        if self.explains and (self.nearest is None or covered > self.nearest.covered):
            self.nearest = Miss(covered, reason.format(*map(_described, subjects)))

    def _term(self, wanted: Term | None, term: Term | None, match: _Partial, user: Call | None) -> Iterator[_Partial]:
        self._steps -= 1
        require(self._steps > 0, "the pattern can be read in too many ways here")
        if wanted in self._roots and wanted is not None and term is not None:
            if wanted in match.met:
                yield from [match] if match.met[wanted] is term else []
                return
            match = match._replace(met={**match.met, wanted: term})
        if wanted is not None and wanted.call is not None and wanted.call.op == ONE_OF:
            for index, alternative in enumerate(wanted.call.inputs):
                if match.taken.get(wanted, index) == index:
                    yield from self._term(alternative, term, match._replace(taken={**match.taken, wanted: index}), user)
        elif isinstance(wanted, Variable) and (term is not None or wanted.optional):
            yield from self._bind(wanted.variable, term, match)
        elif wanted is None or term is None:
            if wanted is term:
                yield match
            else:
                self._miss(match, "{} has " + ("an input more" if wanted is None else "an input less"), user)
        elif wanted.call is None:
            if equals_literal(term, wanted.value, user):
                yield match
            else:
                self._miss(match, "{} stands where the pattern has {}", term, wanted)
        elif term.call is None or term.index != wanted.index or term.call.op not in spelt_as(wanted.call.op, term):
            self._miss(match, "{} stands where the pattern has {}", term, wanted.call.op)
        elif isinstance(term.call, Unreadable):
            self._miss(match, "{} cannot be read: {}", term.call, term.call.reason)
        elif wanted.call.op in FAMILIES and wanted.call.op in family_at(wanted.call.op, term):
            yield from self._regrouped(wanted, term, match)
        else:
            yield from self._call(wanted.call, term.call, match._replace(calls=(*match.calls, term.call)))

    def _bind(self, name: str, value: Any, match: _Partial) -> Iterator[_Partial]:
        if name not in match.bound:
            yield match._replace(bound={**match.bound, name: list(value) if isinstance(value, list) else value})
        elif _same(match.bound[name], value):
            yield match
        else:
            self._miss(match, f"`{name}` would have to be both {{}} and {{}}", match.bound[name], value)

    def _call(self, wanted: Call, call: Call, match: _Partial) -> Iterator[_Partial]:
        # Optional outputs change nothing, but two parts of three are no Split into two.
        if len(wanted.outputs) != len(call.outputs) and (schema := schema_of(call.op)) and schema.outputs[-1].variadic:
            self._miss(match, "{} has {} outputs, and the pattern's {}", call, len(call.outputs), len(wanted.outputs))
            return
        for name in dict.fromkeys([*wanted.attributes, *call.attributes]):
            asked, given = wanted.attributes.get(name), call.attributes.get(name)
            if name == REST:
                continue
            if isinstance(asked, Variable) or (REST in wanted.attributes and name not in wanted.attributes):
                found = next(self._bind(asked.variable if isinstance(asked, Variable) else name, given, match), None)
                if found is None:
                    return
                match = found
            elif _attribute_key(asked) != _attribute_key(given):
                self._miss(match, "{} has {}={}, where the pattern has {}", call, name, given, asked)
                return
        count = max(len(wanted.inputs), len(call.inputs))
        asked_inputs, inputs = ([*side, *[None] * (count - len(side))] for side in (wanted.inputs, call.inputs))
        for order in [inputs, inputs[::-1]] if call.op in COMMUTATIVE else [inputs]:
            pairs = list(zip(asked_inputs, order))
            yield from _in_turn(lambda pair, found: self._term(pair[0], pair[1], found, call), pairs, match)

    def _regrouped(self, wanted: Term, term: Term, match: _Partial) -> Iterator[_Partial]:
        """Try each way of reading the term as the pattern's operands, plus scalars that combine to the pattern's."""
        assert wanted.call is not None and term.call is not None
        family = family_at(wanted.call.op, term)
        combines = not family.isdisjoint(SUM | PRODUCT)
        operands = list(flattened((wanted, 1), family, self._roots))
        literals = [(t, sign) for t, sign in operands if combines and t.constant and t.type.shape == ()]
        # The most specific first, so that a variable does not try every operand before a mismatch shows.
        parts = sorted(
            (o for o in operands if not any(o[0] is t for t, _ in literals)), key=lambda o: o[0].call is None
        )
        most = len(operands) + combines
        for frontier, calls in frontiers(opened((term, 1)), (term.call,), family, most):
            grown = match._replace(calls=(*match.calls, *calls))
            scalars = sum(is_scalar(t) for t, _ in frontier) if combines else 0
            if not len(frontier) - scalars <= len(parts) <= len(frontier):
                self._miss(match, "{} has not the operands that the pattern has", term.call)
                continue
            for found, rest in self._assigned(parts, frontier, grown, term.call):
                if not all(is_scalar(t) and combines for t, _ in rest) or stretches(rest, frontier):
                    self._miss(found, "{} has an operand more than the pattern: {}", term.call, rest[0][0])
                elif (rest or literals) and not scalars_agree(rest, literals, family <= SUM, term.type.dtype):
                    shown = [" and ".join(_described(t) for t, _ in side) or "none" for side in (rest, literals)]
                    self._miss(found, "the constant of {} is {}, where the pattern has {}", term.call, *shown)
                else:
                    yield found

    def _assigned(
        self, parts: Sequence[Operand], frontier: Sequence[Operand], match: _Partial, user: Call
    ) -> Iterator[tuple[_Partial, Sequence[Operand]]]:
        if not parts:
            yield match, frontier
            return
        for index, (term, sign) in enumerate(frontier):
            if sign == parts[0][1]:
                for found in self._term(parts[0][0], term, match, user):
                    yield from self._assigned(parts[1:], [*frontier[:index], *frontier[index + 1 :]], found, user)


def _in_turn(
    step: Callable[[Any, _Partial], Iterator[_Partial]], items: Sequence[Any], match: _Partial
) -> Iterator[_Partial]:
    """Each way to take the step for every item. It does not recurse, since a Concat may have thousands of inputs."""
    pending = [iter([match])]
    while pending:
        if (found := next(pending[-1], None)) is None:
            pending.pop()
        elif len(pending) > len(items):
            yield found
        else:
            pending.append(step(items[len(pending) - 1], found))


def _order(term: Term) -> tuple[int, int]:
    return term.call.serial if term.call else 0, term.index


def _attribute_key(value: Any) -> Any:
    return float(np.float32(value)) if isinstance(value, float) else attributes.key(value)


def _same(a: Any, b: Any) -> bool:
    if not isinstance(a, Term) and not isinstance(b, Term):
        return attributes.key(a) == attributes.key(b)
    if a is b or not (isinstance(a, Term) and isinstance(b, Term) and a.constant and b.constant):
        return a is b
    small = (a.type.count or 0) <= _COMPARED_ELEMENTS
    return a.type == b.type and small and attributes.key(a.value) == attributes.key(b.value)


def same_term(new: Term | None, old: Term | None) -> bool:
    """Whether a term that a rule has built equals the one in the graph."""
    if new is None or old is None or new.name is not None or new.constant or new.call is None or old.call is None:
        return _same(new, old)
    a, b = new.call, old.call
    alike = (a.op, new.index, len(a.inputs)) == (b.op, old.index, len(b.inputs)) and _same(a.attributes, b.attributes)
    return alike and all(map(same_term, a.inputs, b.inputs))


def _described(subject: Any) -> str:
    if isinstance(subject, Call):
        return f"the {subject.op} that gives {printable(subject.outputs[0].name or subject.outputs[0].label)}"
    if not isinstance(subject, Term):
        return printable(subject)
    if subject.constant and (subject.type.count or 0) <= 4:
        return str(subject.value.tolist())
    return printable(subject.name or subject.label) + (f" (from {printable(subject.call.op)})" if subject.call else "")
