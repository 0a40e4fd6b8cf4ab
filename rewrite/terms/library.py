"""The rules that one run may use, indexed by op."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.support.errors import RuleError
from onnx_rewrite.terms.rule import Decomposition, Results, Rewrite, Rule
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Call


class Library:
    """Rules keep the order in which they are given."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = list(rules)
        self.rewrites = [rule for rule in self.rules if isinstance(rule, Rewrite)]
        self.local_functions = [rule for rule in self.rules if isinstance(rule, Decomposition) and rule.local_function]
        self._by_op: dict[str, list[tuple[int, Decomposition]]] = {}
        for position, rule in enumerate(self.rules):
            if isinstance(rule, Decomposition):
                for op in rule.ops:
                    self._by_op.setdefault(op.replace("ai.onnx::", "::"), []).append((position, rule))

    @property
    def ops(self) -> Iterable[str]:
        return self._by_op

    def formula_of(self, call: Call) -> Results:
        """What the first rule that applies makes of a non-standard op's outputs."""
        for rule in self.decompositions(call.op):
            with suppress(NotApplicable, RuleError):
                return rule.apply(call)
        return ()

    def decompositions(self, op: str) -> list[Decomposition]:
        """`*::Op` is for a non-standard op in any domain, and `::Op` for one in the default domain."""
        keys = [op] if schema_of(op) else [op if "::" in op else f"::{op}", f"*::{op.rpartition('::')[2]}"]
        return [rule for _, rule in sorted((e for key in keys for e in self._by_op.get(key, ())), key=lambda e: e[0])]
