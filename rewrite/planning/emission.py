"""Turns a route into nodes, named after the node that they replace."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import onnx

from onnx_rewrite.ir import attributes, types
from onnx_rewrite.ir.graph import Graph, Node
from onnx_rewrite.ir.schemas import is_repeatable, paired, schema_of
from onnx_rewrite.ir.traits import CONSTANT
from onnx_rewrite.planning.legality import Legality
from onnx_rewrite.planning.route import Route, is_literal
from onnx_rewrite.terms.form import Form
from onnx_rewrite.terms.scope import Scope, standing_for
from onnx_rewrite.terms.term import Body, Term

#: Equal constants up to this size are stored once.
SHARED_ELEMENTS = 1 << 16
#: Written even at their defaults, which differ between opsets and which converters get wrong.
_ALWAYS_WRITTEN = ("axis", "axes", "keepdims")


class Constants:
    """Adds constants to one graph."""

    def __init__(self, legality: Legality, scope: Scope) -> None:
        self.legality, self.scope, self.model = legality, scope, scope.reader.model
        self._shared: dict[Hashable, str] = {}

    def shared(self, term: Term, name: str, role: str = "") -> str:
        """Weights are shared within one `role`, as some runtimes fuse them into a reader and lose them for the rest."""
        count = term.type.count or 0
        role = role if count > 1 and types.is_float(term.dtype) else ""
        key = (attributes.key(term.value), role) if count <= SHARED_ELEMENTS else object()
        if key not in self._shared:
            self._shared[key] = name = self.model.fresh(name)
            self.add(term, name)
        return self._shared[key]

    def start_over(self) -> None:
        """For an edit at an earlier place than the last one, where the Constant nodes so far are out of reach."""
        if self.model.lists_weights_as_inputs:
            self._shared.clear()

    def can_add(self, term: Term, name: str) -> bool:
        """False for a body's output where neither a node nor, in this IR version, an initializer can hold it."""
        graph = self.scope.graph
        may_be_initializer = graph is self.model.graph or not self.model.lists_weights_as_inputs
        return may_be_initializer or name not in graph.pinned or self._takes_node(term)

    def add(self, term: Term, name: str) -> None:
        """As an initializer, unless that would be an input too, or an output that no node produces."""
        graph, is_listed = self.scope.graph, self.model.lists_weights_as_inputs
        tensor = onnx.numpy_helper.from_array(term.value, name)
        if (is_listed or name in graph.pinned) and self._takes_node(term):
            proto, label = onnx.helper.make_node(CONSTANT, [], [], value=tensor), self.model.fresh(f"{name}/{CONSTANT}")
            graph.nodes.append(Node(CONSTANT, [], [name], proto, self.legality.opset, (), label))
        else:
            (self.model.graph if is_listed else graph).initializers[name] = tensor
        self.scope.bind([name], [standing_for(term)])

    def _takes_node(self, term: Term) -> bool:
        opset = self.legality.opset
        schema = schema_of(CONSTANT, opset)
        if schema is None or term.type.schema_name not in schema.outputs[0].types:
            return False
        return self.legality.target.refusal(Form(CONSTANT, [], {"value": term.value}, [term.type], opset)) is None


