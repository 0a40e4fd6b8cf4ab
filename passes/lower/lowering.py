"""One lowering of a model for one target. `lower` makes one, and `lower --backend` as many as it needs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from onnx_rewrite.passes.lower.dry_run import DryRun, Passes, dry_run
from onnx_rewrite.passes.lower.full_check import is_spared, write_valid
from onnx_rewrite.passes.lower.growth import Measures, growth_of, measured
from onnx_rewrite.passes.lower.report import Report, report_of
from onnx_rewrite.planning.plan import Plan, Request
from onnx_rewrite.planning.refusal import refusal
from onnx_rewrite.storage import Stored

if TYPE_CHECKING:
    from onnx_rewrite.verification import Inputs


class Lowered(NamedTuple):
    model: Stored
    report: Report
    planned: DryRun


@dataclass(frozen=True)
class Lowering:
    """All that the user asked for. The original is repaired already, and `notes` say how."""

    original: Stored
    notes: list[str]
    request: Request
    passes: Passes
    convert_io: bool
    inputs: Inputs | None
    verify: bool

    def planned(self, on_copy: bool) -> DryRun:
        return dry_run(self.original, self.request, self.passes, self.convert_io, self.inputs, on_copy)

    def written(self, planned: DryRun, measures: bool = True) -> Lowered:
        """Raises LoweringError where the plan has blockers."""
        if planned.blockers:
            raise refusal(planned.blockers, self.request.target.name, planned.hints)
        model, report = written(planned.plan, planned.original, self.verify, planned.conversions, measures)
        report = replace(report, notes=(*self.notes, *report.notes), passes=tuple(planned.pass_edits))
        return Lowered(model, report, planned)

    def measured(self, lowered: Lowered) -> Lowered:
        """With the growth that `written` was told to leave out. It must have been planned on a copy."""
        model, report, planned = lowered
        if (before := _measures_before(planned.plan, planned.original, self.verify)) is None:
            return lowered
        return lowered._replace(report=replace(report, growth=growth_of(planned.plan, before, model)))

    def verified(self, lowered: Lowered) -> Lowered:
        """On ONNX Runtime and in the target's arithmetic, if that was asked for. Raises VerificationError."""
        if not self.verify:
            return lowered
        from onnx_rewrite.passes.lower.verifying import verified

        verification = verified(lowered.planned, lowered.model)
        return lowered._replace(report=replace(lowered.report, verification=verification))


def written(
    plan: Plan, original: Stored, verify: bool, conversions: Iterable[str] = (), measures: bool = True
) -> tuple[Stored, Report]:
    """The plan as a valid model, and its report. Writing may change `original`, so all that needs it comes first."""
    if verify:  # sites ask for facts
        plan.context.premises.read_model()
    report = report_of(plan, conversions)
    before = _measures_before(plan, original, verify) if measures else None
    model, repairs = write_valid(plan, original, verify)
    growth = None if before is None else growth_of(plan, before, model)
    return model, replace(report, notes=(*repairs, *report.notes), growth=growth)


def _measures_before(plan: Plan, original: Stored, verify: bool) -> Measures | None:
    return measured(original, plan.request) if plan.edits and not is_spared(original, verify) else None
