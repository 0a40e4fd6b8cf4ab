"""The examples for a `decomposes` rule: single nodes of each of its ops."""

from __future__ import annotations

from typing import Any

from onnx import numpy_helper

from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.ir.traits import REDUCTIONS
from onnx_rewrite.ir.walk import copied
from onnx_rewrite.planning.single import apply_rule
from onnx_rewrite.rulecheck import custom
from onnx_rewrite.rulecheck.calling import defaults_of, holds, keywords_of
from onnx_rewrite.rulecheck.generators import Example, has_generator
from onnx_rewrite.rulecheck.generators.draft import NodeConstraints
from onnx_rewrite.rulecheck.generators.example import SUBJECT, assemble
from onnx_rewrite.rulecheck.generators.registry import drafter, generated
from onnx_rewrite.rulecheck.generators.signature import signatures
from onnx_rewrite.rulecheck.generators.tape import Tape
from onnx_rewrite.rulecheck.oracle.originals import Reference
from onnx_rewrite.rulecheck.oracle.traits import ELEMENTWISE
from onnx_rewrite.rulecheck.producers import with_producer
from onnx_rewrite.rulecheck.trial import ExampleSource, NoExample
from onnx_rewrite.terms.rule import OP_TYPE, Decomposition
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Term


def node_sources(rule: Decomposition) -> list[ExampleSource]:
    ops = [name for op in rule.ops for name in generated(op) or [op.replace("*::", "custom::")]]
    return [_NodeExamples(rule, op) for op in dict.fromkeys(ops)]


class _NodeExamples(ExampleSource):
    tape_length = 98

    def __init__(self, rule: Decomposition, op: str) -> None:
        self.name, self._rule = op, rule
        self._is_guessed = not has_generator(op)
        constraints = NodeConstraints(vary=self._varied(), long=op in ELEMENTWISE or op in REDUCTIONS)
        self._draft = drafter(op, constraints, fallback=lambda node: custom.guess(rule, node))

    def _varied(self) -> set[str] | None:
        """The attributes to draw: those that the rule names, and those of old opsets. It declines any other."""
        if any(parameter.kind == parameter.VAR_KEYWORD for parameter in self._rule.signature.parameters.values()):
            return None
        schema = schema_of(self.name)
        ever = {name for version in signatures(self.name, "") for name in version.schema.kinds}
        return ever.difference(schema.kinds if schema else ()) | {p.name for p in keywords_of(self._rule)}

    def draw(self, tape: bytes) -> Example:
        if self._draft is None:
            raise NoExample(f"no generator draws {self.name}")
        example = assemble(self._draft(tape[:-2]), self.name.rpartition("::")[0])
        if schema_of(self.name) and not self._rule.domain:  # A reference or a domain is given the model's inputs.
            return with_producer(Tape(tape[-2:]), example)
        return custom.declare_outputs(self._rule, example) if self._is_guessed else example

    def stands_for(self, op: str) -> bool:
        name = op.rpartition("::")[2]
        return op == self.name or (f"*::{name}" in self._rule.ops and self.name.endswith(f"::{name}"))

    def adopted(self, piece: Example) -> Example:
        piece.model.graph.node[-1].name = SUBJECT
        return custom.declare_outputs(self._rule, piece) if self._is_guessed else piece

    def is_valid(self, example: Example) -> bool:
        return example.model.graph.output[0].HasField("type")

    def reference(self, example: Example) -> Reference | None:
        return None if schema_of(self.name) else custom.reference_for(self._rule, example)

    def inside(self, example: Example) -> Any:
        inputs, given = self._as_read(example)
        mask = holds(self._rule, inputs, defaults_of(self._rule) | given | self._op_type())
        return mask if self.name in ELEMENTWISE else mask.all()

    def _op_type(self) -> dict[str, str]:
        return {OP_TYPE: self.name} if OP_TYPE in self._rule.signature.parameters else {}

    def _as_read(self, example: Example) -> tuple[list[Any], dict[str, Any]]:
        """The node's inputs, as arrays, and its attributes, in the form of the opset that rules are written against."""
        seen: list[tuple[list[Any], dict[str, Any]]] = []

        def observer(*inputs: Term | None, **given: Any) -> None:
            if all(term is None or term.value is not None for term in inputs):
                seen.append(([None if term is None else term.value for term in inputs], given))
            raise NotApplicable("its inputs cannot be computed for its domain")

        model = copied(example.model)
        del model.graph.input[:]
        model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in example.feeds.items())
        try:
            apply_rule(Decomposition(observer, ops=self._rule.ops), model)
        except NotApplicable:
            if not seen:
                raise
        return seen[0]
