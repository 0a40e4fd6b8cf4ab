"""Which nodes of the main graph a target refuses, as the plan for `lower` has it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from onnx_rewrite.passes.outline import Outline
from onnx_rewrite.planning.plan import Plan, Request, plan
from onnx_rewrite.planning.refusal import refusal
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.budget import Budget


@dataclass
class Refusals:
    #: The nodes that have no route, each with what is refused about it.
    blocked: dict[int, str] = field(default_factory=dict)
    rewritable: set[int] = field(default_factory=set)


def plan_part(part: Stored, request: Request, budget: Budget | None = None) -> Plan:
    inputs = {value.name for value in part.proto.graph.input}
    shapes = {name: shape for name, shape in request.input_shapes.items() if name in inputs}
    ranges = {name: ends for name, ends in request.input_ranges.items() if name in inputs}
    return plan(part, replace(request, input_shapes=shapes, input_ranges=ranges), budget)


def plan_whole(outline: Outline, request: Request, budget: Budget | None = None) -> Plan:
    outputs = outline.graph.outputs
    return plan_part(outline.part(outline.behind(outputs), outputs), request, budget)


def refusals(outline: Outline, planned: Plan) -> Refusals:
    """What is refused in the plan for the model or a part of it. A node answers for its bodies and its function."""
    request, found = planned.request, Refusals()
    found.rewritable = {outline.producer[e.origin] for e in planned.edits if e.rules and e.origin in outline.producer}
    falling_back = [kept for kept in planned.kept if not request.target.tolerates(kept.op, planned.opset)]
    for blocker in (*planned.blockers, *falling_back):
        if blocker.origin not in outline.producer:
            raise refusal([blocker], request.target.name)
        found.blocked.setdefault(outline.producer[blocker.origin], blocker.refused)
    return found
