"""Find the nodes at which a backend, or a second model, goes wrong, and say how to avoid them.

    onnx-rewrite bisect model.onnx --backend openvino --inputs sample.npz
    onnx-rewrite bisect model.onnx lowered.onnx --html report.html
    onnx-rewrite bisect model.onnx --folder jobs

The exit status is 0 if nothing differs beyond rounding, 1 if something does, and 3 while jobs in --folder are waiting.
"""

from __future__ import annotations

import argparse

from onnx_rewrite.cli.reports import add_report_flags, print_report
from onnx_rewrite.cli.verify import add_comparison_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_comparison_flags(parser)
    add = parser.add_argument
    add("--folder", metavar="DIR", help="for a device that Python cannot call: write jobs here, and read their outputs")
    add("--precision", metavar="TYPE", help="float32, float16, bfloat16 or int8: the rounding that is no fault")
    add("--timeout", type=float, metavar="SECONDS", help="when a run counts as hung (default: 60, more if large)")
    add("--thorough", action="store_true", help="look at each node that is not exact, however many runs that takes")
    add_report_flags(parser)
    add("--html", metavar="FILE", help="also write the report as a page")


def run(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.bisect import bisect

    names = ("backend", "python", "folder", "precision", "timeout", "thorough", "html")
    options = {name: getattr(arguments, name) for name in names}
    found = print_report(arguments, lambda: bisect(arguments.original, arguments.result, arguments.inputs, **options))
    return {"agrees": 0, "waiting": 3}.get(found.status, 1) if found else 1
