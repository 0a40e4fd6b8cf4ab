"""Write a model that is safe to share: the same graph, with random values in the place of the trained ones.

onnx-rewrite repro private.onnx -o shareable.onnx --anonymize
onnx-rewrite repro private.onnx -o small.onnx --at /head/Reshape
"""

from __future__ import annotations

import argparse

from onnx_rewrite.cli.options import add_rules_flag, input_shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="IN", help="the model")
    add("-o", "--output", required=True, metavar="OUT", help="where to write the reproducer")
    add("--at", metavar="NODE", help="keep only the nodes around this one")
    add("--radius", type=int, default=2, metavar="N", help="how many steps before and after NODE (default: 2)")
    add("--anonymize", "--anonymise", action="store_true", help="number the values, nodes, dimensions and functions")
    add("--seed", type=int, default=0, metavar="N", help="for the random values (default: 0)")
    add("--list-kept", action="store_true", help="list each constant that stays")
    add("--input-shape", type=input_shape, action="append", default=[], metavar="name:1,3,224,224", help="fix a shape")
    add_rules_flag(parser)
    add("--inputs", metavar="FILE.npz", help="arrays by input name to run on (default: seeded, made-up ones)")
    add("--no-verify", dest="verify", action="store_false", help="do not run the models")


def run(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.repro import repro

    result = repro(
        arguments.model,
        arguments.at,
        radius=arguments.radius,
        anonymize=arguments.anonymize,
        seed=arguments.seed,
        input_shapes=dict(arguments.input_shape),
        rules=arguments.rules,
        verify=arguments.verify,
        inputs=arguments.inputs,
    )
    result.save(arguments.output)
    print("\n".join(result.report.lines(arguments.list_kept)))
    return 0
