"""Which rewrites `--fix` may apply unasked. It overwrites the user's only copy, so they must lose nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from onnx_rewrite.passes.changes import dequantized_op
from onnx_rewrite.support.text import printable
from onnx_rewrite.terms.premises import OBSERVED

if TYPE_CHECKING:
    from onnx_rewrite.planning.sweep import Edit


def unsafe_ops(edits: Iterable[Edit], kept: Collection[str] = ()) -> dict[str, str]:
    """The ops of the nodes whose rewrite is unsafe, each with the reason. No rewrite may add one of `kept`."""
    found: dict[str, str] = {}
    for edit in edits:
        if reason := _loss(edit, kept):
            for node in edit.before:
                found.setdefault(node.op, f"rewriting {printable(edit.before[-1].op)} {reason}")
    return found


def _loss(edit: Edit, kept: Collection[str]) -> str:
    for rule, premises in edit.rules.items():
        if rule.error:
            return f"by {rule.name} is an approximation"
        if rule.domain is not None:
            return f"by {rule.name} is right only where {rule.domain.text}"
        if OBSERVED in premises:  # the documented defaults and a stated range hold for all inputs; samples do not
            return f"by {rule.name} is right only if {OBSERVED}"
    if dequantized_op(edit):
        return "loses its quantisation"
    added = {node.op for node in edit.after} - {node.op for node in edit.before}
    return next((f"needs {printable(op)}, whose own fix is unsafe" for op in sorted(added) if op in kept), "")
