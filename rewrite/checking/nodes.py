"""The subjects of a `decomposes` rule: single nodes of each of its ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from onnx import numpy_helper

from onnx_rewrite.backends.protos import copied
from onnx_rewrite.checking.domains import holds, with_accepted
from onnx_rewrite.checking.trial import Subject
from onnx_rewrite.dsl.rule import OUTPUTS, Decomposition
from onnx_rewrite.dsl.signals import StepAside
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.generators import Draft, Example
from onnx_rewrite.generators.draft import Wishes
from onnx_rewrite.generators.example import SUBJECT, assemble
from onnx_rewrite.generators.registry import drafter, generated
from onnx_rewrite.generators.signature import signatures
from onnx_rewrite.ir import attributes
from onnx_rewrite.opsets.schemas import schema_of
from onnx_rewrite.oracle.originals import Reference
from onnx_rewrite.oracle.traits import ELEMENTWISE
from onnx_rewrite.planning.single import apply_rule

_Parameter = inspect.Parameter
_TAPE_LENGTH = 128


def node_subjects(rule: Decomposition) -> list[Subject]:
    ops = [name for op in rule.ops for name in generated(op) or [op.replace("*::", "custom::")]]
    return [_subject(rule, op) for op in dict.fromkeys(ops)]


def _subject(rule: Decomposition, op: str) -> Subject:
    draft = drafter(op, Wishes(vary=_varied(rule, op)), fallback=lambda node: _guess(rule, node))
    assert draft is not None
    return Subject(
        op,
        lambda tape: assemble(draft(tape), op.rpartition("::")[0]),
        _TAPE_LENGTH,
        lambda example: _inside(rule, op, example),
        lambda example: _reference(rule, op, example),
    )


def _keywords(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY and p.name != OUTPUTS}


def _varied(rule: Decomposition, op: str) -> set[str] | None:
    """The attributes to draw: a rule steps aside for any that it does not name, save those of old opsets."""
    if any(parameter.kind == _Parameter.VAR_KEYWORD for parameter in rule.signature.parameters.values()):
        return None
    schema = schema_of(op)
    old = {name for version in signatures(op, "") for name in version.attributes} - set(schema.kinds if schema else ())
    return {*_keywords(rule.function), *old}


def _guess(rule: Decomposition, node: Draft) -> None:
    """A node of an op that has no generator, from the rule's signature."""
    parameters = rule.signature.parameters.values()
    inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    shape = node.shape(min_rank=1, empty=False)
    for index, parameter in enumerate(inputs):
        if parameter.default is None and node.chance(0.3):
            node.connect("")
        else:
            node.tensor(node.pick(shape, shape[-1:]) if index else shape)
    for name, default in _keywords(rule.function).items():
        if default not in (None, _Parameter.empty):
            node.attribute(name, default)


def _defaults(rule: Decomposition) -> dict[str, Any]:
    return {name: default for name, default in _keywords(rule.function).items() if default is not _Parameter.empty}


def _inside(rule: Decomposition, op: str, example: Example) -> Any:
    if rule.domain is None or rule.domain.holds is None:
        return True
    inputs, given = _as_read(rule, example)
    mask = holds(rule, inputs, _defaults(rule) | given)
    return mask if op in ELEMENTWISE else mask.all()


def _as_read(rule: Decomposition, example: Example) -> tuple[list[Any], dict[str, Any]]:
    """The node's inputs, as arrays, and its attributes, in the form of the opset that rules are written against."""
    seen: list[tuple[list[Any], dict[str, Any]]] = []

    def observer(*inputs: Term | None, **given: Any) -> None:
        seen.append(([None if term is None else term.value for term in inputs], given))
        raise StepAside("it only looks")

    model = copied(example.model)
    del model.graph.input[:]
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in example.feeds.items())
    try:
        apply_rule(Decomposition(observer, ops=rule.ops), model)
    except StepAside:
        if not seen:
            raise
    return seen[0]


def _reference(rule: Decomposition, op: str, example: Example) -> Reference | None:
    if (function := rule.reference) is None or schema_of(op):
        return None
    node = next(node for node in example.model.graph.node if node.name == SUBJECT)
    given = _defaults(rule) | {attribute.name: attributes.from_proto(attribute) for attribute in node.attribute}
    return lambda values: with_accepted(function, [values.get(name) for name in node.input], given)
