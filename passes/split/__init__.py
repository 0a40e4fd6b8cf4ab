"""`split`: cut a model into a part for the device and a part for the host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from onnx_rewrite.ir.traits import CONSTANT
from onnx_rewrite.ir.types import from_proto
from onnx_rewrite.ir.walk import copied, op_of
from onnx_rewrite.passes import partition
from onnx_rewrite.passes.denials import unmatched_denials
from onnx_rewrite.passes.lower.full_check import repair_original
from onnx_rewrite.passes.lower.hints import hints_for
from onnx_rewrite.passes.lower.ir_version import inlining_if_needed
from onnx_rewrite.passes.lower.lowering import written
from onnx_rewrite.passes.lower.report import Report
from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.options import Rules, Targets, request_for
from onnx_rewrite.passes.outline import Outline
from onnx_rewrite.passes.partition.refusals import plan_part, plan_whole
from onnx_rewrite.passes.split import checking
from onnx_rewrite.passes.split.parts import Parts, SplitReport
from onnx_rewrite.planning.pinning import Shapes
from onnx_rewrite.planning.plan import Plan, Request
from onnx_rewrite.planning.refusal import at_own_nodes, refusal
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import LoweringError, UsageError
from onnx_rewrite.support.progress import status_line
from onnx_rewrite.support.text import listed, printable
from onnx_rewrite.terms.premises import Ranges
from onnx_rewrite.verification import Inputs, observe

__all__ = ["Parts", "split"]


def split(
    model: Any,
    at: str | Iterable[str] = (),
    target: Targets = None,
    deny: str | Iterable[str] = (),
    opset: int | None = None,
    input_shapes: Shapes | None = None,
    rules: Rules = (),
    verify: bool = True,
    inputs: Inputs | None = None,
    *,
    rewrite: bool = True,
    freeze_weights: bool = False,
    input_ranges: Ranges | None = None,
    tail_on_host: bool = False,
) -> Parts:
    """Cut a model at named tensors, or where a target needs it. The device's part runs first, or after `before`.

    Args:
        model: as for `lower`. It is never modified.
        at: the tensors at which the device stops. Without any, the target decides.
        target, deny, opset, input_shapes, rules, freeze_weights: as for `lower`. The device's part is lowered to them.
        verify: run the device and then the host, and compare with the original.
        inputs: samples to verify on, and to bound values by. None makes some up, which bound nothing.
        rewrite: rewrite a refused node where that keeps heavy work on the device. False sends every one to the host.
        input_ranges: the least and the greatest value, by input name, as for `lower`.
        tail_on_host: end the device's part at the last layers, so that a quantised device does no decoding.

    Raises:
        LoweringError: the target can run nothing, or not all that `at` gives it.
        VerificationError: device then host differs from the original.
    """
    original = load(model)
    at = list(dict.fromkeys([at] if isinstance(at, str) else at))
    deny = deny if isinstance(deny, str) else list(deny)
    has_target = target is not None or bool(deny) or opset is not None
    if not (at or has_target or tail_on_host):
        raise UsageError("say where to cut: at which tensors (--at), or for which target (--target or --deny)")
    with status_line() as progress:
        request = request_for(
            original.proto, target, deny, opset, input_shapes, rules, freeze_weights, input_ranges=input_ranges
        )
        notes = repair_original(original, request, verify)
        notes += [each.message for each in unmatched_denials(deny, request.target, original.proto)]
        target = inlining_if_needed(request.target, original.proto)
        request = replace(request, target=target, whole=original, progress=progress)
        if inputs is not None:
            request = replace(request, observe=cache(lambda: observe(original, inputs)))
        outline = Outline(original, request)
        if input_shapes:
            outline.declare_sizes()
        if at:
            early, chosen, refused = set[int](), partition.up_to(outline, at), dict[int, str]()
        else:
            early, chosen, refused = _placed(outline, request, rewrite, tail_on_host)
        rest = outline.behind(outline.graph.outputs) - early - chosen - outline.constant_nodes
        prepared, crossing = partition.crossing(outline, early), [*at, *partition.crossing(outline, chosen)]
        crossing = list(dict.fromkeys(crossing))
        parts = {"before": outline.part(early, prepared)} if early else {}
        parts |= {"device": outline.part(chosen, crossing), "host": outline.part(rest, outline.graph.outputs)}
        outline.require_ranks([*prepared, *crossing])
        verification = checking.verify_cut(original, parts, inputs, request) if verify else None
        lowering = None
        if has_target:
            parts["device"], lowering = _lowered(original, parts, request, verify, inputs)
    reasons: dict[str, list[str]] = {}
    for index, what in refused.items():
        reasons.setdefault(what, []).append(outline.nodes[index].label)
    report = SplitReport(
        {side: tuple(op for op in map(op_of, part.proto.graph.node) if op != CONSTANT) for side, part in parts.items()},
        {value.name: from_proto(value.type) for value in parts["device"].proto.graph.output},
        {what: tuple(nodes) for what, nodes in reasons.items()},
        (*notes, *_notes(outline, at, crossing, rest), *_order_note(prepared)),
        lowering,
        verification,
    )
    return Parts(parts, report)


def _placed(outline: Outline, request: Request, rewrite: bool, tail_on_host: bool) -> partition.Placement:
    whole = plan_whole(outline, request)
    try:
        return partition.for_target(outline, request, whole, rewrite, tail_on_host)
    except LoweringError as error:
        if error.blockers or not whole.blockers:
            raise
    raise _refusal(whole, f"nothing is left for the device: {request.target.name} refuses the start of the model")


def _refusal(failed: Plan, first_line: str = "") -> LoweringError:
    blockers, hints = at_own_nodes(failed.blockers, failed.edits), hints_for(failed, may_convert_io=False)
    return refusal(blockers, failed.request.target.name, hints, printable(first_line))


def _lowered(
    original: Stored, parts: Mapping[str, Stored], request: Request, verify: bool, inputs: Inputs | None
) -> tuple[Stored, Report | None]:
    part = parts["device"]
    planned = plan_part(part.with_proto(copied(part.proto)), request)
    if planned.blockers:
        raise _refusal(planned)
    result, report = written(planned, part, verify)
    remarks = report.kept or report.caveats or report.unneeded_rules
    if not (report.rewritten or remarks or report.opsets[0] != report.opsets[1]):
        return result, None
    if verify:
        verification = checking.verify_rewrites(original, parts, result, planned, inputs, request.input_ranges)
        report = replace(report, verification=verification)
    return result, report


def _order_note(prepared: Sequence[str]) -> Iterator[str]:
    if prepared:
        yield f"before.onnx runs first, on the host, and gives {listed(prepared)}"


def _notes(outline: Outline, at: Sequence[str], crossing: Sequence[str], host: set[int]) -> Iterator[str]:
    if at and (others := crossing[len(at) :]):
        yield f"the host also needs {listed(others)} from the device"
    if parted := [name for name in at if host.intersection(outline.paired(outline.producer[name]))]:
        yield f"the cut at {listed(parted)} separates a Q/DQ pair, which some converters refuse"
