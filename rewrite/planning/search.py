"""The search for the best route from a refused call to legal nodes.

It is a depth-first branch and bound over an AND/OR tree. A refused call is a goal, which any one of its rules may
reach (OR); a rule reaches it if every call in its formula is legal or has a route in turn (AND).
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnx_rewrite.ir import attributes
from onnx_rewrite.ir.schemas import OLDEST_WRITTEN
from onnx_rewrite.ir.traits import DEQUANTIZE, QDQ, SHAPE_READERS, TAKES_SHAPE, is_qlinear
from onnx_rewrite.planning.cost import Cost, running_time
from onnx_rewrite.planning.legality import Legality
from onnx_rewrite.planning.route import Failure, NoRoute, Route, cover, is_literal
from onnx_rewrite.support.budget import Budget
from onnx_rewrite.support.errors import RuleError
from onnx_rewrite.targets import Target
from onnx_rewrite.terms.application import Application, applying
from onnx_rewrite.terms.folding import check_literal_sizes
from onnx_rewrite.terms.form import NeedsOpset
from onnx_rewrite.terms.library import Library
from onnx_rewrite.terms.memo import Memo, canonical_signature
from onnx_rewrite.terms.opset_writing import write
from onnx_rewrite.terms.rule import Decomposition, Results, Rule
from onnx_rewrite.terms.scope import standing_for
from onnx_rewrite.terms.signals import NotApplicable, require
from onnx_rewrite.terms.term import Call, Term, Unreadable, calls_behind, next_serial

MOST_DEPTH = 14
#: For one node. A step is one rule tried on a new goal, or one call in the formula that it gives.
MOST_STEPS = 12_000
#: So that a long loop can be unrolled, a formula counts for few steps, and allows some for each of its calls.
MOST_STEPS_PER_FORMULA, STEPS_PER_CALL = 200, 20
#: After this many steps for one node, the first exact route to each goal will do.
STEPS_FOR_THE_BEST = 3_000
#: For one node: how often a goal is reached again by the rule that reached an equal goal.
MOST_REPLAYS = 30_000
NODE_LIMIT, RUN_LIMIT = "the search stopped at its limit for one node", "the run's budget of search steps was spent"
#: Among a failure's cycles: it ran into the depth limit.
_TOO_DEEP = object()


class Planner:
    """Finds routes for one target and opset. With `exact`, approximations are not used.

    Each node is searched from nothing, and in full or not at all, so its route does not depend on the other nodes.
    """

    #: Whether a mistake in a built-in rule is an error, as in a user's, rather than a reason to try the next.
    strict = False

    def __init__(
        self, library: Library, target: Target, opset: int, exact: bool = False, budget: Budget | None = None,
        legality: Legality | None = None,
    ) -> None:  # fmt: skip
        self.library, self.target, self.opset, self.exact = library, target, opset, exact
        self.budget = budget or Budget(math.inf)
        self.legality = legality or Legality(target, opset)
        #: The failures of whole nodes, which an equal node would only repeat.
        self._failures: Memo[Failure] = Memo()

    def route(self, terms: Iterable[Term | None], away_from: Call | None = None) -> Route:
        """The best route for terms that are not yet in the graph, with one call taken as refused. Raises NoRoute."""
        try:
            return cover(terms, lambda call: self.route_for(call, call is away_from))
        except NotApplicable as reason:
            raise NoRoute(Failure(str(reason))) from None

    def application(self) -> Application:
        target = self.target
        limits = target.compute_dtype, target.quantizes, not target.only_float16, target.max_dim or math.inf
        return Application(*limits, self.library.formula_of)

    def rules_for(self, call: Call) -> Sequence[Decomposition]:
        rules = () if isinstance(call, Unreadable) else self.library.decompositions(call.op)
        return rules if self.legality.lists_some_form(call.op) else [rule for rule in rules if not rule.same_op]

    def route_for(self, call: Call, is_refused: bool = False) -> Route:
        """The best route for one call, as far as its inputs. Raises NoRoute."""
        key = _goal_key(call), is_refused
        if (known := self._failures.get(key, _terms_of(call))) is not None:
            raise NoRoute(known)
        search, store = _Search(self), self._failures.watch(key, _terms_of(call))
        try:
            with applying(self.application()):  # the facts of a route's steps depend on the target's arithmetic
                path = _Path()
                route = search.reach(call, NotApplicable(call.op), path) if is_refused else search.route_for(call, path)
        except NoRoute as error:
            self.budget.spend(search.steps + search.replays)
            failure = replace(error.failure, limit=search.limit)
        else:
            self.budget.spend(min(search.steps, MOST_STEPS))
            return route
        store(failure)
        raise NoRoute(failure)


class _Path(NamedTuple):
    """Where in the tree a goal is."""

    #: The rules that enclose it, each with the kind of call that it was applied to.
    rules: frozenset[Hashable] = frozenset()
    #: Set below a node that the target may take as it is, which only a route without doubts or conditions would beat.
    unconditional_only: bool = False


class _Candidate(NamedTuple):
    rule: Decomposition
    results: Results
    #: Calls from this serial number on are the rule's own.
    since: int
    calls: Sequence[Call]
    #: What it would cost if the target took all its nodes.
    estimate: Cost
    #: For a call that needs stand-ins: how many of the rule's calls still do. Other detours would only put that off.
    unbridged: int
    #: What the facts that it read take for granted.
    basis: frozenset[str]

    def shape_readers(self) -> list[Call]:
        """Its calls that measure a tensor for the sake of an op that cannot do without the size."""
        if not (readers := [call for call in self.calls if call.op in SHAPE_READERS]):
            return []
        users = (call for call in self.calls if call.op not in TAKES_SHAPE and call.outputs[0].sizes is None)
        sizes = [term for call in users for term in call.inputs if term is not None and term.sizes is not None]
        needed = set(calls_behind(sizes, lambda term: term.sizes is None or term.constant))
        return [call for call in readers if call in needed]

    def rank(self, route: Route | None = None) -> tuple[object, ...]:
        """The rank of its route, or the best that a route could have. Lower is better."""
        rule, cost = self.rule, self.estimate if route is None else route.cost
        loses_codes, rounding = False, 0.0
        if rule.is_built_in and rule.ops[0] in QDQ:
            loses_codes = not rule.same_op or (route is not None and not any(form.op in QDQ for form in route.forms))
        elif rule.is_built_in and is_qlinear(rule.ops[0]):
            made = {node.op for node in (self.calls if route is None else route.forms)}
            # The float op between Q/DQ rounds ties otherwise, but it is the form that toolchains run in integers.
            loses_codes, rounding = (False, rule.error) if DEQUANTIZE in made else (True, 0.0)
        return self.unbridged, cost.error > rounding, rule.is_built_in, loses_codes, cost


@dataclass
class _Search:
    """The search for one node."""

    planner: Planner
    steps: int = 0
    most_steps: int = MOST_STEPS
    replays: int = 0
    #: The limit that stopped it, if one did.
    limit: str = ""
    #: For each goal, the rule that reached it, or its failure and the depth of that.
    _outcomes: Memo[Decomposition | tuple[Failure, int]] = field(default_factory=Memo)
    #: Entries of a path that are known to fail. A goal that failed by leading back to one of them still does.
    _dead_ends: set[Hashable] = field(default_factory=set)
    #: Entries of the present path that some goal has led back to.
    _in_cycles: set[Hashable] = field(default_factory=set)

    def route_for(self, call: Call, path: _Path) -> Route:
        """The call as it is where that is sure to run, else by way of rules."""
        legality, target = self.planner.legality, self.planner.target
        try:
            direct = legality.direct(call)
        except NotApplicable as refusal:
            try:
                return self.reach(call, refusal, path)
            except NoRoute:
                if all(term.constant for term in call.outputs):
                    return Route({call: [standing_for(term) for term in call.outputs]})
                is_inlined = call.outputs[0].label is not None and not isinstance(call, Unreadable)
                if is_inlined and target.tolerates(call.op, legality.opset):  # it is no worse off than in its body
                    return legality.direct(call, write(call, legality.opset))
                raise
        if not direct.cost.missing_kernels and not target.is_unknown(call.op):
            return direct
        try:
            return self.reach(call, NotApplicable(call.op), path._replace(unconditional_only=True))
        except NoRoute:
            if path.unconditional_only:
                raise
            return direct

    def reach(self, call: Call, refusal: NotApplicable, path: _Path) -> Route:
        """The best route by way of a rule."""
        key = _goal_key(call), path.unconditional_only
        known = self._outcomes.get(key, _terms_of(call))
        if isinstance(known, tuple) and self._still_fails(*known, path):
            raise NoRoute(known[0])
        self._check_prospects(call, refusal, path)
        if isinstance(known, Decomposition):
            self.replays += 1
            with suppress(NoRoute):
                return self._best(call, refusal, path, known)[1]
        store = self._outcomes.watch(key, _terms_of(call))
        try:
            rule, route = self._best(call, refusal, path)
        except NoRoute as error:
            store((error.failure, len(path.rules)))
            raise
        store(rule)
        return route

    def _still_fails(self, failure: Failure, depth: int, path: _Path) -> bool:
        lifted = failure.cycles - path.rules - self._dead_ends
        return not lifted or (lifted == {_TOO_DEEP} and len(path.rules) >= depth)

    def _check_prospects(self, call: Call, refusal: NotApplicable, path: _Path) -> None:
        """Raises NoRoute where no rule is to be tried."""
        legality = self.planner.legality
        if legality.target.static_shapes and _is_dynamic(call.inputs) and _is_dynamic(call.outputs):
            raise NoRoute(Failure(f"{call.op} on a dynamic shape"))
        if path.rules and not legality.bridging and legality.needs_stand_ins(call):
            raise NoRoute(Failure(str(refusal)))  # whatever reads or makes that value is refused too
        if path.rules and legality.opset < OLDEST_WRITTEN:
            raise NoRoute(Failure(str(refusal), opsets=frozenset([OLDEST_WRITTEN])))
        if len(path.rules) >= MOST_DEPTH:
            raise NoRoute(Failure(str(refusal), cycles=frozenset([_TOO_DEEP])))
        if self.planner.budget.is_spent or self.steps > self.most_steps or self.replays > MOST_REPLAYS:
            self.limit = RUN_LIMIT if self.planner.budget.is_spent else NODE_LIMIT
            raise NoRoute(Failure(str(refusal)))

    def _best(
        self, call: Call, refusal: NotApplicable, path: _Path, replayed: Decomposition | None = None
    ) -> tuple[Decomposition, Route]:
        kind = _kind_of(call)
        attempts: list[tuple[Rule, str | Failure]] = []
        candidates = []
        for rule in [replayed] if replayed else self.planner.rules_for(call):
            if (rule, kind) in path.rules:
                self._in_cycles.add((rule, kind))
                attempts.append((rule, Failure("", cycles=frozenset([(rule, kind)]))))
                continue
            try:
                candidates.append(self._candidate(rule, call, path))
            except NotApplicable as reason:
                attempts.append((rule, str(reason)))
        if not replayed:
            self.steps += len(attempts) + sum(min(1 + len(c.calls), MOST_STEPS_PER_FORMULA) for c in candidates)
        best: tuple[Decomposition, Route] | None = None
        to_beat: tuple[object, ...] = (math.inf,)
        for candidate in sorted(candidates, key=_Candidate.rank):
            is_good_enough = best is not None and self.steps > STEPS_FOR_THE_BEST and not best[1].cost.error
            if is_good_enough or candidate.rank() >= to_beat:
                break
            outcome = self._follow(candidate, call, (candidate.rule, kind), path)
            if not isinstance(outcome, Route):
                attempts.append((candidate.rule, outcome))
            elif candidate.rank(outcome) < to_beat:
                best, to_beat = (candidate.rule, outcome), candidate.rank(outcome)
        if best is None:
            deeper = [why for _, why in attempts if isinstance(why, Failure)]
            opsets = frozenset([refusal.opset] if isinstance(refusal, NeedsOpset) else []).union(
                *(f.opsets for f in deeper)
            )
            cycles = frozenset().union(*(f.cycles for f in deeper)) - {(c.rule, kind) for c in candidates}
            raise NoRoute(Failure(str(refusal), attempts, opsets, cycles))
        return best

    def _follow(self, candidate: _Candidate, call: Call, entry: Hashable, path: _Path) -> Route | Failure | str:
        """The route through the candidate's formula, or why there is none."""
        self.most_steps = max(self.most_steps, STEPS_PER_CALL * len(candidate.calls))
        below = path._replace(rules=path.rules | {entry})
        try:
            for reader in candidate.shape_readers():  # the cheapest way to fail, which covering would come to last
                self.route_for(reader, below)
            rest = cover(candidate.results, lambda inner: self.route_for(inner, below), candidate.since)
            if entry in self._in_cycles:  # failures that were put down to this rule may now have a route
                self._dead_ends.clear()
        except (NotApplicable, NoRoute) as reason:
            self._dead_ends.add(entry)
            return reason.failure if isinstance(reason, NoRoute) else str(reason)
        finally:
            self._in_cycles.discard(entry)
        cost = candidate.estimate._replace(time=0.0)
        route = Route({call: candidate.results}, {candidate.rule: candidate.basis}, cost, rest.needs)
        route.absorb(rest)
        return route

    def _candidate(self, rule: Decomposition, call: Call, path: _Path) -> _Candidate:
        planner, legality = self.planner, self.planner.legality
        require(not (planner.exact and rule.error), "it is an approximation, and those were ruled out")
        since, application = next_serial(), planner.application()
        try:
            results = rule.apply(call, application)
        except RuleError as error:
            if planner.strict or not rule.is_built_in:
                raise
            # Most likely the node is invalid in a way that inference does not see. Another rule may still serve.
            raise NotApplicable(error.reason) from None
        declared = Cost(rule.error, bool(rule.domain or application.basis))
        require(not (path.unconditional_only and any(declared)), "it is no surer than the op itself")
        check_literal_sizes(results, call.inputs, since)
        calls = calls_behind(results, lambda term: term.call is None or term.call.serial < since or is_literal(term))
        unbridged = 0
        if legality.bridging and legality.needs_stand_ins(call):
            unbridged = sum(legality.needs_stand_ins(inner) and not legality.is_bridge(inner) for inner in calls)
        estimate = declared._replace(time=sum(map(running_time, calls)))
        return _Candidate(rule, results, since, calls, estimate, unbridged, frozenset(application.basis))


def _terms_of(call: Call) -> list[Term | None]:
    return [*call.inputs, *call.outputs]


def _goal_key(call: Call) -> Hashable:
    terms = canonical_signature(_terms_of(call))
    return call.op, attributes.key(call.attributes), terms, len(call.outputs), call.wanted


def _kind_of(call: Call) -> Hashable:
    """A rule is not entered again for a call of the same kind, as that would only go round. Bodies nest finitely."""
    operands = tuple((t.type.dtype, len(t.type.shape or ()), t.constant) for t in call.inputs if t is not None)
    return call.op, operands, *call.bodies


def _is_dynamic(terms: Iterable[Term | None]) -> bool:
    return any(term is not None and term.type.count is None and not term.type.containers for term in terms)
