"""The sweep that replaces what the target refuses, and folds what that makes constant."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx

from onnx_rewrite.ir import attributes
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.ir.traits import BRANCHING, CONSTANT, CONTROL_FLOW, QDQ
from onnx_rewrite.planning.blockers import Blocker, blocker_for
from onnx_rewrite.planning.constants import constant_route
from onnx_rewrite.planning.cost import worse_than_fallback
from onnx_rewrite.planning.emission import Template
from onnx_rewrite.planning.legality import Legality
from onnx_rewrite.planning.rewriting import until_stable
from onnx_rewrite.planning.route import Failure, NoRoute, Route
from onnx_rewrite.planning.sweep import Edit, GraphContext, RewriteContext, Sweep
from onnx_rewrite.targets.kernels import has_kernel
from onnx_rewrite.terms.folding import is_worth_folding
from onnx_rewrite.terms.form import Form
from onnx_rewrite.terms.memo import Memo, canonical_signature
from onnx_rewrite.terms.scope import form_key
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Body, Call, Term

Inputs = Sequence[Term | None]


class Stuck(NamedTuple):
    """A node with no route."""

    node: Node
    #: The function calls that it stands in.
    callers: Sequence[Node]
    blocker: Blocker
    may_stay: bool


def lower_nodes(
    context: RewriteContext, folds_shapes: bool = False, strict_opset: bool = False, only: Container[str] | None = None
) -> list[Stuck]:
    """Replace what the target refuses, and return what has no route.

    With `folds_shapes`, arithmetic on sizes that are now known is folded too. With `strict_opset`, the result has no
    local function, and no op in the default domain that its opset lacks. With `only`, the nodes of other ops stay as
    they are.
    """
    stuck: list[Stuck] = []

    def sweep() -> bool:
        count, lowering = len(context.edits), _Lowering(context, folds_shapes, strict_opset, only)
        if lowering.has_work():
            lowering.run()
        stuck[:] = lowering.stuck
        # A node with bodies that had to stay may have a route now that they are rewritten.
        has_new_bodies = lowering.has_refused_bodies() and any(edit.place.path for edit in context.edits[count:])
        return has_new_bodies or lowering.has_misjudged

    until_stable(context, sweep)
    return stuck


class _Lowering(Sweep):
    status = "lowering"

    def __init__(
        self, context: RewriteContext, folds_shapes: bool, strict_opset: bool, only: Container[str] | None
    ) -> None:
        super().__init__(context)
        self.legality, self.target, self.opset = self.planner.legality, self.planner.target, self.planner.opset
        self.folds_shapes, self.strict_opset, self.only = folds_shapes, strict_opset, only
        self.stuck: list[Stuck] = []
        #: Whether a new node was judged with a run-time operand that its route then made a constant.
        self.has_misjudged = False
        self._made_constant: set[Term] = set()
        #: The sizes that come from a node with no route.
        self._unavailable: set[str] = set()
        self._templates: Memo[Template] = Memo()
        self._settled: dict[tuple[str, int], bool] = {}

    def has_work(self) -> bool:
        inlines = not self.target.functions and self.model.stored.proto.functions
        return bool(self.folds_shapes or inlines) or not all(
            self._is_settled(op, self.model.opset) for op in self.model.ops
        )

    def has_refused_bodies(self) -> bool:
        """Whether a node with subgraphs is left that the target refuses, or is not known to take."""
        is_unknown = any(map(self.target.is_unknown, self.model.ops & CONTROL_FLOW))
        return is_unknown or any(stuck.node.bodies for stuck in self.stuck)

    def must_inline(self, call: Node) -> bool:
        stays = self.target.functions and (self.target.lists(call.op, self.opset) or self._tolerates(call))
        return self.opset != self.model.opset or self.strict_opset or not stays

    def rewrite(self, node: Node, inputs: Inputs, terms: Sequence[Term], place: GraphContext) -> Node | None:
        if (self._made_constant or self.folds_shapes) and self._follows_from_constants(node, inputs, terms, place):
            return None
        if self._unavailable and self._does_without_sizes(node, terms, place):
            return None
        if self._is_settled(node.op, node.opset):
            return node
        if (kept := self._kept(node, inputs, terms, place)) is not None:
            return kept
        try:
            self._lower(node, inputs, terms, place)
        except NoRoute as error:
            self._unavailable.update(name for name, term in zip(node.outputs, terms) if term.sizes is not None)
            has_own_rule = any(not rule.is_built_in for rule, _ in error.failure.attempts)
            blocker = blocker_for(node, place.path, self.origin, error.failure)
            may_run = self._is_valid_as_it_is(node) and self.target.may_leave(_form(node, inputs, terms, place))
            may_stay = may_run or (self._tolerates(node) and not has_own_rule)
            self.stuck.append(Stuck(node, tuple(self.callers), blocker, may_stay))
            return node
        return None

    def _tolerates(self, node: Node) -> bool:
        return self.target.tolerates(node.op, node.opset) and ("::" in node.op or not self.strict_opset)

    def _is_valid_as_it_is(self, node: Node) -> bool:
        return schema_of(node.op, node.opset) is schema_of(node.op, self.opset)

    def _is_settled(self, op: str, opset: int) -> bool:
        """Whether every node of this op stays as it is."""
        if (settled := self._settled.get((op, opset))) is None:
            same = schema_of(op, opset) is schema_of(op, self.opset)
            is_accepted = same and self.target.lists(op, opset) and not self.target.has_limits(op)
            settled = self._settled[op, opset] = is_accepted or (self.only is not None and op not in self.only)
        return settled

    def _kept(self, node: Node, inputs: Inputs, terms: Sequence[Term], place: GraphContext) -> Node | None:
        """The node as the result has it, if the target takes it with these inputs and attributes."""
        if not (self.target.lists(node.op, node.opset) or self.legality.bridging):
            return None
        form = _form(node, inputs, terms, place)
        if self._is_valid_as_it_is(node):
            return node if self.legality.refusal(form) is None else None
        call = terms[0].call
        with suppress(NotApplicable):
            if node.op == CONSTANT and "value" in form.attributes and (schema := schema_of(CONSTANT, self.opset)):
                same = terms[0].type.schema_name in schema.outputs[0].types
            else:
                wanted = None if call is None else self.legality.accepted(call)
                same = wanted is not None and _spells(form, wanted) and (has_kernel(wanted) or not has_kernel(form))
            if same:
                return Node(node.op, node.inputs, node.outputs, node.proto, self.opset, node.bodies, node.new_name)
        return None

    def _follows_from_constants(self, node: Node, inputs: Inputs, terms: Sequence[Term], place: GraphContext) -> bool:
        """Fold or decide a node that this run gave constant inputs."""
        given = [term for term in inputs if term is not None]
        fresh = any(term in self._made_constant for term in given)
        if all(map(is_worth_folding, terms)):
            if not fresh and not (self.folds_shapes and not all(term.constant for term in given)):
                return False
        elif not (node.op in BRANCHING and fresh):
            return False
        with suppress(NoRoute, NotApplicable):
            route = self.planner.route(terms, away_from=terms[0].call if node.op in BRANCHING else None)
            self._replace(node, terms, route, place)
            return True
        return False

    def _does_without_sizes(self, node: Node, terms: Sequence[Term], place: GraphContext) -> bool:
        """Rewrite a reader of sizes that are unavailable so that it needs none, as a Reshape with 0 and -1 does."""
        if self._unavailable.isdisjoint(node.inputs):
            return False
        if all(term.sizes is not None for term in terms):
            self._unavailable.update(node.outputs)
            return False
        with suppress(NoRoute):
            route = self.planner.route(terms, away_from=terms[0].call)
            if self._unavailable.isdisjoint(term.name for term in route.needs if term is not None):
                self._replace(node, terms, route, place)
                return True
        return False

    def _lower(self, node: Node, inputs: Inputs, terms: Sequence[Term], place: GraphContext) -> None:
        wanted = place.scope.wanted(node)
        if node.bodies or node.op == CONSTANT:
            self._replace(node, terms, self._route(terms, wanted), place)
            return
        types = canonical_signature([*inputs, *terms])
        key = place, form_key(node, ()), types, wanted
        if (template := self._templates.get(key, [*inputs, *terms])) is not None:
            rules = template.route.rules
            self.record(Edit([node], template.instantiate(node, place.constants), {}, rules, place, template.route))
            place.scope.bind(node.outputs, terms)
            return
        store = self._templates.watch(key, [*inputs, *terms])
        route = self._folded(node, inputs, terms, wanted) or self._route(terms, wanted)
        may_stay = self.target.falls_back and self._is_valid_as_it_is(node)
        if may_stay and self.target.leaves_to_fallback(_form(node, inputs, terms, place)):
            check_worth(route, terms[0].call, self.legality)
        edit = self._replace(node, terms, route, place, route)
        stays_local = {term.name for term in route.needs if term is not None} <= set(node.inputs)
        # A route that knows more of the outputs than the node does is taken anew, so that each equal node learns it.
        can_be_copied = stays_local and types == canonical_signature([*inputs, *terms])
        if can_be_copied and edit.after and not edit.others and not any(new.bodies for new in edit.after):
            store(Template(node, edit.after, route))

    def _folded(self, node: Node, inputs: Inputs, terms: Sequence[Term], wanted: tuple[bool, ...]) -> Route | None:
        if node.op in QDQ or not all(wanted):  # quantised weights may have a form that keeps them so
            return None
        return constant_route(self.planner.library, inputs, terms)

    def _route(self, terms: Sequence[Term], wanted: tuple[bool, ...]) -> Route:
        if (call := terms[0].call) is not None and call.outputs is terms:
            call.wanted = wanted[: len(terms)]
            if self.target.is_unknown(call.op) and not self.target.partial:  # it stays in a new opset as in its own
                with suppress(NotApplicable):
                    return self.legality.direct(call)
        return self.planner.route(term for term, is_read in zip(terms, wanted) if is_read)

    def _replace(
        self, node: Node, terms: Sequence[Term], route: Route, place: GraphContext, form: Hashable = None
    ) -> Edit:
        edit = self.replace([node], terms, route, place, form=form)
        operands = (term for made in route.forms for term in made.inputs if term is not None and not term.constant)
        self.has_misjudged |= any(route.resolved(term).constant for term in operands)
        if node.op != CONSTANT:
            self._made_constant.update(place.scope[name] for name, term in edit.others.items() if term.name is None)
        return edit


def _form(node: Node, inputs: Inputs, terms: Sequence[Term], place: GraphContext) -> Form:
    """The node by itself. Its place is judged later, once its neighbours are settled."""
    form = place.scope.form_of(node, inputs, [term.type for term in terms])
    form.place = None
    return form


def check_worth(route: Route, call: Call | None, legality: Legality) -> None:
    """Raises NoRoute where the call is better left to the target's fallback."""
    rules = list(route.rules)
    if call is None or not rules or not all(rule.is_built_in for rule in rules):
        return
    if drawback := worse_than_fallback(route.cost, route.forms, call):
        raise NoRoute(Failure(call.op, [(rules[0], f"its route would {drawback}")]))
    for form in route.forms:
        if form.op != call.op and not legality.is_bridge(form) and legality.needs_neighbours(form):
            raise NoRoute(Failure(call.op, [(rules[0], f"the {form.op} in its route would fall back too")]))


def _spells(written: Form, wanted: Form) -> bool:
    """Whether a node as it is written means `wanted` in that one's opset."""
    schema = schema_of(wanted.op, wanted.opset)
    if schema is None or written.op != wanted.op or list(map(id, written.inputs)) != list(map(id, wanted.inputs)):
        return False
    if "axes" in schema.defaults and "axes" not in written.attributes:  # ONNX's checker overlooks that default
        return False
    floats = (name for name, value in written.attributes.items() if isinstance(value, float))
    if any(schema.kinds.get(name) != onnx.AttributeProto.FLOAT for name in floats):
        return False
    meant = schema.defaults | written.attributes
    if "kernel_shape" not in meant and "kernel_shape" not in schema.required:
        wanted.attributes.pop("kernel_shape", None)
    asked = schema.defaults | wanted.attributes
    return meant.keys() == asked.keys() and all(
        isinstance(value, Body) or attributes.key(value) == attributes.key(meant[name]) for name, value in asked.items()
    )
