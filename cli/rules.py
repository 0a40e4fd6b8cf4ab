"""List, explain and check rules.

onnx-rewrite rules why gelu model.onnx
"""

from __future__ import annotations

import argparse

from onnx_rewrite.cli.options import add_rules_flag, add_target_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    why = actions.add_parser("why", help="show why a pattern does not fire in a model")
    why.add_argument("name", metavar="NAME")
    why.add_argument("model", metavar="MODEL")
    add_rules_flag(why)
    add_target_flags(why)


def run(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.options import rule_named
    from onnx_rewrite.passes.why import why

    rule = rule_named(arguments.name, arguments.rules)
    print(why(rule, arguments.model, arguments.target, arguments.deny, arguments.opset))
    return 0
