"""Tests a rule on examples that are drawn from its op or its pattern, and tries to prove it.

An `ExampleSource` turns a tape of bytes into an example, and a `RuleTrial` is the rule's outcome on one example. Tapes
come from a seeded generator (`search`) or from Hypothesis (`deep`), until enough examples have been judged or one is a
counterexample, which is then shrunk. `matches` adds the examples that a user's model holds.
"""

from onnx_rewrite.rulecheck.checker import check
from onnx_rewrite.rulecheck.result import CheckResult

__all__ = ["CheckResult", "check"]
