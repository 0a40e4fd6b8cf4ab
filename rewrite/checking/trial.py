"""One rule on one example."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from onnx import ModelProto

from onnx_rewrite.dsl.rule import Rule
from onnx_rewrite.dsl.signals import StepAside
from onnx_rewrite.errors import RuleError
from onnx_rewrite.generators import Example
from onnx_rewrite.oracle import Verdict, judge
from onnx_rewrite.oracle.originals import Reference
from onnx_rewrite.planning.single import apply_rule
from onnx_rewrite.text import printable


class Undrawable(Exception):
    """This tape makes no valid example."""


@dataclass(frozen=True)
class Subject:
    """What a rule is tested on: one of its ops, or its left side."""

    name: str
    draw: Callable[[bytes], Example]
    tape_length: int
    #: Where in an example's outputs the rule's domain holds: a bool or a mask.
    inside: Callable[[Example], Any] = lambda example: True
    reference: Callable[[Example], Reference | None] = lambda example: None


@dataclass(frozen=True)
class Trial:
    outcome: Literal["agrees", "differs", "aside", "no oracle"]
    reason: str = ""
    example: Example | None = None
    rewritten: ModelProto | None = None
    verdict: Verdict | None = None


def attempt(rule: Rule, subject: Subject, tape: bytes) -> Trial:
    try:
        example = subject.draw(tape)
    except Undrawable as error:
        return Trial("aside", str(error))
    return try_on(rule, subject, example)


def try_on(rule: Rule, subject: Subject, example: Example) -> Trial:
    try:
        rewritten = apply_rule(rule, example.model)
        inside = subject.inside(example)
    except StepAside as reason:
        return Trial("aside", str(reason), example)
    except RuleError as error:
        return Trial("differs", str(error), example)
    except Exception as error:
        return Trial("differs", f"applying the rule raised {type(error).__name__}: {printable(error)}", example)
    verdict = judge(
        example.model,
        rewritten,
        example.feeds,
        error_bound=rule.error,
        reference=subject.reference(example),
        in_domain=lambda feeds: inside,
    )
    return Trial(verdict.outcome, verdict.message, example, rewritten, verdict)
