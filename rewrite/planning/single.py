"""One rule by itself, applied wherever it can be: for its tests, and as the meaning of a non-standard op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from onnx_rewrite.ir import facts
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.schemas import OLDEST_WRITTEN, newest_opset
from onnx_rewrite.ir.types import Array, DType
from onnx_rewrite.planning.explaining import Explaining
from onnx_rewrite.planning.legality import Legality
from onnx_rewrite.planning.lowering import lower_nodes
from onnx_rewrite.planning.plan import Request, begin, opset_ladder
from onnx_rewrite.planning.route import NoRoute, Route, cover
from onnx_rewrite.planning.search import Planner
from onnx_rewrite.planning.sweep import GraphContext, RewriteContext, Sweep
from onnx_rewrite.storage import load
from onnx_rewrite.targets import Target
from onnx_rewrite.terms.application import Application
from onnx_rewrite.terms.folding import check_literal_sizes
from onnx_rewrite.terms.form import Form, NeedsOpset
from onnx_rewrite.terms.library import Library
from onnx_rewrite.terms.opset_writing import write
from onnx_rewrite.terms.rule import Rewrite, Rule
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Call, Term, Unreadable, calls_behind, next_serial

#: Examples are small, so an axis of 4 has to count as too long.
LONGEST_AXIS_IN_TRIALS = 3


class _AnyWritableNode(Legality):
    """Takes whatever can be written, so that the result is the rule's formula and no other's."""

    def accepted(self, call: Call) -> Form:
        return super().accepted(call) if isinstance(call, Unreadable) else write(call, self.opset)


class _Trial(Planner):
    """Tells the rule of the strictest target, so that one that is only for such a target is tried too."""

    strict = True

    def application(self) -> Application:
        dtype = self.target.compute_dtype
        return Application(dtype, has_float32=dtype is None, max_dim=LONGEST_AXIS_IN_TRIALS)


class _Forcing(Sweep):
    """Applies the planner's only rule to every node of its op."""

    def __init__(self, context: RewriteContext) -> None:
        super().__init__(context)
        self.reasons: list[str] = []

    def rewrite(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> Node | None:
        calls = [call for call in calls_behind(terms, lambda term: term.name is not None) if call.home is None]
        subject = next((call for call in reversed(calls) if self.planner.rules_for(call)), None)
        if subject is None:
            return node
        wanted = place.scope.wanted(node)
        subject.wanted = wanted[: len(terms)] if subject.outputs is terms else None
        for term in subject.outputs:  # the rule is to be tried on constants too, not folded away beforehand
            term.constant, term.data = False, None
        rule = self.planner.rules_for(subject)[0]

        def route_for(call: Call) -> Route:
            if call is not subject:
                return self.planner.legality.direct(call)
            since = next_serial()
            results = rule.apply(call, self.planner.application())
            check_literal_sizes(results, call.inputs, since)
            route = cover(results, self.planner.legality.direct, since)
            return Route({call: results} | route.choices, {rule: frozenset()}, needs=route.needs)

        try:
            self.replace([node], terms, cover((t for t, is_read in zip(terms, wanted) if is_read), route_for), place)
        except (NotApplicable, NoRoute) as reason:
            self.reasons.append(str(reason))
            if isinstance(reason, NeedsOpset):
                self.context.later_opsets.add(reason.opset)
            return node
        return None


def apply_rule(
    rule: Rule, model: onnx.ModelProto, feeds: Mapping[str, Array] | None = None, compute_dtype: DType | None = None
) -> onnx.ModelProto:
    """The model with the rule applied once wherever it can be, at the lowest opset that can hold the result.

    The rule is told the true facts of the `feeds`, so its conditions are tested right up to their bounds.
    Raises NotApplicable, with the reason, if it applies nowhere, and RuleError if it is mistaken.
    """
    target = Target() if compute_dtype is None else Target(compute_dtype=compute_dtype.name)
    stored, request = load(model), Request(Library([rule]), target)
    stated = {name: facts.of_array(value) for name, value in (feeds or {}).items()}
    first = max(Model.opset_in(stored.proto), OLDEST_WRITTEN)
    wanted = {first}
    for opset in opset_ladder(first - 1, wanted, max(first, newest_opset())):
        planner = _Trial(request.library, request.target, opset, legality=_AnyWritableNode(request.target, opset))
        context = begin(Model(stored), request, planner, stated)
        reason = _apply(context, rule)
        if context.edits:
            stuck = lower_nodes(context) if opset != context.model.opset else []
            if not (blockers := [each.blocker for each in stuck if not each.may_stay]):
                return context.model.write(opset).proto
            reason = f"{blockers[0].refused} cannot be converted"
            wanted.update(*(blocker.opsets for blocker in blockers))
        wanted |= context.later_opsets
    raise NotApplicable(reason)


def _apply(context: RewriteContext, rule: Rule) -> str:
    """Apply the rule wherever it can be. Returns the reason to give if that is nowhere."""
    if isinstance(rule, Rewrite):
        (sweep := Explaining(context, replace(rule, at=()) if rule.at else rule)).run()
        nearest = max((each.miss for each in sweep.misses), default=None)
        return nearest.reason if nearest else "nothing matches"
    (forcing := _Forcing(context)).run()
    return forcing.reasons[0] if forcing.reasons else "the model has no such op"
