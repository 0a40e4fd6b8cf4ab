"""The sweep that applies `rewrites` rules."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.traits import NONDETERMINISTIC
from onnx_rewrite.planning.backward import BackwardPass
from onnx_rewrite.planning.route import NoRoute, Route, cover
from onnx_rewrite.planning.sweep import GraphContext, RewriteContext, Sweep
from onnx_rewrite.support.errors import RuleError
from onnx_rewrite.support.text import listed
from onnx_rewrite.terms.application import Application
from onnx_rewrite.terms.form import NeedsOpset
from onnx_rewrite.terms.matching import Match, Matcher, Miss, same_term
from onnx_rewrite.terms.pattern import spellings
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.scope import standing_for
from onnx_rewrite.terms.signals import NotApplicable, require
from onnx_rewrite.terms.term import Call, Term, Unreadable, calls_behind

#: A root is read in at most this many ways before its rule gives up on it.
_MOST_MATCHES = 64
MOST_ROUNDS = 64
#: A full match that was turned down is nearer than any partial one.
MATCHED = 1 << 20


class NotConverged(RuntimeWarning):
    """A bug in this package, which its tests turn into an error."""


class Firing(NamedTuple):
    """A match, and what its rule makes of it."""

    rule: Rewrite
    roots: Sequence[Term]
    results: Sequence[Term]
    #: The nodes of the match in their order, and those of them that give the roots.
    covered: Sequence[Node]
    replaced: Sequence[Node]

    @property
    def root_call(self) -> Call:
        call = self.roots[-1].call
        assert call is not None
        return call


class Rewriting(Sweep):
    """Fires each rule where the target takes its result as it is.

    A rule is tried as its root is visited. One that must know the nodes after that is tried once the graph has been
    read, from the last node to the first.
    """

    status = "matching patterns"

    def __init__(self, context: RewriteContext, rules: Sequence[Rewrite]) -> None:
        super().__init__(context)
        self.matcher = Matcher()
        self.index: dict[str, list[Rewrite]] = {}
        for rule in rules:
            if self.is_possible(rule) and not (rule.error and self.planner.exact):
                for op in frozenset().union(*map(spellings, rule.pattern.root_ops)):
                    self.index.setdefault(op, []).append(rule)
        last = (rule for rules in self.index.values() for rule in rules if rule.pattern.is_matched_last)
        self._last_ops = {spelling for rule in last for op in rule.pattern.ops for spelling in spellings(op)}
        self._narrowed: dict[tuple[str, frozenset[str], bool], list[Rewrite]] = {}
        self._nodes: dict[Call, Node] = {}
        self._pass: BackwardPass | None = None

    def run_if_possible(self) -> bool:
        """Sweep, unless the model lacks the ops that the patterns need. Returns whether a rule fired."""
        count = len(self.context.edits)
        if self.index:
            self.run()
        return len(self.context.edits) > count

    def is_possible(self, rule: Rewrite) -> bool:
        return all(not need.isdisjoint(self.model.ops) for need in rule.pattern.needs)

    def rewrite(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> Node | None:
        call = terms[0].call
        if call is None or isinstance(call, Unreadable):
            return node
        self._nodes[call] = node
        if call.op in self.index and (rules := self.rules_at(call)):
            read = [term for term, is_read in zip(terms, place.scope.wanted(node)) if is_read]
            for rule in rules if len(read) == 1 else ():
                if self.fires(rule, node, read[0], place):
                    self.after_firing(node, place)
                    return None
        return node

    def leave(self, place: GraphContext, start: int) -> None:
        if not self._last_ops:
            return
        results = self.callers[-1].outputs if self.callers else ()
        self._pass = backward = BackwardPass(place, start, results, self._nodes, self._last_ops)
        for node, roots in backward:
            self.at(node, place)
            tries = ((rule, root) for root in roots for rule in self.index.get(root.call.op if root.call else "", ()))
            if any(rule.pattern.is_matched_last and self.fires(rule, node, root, place) for rule, root in tries):
                backward.splice(self.context.edits[-1])
        self._pass = None

    def after_firing(self, node: Node, place: GraphContext) -> None:
        """New nodes are matched in the next round, once they have been read as the graph's own."""
        for name in node.outputs:
            if (term := place.scope.terms.get(name)) is not None and term.name == name:
                place.scope.terms[name] = opaque = standing_for(term)
                opaque.name = name

    def rules_at(self, root: Call) -> list[Rewrite]:
        feeding = frozenset([term.call.op for term in root.inputs if term is not None and term.call is not None])
        is_binary = sum(term is not None and not term.constant for term in root.inputs) > 1
        if (rules := self._narrowed.get(key := (root.op, feeding, is_binary))) is None:
            rules = [rule for rule in self.index[root.op] if not rule.pattern.is_matched_last]
            rules = [rule for rule in rules if all(need & feeding for need in rule.pattern.root_needs)]
            rules = self._narrowed[key] = [rule for rule in rules if not (is_binary and rule.pattern.is_unary)]
        return rules

    def fires(self, rule: Rewrite, node: Node, root: Term, place: GraphContext) -> bool:
        for match in self._matches(rule, root):
            try:
                self._fire(rule, match, node, place)
            except (NotApplicable, NoRoute) as reason:
                self._note_miss(str(reason))
            else:
                return True
        return False

    def _fire(self, rule: Rewrite, match: Match, node: Node, place: GraphContext) -> None:
        replaced = self._pass.nodes_of(match) if self._pass else [node]
        covered = self.covered(match, replaced, place)
        require(not rule.at or any(rule.is_for(each.label) for each in covered), "it is for nodes of other names")
        results = self._results(rule, match, application := self.planner.application())
        route = self.route(Firing(rule, match.roots, results, covered, replaced))
        route.rules = {rule: frozenset(application.basis)} | route.rules
        if self._pass:
            self._pass.make_room(replaced, route)
        by_name = {root.name: result for root, result in zip(match.roots, results)}
        terms = [by_name.get(name, results[0]) for each in replaced for name in each.outputs]
        self.replace(covered, terms, route, place, other_roots=replaced[:-1])
        if rule.domain:
            self.context.edits[-1] = self.context.edits[-1]._replace(bound=match.bound)

    def _note_miss(self, reason: str) -> None:
        if self.matcher.explains and (self.matcher.nearest is None or self.matcher.nearest.covered < MATCHED):
            self.matcher.nearest = Miss(MATCHED, f"the pattern matches, but the rule does not fire: {reason}")

    def _matches(self, rule: Rewrite, root: Term) -> Iterator[Match]:
        matches = self.matcher.matches(rule.pattern, root, self._pass.readers if self._pass else None)
        with suppress(NotApplicable):  # a constant that cannot be computed, or too many ways to read the root
            yield from itertools.islice(matches, _MOST_MATCHES)

    def _results(self, rule: Rewrite, match: Match, application: Application) -> list[Term]:
        try:
            results = rule.apply(match.roots, match.bound, application)
        except RuleError as error:
            if rule.is_built_in and not self.planner.strict:
                raise NotApplicable(str(error)) from None
            raise
        require(not all(map(same_term, results, match.roots)), "its result is what is there already")
        return results

    def route(self, firing: Firing) -> Route:
        try:
            return cover(firing.results, self.planner.legality.direct)
        except NotApplicable as refusal:
            if isinstance(refusal, NeedsOpset):
                self.context.later_opsets.add(refusal.opset)
            raise NotApplicable(f"its result is refused: {refusal}") from refusal

    def covered(self, match: Match, replaced: Sequence[Node], place: GraphContext) -> list[Node]:
        """The nodes of a match, in their order."""
        calls = sorted(set(match.calls), key=lambda call: call.serial)
        require(all(call.op not in NONDETERMINISTIC for call in calls[:-1]), "it would draw a random value twice")
        nodes = [self._nodes[call] for call in calls if call in self._nodes]
        return [*(node for node in nodes if node is not replaced[-1]), replaced[-1]]


