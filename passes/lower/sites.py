"""Each edit as two small models, for verification to check by itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

import onnx

from onnx_rewrite.ir import types
from onnx_rewrite.ir.extract import extract
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.index import Index
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.ir.traits import CONSTANT, IDENTITY
from onnx_rewrite.passes.lower.domains import domain_of
from onnx_rewrite.planning.plan import Plan
from onnx_rewrite.planning.sweep import Edit
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.term import Term
from onnx_rewrite.verification import Site

#: A site takes in at most this many nodes that earlier edits made.
_MOST_CONTEXT = 64


def sites_of(plan: Plan, original: onnx.ModelProto) -> Iterator[Site]:
    """A site for every edit that computes something. One that cannot be run by itself says so, and is counted."""
    graph = original.graph
    tappable = {*(name for node in graph.node for name in node.output), *(value.name for value in graph.input)}
    #: For each value that the original lacks, the last edit that computed it.
    makers: dict[str, Edit] = {}
    for edit in plan.edits:
        node = edit.before[-1]
        if edit.form is not None and node.op != CONSTANT and _outputs(edit):
            yield _site(edit, makers, tappable, original, plan.opset)
        kept = set(edit.outputs) - makers.keys()
        makers.update((name, edit) for new in edit.after for name in new.outputs if name and name not in kept)


def _site(edit: Edit, makers: dict[str, Edit], tappable: set[str], original: onnx.ModelProto, opset: int) -> Site:
    node, is_pattern = edit.before[-1], any(isinstance(rule, Rewrite) for rule in edit.rules)
    before, terms = _with_context(edit, makers if is_pattern else {})
    if (old_opset := _common_opset(before)) is None:
        before, terms = _with_context(edit, {})
        old_opset = _common_opset(before)
    aliased = [term.name for term in edit.others.values() if term.name]
    staying = [each for each in before if each not in edit.replaced]
    after = _upstream([*staying, *edit.after], [*_outputs(edit), *aliased])
    inputs = {name: terms[name] for name in (*_free(before), *_free(after, aliased))}
    computed = {name: term for name, term in inputs.items() if not term.constant}
    is_tappable = not edit.place.path and tappable.issuperset(computed)
    # Made-up inputs would contradict the sizes or the sequence that the route relied on, or an earlier value it reads.
    operands = set(_free(_upstream(before, edit.outputs)))
    is_independent = computed.keys() <= operands and all(
        t.sizes is None and not t.type.containers for t in computed.values()
    )
    lacks_context = is_pattern and not edit.is_cleanup and not makers.keys().isdisjoint(computed)
    domain, holds = domain_of(edit, computed)

    def model(nodes: Sequence[Node], others: dict[str, Term], version: int) -> onnx.ModelProto:
        return _model(original, nodes, others, inputs, _outputs(edit), version)

    return Site(
        node.label,
        node.op,
        tuple(rule.name for rule in edit.rules),
        lambda: (model(before, {}, old_opset or opset), model(after, edit.others, opset)),
        in_main_graph=is_tappable and old_opset is not None,
        form=edit.form,
        error_bound=sum(rule.error for rule in edit.rules),
        takes_any_inputs=is_independent and not lacks_context and old_opset is not None,
        facts=lambda: {name: term.facts for name, term in computed.items()},
        domain=domain,
        holds=holds,
        own_rule=next((rule.name for rule in edit.rules if not rule.is_built_in), ""),
    )


def _with_context(edit: Edit, makers: dict[str, Edit]) -> tuple[list[Node], dict[str, Term]]:
    """The nodes that the edit replaced, behind those that compute their inputs; and the terms for what these read.

    A pattern may rely on where its inputs come from, as when it takes them for whole numbers. If an earlier edit made
    them, the original model does not have them to tap, so that edit's nodes are taken into the site. They are taken in
    whole or not at all, since only the values between edits have a known type.
    """
    aliased = [term.name for term in edit.others.values() if term.name]
    producers = {name: node for node in edit.before for name in node.outputs if name}
    pending = [(name, edit) for name in (*_free(edit.before), *_free(edit.after, aliased))]
    terms: dict[str, Term] = {}
    room = _MOST_CONTEXT
    for name, reader in pending:
        if name in producers or name in terms:
            continue
        maker = makers.get(name)
        if maker and len(maker.after) <= room and (nodes := _upstream(maker.after, [name])):
            room -= len(nodes)
            producers = {output: node for node in nodes for output in node.outputs if output} | producers
            pending += [(read, maker) for read in _free(nodes)]
        else:
            terms[name] = reader.place.scope[name]
    root = edit.before[-1]
    others = (node for node in producers.values() if node is not root)
    needs = {node: [producers[name] for name in node.reads() if name in producers] for node in others}
    return [*TopologicalSorter(needs).static_order(), root], terms


def _common_opset(nodes: Sequence[Node]) -> int | None:
    """An opset in which all the nodes mean what they do in their own."""
    for opset in dict.fromkeys(node.opset for node in reversed(nodes)):
        if all(schema_of(node.op, node.opset) is schema_of(node.op, opset) for node in nodes):
            return opset
    return None


def _outputs(edit: Edit) -> list[str]:
    made = {*edit.others, *(name for node in edit.after for name in node.outputs)}
    return [name for name in edit.outputs if name and name in made]


def _upstream(nodes: Sequence[Node], names: Sequence[str]) -> list[Node]:
    return [nodes[position] for position in Index(nodes).upstream(names)]


def _free(nodes: Sequence[Node], results: Sequence[str] = ()) -> list[str]:
    return Index(nodes).free(range(len(nodes)), results)


def _model(
    like: onnx.ModelProto,
    nodes: Sequence[Node],
    others: dict[str, Term],
    inputs: dict[str, Term],
    outputs: Sequence[str],
    opset: int,
) -> onnx.ModelProto:
    """`others` are outputs that equal a constant or a named value."""
    sources = {name: term.name or f"{name}/value" for name, term in others.items()}
    copies = (onnx.helper.make_node(IDENTITY, [source], [name]) for name, source in sources.items())
    nodes = [*nodes, *(Node.of(copy, opset) for copy in copies)]
    known = {sources[name]: term for name, term in others.items() if term.name is None} | inputs
    weights = [onnx.numpy_helper.from_array(known[name].value, name) for name in _free(nodes) if known[name].constant]
    declared = [types.value_info(name, term.type, repr) for name, term in inputs.items() if not term.constant]
    return extract(like, nodes, declared, outputs, weights, opset)
