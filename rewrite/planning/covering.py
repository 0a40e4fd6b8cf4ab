"""Sweeps that fire a built-in pattern only where it pays: to fuse, to avoid an overflow, or to find a route."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from onnx_rewrite.ir.facts import limits_of
from onnx_rewrite.ir.graph import Graph, Node
from onnx_rewrite.planning.emission import SHARED_ELEMENTS
from onnx_rewrite.planning.rewriting import Firing, Rewriting
from onnx_rewrite.planning.route import Route
from onnx_rewrite.planning.sweep import GraphContext, RewriteContext
from onnx_rewrite.support.text import listed
from onnx_rewrite.terms.matching import Match
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.signals import require
from onnx_rewrite.terms.term import Term, calls_behind


class AvoidingOverflow(Rewriting):
    """Fires where the facts do not show that the inner values of the match fit the target's floats."""

    status = "checking ranges"

    def route(self, firing: Firing) -> Route:
        dtype = self.planner.target.compute_dtype
        inner = (self.context.premises.of(node.outputs[0]) for node in firing.covered[:-1])
        may_overflow = dtype is not None and any(f is not None and f.magnitude > limits_of(dtype)[1] for f in inner)
        require(may_overflow, "it is not needed")
        return self.planner.route(firing.results)


class _CountingReaders(Rewriting):
    """Knows which nodes of a match would die with its root."""

    def __init__(self, context: RewriteContext, rules: Sequence[Rewrite]) -> None:
        super().__init__(context, rules)
        self._readers: dict[Graph, Counter[str]] = {}

    def enter(self, graph: Graph, nodes: Sequence[Node]) -> None:
        if graph not in self._readers:
            self._readers[graph] = Counter(graph.pinned)
        self._readers[graph].update(name for node in nodes for name in node.reads())

    def dying(self, nodes: Sequence[Node], replaced: Sequence[Node], place: GraphContext) -> list[Node]:
        readers, dying = self._readers[place.graph], list(replaced)
        for node in reversed([node for node in nodes if node not in replaced]):
            inside = [name for other in dying for name in other.reads()]
            if all(name in place.scope.terms and readers[name] <= inside.count(name) for name in node.outputs if name):
                dying.append(node)
        return dying


class Fusing(_CountingReaders):
    """Fires only where the whole match dies, as a fusion that leaves its parts behind saves nothing."""

    def covered(self, match: Match, replaced: Sequence[Node], place: GraphContext) -> list[Node]:
        nodes = super().covered(match, replaced, place)
        dying = self.dying(nodes, replaced, place)
        shared = [node.label for node in nodes if node not in dying]
        require(not shared, f"{listed(shared)} has another reader")
        if len(replaced) > 1:  # as where layers share their weights, and each would get a copy
            readers, inside = self._readers[place.graph], Counter(name for node in nodes for name in node.reads())
            weights = (name for name in inside if name and place.scope[name].weight > SHARED_ELEMENTS)
            require(all(readers[name] <= inside[name] for name in weights), "its weights have another reader")
        return nodes


class Covering(_CountingReaders):
    """Fires only where that helps: `unlowered` values have no route, and `conditional` ones no exact route.

    A result that covers or no longer reads an unlowered value may take a route of its own. One that the target takes
    as it is may also replace a conditional value, and any op that the target may lack, if it needs fewer nodes.
    """

    def __init__(
        self, context: RewriteContext, rules: Sequence[Rewrite], unlowered: frozenset[str], conditional: frozenset[str]
    ) -> None:
        super().__init__(context, rules if unlowered or conditional else ())
        self.unlowered, self.conditional = unlowered, conditional
        #: The nodes that die with the match that is being tried.
        self._dying: list[Node] = []

    def covered(self, match: Match, replaced: Sequence[Node], place: GraphContext) -> list[Node]:
        nodes = super().covered(match, replaced, place)
        self._dying = self.dying(nodes, replaced, place)
        return nodes

    def after_firing(self, node: Node, place: GraphContext) -> None:
        """There is no next round, so later matches see what the node computed. It needs no more help."""
        self.unlowered, self.conditional = (names - set(node.outputs) for names in (self.unlowered, self.conditional))
        self._nodes.popitem()

    def route(self, firing: Firing) -> Route:
        bypassed = set().union(*map(_bypassed, firing.roots, firing.results))
        if _makes(firing.covered, self.unlowered) or not self.unlowered.isdisjoint(bypassed):
            return self.planner.route(firing.results)
        route = super().route(firing)
        target = self.planner.target
        lacks_op = any(target.may_lack(node.op, node.opset) for node in self._dying)
        is_shorter = lacks_op and len(route.forms) < len(self._dying)
        require(is_shorter or _makes(self._dying, self.conditional), "it is not needed")
        return route


def _bypassed(root: Term, result: Term) -> set[str | None]:
    """The names behind the root that the result does without, as far back as a rule has looked."""
    made = calls_behind([result], lambda term: term.name is not None)
    read = {result, *(term for call in made for term in call.inputs)}
    skipped = calls_behind([root], lambda term: term in read or (term is not root and not term.reads))
    return {term.name for call in skipped for term in call.outputs}


def _makes(nodes: Sequence[Node], names: frozenset[str]) -> bool:
    return any(name in names for node in nodes for name in node.outputs)
