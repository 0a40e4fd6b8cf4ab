"""Cleans up after routes, each of which was found without seeing its neighbours."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from onnx_rewrite.ir import traits
from onnx_rewrite.ir.graph import Graph, Node
from onnx_rewrite.ir.schemas import is_repeatable
from onnx_rewrite.planning.emission import SHARED_ELEMENTS
from onnx_rewrite.planning.rewriting import Firing, Rewriting, until_stable
from onnx_rewrite.planning.route import Route, cover
from onnx_rewrite.planning.search import Planner
from onnx_rewrite.planning.sweep import Edit, GraphContext, RewriteContext
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.scope import form_key, standing_for
from onnx_rewrite.terms.signals import require
from onnx_rewrite.terms.term import Call, Term


class CleanupRules(NamedTuple):
    #: These cancel the bridges around a value of a refused rank or dtype.
    bridges: Sequence[Rewrite] = ()
    #: These turn two nodes in a row into one or none.
    pairs: Sequence[Rewrite] = ()
    #: These move a layout op from behind a dequantisation onto the stored weights.
    quantized_weights: Sequence[Rewrite] = ()
    #: These give a dequantisation codes that the target takes.
    codes: Sequence[Rewrite] = ()
    #: These keep the inner values of a spelt-out formula from overflowing.
    overflows: Sequence[Rewrite] = ()
    #: These are for the `fuse` pass alone.
    fusions: Sequence[Rewrite] = ()

    def is_special(self, rule: Rewrite) -> bool:
        """Whether it has a sweep of its own, and is no general route."""
        return any(rule in rules for rules in (self.quantized_weights, self.codes, self.overflows, self.fusions))


def cancel_bridges(context: RewriteContext, without_bridges: Planner, rules: CleanupRules) -> None:
    until_stable(context, lambda: _CancellingBridges(context, rules.bridges, without_bridges).run_if_possible())


def clean_up(context: RewriteContext, rules: CleanupRules) -> bool:
    """Cancel and merge the nodes that this run has made. Returns whether a node now reads another kind of node."""
    count = len(context.edits)
    until_stable(context, lambda: _CancellingPairs(context, rules.pairs).run_if_possible())
    until_stable(context, lambda: _AtNewNodes(context, rules.quantized_weights).run_if_possible())
    for graph in list(context.model.graph.walk()):
        _merge_equal_nodes(graph, context)
    return len(context.edits) > count


class _CancellingBridges(Rewriting):
    """Fires at the readers of values whose rank or dtype the target refuses, so that those values die.

    It ends because each cancellation lowers a measure. It makes no new such value, and the read moves to an earlier
    value, or becomes a read of the shape alone, or is by one node that has fewer run-time operands than before.
    """

    status = "cancelling casts and reshapes"

    def __init__(self, context: RewriteContext, rules: Sequence[Rewrite], without_bridges: Planner) -> None:
        super().__init__(context, rules)
        self._without_bridges = without_bridges

    def fires(self, rule: Rewrite, node: Node, root: Term, place: GraphContext) -> bool:
        source = root.call.inputs[0] if root.call and root.call.inputs else None
        is_needed = source is not None and self.planner.legality.needs_stand_in(source.type)
        return is_needed and super().fires(rule, node, root, place)

    def route(self, firing: Firing) -> Route:
        route, needs_stand_in = cover(firing.results, self._route_for), self.planner.legality.needs_stand_in
        made = sum(needs_stand_in(type_) for form in route.forms for type_ in form.outputs)
        require(made <= needs_stand_in(firing.results[0].type), "it would need new bridges")
        readers = [form for form in route.forms if any(term is firing.root_call.inputs[0] for term in form.inputs)]
        if firing.root_call.op not in traits.SHAPE_READERS:
            readers = [form for form in readers if form.op not in traits.SHAPE_READERS]
        is_simpler = len(route.forms) == 1 and _run_time(route.needs) < _run_time(firing.root_call.inputs)
        require(not readers or is_simpler, "it would read the same value again")
        return route

    def _route_for(self, call: Call) -> Route:
        planner = self.planner if self.planner.legality.needs_stand_ins(call) else self._without_bridges
        return planner.route_for(call)


def _run_time(terms: Iterable[Term | None]) -> int:
    return sum(term is not None and not term.constant for term in terms)


class _AtNewNodes(Rewriting):
    """Fires only at nodes that this run has made."""

    status = "cleaning up"

    def fires(self, rule: Rewrite, node: Node, root: Term, place: GraphContext) -> bool:
        return self.context.is_new(node, place.graph) and super().fires(rule, node, root, place)


class _CancellingPairs(_AtNewNodes):
    """Sees only the nodes that this run has made. Each firing shortens a chain of them, so it ends."""

    def run_if_possible(self) -> bool:
        """Looks at names first, since a sweep has to infer the type of every value."""
        patterns = [rule.pattern for rules in self.index.values() for rule in rules]
        chained = [op for pattern in patterns if pattern.depth == 1 for op in pattern.ops]  # these look further back
        pairs = {(first, last) for each in patterns for first in each.ops[:-1] or chained for last in each.root_ops}
        for graph in self.model.graph.walk():
            new = [node for node in graph.nodes if self.context.is_new(node, graph)]
            ops = {node.outputs[0]: node.op for node in new}
            if any((ops.get(name), node.op) in pairs for node in new for name in node.inputs[:2]):
                return super().run_if_possible()
        return False

    def bind(self, node: Node, terms: Sequence[Term], place: GraphContext) -> None:
        is_new = self.context.is_new(node, place.graph)
        super().bind(node, terms if is_new else [standing_for(term) for term in terms], place)

    def route(self, firing: Firing) -> Route:
        route = super().route(firing)
        is_shorter = not route.forms or not any(term is firing.root_call.inputs[0] for term in route.needs)
        require(len(route.forms) <= 1 and is_shorter, "it is no shorter")
        require(not route.cost.doubts and not route.cost.missing_kernels, "it is less sure to run")
        return route

    def record(self, edit: Edit) -> None:
        node = edit.before[-1]
        form = tuple(edit.rules), form_key(node, edit.place.scope.inputs_of(node))
        super().record(edit._replace(form=form, is_cleanup=True))


def _merge_equal_nodes(graph: Graph, context: RewriteContext) -> None:
    """Of the new nodes that compute the same from the same values, keep the first. Each reader keeps its quantiser."""
    model, new_nodes = context.model, context.new_nodes.get(graph, ())
    #: What a name stands for: the value of a new constant, or the output of an earlier node.
    meaning: dict[str, Hashable] = {
        name: (tensor.data_type, *tensor.dims, tensor.raw_data)
        for name, tensor in graph.initializers.items()
        if name in model.made_names and math.prod(tensor.dims) <= SHARED_ELEMENTS and tensor.raw_data
    }

    def can_merge(node: Node, earlier: Node) -> bool:
        names = {*node.outputs, *earlier.outputs}
        is_pure = is_repeatable(node.op) and not node.bodies and node.op not in traits.QDQ
        is_free = graph.pinned.isdisjoint(node.outputs) and not names & model.shadowed and not names & graph.idle
        return is_pure and is_free

    first: dict[Hashable, Node] = {}
    aliases: dict[str, str] = {}
    for node in [node for node in graph.nodes if node.outputs and node.outputs[0] in new_nodes]:
        # The message of a new node holds its op and attributes, and no names.
        twin = first.setdefault(
            (node.proto.SerializeToString(), len(node.outputs), *map(meaning.get, node.inputs, node.inputs)), node
        )
        if twin is not node and can_merge(node, twin):
            aliases.update(zip(node.outputs, twin.outputs))
            meaning.update(zip(node.outputs, twin.outputs))
    if aliases:
        graph.nodes = [node for node in graph.nodes if aliases.keys().isdisjoint(node.outputs)]
        graph.rename(aliases)
        graph.prune()
