"""The `fuse` pass: several nodes as one, where the target takes it and the parts have no other reader."""

from __future__ import annotations

from onnx_rewrite.patterns.optimization import absorption, fusions
from onnx_rewrite.planning.covering import Fusing
from onnx_rewrite.planning.sweep import RewriteContext
from onnx_rewrite.terms.loading import rewrites_in


def fuse(context: RewriteContext) -> None:
    Fusing(context, [*rewrites_in(fusions), *rewrites_in(absorption)]).run_if_possible()
