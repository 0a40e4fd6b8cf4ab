"""Cut a model into device.onnx and host.onnx, and verify the two against it.

    onnx-rewrite split detector.onnx -o parts --at head_reshape
    onnx-rewrite split detector.onnx -o parts --target esp-dl-3.3

The host's inputs are the device's outputs and the model's own inputs, by name. Where the target refuses the start
of the model, such as a lookup of tokens, before.onnx runs on the host first.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from onnx_rewrite.cli.options import add_input_flags, add_rules_flag, add_target_flags, names
from onnx_rewrite.cli.reports import add_report_flags, print_report

if TYPE_CHECKING:
    from onnx_rewrite.passes.split.parts import SplitReport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="IN", help="the model")
    add("-o", "--output", required=True, metavar="DIR", help="the folder for the parts")
    add("--at", type=names, action="extend", default=[], metavar="TENSOR,...", help="where the device stops")
    add_target_flags(parser)
    add_rules_flag(parser)
    add_input_flags(parser)
    add("--no-rewrite", dest="rewrite", action="store_false", help="send every refused node to the host")
    add("--tail-on-host", action="store_true", help="end the device's part at the last layers, before any decoding")
    add("--inputs", metavar="FILE.npz", help="arrays by input name to verify on and to bound values by")
    add("--no-verify", dest="verify", action="store_false", help="do not run the models")
    add_report_flags(parser, may_refuse=True)


def run(arguments: argparse.Namespace) -> int:
    return 0 if print_report(arguments, lambda: _split(arguments)) else 1


def _split(arguments: argparse.Namespace) -> SplitReport:
    from onnx_rewrite.passes.split import split

    parts = split(
        arguments.model,
        arguments.at,
        arguments.target,
        arguments.deny,
        arguments.opset,
        dict(arguments.input_shapes or ()),
        arguments.rules,
        arguments.verify,
        arguments.inputs,
        rewrite=arguments.rewrite,
        freeze_weights=arguments.freeze_weights,
        input_ranges=dict(arguments.input_ranges or ()),
        tail_on_host=arguments.tail_on_host,
    )
    parts.save(arguments.output)
    return parts.report
