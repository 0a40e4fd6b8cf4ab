"""The `fuse` pass: several nodes as one, where the target takes it and the parts have no other reader."""

from __future__ import annotations

from onnx_rewrite.patterns.optimization import absorption, fusions, siblings, transformers
from onnx_rewrite.planning.covering import Fusing
from onnx_rewrite.planning.sweep import RewriteContext
from onnx_rewrite.terms.loading import rewrites_in


def fuse(context: RewriteContext) -> None:
    rules = [rule for module in (fusions, absorption, transformers, siblings) for rule in rewrites_in(module)]
    Fusing(context, rules).run_if_possible()