class LoweringResults(Rewriting):
    """For a user's rules: what the target refuses in a result is lowered, unless that only undoes the rule."""

    def route(self, firing: Firing) -> Route:
        try:
            return super().route(firing)
        except NotApplicable as refusal:
            made = calls_behind(firing.results, lambda term: term.name is not None or term.constant)
            is_fusion = len(made) == 1 < len(firing.covered) and not firing.rule.error
            if is_fusion and isinstance(refusal.__cause__, NeedsOpset):
                raise
            try:
                route = self.planner.route(firing.results)
            except NoRoute:
                raise refusal from None
            if any(self._applies(firing.rule, term) for term in route.terms_behind(firing.results)):
                raise NotApplicable(f"{refusal}, and would be lowered to the pattern again") from None
            return route

    def _applies(self, rule: Rewrite, term: Term) -> bool:
        with suppress(NotApplicable):
            for match in Matcher().matches(rule.pattern, term):
                return bool(self._results(rule, match, self.planner.application()))
        return False


def until_stable(context: RewriteContext, one_round: Callable[[], bool]) -> None:
    """Repeat while a round says that another is needed. Rules that never stop are an error if they are the user's."""
    size = sum(len(graph.nodes) for graph in context.model.graph.walk())
    start = len(context.edits)
    for round_ in range(MOST_ROUNDS):
        count = len(context.edits)
        if not one_round():
            return
        if round_ and len(context.edits) - start > MOST_ROUNDS * (size + 16):
            break
    rules = list(dict.fromkeys(rule for edit in context.edits[count:] for rule in edit.rules))
    if own := [rule for rule in rules if not rule.is_built_in]:
        names = listed([rule.name for rule in own])
        raise RuleError(f"{own[0].location}: {names} never stops: a result matches a pattern again")
    # Every edit so far was right, so the model is too.
    warnings.warn(
        f"built-in rules did not converge: {listed([rule.name for rule in rules])}", NotConverged, stacklevel=2
    )
