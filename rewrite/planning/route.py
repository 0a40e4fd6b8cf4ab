"""What a search gives: a route, or the reasons why there is none."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx_rewrite.ir.types import FLOAT64, is_float
from onnx_rewrite.planning.cost import Cost
from onnx_rewrite.terms.folding import exact_value_of, is_worth_folding
from onnx_rewrite.terms.form import Form
from onnx_rewrite.terms.rule import Results, Rule
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Call, Term


def is_literal(term: Term) -> bool:
    """Whether the term is written as a constant."""
    return term.name is None and term.constant and (term.call is None or is_worth_folding(term))


@dataclass(eq=False)
class Route:
    """For each call on the way: the node that it is written as, or the terms that replace it."""

    choices: dict[Call, Form | Results] = field(default_factory=dict)
    #: Each rule, with what the facts that it read take for granted.
    rules: dict[Rule, frozenset[str]] = field(default_factory=dict)
    cost: Cost = Cost()  # noqa: RUF009 (immutable)
    #: The terms that it reads and does not cover itself.
    needs: list[Term | None] = field(default_factory=list)

    @property
    def forms(self) -> list[Form]:
        """The nodes that it makes."""
        return [choice for choice in self.choices.values() if isinstance(choice, Form)]

    def absorb(self, other: Route) -> None:
        self.choices |= other.choices
        self.rules |= {rule: basis | self.rules.get(rule, basis) for rule, basis in other.rules.items()}
        self.cost = self.cost.plus(other.cost)

    def resolved(self, term: Term) -> Term:
        """The term that stands for this one in the end."""
        while term.name is None and term.call is not None and not is_literal(term):
            choice = self.choices[term.call]
            if isinstance(choice, Form):
                break
            replacement = choice[term.index]
            assert replacement is not None
            term = replacement
        return term

    def terms_behind(self, results: Iterable[Term]) -> list[Term]:
        """The outputs of the nodes that it makes, as one formula in which no call is refused."""
        made: dict[Term, Term] = {}

        def rebuilt(term: Term) -> Term:
            term = self.resolved(term)
            if (call := term.call) and term not in made and term.name is None and not is_literal(term):
                inputs = [
                    rebuilt(item) if item is not None and item.call in self.choices else item for item in call.inputs
                ]
                made.update(
                    zip(call.outputs, Call(call.op, inputs, call.attributes, [t.type for t in call.outputs]).outputs)
                )
            return made.get(term, term)

        for result in results:
            rebuilt(result)
        return list(made.values())


@dataclass(frozen=True, eq=False)
class Failure:
    """Why a call has no route: `what` is refused, and each rule for it did not apply or led to another failure."""

    what: str
    attempts: Sequence[tuple[Rule, str | Failure]] = ()
    #: Later opsets in which something that was tried can be written.
    opsets: frozenset[int] = frozenset()
    #: The enclosing steps of the search that it led back to. Outside them there might be a route.
    cycles: frozenset[Hashable] = frozenset()
    #: The limit that stopped the search, if one did.
    limit: str = ""


class NoRoute(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.what)
        self.failure = failure


def cover(terms: Iterable[Term | None], route_for: Callable[[Call], Route], since: int = 0) -> Route:
    """One route for all the calls behind the terms, back to named values and to calls older than the serial `since`.

    It works back from the terms, so that what a route turns out not to read costs nothing.
    """
    pending = list(terms)
    route, results, seen = Route(), set(pending), set()
    while pending:
        term = pending.pop()
        if term is None or term in seen:
            continue
        seen.add(term)
        if term.name is not None or (term.call is not None and term.call.serial < since):
            route.needs.append(term)
        elif is_literal(term):
            _check_literal(term, may_overflow=term in results)
        elif term.call is not None and term.call not in route.choices:
            route.absorb(part := route_for(term.call))
            pending += part.needs
    return route


def _check_literal(term: Term, may_overflow: bool) -> None:
    """A constant that its dtype cannot hold would change the formula without a word."""
    exact = exact_value_of(term)
    if not is_float(term.dtype) or exact.dtype == term.dtype or term.dtype == FLOAT64:
        return
    rounded = term.value
    if not may_overflow and (lost := np.isinf(rounded) & np.isfinite(exact)).any():
        raise NotApplicable(f"the constant {exact[lost].flat[0]:.3g} overflows {term.dtype.name}")
    if term.call is None and not exact.ndim and exact != 0 and rounded == 0:
        raise NotApplicable(f"the constant {exact:.3g} vanishes in {term.dtype.name}")
