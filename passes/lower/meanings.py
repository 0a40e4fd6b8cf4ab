"""What a non-standard op means, so that a model with it can be verified."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import onnx

from onnx_rewrite.ir import attributes, walk
from onnx_rewrite.ir.extract import extract
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.schemas import PINNED_OPSET, schema_of
from onnx_rewrite.planning.single import apply_rule
from onnx_rewrite.runtime.simulation import Reference, Simulator
from onnx_rewrite.storage import Stored, load
from onnx_rewrite.terms.library import Library
from onnx_rewrite.terms.rule import Decomposition
from onnx_rewrite.terms.signals import NotApplicable


def references_of(models: Iterable[Stored], library: Library) -> dict[str, Reference]:
    """For each non-standard op of the models: the first `reference` of its rules, or else the user's formula."""
    ops = {walk.op_of(node) for model in models for node in walk.nodes(model.proto)}
    references: dict[str, Reference] = {}
    for op in (op for op in ops if not schema_of(op)):
        rules = library.decompositions(op)
        if rule := next((rule for rule in rules if rule.reference), None):
            references[op] = functools.partial(_by_reference, rule)
        elif has_only_a_formula(op, library):
            references[op] = functools.partial(_by_formula, library)
    return references


def has_only_a_formula(op: str, library: Library) -> bool:
    rules = [] if schema_of(op) else library.decompositions(op)
    return bool(rules) and not any(rule.reference or rule.is_built_in for rule in rules) and bool(_formulas(rules))


def _formulas(rules: Iterable[Decomposition]) -> list[Decomposition]:
    return [rule for rule in rules if not (rule.refusal or rule.same_op)]


def _by_reference(rule: Decomposition, node: Node, inputs: list[Any]) -> Any:
    from onnx_rewrite.rulecheck.calling import defaults_of, with_accepted

    assert rule.reference is not None
    given = {attribute.name: attributes.from_proto(attribute) for attribute in node.proto.attribute}
    return with_accepted(rule.reference, inputs, defaults_of(rule) | given)


def _by_formula(library: Library, node: Node, inputs: list[Any]) -> Any:
    """All inputs are given as constants, since the rule may need the value of any."""
    weights = {name: onnx.numpy_helper.from_array(value, name) for name, value in zip(node.inputs, inputs) if name}
    like = onnx.ModelProto(opset_import=[onnx.helper.make_opsetid(node.proto.domain, 1)])
    model = extract(like, [node], [], filter(None, node.outputs), weights.values(), min(node.opset, PINNED_OPSET))
    for rule in _formulas(library.decompositions(node.op)):
        try:
            formula = load(apply_rule(rule, model))
        except NotApplicable as reason:
            refusal = reason
        else:
            results = iter(Simulator(references_of([formula], library)).runners(formula).run({}))
            return [next(results) if name else 0 for name in node.outputs]
    raise refusal
