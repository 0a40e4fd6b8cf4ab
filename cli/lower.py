"""Rewrite what a target refuses, verify the result, and write it.

onnx-rewrite lower model.onnx -o lowered.onnx --deny ReduceL2
onnx-rewrite lower model.onnx -o lowered.onnx --target core --input-shape images:1,3,224,224
"""

from __future__ import annotations

import argparse

from onnx_rewrite.cli.options import add_rules_flag, add_target_flags, input_shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="IN", help="the model")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="where to write the result; may be IN")
    add_target_flags(parser)
    add_rules_flag(parser)
    add = parser.add_argument
    add("--input-shape", type=input_shape, action="append", default=[], metavar="name:1,3,224,224", help="fix a shape")
    add("--pass", dest="passes", action="append", default=[], metavar="NAME", help="also run simplify or fuse")
    add("--freeze-weights", action="store_true", help="make constants of the initializers that are also inputs")
    add("--exact", action="store_true", help="use no approximation")
    add("--convert-io", action="store_true", help="give inputs and outputs dtypes that the target has")
    add("--inputs", metavar="FILE.npz", help="arrays by input name to verify on (default: seeded, made-up ones)")
    add("--no-verify", dest="verify", action="store_false", help="do not run the two models")


def run(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.lower import lower

    result = lower(
        arguments.model,
        arguments.target,
        arguments.deny,
        arguments.opset,
        dict(arguments.input_shape),
        arguments.rules,
        arguments.passes,
        arguments.verify,
        arguments.inputs,
        freeze_weights=arguments.freeze_weights,
        exact=arguments.exact,
        convert_io=arguments.convert_io,
    )
    result.save(arguments.output)
    print(result.report)
    return 0