class Emission:
    """The nodes for one route. `named` gives some of the route's computed terms the names that they must have."""

    def __init__(self, route: Route, origin: str, constants: Constants, named: Mapping[Term, str]) -> None:
        self.route, self.origin, self.constants, self.named = route, origin, constants, named
        self.legality, self.fresh = constants.legality, constants.model.fresh
        self._names: dict[Term, str] = {}
        self._lists: dict[Body | None, list[Node]] = {None: []}
        self._merged: dict[Hashable, Sequence[str]] = {}

    @property
    def nodes(self) -> list[Node]:
        return self._lists[None]

    def emit(self, terms: Sequence[Term]) -> None:
        pending = [self.route.resolved(term) for term in reversed(terms)]
        while pending:
            term = pending[-1]
            if self._is_ready(term):
                pending.pop()
                continue
            assert term.call is not None
            form = self.route.choices[term.call]
            assert isinstance(form, Form)
            reads = [*form.inputs, *(result for body in term.call.bodies for result in body.results)]
            resolved = (self.route.resolved(other) for other in reversed(reads) if other is not None)
            if waiting := [other for other in resolved if not self._is_ready(other)]:
                pending += waiting
            else:
                self._names.update(zip(term.call.outputs, self._add(form, term.call.outputs, term.call.home)))

    def copy(self, term: Term, name: str, home: Body | None = None) -> None:
        self._append(self.legality.copy(term), [name], self.fresh(f"{self.origin}/copy"), home)

    def _is_ready(self, term: Term) -> bool:
        return term.name is not None or term.call is None or term in self._names or is_literal(term)

    def _name(self, term: Term, hint: str = "constant") -> str:
        term = term if self._is_ready(term) else self.route.resolved(term)
        if term.name is None and term not in self._names:
            name = f"{self.origin}/{term.label or hint}"
            self._names[term] = self.constants.shared(term, name, hint) if term.constant else self.fresh(name)
        return term.name or self._names[term]

    def _inputs(self, form: Form) -> list[str]:
        schema = schema_of(form.op, form.opset)
        hints = [f"{form.op}_{formal.name}" for formal, _ in paired(schema.inputs, form.inputs)] if schema else []
        hints += ["constant"] * len(form.inputs)
        names = ["" if term is None else self._name(term, hint) for term, hint in zip(form.inputs, hints)]
        return names + [""] * (schema.least_inputs - len(names) if schema else 0)

    def _add(self, form: Form, outputs: Sequence[Term], home: Body | None) -> Sequence[str]:
        key = home, form.op, tuple(self._inputs(form)), attributes.key(form.attributes), len(outputs)
        if key in self._merged and not any(term in self.named for term in outputs) and is_repeatable(form.op):
            return self._merged[key]
        name = self.fresh(f"{self.origin}/{outputs[0].label or form.op.rpartition('::')[2]}")
        names = [self.named.get(t) or (self.fresh(f"{name}.{t.index}") if t.index else name) for t in outputs]
        self._append(form, names, name, home)
        self._merged[key] = names
        return names

    def _append(self, form: Form, outputs: Sequence[str], name: str, home: Body | None) -> None:
        domain, _, op_type = form.op.rpartition("::")
        proto, bodies = onnx.NodeProto(op_type=op_type, domain=domain or None), []
        schema = schema_of(form.op, form.opset)
        defaults = schema.defaults if schema else {}
        spelt_out = {*_ALWAYS_WRITTEN, *self.legality.target.spelt_out(form.op)}
        for key, value in sorted(form.attributes.items()):
            if isinstance(value, Body):
                attribute = proto.attribute.add(name=key, type=onnx.AttributeProto.GRAPH)
                bodies.append(self._body(value, attribute.g, f"{name}/{key}"))
            elif key in spelt_out or key not in defaults or attributes.key(value) != attributes.key(defaults[key]):
                proto.attribute.append(attributes.to_proto(key, value, schema and schema.kinds[key]))
        node = Node(form.op.removeprefix("::"), self._inputs(form), outputs, proto, form.opset, bodies, name)
        self._lists.setdefault(home, []).append(node)
        self.constants.model.ops.add(node.op)

    def _body(self, body: Body, proto: onnx.GraphProto, name: str) -> Graph:
        proto.name = name
        nodes = self._lists.setdefault(body, [])
        unclaimed = {output for node in nodes for output in node.outputs}
        for result in body.results:
            if (output := self._name(result)) not in unclaimed:
                self.copy(self.route.resolved(result), output := self.fresh(f"{name}/output"), body)
            unclaimed.discard(output)
            proto.output.append(types.value_info(output, result.type))
        proto.input.extend(types.value_info(self._name(term, "input"), term.type) for term in body.parameters)
        graph = Graph(proto, self.legality.opset)
        graph.nodes = nodes
        return graph


class Template(NamedTuple):
    """The nodes emitted for one node, to be copied for its equals."""

    origin: Node
    nodes: Sequence[Node]
    route: Route

    def instantiate(self, node: Node, constants: Constants) -> list[Node]:
        fresh, label, cut = constants.model.fresh, node.label, len(self.origin.label)
        names = dict(zip([*self.origin.inputs, *self.origin.outputs], [*node.inputs, *node.outputs]))
        copies = []
        for old in self.nodes:
            old_name = old.name
            name = fresh(label + old_name[cut:])
            for output in old.outputs:
                if output not in names:
                    names[output] = name if output == old_name else fresh(label + output[cut:])
            inputs, outputs = [names.get(n, n) for n in old.inputs], [names[n] for n in old.outputs]
            copies.append(Node(old.op, inputs, outputs, old.proto, old.opset, (), name))
        return copies
