"""The sweep for nodes that the target refuses only where they stand: next to some op, or at an end of the model.

It comes last, since every other sweep gives nodes new neighbours, and a clean-up would remove its barriers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.place import Place, neighbours
from onnx_rewrite.ir.types import DType, is_integer
from onnx_rewrite.planning.blockers import blocker_for
from onnx_rewrite.planning.emission import Emission
from onnx_rewrite.planning.lowering import Stuck, check_worth
from onnx_rewrite.planning.route import Failure, NoRoute, Route
from onnx_rewrite.planning.sweep import Edit, GraphContext, RewriteContext, Sweep
from onnx_rewrite.terms.builder import op
from onnx_rewrite.terms.form import Form
from onnx_rewrite.terms.signals import InvalidRule, NotApplicable
from onnx_rewrite.terms.term import Term

#: One node that gives its input back exactly, NaN and infinities included. Toolchains remove an Identity, a Reshape or
#: `x * 1` before they fuse, and fold what is linear into its neighbours. They leave these alone.
_BARRIERS: Sequence[Callable[[Term], Term]] = (
    lambda x: op.Max(x, x),
    lambda x: op.Min(x, x),
    lambda x: op.And(x, x),
    lambda x: op.LeakyRelu(x, alpha=1.0),
    lambda x: op.PRelu(x, [1]),
    lambda x: op.Gather(x, list(range(_length(x))), axis=x.rank - 1),
    lambda x: op.Cast(x, to=_integer_dtype(x)),
)
#: Their ops, and that of the copy which gives an output its name behind one.
BARRIER_OPS = frozenset(["Max", "Min", "And", "LeakyRelu", "PRelu", "Gather", "Cast", "Identity"])
#: An edit gives other nodes new neighbours, so they are judged again. The last round only judges.
_MOST_ROUNDS = 5


def _length(x: Term) -> int:
    if not x.type.shape or not isinstance(length := x.type.shape[-1], int):
        raise NotApplicable("its last axis has no known length")
    return length


def _integer_dtype(x: Term) -> DType:
    """A Cast keeps no floats from being fused, but it restores an integer dtype that the toolchain has narrowed."""
    if not is_integer(x.dtype):
        raise NotApplicable("it is no integer")
    return x.dtype


def mend_places(context: RewriteContext) -> list[Stuck]:
    """Set each such node apart by barriers, or else replace it. Returns those for which neither can be done."""
    if not any(map(context.planner.target.limits_place, context.model.ops)):
        return []
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        count = len(context.edits)
        (sweep := _Placing(context, may_edit=rounds_left > 0)).run()
        if len(context.edits) == count:
            break
    return sweep.stuck


def values_at_barriers(context: RewriteContext) -> set[str]:
    """The values between a node and a barrier without which the target would refuse it, as an earlier run left them."""
    survey = _FindingBarriers(context)
    if any(map(context.planner.target.limits_place, context.model.ops)):
        survey.run()
    return survey.values


class _FindingBarriers(Sweep):
    def __init__(self, context: RewriteContext) -> None:
        super().__init__(context)
        self.values: set[str] = set()

    def rewrite(self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext) -> Node:
        target, here = self.planner.target, place.scope.wiring.place_of(node)
        if target.limits_place(node.op):
            sides = [*here.producers().items(), *here.readers().items()]
            if names := [name for name, others in sides if any(other.op in BARRIER_OPS for other in others)]:
                form = place.scope.form_of(node, inputs, [term.type for term in terms])
                if target.place_refusal(replace(form, place=_bared(here))) and not target.place_refusal(form):
                    self.values.update(names)
        return node


def _bared(place: Place) -> Place:
    """The place as it would be if its neighbours that may be barriers were gone."""

    def beyond(others: Sequence[Place], side: str) -> list[Place]:
        return [far for near in others for far in (neighbours(near, side) if near.op in BARRIER_OPS else [near])]

    producers = {name: beyond(others, "producers") for name, others in place.producers().items()}
    readers = {name: beyond(others, "readers") for name, others in place.readers().items()}
    barriers = [other for other in neighbours(place, "producers") if other.op in BARRIER_OPS]
    siblings = {**place.siblings(), "": [other for barrier in barriers for other in neighbours(barrier, "siblings")]}
    return Place(place.op, producers.copy, readers.copy, siblings.copy)


class _Placing(Sweep):
    status = "checking neighbours"

    def __init__(self, context: RewriteContext, may_edit: bool) -> None:
        super().__init__(context)
        self.target, self.may_edit = self.planner.target, may_edit
        self.stuck: list[Stuck] = []

    def rewrite(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> Node | None:
        if not self.target.limits_place(node.op):
            return node
        form = place.scope.form_of(node, inputs, [term.type for term in terms])
        refusal = self.target.place_refusal(form)
        if refusal is None or not self.target.may_take(replace(form, place=None)):  # that one is reported already
            return node
        failure = Failure(refusal, limit="each rewrite of it puts another node in a place that is refused")
        if self.may_edit:
            try:
                if not self._set_apart(node, form, terms, place):
                    self.replace([node], terms, self._other_ops(node, form, terms, place), place)
                return None
            except NoRoute as error:
                failure = replace(error.failure, what=refusal, limit="no barrier that the target takes would help")
        blocker = blocker_for(node, place.path, self.origin, failure)
        self.stuck.append(Stuck(node, (), blocker, self.target.may_leave(form)))
        return node

    def _other_ops(self, node: Node, form: Form, terms: Sequence[Term], place: GraphContext) -> Route:
        call, wanted = terms[0].call, place.scope.wanted(node)
        route = self.planner.route((term for term, is_read in zip(terms, wanted) if is_read), away_from=call)
        if any(made.op == node.op for made in route.forms) or (route.cost.doubts and self.target.may_leave(form)):
            raise NoRoute(Failure(node.op))
        if self.target.leaves_to_fallback(form):
            check_worth(route, call, self.planner.legality)
        return route

    def _set_apart(self, node: Node, form: Form, terms: Sequence[Term], place: GraphContext) -> bool:
        """Put a barrier on one of the node's run-time values, or else on all of one side, or on both."""
        here = place.scope.wiring.place_of(node)
        sources = {name: place.scope[name] for name in here.producers()}
        results = {name: Term(term.type) for name, term in zip(node.outputs, terms) if here.readers().get(name)}
        values = sources | results
        for names in [*([name] for name in values), list(sources), list(results), list(values)]:
            for barriers in zip(*(self._barriers(here, name, values[name]) for name in names)):
                chosen = dict(zip(names, barriers))
                if self.target.place_refusal(replace(form, place=_between(here, chosen))) is None:
                    self._insert(node, terms, {name: route for name, (route, _) in chosen.items()}, place)
                    return True
        return False

    def _barriers(self, here: Place, name: str, value: Term) -> Iterator[tuple[Route, Place]]:
        """Those that the target takes on this value of the node, the surest first, each with its place."""
        sides: tuple[dict[str, Sequence[Place]], ...]
        if name in (producers := here.producers()):
            sides = {name: producers[name]}, {name: [here]}
        else:
            sides = {name: [here]}, {name: here.readers()[name]}
        routes = []
        for barrier in _BARRIERS:
            with suppress(NotApplicable, InvalidRule):
                call = barrier(value).call
                assert call is not None
                routes.append(self.planner.legality.direct(call))
        for route in sorted(routes, key=lambda route: route.cost._replace(time=0)):
            (form,) = route.forms
            there = Place(form.op, sides[0].copy, sides[1].copy)
            if form.op != here.op and self.target.place_refusal(replace(form, place=there)) is None:
                yield route, there

    def _insert(self, node: Node, terms: Sequence[Term], barriers: Mapping[str, Route], place: GraphContext) -> None:
        """The values keep their names for the rest of the graph, so the node's own side of a barrier gets a new one."""
        inner = {name: self.model.fresh(f"{node.label}/apart") for name in barriers}
        nodes = [node.rewired(*([inner.get(name, name) for name in side] for side in (node.inputs, node.outputs)))]
        for name, route in barriers.items():
            (call,), is_result = route.choices, name in node.outputs
            if is_result:
                call.input(0).name = inner[name]
            named = {call.outputs[0]: name if is_result else inner[name]}
            (emission := Emission(route, node.label, place.constants, named)).emit(call.outputs)
            nodes = [*nodes, *emission.nodes] if is_result else [*emission.nodes, *nodes]
        place.scope.bind(node.outputs, terms)
        self.record(Edit([node], nodes, {}, {}, place, None, "set apart by a barrier"))


def _between(place: Place, barriers: Mapping[str, tuple[Route, Place]]) -> Place:
    """The place with these barriers as its neighbours."""
    producers, readers = (
        {name: [barriers[name][1]] if name in barriers else others for name, others in side().items()}
        for side in (place.producers, place.readers)
    )
    siblings = {name: others for name, others in place.siblings().items() if name not in barriers}
    return Place(place.op, producers.copy, readers.copy, siblings.copy)
