"""`targets fit`: where a model can run. Each answer is `lower`'s plan; nothing is written or run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from onnx_rewrite.ir.model import Model
from onnx_rewrite.passes.lower.dry_run import DryRun, dry_run
from onnx_rewrite.passes.lower.full_check import repair_original
from onnx_rewrite.passes.lower.hints import dynamic_inputs
from onnx_rewrite.passes.lower.report import unknown_ops
from onnx_rewrite.passes.options import request_for
from onnx_rewrite.passes.partition import share_on_device
from onnx_rewrite.planning.blockers import Blocker, kind_of
from onnx_rewrite.planning.pinning import reader_of
from onnx_rewrite.planning.plan import Plan, Request
from onnx_rewrite.planning.refusal import at_own_nodes, causes_of
from onnx_rewrite.storage import Stored, load
from onnx_rewrite.support.budget import Budget
from onnx_rewrite.support.progress import status_line
from onnx_rewrite.support.records import plain
from onnx_rewrite.support.text import counted, listed, printable
from onnx_rewrite.targets import built_in_targets, load_target

#: The search steps for one target among all, and again for its split. That is a second or two.
QUICK_STEPS = 10_000
Answer = Literal["as it is", "rewritten", "falls back", "split", "needs shapes", "undecided", "blocked"]
_BEST_FIRST: tuple[Answer, ...] = get_args(Answer)
_LONGEST_CAUSE = 40


@dataclass(frozen=True)
class Fit:
    target: str
    fit: Answer
    #: The same in words.
    details: str = ""
    #: The nodes that `lower` rewrites, where it succeeds.
    rewrites: int = 0
    #: What is refused and has no route.
    refused: tuple[str, ...] = ()


@dataclass(frozen=True)
class FitTable:
    rows: Sequence[Fit]

    def __str__(self) -> str:
        cells = [("TARGET", "FIT", "DETAILS"), *((printable(row.target), row.fit, row.details) for row in self.rows)]
        width = max(len(target) for target, _, _ in cells) + 2
        lines = [f"{target:{width}}{fit:14}{details}".rstrip() for target, fit, details in cells]
        last = "Nothing was run. `onnx-rewrite lower --target NAME` verifies the result, or says what would help."
        return "\n".join([*lines, "", last])

    def to_dict(self) -> list[dict[str, Any]]:
        return list(plain(self.rows))


def fit(path: str | os.PathLike[str], target: Sequence[str] = (), convert_io: bool = False, **options: Any) -> FitTable:
    """For the named targets, with `lower`'s own budget; or for all built-in ones, with a small one."""
    model = load(path)
    request = request_for(model.proto, **options)
    repair_original(model, request, verify=False)
    reader = reader_of(Model(model), request.input_shapes, request.freeze_weights, request.library.formula_of)
    dynamic, rows = list(dynamic_inputs(reader.input_types)), []
    with status_line() as progress:
        for each in map(load_target, target or built_in_targets()):
            progress(f"trying {each.name}")
            if dynamic and each.static_shapes:
                rows.append(Fit(each.name, "needs shapes", f"--input-shape for {listed(dynamic)}"))
            else:
                rows.append(_fit(model, replace(request, target=each), convert_io, None if target else QUICK_STEPS))
    return FitTable(sorted(rows, key=lambda row: _BEST_FIRST.index(row.fit)))


def _fit(model: Stored, request: Request, convert_io: bool, steps: int | None) -> Fit:
    name, planned = request.target.name, None
    if request.input_shapes:  # fixed shapes are folded, also where the target has no need of that
        planned = dry_run(model, replace(request, input_shapes={}), (), convert_io, budget=Budget(0))
    if planned is None or planned.plan.stuck or planned.blockers or _changes(planned):
        planned = dry_run(model, request, (), convert_io, budget=Budget(steps) if steps else None)
    plan, budget = planned.plan, planned.plan.context.planner.budget
    stuck = planned.blockers or at_own_nodes(plan.kept, plan.edits)
    refused = tuple(cause.refused for cause in causes_of(stuck))
    if stuck and budget.is_spent:
        return Fit(name, "undecided", "the search was cut short" + ("; --target gives it longer" if steps else ""))
    if planned.blockers:
        is_splits_too = not (planned.conversions or plan.request.passes)
        request = replace(request, target=plan.request.target)
        share = share_on_device(model, request, plan if is_splits_too else None, Budget(budget.steps))
        details = f"{share} on the device; refused: {_briefly(stuck)}" if share else f"by {_briefly(stuck)}"
        return Fit(name, "split" if share else "blocked", details, refused=refused)
    changes, falls_back = _changes(planned), bool(stuck) and request.target.falls_back
    fate = "on the CPU" if falls_back else "in doubt"
    doubts = [f"{counted(len(stuck), 'node')} {fate}: {_briefly(stuck)}"] if stuck else []
    doubts += [f"not known to take {listed(unknown)}"] if (unknown := unknown_ops(plan)) else []
    answer: Answer = "falls back" if falls_back else "rewritten" if changes else "as it is"
    return Fit(name, answer, "; ".join([*changes, *doubts]), _rewrites(plan), refused)


def _rewrites(plan: Plan) -> int:
    return sum(not edit.is_cleanup for edit in plan.edits)


def _changes(planned: DryRun) -> list[str]:
    plan, model = planned.plan, planned.plan.context.model
    is_older = model.ir_version < model.stored.proto.ir_version
    kinds = {
        counted(_rewrites(plan), "rewrite"): _rewrites(plan),
        f"opset {plan.opset}": plan.opset != model.opset,
        f"IR version {model.ir_version}": plan.opset == model.opset and is_older,
        "copied constants": plan.unshared,
        "new names": plan.renaming,
        "converted inputs or outputs": planned.conversions,
    }
    return [words for words, applies in kinds.items() if applies]


def _briefly(blockers: Sequence[Blocker]) -> str:
    """The commonest causes. A long one is given by its op, or by its dtype or shape, alone."""
    short = []
    for cause in sorted(causes_of(blockers), key=lambda cause: -len(cause.blockers)):
        refused = cause.blockers[0].refused
        brief = f"ops {kind}" if (kind := kind_of(refused)).startswith("on ") else f"a form of {refused.split()[0]}"
        short.append(cause.refused if len(cause.refused) <= _LONGEST_CAUSE else brief)
    return listed(list(dict.fromkeys(short)), 2)
