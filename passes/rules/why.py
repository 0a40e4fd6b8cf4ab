"""`why`: asks a pattern why it does not fire."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.options import Targets, request_for
from onnx_rewrite.planning.single import nearest_miss
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.terms.rule import Rewrite, Rule


def why(
    rule: Rule, model: Any, target: Targets = None, deny: str | Iterable[str] = (), opset: int | None = None
) -> str:
    """Where a `rewrites` rule fires in the model, and the nearest miss: the node, and what stopped the rule there."""
    if not isinstance(rule, Rewrite):
        raise UsageError(f"{getattr(rule, 'name', rule)} has no pattern; only a @rewrites rule can miss")
    stored = load(model)
    return nearest_miss(rule, stored, request_for(stored.proto, target, deny, opset))
