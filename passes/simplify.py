"""The `simplify` pass: constants and shapes folded; dead, duplicate and idle nodes removed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.schemas import is_repeatable, schema_of
from onnx_rewrite.ir.traits import BRANCHING, CONSTANT, QDQ
from onnx_rewrite.passes.sinking import sink_transposes
from onnx_rewrite.patterns.optimization import simplifications
from onnx_rewrite.patterns.quantized import quantized_weights
from onnx_rewrite.planning.constants import constant_route
from onnx_rewrite.planning.placement import BARRIER_OPS, values_at_barriers
from onnx_rewrite.planning.rewriting import Rewriting
from onnx_rewrite.planning.route import NoRoute, Route
from onnx_rewrite.planning.sweep import GraphContext, RewriteContext
from onnx_rewrite.terms.folding import is_worth_folding
from onnx_rewrite.terms.loading import rewrites_in
from onnx_rewrite.terms.memo import fingerprint, signature
from onnx_rewrite.terms.term import Term


def simplify(context: RewriteContext) -> None:
    _Simplifying(context).run()
    sink_transposes(context)
    for graph in context.model.graph.walk():
        graph.idle.difference_update(graph.initializers, graph.sparse)
    context.model.graph.prune()


class _Simplifying(Rewriting):
    """Folds and merges, which no pattern can say since it holds for every op, and else tries the rules."""

    status = "simplifying"

    def __init__(self, context: RewriteContext) -> None:
        super().__init__(context, [*rewrites_in(simplifications), *rewrites_in(quantized_weights)])
        self._seen: dict[Hashable, Sequence[str]] = {}
        self._at_barriers = values_at_barriers(context)

    def rewrite(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> Node | None:
        if node.op in BARRIER_OPS and not self._at_barriers.isdisjoint([*node.inputs, *node.outputs]):
            return node
        try:
            if self._is_replaced(node, inputs, terms, place):
                self.after_firing(node, place)
                return None
        except NoRoute:
            pass
        return super().rewrite(node, inputs, terms, place)

    def _is_replaced(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> bool:
        wanted = place.scope.wanted(node)
        # A function is not inlined only to drop one of its outputs.
        if wanted and True not in wanted and not any(any(place.scope.wanted(call)) for call in self.callers):
            self.replace([node], terms, Route(), place)
        elif node.op in BRANCHING and inputs[0] is not None and inputs[0].constant:
            self.replace([node], terms, self.planner.route(terms, away_from=terms[0].call), place)
        elif node.op == CONSTANT or node.op in QDQ or node.bodies or not is_repeatable(node.op):
            return False
        elif (route := self._folded(inputs, terms)) is not None:
            self.replace([node], terms, route, place, "folded")
        elif (twins := self._twins(node, inputs, terms, wanted, place)) is not None:
            self.replace([node], twins, Route(needs=list(twins)), place, "merged with an equal node")
        else:
            return False
        return True

    def _folded(self, inputs: Sequence[Term | None], terms: Sequence[Term]) -> Route | None:
        if not terms[0].constant and inputs and inputs[0] is not None and not inputs[0].constant:
            return None  # as for nearly every node
        if all(map(is_worth_folding, terms)):
            return self.planner.route(terms)
        return constant_route(self.planner.library, inputs, terms)

    def _twins(
        self,
        node: Node,
        inputs: Sequence[Term | None],
        terms: Sequence[Term],
        wanted: tuple[bool, ...],
        place: GraphContext,
    ) -> list[Term] | None:
        """The outputs of an earlier node that computes the same."""
        if (call := terms[0].call) is None or call.outputs is not terms:
            return None
        if len(terms) == 1 and terms[0].sizes is not None:  # the same sizes, whichever tensor they are measured on
            result: Hashable = signature(terms)
        else:
            given = [each.SerializeToString() for each in attributes] if (attributes := node.proto.attribute) else ()
            values = [None if term is None else fingerprint(term) if term.constant else term.name for term in inputs]
            result = node.op, id(schema_of(node.op, node.opset)), wanted, tuple(given), *values
        # A function's inner values are out of reach from outside, as it may stay a call.
        key = place, *self.callers, result
        earlier = self._seen.setdefault(key, node.outputs)
        if earlier is node.outputs or not place.graph.pinned.isdisjoint(node.outputs):
            return None
        return [place.scope[name] if name else term for name, term in zip(earlier, terms)]
