"""Tells verification what a plan knows: its sites, its target's arithmetic, and what its rules say of themselves."""

from __future__ import annotations

import math
from typing import Any

from onnx_rewrite.ir import attributes, walk
from onnx_rewrite.ir.facts import limits_of
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.ir.types import DType, is_float, is_integer
from onnx_rewrite.passes.lower.dry_run import DryRun
from onnx_rewrite.passes.lower.sites import sites_of
from onnx_rewrite.planning.plan import Plan
from onnx_rewrite.runtime.simulation import Reference
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import VerificationError
from onnx_rewrite.terms.library import Library
from onnx_rewrite.terms.premises import Ranges
from onnx_rewrite.terms.rule import Decomposition
from onnx_rewrite.verification import Inputs, Verification, verify


def verified(planned: DryRun, result: Stored) -> Verification:
    """Raises VerificationError where the result differs."""
    ranges = {name: ends for name, (old, _) in planned.converted_ends.items() if (ends := _range_of(old))}
    verification = verify_plan(planned.original, result, planned.plan, planned.inputs, ranges)
    if verification.status == "differs":
        raise VerificationError(f"the result {verification}", verification)
    return verification


def verify_plan(
    original: Stored, result: Stored, plan: Plan, inputs: Inputs | None, ranges: Ranges | None = None
) -> Verification:
    """`ranges` bound the made-up values of inputs, besides those of the request."""
    request = plan.request
    dtype, bounds = request.target.compute_dtype, dict(request.input_ranges)
    for name, (low, high) in (ranges or {}).items():
        stated = bounds.get(name, (low, high))
        bounds[name] = max(low, stated[0]), min(high, stated[1])
    return verify(
        original,
        result,
        inputs=inputs,
        input_ranges=bounds,
        sites=list(sites_of(plan, original.proto)),
        compute_dtype=dtype if dtype is not None and is_float(dtype) else None,
        is_converted=request.target.only_float16,
        references=references_of(original, request.library),
        progress=request.progress,
    )


def _range_of(dtype: DType) -> tuple[float, float] | None:
    """The values of an input that stands in for one of this dtype. Nobody feeds the ends of a wide dtype."""
    if is_integer(dtype) and dtype.itemsize <= 2:
        return limits_of(dtype)
    return (0.0, math.inf) if dtype.kind == "u" else None


def references_of(model: Stored, library: Library) -> dict[str, Reference]:
    """For each non-standard op of the model, the first reference that a rule for it gives."""
    ops = {op for op in map(walk.op_of, walk.nodes(model.proto)) if not schema_of(op)}
    rules = {op: next((rule for rule in library.decompositions(op) if rule.reference), None) for op in ops}
    return {op: _reference_of(rule) for op, rule in rules.items() if rule is not None}


def _reference_of(rule: Decomposition) -> Reference:
    def call(node: Node, inputs: list[Any]) -> Any:
        from onnx_rewrite.rulecheck.calling import defaults_of, with_accepted

        assert rule.reference is not None
        given = {attribute.name: attributes.from_proto(attribute) for attribute in node.proto.attribute}
        return with_accepted(rule.reference, inputs, defaults_of(rule) | given)

    return call
