"""One rule on one example."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from onnx import ModelProto

from onnx_rewrite.ir.walk import nodes, op_of
from onnx_rewrite.planning.single import apply_rule
from onnx_rewrite.rulecheck.generators import Example
from onnx_rewrite.rulecheck.oracle import float16, judge
from onnx_rewrite.rulecheck.oracle.originals import Reference
from onnx_rewrite.support.clock import TimeLimit
from onnx_rewrite.support.errors import RuleError
from onnx_rewrite.support.text import printable
from onnx_rewrite.terms.rule import Decomposition, Rewrite, Rule
from onnx_rewrite.terms.signals import NotApplicable, require

#: The processor seconds after which a rule that is still building its formula raises OutOfTime.
RULE_SECONDS = 10


class NoExample(Exception):
    """This tape makes no valid example."""


class ExampleSource(ABC):
    """Draws the examples that a rule is tested on: nodes of one of its ops, or instances of its pattern."""

    name: str
    tape_length: int

    @abstractmethod
    def draw(self, tape: bytes) -> Example:
        """Raises NoExample."""

    @abstractmethod
    def is_valid(self, example: Example) -> bool:
        """Whether the example is surely one that a model may have. Asked before it is called a counterexample."""

    @abstractmethod
    def inside(self, example: Example) -> Any:
        """Where in the example's outputs the rule's domain holds, as a NumPy bool or mask."""

    def reference(self, example: Example) -> Reference | None:
        return None

    def alternatives(self, tape: bytes | None = None) -> set[str]:
        """The alternatives of a pattern that the tape takes, or else all of them, in words."""
        return set()

    def stands_for(self, op: str) -> bool:
        """Whether a match in a user's model that ends in this op counts among its examples."""
        return True

    def adopted(self, piece: Example) -> Example:
        """Such a match as one of its examples. Raises NoExample."""
        return piece


@dataclass(frozen=True, eq=False)
class RuleTrial:
    outcome: Literal["agrees", "differs", "not applicable", "no oracle"]
    reason: str = ""
    example: Example | None = None
    rewritten: ModelProto | None = None
    #: Whether the rule was applied, and its result run, as on a target that computes in float16.
    in_float16: bool = False

    @property
    def work(self) -> int:
        """Roughly what the trial cost, in nodes."""
        models = filter(None, [self.example.model if self.example else None, self.rewritten])
        return 2 + sum(1 for model in models for _ in nodes(model))

    @property
    def path(self) -> Hashable:
        """Stands for the way that the example took through the rule: the ops of its result, or why there is none."""
        if self.rewritten is None:
            return re.sub(r"[\d.]+", "", self.reason)
        return self.outcome, frozenset(node.op_type for node in nodes(self.rewritten))


class TrialRunner:
    """Tries a rule on tapes. Many tapes give one example, above all while a failure is shrunk; it is judged once."""

    def __init__(self, rule: Rule, source: ExampleSource, limit: TimeLimit, float16_too: bool = False) -> None:
        self._rule, self._source, self._limit, self._float16_too = rule, source, limit, float16_too
        self._known: dict[tuple[Any, ...], RuleTrial] = {}

    def __call__(self, tape: bytes) -> RuleTrial:
        try:
            example = self._source.draw(tape)
        except NoExample as error:
            return RuleTrial("not applicable", str(error))
        key = example.model.SerializeToString(), *((x.shape, x.tobytes()) for x in example.feeds.values())
        if key not in self._known:
            self._known[key] = self.on(example)
        return self._known[key]

    def fails(self, tape: bytes) -> bool:
        return self(tape).outcome == "differs"

    def on(self, example: Example) -> RuleTrial:
        trial = self._applied(example)
        trial = self._judged(trial) if trial.rewritten else trial
        if self._float16_too and trial.outcome != "differs":
            trial = self._also_in_float16(example, trial)
        if trial.outcome == "differs" and not self._source.is_valid(example):
            return replace(trial, outcome="not applicable")
        return trial

    def _also_in_float16(self, example: Example, plain: RuleTrial) -> RuleTrial:
        """The trial on a target that computes in float16, where that says more than the plain one.

        Some ops and masks exist only in float32, so a formula that is for such a target is tried on those examples too.
        """
        if not ((fits := float16.fits_float16(example)) or float16.has_float16_values(example)):
            return plain
        trial = self._applied(example, in_float16=True)
        if trial.rewritten and not (
            float16.is_same_arithmetic(plain.rewritten, trial.rewritten) if fits else plain.rewritten == trial.rewritten
        ):
            trial = self._judged(trial)
        return trial if trial.outcome == "differs" or (trial.outcome == "agrees" and not plain.rewritten) else plain

    def _applied(self, example: Example, in_float16: bool = False) -> RuleTrial:
        """The trial so far: with the rewritten model, or with the reason why there is none."""
        given, dtype = (float16.declared_in_float32(example), float16.FLOAT16) if in_float16 else (example, None)
        trial = RuleTrial("no oracle", "", example, in_float16=in_float16)
        try:
            with self._limit(RULE_SECONDS):
                rewritten = _spelt_out(apply_rule(self._rule, given.model, given.feeds, dtype), self._rule)
            inside = self._inside(example)
            require(not inside.size or inside.any(), "the inputs are outside its domain")
        except NotApplicable as refusal:
            return replace(trial, outcome="not applicable", reason=str(refusal))
        except RuleError as error:
            return replace(trial, outcome="differs", reason=str(error))
        except Exception as error:
            reason = f"applying the rule raised {type(error).__name__}: {printable(error)}"
            return replace(trial, outcome="differs", reason=reason)
        return replace(trial, rewritten=rewritten)

    def _inside(self, example: Example) -> Any:
        return self._source.inside(example) if self._rule.domain and self._rule.domain.holds else np.True_

    def _judged(self, trial: RuleTrial) -> RuleTrial:
        assert trial.example is not None and trial.rewritten is not None
        example = trial.example
        verdict = judge(
            example.model,
            trial.rewritten,
            example.feeds,
            error_bound=self._rule.error,
            reference=self._source.reference(example),
            in_domain=lambda _: self._inside(example),
            in_float16=trial.in_float16,
        )
        return replace(trial, outcome=verdict.outcome, reason=verdict.message)


def _spelt_out(model: ModelProto, rule: Rule) -> ModelProto:
    """For a fusion into a plugin: the model with that op as its formula, if the rule's module has a rule for it."""
    if isinstance(rule, Rewrite) and not rule.is_built_in:
        foreign = {op for op in map(op_of, nodes(model)) if "::" in op}
        for other in inspect.unwrap(rule.function).__globals__.values():
            if isinstance(other, Decomposition) and not other.same_op and not foreign.isdisjoint(other.ops):
                with suppress(NotApplicable):
                    model = apply_rule(other, model)
    return model
