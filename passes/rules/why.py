"""`why`: asks a pattern why it does not fire."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx_rewrite.ir.model import Model
from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.options import Targets, request_for
from onnx_rewrite.planning.explaining import explained
from onnx_rewrite.planning.plan import begin
from onnx_rewrite.planning.search import Planner
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.terms.rule import Rewrite, Rule


def why(
    rule: Rule,
    model: Any,
    target: Targets = None,
    deny: str | Iterable[str] = (),
    opset: int | None = None,
    at: str | None = None,
) -> str:
    """Where a `rewrites` rule fires in the model, and its nearest misses: the node, and what stopped the rule there.

    `at` names a node that the pattern should cover, and leaves out the rest of the model.
    """
    if not isinstance(rule, Rewrite):
        raise UsageError(f"{getattr(rule, 'name', rule)} has no pattern; only a @rewrites rule can miss")
    edited = Model(stored := load(model))
    request = request_for(stored.proto, target, deny, opset)
    planner = Planner(request.library, request.target, request.opset or edited.opset)
    return explained(begin(edited, request, planner), rule, at)
