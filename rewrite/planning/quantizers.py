"""Keeps a quantised model quantised. It comes before the other sweeps, which would compute its codes in floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx_rewrite.ir import traits
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.planning.cleanup import CleanupRules
from onnx_rewrite.planning.legality import Legality
from onnx_rewrite.planning.lowering import lower_nodes
from onnx_rewrite.planning.rewriting import Rewriting, until_stable
from onnx_rewrite.planning.search import Planner
from onnx_rewrite.planning.sweep import GraphContext, RewriteContext, Sweep
from onnx_rewrite.terms.form import Form
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.term import Term, calls_behind


def keep_quantized(context: RewriteContext, rules: CleanupRules) -> None:
    """Fused integer ops become Q/DQ around the float op, and then refused codes become ones that the target takes."""
    planner, ops = context.planner, context.model.ops
    target, fused = planner.target, set(filter(traits.is_qlinear, ops))
    if not (fused or ops & traits.QDQ) or not all(target.lists(op, planner.opset) for op in traits.QDQ):
        return
    if fused:
        legality = _AnyCodes(target, planner.opset)
        lenient = Planner(planner.library, target, planner.opset, planner.exact, planner.budget, legality)
        lower_nodes(replace(context, planner=lenient), only=fused)

    def one_round() -> bool:
        (survey := _Survey(context)).run()
        return bool(survey.made) and _AtRefusals(context, rules, survey).run_if_possible()

    if any(map(target.has_limits, ops)):
        until_stable(context, one_round)


@dataclass(frozen=True)
class _AnyCodes(Legality):
    """Takes every Q and DQ for now: whether the target does is known only once each has met its other half."""

    def refusal(self, form: Form) -> str | None:
        return None if form.op in traits.QDQ else super().refusal(form)


class _Survey(Sweep):
    """Finds the values that refused nodes make, and those that they read."""

    def __init__(self, context: RewriteContext) -> None:
        super().__init__(context)
        self.made: set[str] = set()
        self.read: set[str] = set()

    def rewrite(self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext) -> Node:
        form = replace(place.scope.form_of(node, inputs, [term.type for term in terms]), place=None)
        if self.planner.target.refusal(form) is not None:
            self.made.update(node.outputs)
            self.read.update(node.inputs)
        return node


class _AtRefusals(Rewriting):
    status = "keeping the quantisation"

    def __init__(self, context: RewriteContext, rules: CleanupRules, refused: _Survey) -> None:
        super().__init__(context, [*rules.codes, *rules.quantized_weights])
        self._for_codes, self._refused = rules.codes, refused

    def fires(self, rule: Rewrite, node: Node, root: Term, place: GraphContext) -> bool:
        names = {node.outputs[0]}
        if rule in self._for_codes:
            on_codes = calls_behind([root], lambda term: term is not root and not _is_integer_tensor(term))
            names.update(term.name for call in on_codes for term in call.outputs if term.name)
        is_needed = names & self._refused.made or (rule not in self._for_codes and names & self._refused.read)
        return bool(is_needed) and super().fires(rule, node, root, place)


def _is_integer_tensor(term: Term) -> bool:
    dtype = term.type.dtype
    return dtype is not None and dtype.itemsize == 1 and not is_float(dtype)
