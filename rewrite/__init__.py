"""Rewrite the ONNX operators that a target refuses into ones that it accepts, and check the result.

The names below are the public interface; so are the modules `dsl` and `strategies`, and every other one is private.
Each name is imported when it is first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onnx_rewrite.support.errors import Error, LoweringError, ModelError, RuleError, UsageError, VerificationError

if TYPE_CHECKING:
    from onnx_rewrite.passes.bisect import bisect
    from onnx_rewrite.passes.lint import lint
    from onnx_rewrite.passes.lower import Result, lower
    from onnx_rewrite.passes.probe import probe
    from onnx_rewrite.passes.repro import repro
    from onnx_rewrite.passes.rules.check import check_rule
    from onnx_rewrite.passes.rules.why import why
    from onnx_rewrite.passes.split import split
    from onnx_rewrite.passes.verify import verify
    from onnx_rewrite.targets import Target
    from onnx_rewrite.terms.builder import one_of, op
    from onnx_rewrite.terms.precision import widened
    from onnx_rewrite.terms.rule import Domain, Rule, decomposes, refuses, rewrites
    from onnx_rewrite.terms.signals import require
    from onnx_rewrite.terms.term import Term

__version__ = "0.1.0"

_HOMES = {
    "Domain": "terms.rule",
    "Result": "passes.lower",
    "Rule": "terms.rule",
    "Target": "targets",
    "Term": "terms.term",
    "bisect": "passes.bisect",
    "check_rule": "passes.rules.check",
    "decomposes": "terms.rule",
    "lint": "passes.lint",
    "lower": "passes.lower",
    "one_of": "terms.builder",
    "op": "terms.builder",
    "probe": "passes.probe",
    "refuses": "terms.rule",
    "repro": "passes.repro",
    "require": "terms.signals",
    "rewrites": "terms.rule",
    "split": "passes.split",
    "verify": "passes.verify",
    "why": "passes.rules.why",
    "widened": "terms.precision",
}
__all__ = [
    "Domain",
    "Error",
    "LoweringError",
    "ModelError",
    "Result",
    "Rule",
    "RuleError",
    "Target",
    "Term",
    "UsageError",
    "VerificationError",
    "bisect",
    "check_rule",
    "decomposes",
    "lint",
    "lower",
    "one_of",
    "op",
    "probe",
    "refuses",
    "repro",
    "require",
    "rewrites",
    "split",
    "verify",
    "why",
    "widened",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
