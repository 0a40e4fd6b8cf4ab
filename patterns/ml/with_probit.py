"""The one `post_transform` that is only approximate. The rule of each model does the rest."""

from __future__ import annotations

import math
from typing import Any

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import constant
from onnx_rewrite.patterns.helpers.arithmetic import require_float32
from onnx_rewrite.patterns.ml import linear_models, trees

_MODELS = {
    rule.ops[0]: rule
    for rule in (
        trees.tree_regressor, trees.tree_classifier, trees.tree_ensemble,
        linear_models.linear_regressor, linear_models.linear_classifier, linear_models.svm_classifier,
    )
}  # fmt: skip


def _probit(p: Term) -> Term:
    require_float32("logarithms")
    x = 2 * p - 1
    log = op.Log((1 - x) * (1 + x))
    middle = 2 / (math.pi * 0.147) + 0.5 * log
    size = op.Sqrt(op.Sqrt(middle * middle - log / 0.147) - middle)
    return op.Where(x < 0, -math.sqrt(2), constant(math.sqrt(2), p.dtype)) * size


@decomposes(*_MODELS, error=2e-3)
def model_with_probit(x: Term, *, op_type: str, post_transform: Any = "NONE", **rest: Any) -> Any:
    """√2 · erf⁻¹(2p - 1) of each score p, by Winitzki's formula as in ONNX Runtime. It loses digits near p = ½."""
    require(post_transform in ("PROBIT", 4), "its post_transform is not PROBIT")
    return _MODELS[op_type](x, post_transform=_probit, **rest)
