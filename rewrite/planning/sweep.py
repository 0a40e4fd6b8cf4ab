"""One walk over a model's nodes, in which some are replaced. It owns the wiring, so that no rule has to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from onnx_rewrite.ir import types
from onnx_rewrite.ir.graph import Graph, Node
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.traits import IDENTITY
from onnx_rewrite.ir.walk import subgraphs
from onnx_rewrite.planning.emission import Constants, Emission
from onnx_rewrite.planning.route import Failure, NoRoute, Route, is_literal
from onnx_rewrite.planning.search import Planner
from onnx_rewrite.support.progress import Progress, silent
from onnx_rewrite.terms.premises import Premises
from onnx_rewrite.terms.rule import Rule
from onnx_rewrite.terms.scope import Reader, Scope, standing_for
from onnx_rewrite.terms.term import Body, Term

_PROGRESS_EVERY = 64


class Edit(NamedTuple):
    """One replacement. The last of `before` is the node that was replaced; any others are what its pattern covered."""

    before: Sequence[Node]
    after: Sequence[Node]
    #: Outputs that no node of `after` produces, with the named or constant term that they are.
    others: dict[str, Term]
    #: Each rule, the outermost first, with what the facts that it read take for granted.
    rules: Mapping[Rule, frozenset[str]]
    place: GraphContext
    #: Equal for edits that are the same node on the same types, by the same route.
    form: Hashable
    #: What was done, where no rule says it.
    action: str = ""
    #: The first output of the original main graph's node that it is, lies inside, or was made from.
    origin: str = ""
    #: Whether it only tidied up nodes that earlier edits made.
    is_cleanup: bool = False
    #: The nodes of `before` that were replaced along with the last: the other roots of a pattern.
    other_roots: Sequence[Node] = ()
    #: Where a pattern's rule has a domain: the values of its variables.
    bound: Mapping[str, Any] | None = None

    @property
    def replaced(self) -> list[Node]:
        return [*self.other_roots, self.before[-1]]

    @property
    def outputs(self) -> list[str]:
        """Those of the nodes that were replaced."""
        return [name for root in self.replaced for name in root.outputs]

    @property
    def is_conditional(self) -> bool:
        """Whether a built-in rule approximates, or takes something for granted."""
        return any(rule.is_built_in and (rule.error or rule.domain or basis) for rule, basis in self.rules.items())

    @property
    def is_bypass(self) -> bool:
        """Whether a node of one input gave way to that input, so that no other node was made or lost a reader."""
        inputs = [name for node in self.before for name in node.reads()]
        return not self.after and [term.name for term in self.others.values()] == inputs

    @property
    def summary(self) -> str:
        """What was done, for an edit without rules."""
        return self.action or ("written anew" if self.after else "folded" if self.others else "removed as unread")


@dataclass
class RewriteContext:
    """What the sweeps over one model share."""

    model: Model
    planner: Planner
    reader: Reader
    premises: Premises
    progress: Progress = silent
    edits: list[Edit] = field(default_factory=list)
    #: Later opsets in which a pattern's result could have been written.
    later_opsets: set[int] = field(default_factory=set)
    #: For each graph, the first outputs of the nodes that edits have made.
    new_nodes: dict[Graph, set[str]] = field(default_factory=dict)
    #: The `origin` of the values that edits have put into the main graph.
    origins: dict[str, str] = field(default_factory=dict)

    def is_new(self, node: Node, graph: Graph) -> bool:
        """False for the user's own nodes, also where one was only written another way."""
        return bool(node.outputs) and node.outputs[0] in self.new_nodes.get(graph, ())


class GraphContext:
    """A graph while it is swept. `path` names the nodes and attributes that lead to it."""

    def __init__(self, context: RewriteContext, scope: Scope, path: tuple[str, ...]) -> None:
        self.scope, self.graph, self.path = scope, scope.graph, path
        self.constants = Constants(context.planner.legality, scope)
        #: Values that are to take another name: that of the graph output that they became, or of their equal.
        self.renames: dict[str, str] = {}


