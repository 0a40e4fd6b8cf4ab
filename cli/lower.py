"""Rewrite what a target refuses, verify the result, and write it.

onnx-rewrite lower model.onnx -o lowered.onnx --deny ReduceL2
onnx-rewrite lower model.onnx -o lowered.onnx --target core --input-shape images:1,3,224,224
onnx-rewrite lower model.onnx -o lowered.onnx --backend opencv --save-target my-opencv.toml

Flags go on top of the settings in onnx-rewrite.toml or pyproject.toml.
"""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from onnx_rewrite.cli.options import add_plan_flags, given_settings
from onnx_rewrite.cli.reports import add_report_flags, print_report
from onnx_rewrite.cli.verify import BACKENDS
from onnx_rewrite.support.errors import UsageError

if TYPE_CHECKING:
    from onnx_rewrite.passes.lower.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="IN", help="the model")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="where to write the result; may be IN")
    add_plan_flags(parser)
    parser.add_argument("--no-verify", dest="verify", action="store_false", help="do not run the two models")
    add_report_flags(parser, may_refuse=True)
    parser.add_argument("--html", metavar="FILE", help="also write a page with each kind of rewrite, before and after")
    add = parser.add_argument_group("with the toolchain at hand").add_argument
    add("--backend", metavar="NAME", help=f"the result must be right there: {BACKENDS}")
    add("--python", metavar="PATH", help="the interpreter or virtual environment that has the backend")
    add("--save-target", metavar="FILE", help="write what was learnt of the backend as a target")
    add("--max-runs", type=int, metavar="N", help="the budget (default: 200 runs, within 15 minutes)")
    add("--timeout", type=float, metavar="SECONDS", help="when a run counts as hung (default: 180, more if large)")


def run(arguments: argparse.Namespace) -> int:
    return 0 if print_report(arguments, lambda: _lower(arguments)) else 1


def _lower(arguments: argparse.Namespace) -> Report:
    from pathlib import Path

    from onnx_rewrite.passes.lower.from_settings import lower_with
    from onnx_rewrite.passes.lower.interface import input_names
    from onnx_rewrite.passes.settings import Finder, Settings
    from onnx_rewrite.support.text import printable

    if arguments.save_target is not None:
        _check_target_path(arguments)
    others = [os.path.realpath(path) for path in (arguments.output, arguments.save_target) if path]
    if arguments.html is not None and os.path.realpath(arguments.html) in others:
        raise UsageError("--html needs a file of its own")
    model, given = Path(arguments.model), given_settings(arguments)
    file = Finder(arguments.config, arguments.isolated).file_for(model)
    stored = Settings() if file is None else file.settings_for(model)
    settings = stored.updated(given)
    if (stored.input_shapes or stored.input_ranges) and model.is_file():
        insisting = {*given.get("input_shapes", ()), *given.get("input_ranges", ())}
        settings = settings.for_inputs(input_names(model), insisting)
    options = {name: getattr(arguments, name) for name in ("backend", "python", "timeout", "max_runs", "html")}
    result = lower_with(model, settings, arguments.verify, **options)
    if arguments.save_target is not None:
        result.save_target(arguments.save_target)
    result.save(arguments.output)
    notes = [f"with the settings in {printable(file.path)}; --isolated leaves them out"] if file else []
    return replace(result.report, notes=(*result.report.notes, *notes))


def _check_target_path(arguments: argparse.Namespace) -> None:
    """A bad path fails now, not after minutes on the toolchain."""
    path = os.path.realpath(arguments.save_target)
    if arguments.backend is None:
        raise UsageError("--save-target writes what is learnt from a backend; name one with --backend")
    if path in map(os.path.realpath, (arguments.model, arguments.output)):
        raise UsageError("--save-target needs a file of its own, not that of a model")
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path)):
        raise UsageError("--save-target needs the name of a file, in a folder that exists")
