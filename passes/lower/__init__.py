"""`lower`: rewrite what a target refuses, and show that the result is the same model."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from onnx_rewrite.passes.denials import unmatched_denials
from onnx_rewrite.passes.lower.dry_run import Passes
from onnx_rewrite.passes.lower.full_check import repair_original
from onnx_rewrite.passes.lower.lowering import Lowering
from onnx_rewrite.passes.lower.page import as_html
from onnx_rewrite.passes.lower.report import Report
from onnx_rewrite.passes.models import load, to_kind_of
from onnx_rewrite.passes.options import Rules, Targets, TargetSource, request_for, targets_to_try
from onnx_rewrite.passes.pages import check_page_path, save_page
from onnx_rewrite.planning.pinning import Shapes
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import LoweringError, UsageError
from onnx_rewrite.support.progress import status_line
from onnx_rewrite.terms.premises import Ranges

if TYPE_CHECKING:
    from onnx_rewrite.passes.lower.guesses import Guess
    from onnx_rewrite.runtime.under_test import BackendSource
    from onnx_rewrite.verification import Inputs


class Result:
    """A lowered model and its report. Weights that came from a file stay there until `model` or `save` needs them."""

    def __init__(
        self, stored: Stored, report: Report, to_kind: Callable[[Any], Any], learnt: Guess | None = None
    ) -> None:
        self._stored, self._to_kind, self._learnt = stored, to_kind, learnt
        self.report = report

    @functools.cached_property
    def model(self) -> Any:
        """Of the kind that came in, with all its weights in memory. For a path, it is a ModelProto."""
        return self._to_kind(self._stored.filled())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with any edits made to `model`. If that fails, an earlier file at the path stays whole."""
        if "model" not in vars(self):
            self._stored.save(path)
        elif isinstance(self.model, ModelProto):  # which needs no copy
            self._stored.edited(self.model).save(path)
        else:
            load(self.model).as_edit_of(self._stored).save(path)

    def save_target(self, path: str | os.PathLike[str]) -> None:
        """Write what was learnt of the backend as a target file, with which `lower` needs no backend."""
        if self._learnt is None or self.report.toolchain is None:
            raise UsageError("a target is learnt from a backend; name one with --backend")
        self._stored.origin.check_output(Path(path), in_place=False)
        self._learnt.save(path, f"what `lower` learnt of {self.report.toolchain.name}")

    def __repr__(self) -> str:
        return str(self.report)


def lower(
    model: Any,
    target: Targets = None,
    deny: str | Iterable[str] = (),
    opset: int | None = None,
    input_shapes: Shapes | None = None,
    rules: Rules = (),
    passes: Passes = (),
    verify: bool = True,
    inputs: Inputs | None = None,
    *,
    freeze_weights: bool = False,
    exact: bool = False,
    convert_io: bool = False,
    input_ranges: Ranges | None = None,
    backend: BackendSource | None = None,
    python: str | None = None,
    timeout: float | None = None,
    max_runs: int | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Result:
    """Rewrite the nodes that the target refuses into ones that it accepts.

    Args:
        model: a path, a ModelProto, bytes, the ONNXProgram of `torch.onnx.export`, an `onnx_ir.Model`,
            or an onnx-graphsurgeon Graph. It is never modified.
        target: a name, a target file or a Target; or a list of them, for a result that all take.
            None accepts every standard op.
        deny: ops refused on top of the target's.
        opset: the result's opset. None keeps the model's where the target and the routes allow it.
        input_shapes: shapes to fix, by input name.
        rules: your own rules, or the .py files or modules that define them.
        passes: "simplify", "fuse", or functions over an onnx-graphsurgeon Graph.
        verify: hold the result to ONNX's full check, then run it and the original, and compare them.
        inputs: arrays by input name, a tuple of them in order, a list of such samples, or an .npz file.
            None makes some up. They also bound the values in the model, for rules that are right only on part of
            their inputs.
        freeze_weights: make constants of the initializers that are also inputs.
        exact: use no approximation.
        convert_io: give the inputs and outputs dtypes that the target has, and the shape [1] for a refused rank 0.
        input_ranges: the least and the greatest value, by input name. Such an input is finite.
        backend: a toolchain on which the result must be right: a built-in name, "file.py:function", "command:TEXT",
            or a function. `target` is then only the first guess at what it accepts.
        python: the interpreter or virtual environment that runs the backend.
        timeout: the seconds after which a run on the backend counts as hung.
        max_runs: the most runs on the backend. None allows 200, within 15 minutes.
        html: where to write a page that shows each kind of rewrite, with its evidence.

    Raises:
        LoweringError: some nodes have no route to the target, or its IR version cannot hold the result;
            or no model was found that is right on the backend.
        VerificationError: the result's outputs differ from the original's, or it fails ONNX's check.
        ModelError: the model is not usable, or fails ONNX's check in a way that cannot be repaired.
    """
    if backend is None and (python, timeout, max_runs) != (None, None, None):
        raise UsageError("--python, --timeout and --max-runs are for a backend; name one with --backend")
    passes = [passes] if isinstance(passes, str) or callable(passes) else list(passes)
    # These are read again for a second target.
    deny = deny if isinstance(deny, str) else list(deny)
    rules = list(rules) if isinstance(rules, Iterator) else rules

    def lower_for(target: TargetSource) -> Result:
        original = load(model)
        if html is not None:
            check_page_path(html, original)
        fixed = target if backend is None else None  # with a backend, the target is only a guess
        options = deny, opset, input_shapes, rules, freeze_weights, exact, input_ranges
        request = request_for(original.proto, fixed, *options)
        unmatched = tuple(each.message for each in unmatched_denials(deny, request.target, original.proto))
        with status_line() as progress:
            notes = repair_original(original, request, verify)
            request = replace(request, progress=progress)
            lowering = Lowering(original, notes, request, passes, convert_io, inputs, verify)
            if backend is None:
                lowered, learnt = lowering.verified(lowering.written(lowering.planned(on_copy=verify))), None
            else:
                from onnx_rewrite.passes.lower.loop import lower_on_backend

                lowered, learnt = lower_on_backend(lowering, target, backend, python, timeout, max_runs)
        report = replace(lowered.report, unmatched_denials=unmatched)
        if html is not None:
            save_page(as_html(report, lowered.planned.plan), html)
        return Result(lowered.model, report, to_kind_of(model), learnt)

    targets = targets_to_try(target)
    try:
        return lower_for(next(targets))
    except LoweringError:
        if backend is not None or (fewer := next(targets, None)) is None:
            raise
    return lower_for(fewer)
