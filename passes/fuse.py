"""The `fuse` pass: several nodes as one, where the target takes it and the parts have no other reader."""

from __future__ import annotations

from onnx_rewrite.dsl.loading import rewrites_in
from onnx_rewrite.patterns import absorption, fusions
from onnx_rewrite.planning.rewriting import apply_rewrites
from onnx_rewrite.planning.sweep import Work


def fuse(work: Work) -> None:
    apply_rewrites(work, [*rewrites_in(fusions), *rewrites_in(absorption)], exclusive=True)
