"""A pass from the last node of a graph to the first, in which several nodes can be replaced at once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.planning.route import Route
from onnx_rewrite.planning.sweep import Edit, GraphContext
from onnx_rewrite.terms.matching import Match
from onnx_rewrite.terms.neighbours import Readers
from onnx_rewrite.terms.signals import require
from onnx_rewrite.terms.term import Call, Term

#: The roots of one match are at most this many nodes apart. It keeps the pass linear in the size of the graph.
MOST_APART = 4096


class BackwardPass:
    """Gives each live node of one of the `ops`, with the outputs that are read, and takes it off the graph meanwhile.

    So a replacement is appended as in a sweep. The graph's nodes stay in an order in which they can run.
    """

    def __init__(
        self, place: GraphContext, start: int, results: Iterable[str], nodes: Mapping[Call, Node], ops: Container[str]
    ) -> None:
        self._place, self._start, self._nodes = place, start, place.graph.nodes
        self._known = nodes
        #: How many live nodes read each value. What is read from outside counts once.
        self._uses = Counter([*place.graph.pinned, *place.graph.idle, *results])
        self._producers: dict[str, Node] = {}
        #: The live nodes that are still to come, and so may be a root.
        self._open: dict[Node, Call] = {}
        self.readers = Readers()
        for node in reversed(self._nodes[start:]):
            if self._is_read(node):
                self._add(node)
        for node in filter(self._is_read, self._nodes[start:]):
            call = next((term.call for term in self._outputs(node)), None)
            if call is not None and call.op in ops and nodes.get(call) is node:
                self._open[node] = call
                self.readers.add(call)
        #: While a match is replaced: the nodes from its first root on, as those that need no root and those that do.
        self._between: tuple[list[Node], list[Node]] = [], []
        self._first = self._end = 0
        self._is_replaced = False

    def __iter__(self) -> Iterator[tuple[Node, list[Term]]]:
        passed = []
        while len(self._nodes) > self._start:
            node, self._is_replaced = self._nodes.pop(), False
            if node in self._open:
                yield node, self._outputs(node)[::-1]
                self._close(node)
            if not self._is_replaced:
                passed.append(node)
        self._nodes += reversed(passed)

    def nodes_of(self, match: Match) -> list[Node]:
        """The nodes that give the roots of a match, in their order. Declines unless they can all be replaced."""
        calls = sorted({root.call for root in match.roots if root.call}, key=lambda call: call.serial)
        nodes = [self._known[call] for call in calls if self._known.get(call) in self._open]
        roots, read = set(match.roots), {term for node in nodes for term in self._outputs(node)}
        require(len(nodes) == len(calls) and len(roots) == len(match.roots), "one of its roots is out of reach")
        require(read <= roots, "an output that is no root is read too")
        return nodes

    def make_room(self, roots: Sequence[Node], route: Route) -> None:
        """Declines unless the route can stand before all the readers of these nodes."""
        sought, self._end = set(roots[:-1]), len(self._nodes)
        self._first = self._end
        while sought and self._first > max(self._start, self._end - MOST_APART):
            self._first -= 1
            sought.discard(self._nodes[self._first])
        require(not sought, f"its roots are over {MOST_APART:,} nodes apart")
        behind = {name for root in roots for name in root.outputs if name}
        self._between = earlier, later = [], []
        for node in itertools.filterfalse(set(roots).__contains__, self._nodes[self._first :]):
            if behind.isdisjoint(map(self._source, node.reads())):
                earlier.append(node)
            else:
                later.append(node)
                behind.update(filter(None, node.outputs))
        is_circular = any(term is not None and self._source(term.name or "") in behind for term in route.needs)
        require(not is_circular, "one of its roots is computed from another")
        self._place.constants.start_over()

    def splice(self, edit: Edit) -> None:
        """Take in the edit that was made since `make_room`."""
        (earlier, later), added = self._between, self._nodes[self._end :]
        self._nodes[self._first :] = [*earlier, *added, *later]
        self._is_replaced = True
        self._uses.update(term.name for term in edit.others.values() if term.name)
        for node in added:
            self._add(node)
        dead = edit.replaced
        for node in dead:
            self._close(node)
            for name in filter(None, node.reads()):
                self._uses[name] -= 1
                if not self._uses[name] and name in self._producers and not self._is_read(self._producers[name]):
                    dead += [] if self._producers[name] in dead else [self._producers[name]]

    def _source(self, name: str) -> str:
        """A value that gave way to another keeps its readers until the sweep ends, though no node computes it."""
        while (term := self._place.scope.terms.get(name)) is not None and term.name and term.name != name:
            name = term.name
        return name

    def _outputs(self, node: Node) -> list[Term]:
        scope = self._place.scope
        names = (name for name, is_read in zip(node.outputs, scope.wanted(node)) if is_read)
        return [scope.terms[name] for name in names if name in scope.terms]

    def _is_read(self, node: Node) -> bool:
        return any(self._uses[name] for name in node.outputs if name)

    def _add(self, node: Node) -> None:
        self._producers.update(dict.fromkeys(node.outputs, node))
        self._uses.update(node.reads())

    def _close(self, node: Node) -> None:
        if (call := self._open.pop(node, None)) is not None:
            self.readers.discard(call)
