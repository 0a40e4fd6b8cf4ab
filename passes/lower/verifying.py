"""Tells verification what a plan knows: its sites, its target's arithmetic, and what its rules say of themselves."""

from __future__ import annotations

import math
from dataclasses import replace

from onnx_rewrite.ir.facts import limits_of
from onnx_rewrite.ir.types import DType, is_float, is_integer
from onnx_rewrite.passes.lower.dry_run import DryRun
from onnx_rewrite.passes.lower.meanings import has_only_a_formula, references_of
from onnx_rewrite.passes.lower.sites import sites_of
from onnx_rewrite.planning.plan import Plan
from onnx_rewrite.runtime.run import Runners
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import VerificationError
from onnx_rewrite.support.text import listed
from onnx_rewrite.terms.premises import Ranges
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
    verification = verify(
        original,
        result,
        inputs=inputs,
        input_ranges=bounds,
        sites=list(sites_of(plan, original.proto)),
        compute_dtype=dtype if dtype is not None and is_float(dtype) else None,
        is_converted=request.target.only_float16,
        references=references_of([original, result], request.library),
        progress=request.progress,
    )
    replaced = {edit.before[-1].op for edit in plan.edits if edit.rules}
    circular = sorted(op for op in replaced if has_only_a_formula(op, request.library))
    if circular and verification.status == "verified" and not Runners(original).load():
        note = f"{listed(circular)} ran as its own rule, so that rule was not tested; give it `reference=`"
        return replace(verification, status="partly checked", notes=(note, *verification.notes))
    return verification


def _range_of(dtype: DType) -> tuple[float, float] | None:
    """The values of an input that stands in for one of this dtype. Nobody feeds the ends of a wide dtype."""
    if is_integer(dtype) and dtype.itemsize <= 2:
        return limits_of(dtype)
    return (0.0, math.inf) if dtype.kind == "u" else None
