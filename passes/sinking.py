"""Moves Transposes down past elementwise ops, to where they meet and cancel. It is a part of `simplify`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from onnx_rewrite.ir import traits
from onnx_rewrite.ir.graph import Graph, Node
from onnx_rewrite.ir.index import Index, reached
from onnx_rewrite.patterns.helpers.shapes import reshape, transpose
from onnx_rewrite.planning.route import NoRoute, cover
from onnx_rewrite.planning.sweep import GraphContext, RewriteContext, Sweep
from onnx_rewrite.terms.builder import op
from onnx_rewrite.terms.scope import standing_for
from onnx_rewrite.terms.signals import NotApplicable, require
from onnx_rewrite.terms.term import Term, Unreadable

_TRANSPOSE, _ELEMENTWISE = "Transpose", traits.UNARY | traits.BROADCASTING


def sink_transposes(context: RewriteContext) -> None:
    if passed := {node for graph in context.model.graph.walk() for node in _worth_passing(graph)}:
        _Sinking(context, passed).run()


def _order_of(node: Node) -> tuple[int, ...]:
    """A Transpose's `perm`. It is empty for any other node, and where it is left out."""
    return tuple(node.proto.attribute[0].ints) if node.op == _TRANSPOSE and node.proto.attribute else ()


def _worth_passing(graph: Graph) -> Iterator[Node]:
    """The nodes of each region that has fewer Transposes once they have sunk.

    A region is elementwise nodes that hang together, and read only constants, each other, and Transposes of one order.
    """
    if sum(node.op == _TRANSPOSE for node in graph.nodes) < 2:
        return
    index = Index(graph.nodes)
    nodes = index.nodes
    constants = {"", *graph.initializers, *(node.outputs[0] for node in nodes if node.op == traits.CONSTANT)}
    #: For each Transpose and each node of a region, by position.
    orders: dict[int | None, tuple[int, ...]] = {}
    for position, node in enumerate(nodes):
        if node.op in _ELEMENTWISE:
            found = {orders.get(index.producer.get(name), ()) for name in node.inputs if name not in constants}
            orders[position] = found.pop() if len(found) == 1 else ()
        else:
            orders[position] = _order_of(node)
    inside = {position for position, node in enumerate(nodes) if orders[position] and node.op != _TRANSPOSE}

    def neighbours(position: int) -> list[int]:
        before = index.before(position) if position in inside else []
        return [*(other for other in before if orders[other]), *inside.intersection(index.after(position))]

    def gain(position: int) -> int:
        """A value keeps a Transpose for its readers outside, unless these are Transposes and take it in."""
        outside = [nodes[reader] for reader in index.after(position) if reader not in inside]
        stays = nodes[position].outputs[0] in graph.pinned or any(node.op != _TRANSPOSE for node in outside)
        if position not in inside:
            return not stays
        inverse = tuple(np.argsort(orders[position]).tolist())
        return sum(_order_of(node) == inverse for node in outside) - stays

    pending = set(inside)
    while pending:
        region = reached([pending.pop()], neighbours)
        pending -= region
        if sum(map(gain, region)) > 0:
            yield from (nodes[position] for position in region & inside)


class _Sinking(Sweep):
    """f(Transpose(a), Transpose(b)) becomes Transpose(f(a, b)), which the next node of the region reads in turn."""

    status = "moving transposes"

    def __init__(self, context: RewriteContext, passed: set[Node]) -> None:
        super().__init__(context)
        self._passed = passed
        #: For the result of each Transpose: that node, and its input.
        self._transposed: dict[Term | None, tuple[Node, Term]] = {}

    def rewrite(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> Node | None:
        if _order_of(node) and inputs[0] is not None:
            self._transposed[terms[0]] = node, inputs[0]
        elif node in self._passed:
            with suppress(NotApplicable, NoRoute):
                self._sink(node, terms[0], place)
                return None
        return node

    def _sink(self, node: Node, result: Term, place: GraphContext) -> None:
        call = result.call
        require(call is not None and call.op == node.op and not isinstance(call, Unreadable), "it is read as other ops")
        assert call is not None
        above = list(dict.fromkeys(self._transposed[term][0] for term in call.inputs if term in self._transposed))
        require(above, "no Transpose has come this far")
        order = _order_of(above[0])

        def operand(term: Term | None) -> Term | None:
            if term in self._transposed:
                return self._transposed[term][1]
            require(term is None or (term.constant and term.rank <= len(order)), "an operand is not transposed")
            if term is None or term.type.count == 1:
                return term
            return transpose(reshape(term, [*[1] * (len(order) - term.rank), *term.shape]), np.argsort(order).tolist())

        inner = op[call.op](*map(operand, call.inputs), **call.attributes)
        outer = op.Transpose(inner, perm=order)
        require(not inner.constant, "it is to be folded")
        route = cover([outer], self.planner.legality.direct)
        last = self.replace([*above, node], [outer], route, place, "moved before a Transpose").after[-1]
        place.scope.bind(last.inputs, [source := standing_for(inner)])
        self._transposed[place.scope[last.outputs[0]]] = last, source