class Sweep:
    """Subclasses say in `rewrite` what becomes of a node."""

    status = "reading"

    def __init__(self, context: RewriteContext) -> None:
        self.context, self.model, self.planner = context, context.model, context.planner
        #: The function calls whose nodes are being visited, the outermost first.
        self.callers: list[Node] = []
        self._has_aliases = False
        self._visited = 0
        #: The node of the main graph that is being visited, or whose bodies or function are.
        self._outermost: Node | None = None

    @property
    def origin(self) -> str:
        """The `origin` of an edit that is made now."""
        name = next(filter(None, self._outermost.outputs), "") if self._outermost else ""
        return self.context.origins.get(name, name)

    def at(self, node: Node, place: GraphContext) -> None:
        """Say which node is being looked at."""
        if not place.path and not self.callers:
            self._outermost = node

    def run(self) -> Scope:
        """Sweep the model and remove what that made dead. Returns the terms of the main graph."""
        edits, scope = len(self.context.edits), self.context.reader.main_scope()
        self._sweep(GraphContext(self.context, scope, ()))
        if len(self.context.edits) > edits:
            self.model.graph.prune()
        return scope

    def rewrite(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> Node | None:
        """Call `replace` and return None, or return the node to keep. `terms` are its outputs, not yet named."""
        return node

    def enter(self, graph: Graph, nodes: Sequence[Node]) -> None:
        """Called before these nodes are visited: the graph's own, or those of a function that it calls."""

    def leave(self, place: GraphContext, start: int) -> None:
        """Called after they were visited. What became of them stands in the graph's nodes, from `start` on."""

    def bind(self, node: Node, terms: Sequence[Term], place: GraphContext) -> None:
        """Make the outputs of a node that stays known to its readers."""
        place.scope.bind(node.outputs, terms)

    def must_inline(self, call: Node) -> bool:
        return False

    def replace(
        self,
        before: Sequence[Node],
        terms: Sequence[Term],
        route: Route,
        place: GraphContext,
        action: str = "",
        form: Hashable = None,
        other_roots: Sequence[Node] = (),
    ) -> Edit:
        """Put the route for `terms` where the last of `before` stood. Raises NoRoute, with nothing changed.

        The terms are for the outputs of `other_roots`, and then for those of that node.
        """
        node, scope = before[-1], place.scope
        if any(t is not None and t.name in self.model.shadowed and scope[t.name] is not t for t in route.needs):
            raise NoRoute(Failure(f"{node.op}, as it needs a value whose name a body hides"))
        outputs = [name for root in (*other_roots, node) for name in root.outputs]
        wanted = [is_read for root in (*other_roots, node) for is_read in scope.wanted(root)]
        results = {name: route.resolved(term) for name, term, is_read in zip(outputs, terms, wanted) if is_read}
        named: dict[Term, str] = {}
        for name, term in results.items():
            if term.name is None and not is_literal(term):
                named.setdefault(term, name)
        emission = Emission(route, node.label, place.constants, named)
        emission.emit(list(results.values()))
        others, aliases = {}, {}
        for name, term in results.items():
            if named.get(term) == name:
                continue
            if name not in place.renames and (
                place.constants.can_add(term, name)
                if is_literal(term)
                else self._can_alias(name, term.name, node, place)
            ):
                others[name] = term
            elif [term.name] == node.inputs[:1] and self.planner.legality.copy(term).op == node.op:
                raise NoRoute(Failure(f"{node.op}, as the output needs a node of its own"))
            else:
                emission.copy(term, name)
        for name, term in others.items():
            if term.name is None:
                place.constants.add(term, name)
            else:
                aliases[name] = term
                if name in place.graph.pinned:
                    place.renames[term.name] = name
                elif name in scope.terms:  # its readers have been visited
                    place.renames[name] = term.name
        for name, term in zip(outputs, terms):
            if name in results and name not in others:
                scope.bind([name], [_completed(term, results[name])])
        scope.terms |= aliases
        self._has_aliases |= bool(aliases)
        gone = (name for name in outputs if name not in results or name in aliases)
        place.graph.removed.update(name for name in gone if name not in place.graph.pinned)
        edit = Edit(
            before, emission.nodes, others, route.rules, place, form or object(), action, other_roots=other_roots
        )
        self.record(edit)
        return edit

    def record(self, edit: Edit) -> None:
        node, graph, origin = edit.before[-1], edit.place.graph, self.origin
        new_nodes = self.context.new_nodes.setdefault(graph, set())
        for new in edit.after:
            output = new.outputs[0]
            if new.op == node.op and output == node.outputs[0]:
                graph.nodes.append(_with_original_metadata(new, node))
            else:
                graph.nodes.append(new)
                new_nodes.add(output)
            if not edit.place.path:
                self.context.origins[output] = origin
        if any(new.bodies for new in edit.after):  # later sweeps edit bodies in place
            for body in (body for new in edit.after for outer in new.bodies for body in outer.walk()):
                self.context.new_nodes[body] = {inner.outputs[0] for inner in body.nodes}
            edit = edit._replace(after=[Node.of(new.write(onnx.NodeProto()), new.opset) for new in edit.after])
        self.context.edits.append(edit._replace(origin=origin))

    def _can_alias(self, name: str, other: str | None, node: Node, place: GraphContext) -> bool:
        """Whether `name`'s readers can read `other`. An output keeps its name, so `other` would have to take it."""
        shadowed, graph = self.model.shadowed, place.graph
        if other is None or other in shadowed:
            return False
        if name not in graph.pinned:
            return name not in shadowed or name not in place.scope.terms
        is_the_users = node.op != IDENTITY and other not in self.model.made_names
        if is_the_users and self.planner.target.lists(IDENTITY, self.planner.opset):
            return False
        is_computed = other in place.scope.terms and other not in graph.initializers and other not in graph.inputs
        return is_computed and name not in shadowed and other not in graph.pinned and other not in place.renames

    def _sweep(self, place: GraphContext) -> None:
        graph = place.graph
        nodes, graph.nodes = graph.nodes, []
        self._visit(nodes, place)
        if renames := place.renames:
            for name in renames:
                while renames[name] in renames:
                    renames[name] = renames[renames[name]]
            graph.rename(renames)

    def _visit(self, nodes: Sequence[Node], place: GraphContext) -> None:
        scope, kept = place.scope, place.graph.nodes
        start = len(kept)
        self.enter(place.graph, nodes)
        for node in nodes:
            self._visited += 1
            if not self._visited % _PROGRESS_EVERY:
                self.context.progress(f"{self.status}: node {self._visited:,}")
            self.at(node, place)
            inputs = scope.inputs_of(node)
            if self._has_aliases and (names := ["" if t is None else t.name or "" for t in inputs]) != node.inputs:
                node = node.rewired(names, node.outputs)
            if (function := self.model.function_of(node)) is not None:
                self._visit_call(node, self.model.inlined(node, function), place)
                continue
            terms = scope.read(node, inputs)
            if (stays := self.rewrite(node, inputs, terms, place)) is not None:
                if stays.bodies:
                    self._visit_bodies(stays, terms[0], place)
                kept.append(stays)
                self.bind(node, terms, place)
        self.leave(place, start)

    def _visit_bodies(self, node: Node, output: Term, place: GraphContext) -> None:
        traced = output.call.attributes if output.call else {}
        for (name, proto), graph in zip(subgraphs(node.proto), node.bodies):
            if isinstance(body := traced.get(name), Body):
                parameters = [Term(term.type) for term in body.parameters]
            else:
                parameters = [Term(self.context.reader.declared_type(value.type)) for value in proto.input]
            scope = Scope(self.context.reader, graph, place.scope, parameters, naming=True)
            self._sweep(GraphContext(self.context, scope, (*place.path, f"{node.label}.{name}")))

    def _visit_call(self, call: Node, inlined: Graph, place: GraphContext) -> None:
        """Sweep the function's nodes in the place of the call, and put the call back if none of them changed."""
        graph, scope, edits = place.graph, place.scope, self.context.edits
        position, count = len(graph.nodes), len(edits)
        graph.declared.update((name, value) for name, value in inlined.declared.items() if name not in graph.declared)
        graph.idle |= (unread := inlined.unread() - set(call.outputs))
        read_inside = graph.idle.intersection(call.outputs) - inlined.unread()
        graph.idle -= read_inside
        self.callers.append(call)
        self._visit(inlined.nodes, place)
        self.callers.pop()
        if len(edits) > count or self.must_inline(call):
            edits.insert(count, Edit([call], (), {}, {}, place, None, "inlined", self.origin))
            if not place.path:
                self.context.origins |= {name: self.origin for node in graph.nodes[position:] for name in node.outputs}
            graph.idle -= unread
            return
        graph.nodes[position:] = [call]
        graph.idle |= read_inside
        for name in filter(None, call.outputs):
            scope.bind([name], [standing_for(scope.terms[name]) if name in scope.terms else Term(types.UNKNOWN)])


def _completed(original: Term, result: Term) -> Term:
    """The term for a replaced output. Its route may know more of it than the node did, as a decided If does."""
    if original.name is not None:
        original = standing_for(original)
    original.type = original.type.completed_by(result.type)
    if original.sizes is None:
        original.sizes = result.sizes
    return original


def _with_original_metadata(new: Node, old: Node) -> Node:
    """A node that is only written another way keeps its name and notes."""
    proto = onnx.NodeProto()
    proto.CopyFrom(old.proto)
    del proto.attribute[:]
    proto.attribute.extend(new.proto.attribute)
    return Node(new.op, new.inputs, new.outputs, proto, new.opset, new.bodies, old.name)
