"""The examples that a user's model holds: each match of a rule, cut out with the values that reach it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import numpy_helper

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.ir import attributes, types
from onnx_rewrite.ir.extract import declaration, extract, with_outputs
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.index import reached
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.planning.plan import Request, begin
from onnx_rewrite.planning.rewriting import Firing, Rewriting
from onnx_rewrite.planning.route import Route
from onnx_rewrite.planning.search import Planner
from onnx_rewrite.planning.sweep import GraphContext
from onnx_rewrite.rulecheck.generators import Example
from onnx_rewrite.rulecheck.generators.tape import Tape
from onnx_rewrite.rulecheck.generators.values import KINDS, ValuePicker
from onnx_rewrite.rulecheck.trial import ExampleSource, NoExample, RuleTrial, TrialRunner
from onnx_rewrite.runtime.inputs import Sampler
from onnx_rewrite.runtime.run import Runners
from onnx_rewrite.storage import Stored
from onnx_rewrite.targets import Target
from onnx_rewrite.terms.library import Library
from onnx_rewrite.terms.rule import Rewrite, Rule
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Term

#: At most this many matches are taken, which differ in their nodes, their types or their small constants.
_MOST_MATCHES, _SMALL = 12, 16
#: A rule may look past its match. Where it declines the piece, so many steps before it are taken in.
_DEPTHS = (0, 2, 6, 16)


class ModelMatch(NamedTuple):
    nodes: Sequence[Node]
    #: The nodes whose outputs the rule replaces.
    roots: Sequence[Node]
    in_main_graph: bool


class Matches(Rewriting):
    """Finds where the rule applies, or for a `decomposes` rule the nodes of its ops, and changes nothing."""

    def __init__(self, rule: Rule, stored: Stored) -> None:
        model, request = Model(stored), Request(Library([rule]), Target())
        context = begin(model, request, Planner(request.library, request.target, model.opset))
        super().__init__(context, [rule] if isinstance(rule, Rewrite) else [])
        self._stored, self._in_main_graph = stored, True
        #: For each node in its order, the terms that it reads and those of its outputs that are read, by name.
        self._reads: dict[Node, dict[str, Term]] = {}
        self._gives: dict[Node, dict[str, Term]] = {}
        self._distinct: dict[Hashable, ModelMatch] = {}
        self.run()
        self._producers = {term: node for node, terms in self._gives.items() for term in terms.values()}

    def at(self, node: Node, place: GraphContext) -> None:
        super().at(node, place)
        self._in_main_graph = not place.path and not self.callers

    def rewrite(
        self, node: Node, inputs: Sequence[Term | None], terms: Sequence[Term], place: GraphContext
    ) -> Node | None:
        self._reads[node] = {name: place.scope[name] for name in node.reads() if name}
        if (call := terms[0].call) is not None and self.planner.rules_for(call):
            self._note([node], [node])
        return super().rewrite(node, inputs, terms, place)

    def bind(self, node: Node, terms: Sequence[Term], place: GraphContext) -> None:
        super().bind(node, terms, place)
        read = (name for name, is_read in zip(node.outputs, place.scope.wanted(node)) if is_read)
        self._gives[node] = {name: place.scope[name] for name in read}

    def route(self, firing: Firing) -> Route:
        self._note(firing.covered, firing.replaced)
        raise NotApplicable("it is only looked for")

    def _note(self, nodes: Sequence[Node], roots: Sequence[Node]) -> None:
        terms = [term for node in nodes for term in self._reads[node].values()]
        small = [attributes.key(term.value) for term in terms if term.constant and (term.type.count or 0) <= _SMALL]
        forms = [(node.op, *(each.SerializeToString() for each in node.proto.attribute)) for node in nodes]
        key = *forms, *(str(term.type) for term in terms), *small
        self._distinct.setdefault(key, ModelMatch(nodes, roots, self._in_main_graph))

    def trials(self, source: ExampleSource, attempt: TrialRunner, seed: int) -> Iterator[RuleTrial]:
        """The rule on the matches that no other source has had, with the model's values and with hard ones."""
        keys = [key for key, match in self._distinct.items() if source.stands_for(match.roots[-1].op)]
        pending = [self._distinct.pop(key) for key in keys][:_MOST_MATCHES]
        for depth in _DEPTHS:
            declined = []
            for match, piece in zip(pending, self._pieces(pending, depth)):
                try:
                    example = source.adopted(piece())
                except (NotApplicable, NoExample) as error:
                    yield RuleTrial("not applicable", str(error))
                    continue
                if (trial := attempt.on(example)).outcome == "not applicable" and depth < _DEPTHS[-1]:
                    declined.append(match)
                else:
                    yield trial
                    yield from map(attempt.on, _with_hard_values(example, seed) if trial.rewritten else ())
            pending = declined

    def _pieces(self, matches: Sequence[ModelMatch], depth: int) -> Iterator[Callable[[], Example]]:
        """Each match as a model of its own, with what is computed up to `depth` steps before it."""
        pieces = [self._widened(match, depth) for match in matches]
        inputs = [self._inputs(nodes) for nodes in pieces]
        tappable = (terms for match, terms in zip(matches, inputs) if match.in_main_graph)
        real = self._tapped([name for terms in tappable for name, term in terms.items() if not term.constant])
        for match, nodes, terms in zip(matches, pieces, inputs):
            yield partial(self._example, match, nodes, terms, real if match.in_main_graph else {})

    def _widened(self, match: ModelMatch, depth: int) -> list[Node]:
        """Sizes are followed to the Shape that they come from, as only that says how they go with the data."""

        def before(node: Node, only_sizes: bool = True) -> list[Node]:
            terms = (
                t for t in self._reads[node].values() if not t.constant and (t.sizes is not None or not only_sizes)
            )
            return [self._producers[term] for term in terms if term in self._producers]

        members = set(match.nodes)
        if all(schema_of(node.op) for node in match.roots):  # A `reference` is given the piece's own inputs.
            for _ in range(depth):
                members |= {each for node in members for each in before(node, only_sizes=False) if schema_of(each.op)}
            members = reached(members, before)
        return [node for node in self._reads if node in members]

    def _inputs(self, nodes: Sequence[Node]) -> dict[str, Term]:
        made = {name for node in nodes for name in node.outputs}
        return {name: term for node in nodes for name, term in self._reads[node].items() if name not in made}

    def _tapped(self, names: Sequence[str]) -> Feeds:
        """These values in one run on made-up inputs; none if the model does not run that far."""
        if names := list(dict.fromkeys(names)):
            part = with_outputs(self._stored, names)
            with suppress(BackendError):
                return dict(zip(names, next(Sampler(part, part).stream(Runners(part))).outputs))
        return {}

    def _example(self, match: ModelMatch, nodes: Sequence[Node], inputs: dict[str, Term], real: Feeds) -> Example:
        """Raises NotApplicable where an input has neither a value nor a type to make one up from."""
        feeds = {name: real[name] if name in real else _made_up(t) for name, t in inputs.items() if not t.constant}
        declared = [
            declaration(name, x) if inputs[name].type.shape is None else types.value_info(name, inputs[name].type, repr)
            for name, x in feeds.items()
        ]
        weights = [numpy_helper.from_array(term.value, name) for name, term in inputs.items() if term.constant]
        outputs = [types.value_info(name, t.type) for node in match.roots for name, t in self._gives[node].items()]
        model = extract(self._stored.proto, nodes, declared, outputs, weights, nodes[-1].opset)
        return Example(self._stored.with_proto(model).filled(), feeds)


def _made_up(term: Term) -> types.Array:
    shape = [size if isinstance(size, int) else 4 for size in term.shape]
    values = ValuePicker(Tape(bytes(1)), kinds={"plain": 1})
    drawn = values.array(term.dtype, shape) if types.is_float(term.dtype) else values.integers(shape, 0, 1)
    return drawn.astype(term.dtype)


def _with_hard_values(example: Example, seed: int) -> Iterator[Example]:
    """The example with each kind of values in its float inputs: in all of them, and in one."""
    floats = {name: x for name, x in example.feeds.items() if isinstance(x, np.ndarray) and types.is_float(x.dtype)}
    for turn, kind in enumerate(KINDS if floats else (), seed):
        values = ValuePicker(Tape(bytes([0, turn % 256, 0, *[0] * 2 * len(floats)])), kinds={kind: 1})
        for names in (floats, [list(floats)[turn % len(floats)]]):
            feeds = {name: values.array(floats[name].dtype, floats[name].shape) for name in names}
            yield Example(example.model, example.feeds | feeds)
