"""List the built-in targets, show one as a file to edit, or say which of them a model fits.

onnx-rewrite targets list
onnx-rewrite targets show rknn-2.3 > my-npu.toml
onnx-rewrite targets fit model.onnx --input-shape images:1,3,224,224
"""

from __future__ import annotations

import argparse
import sys

from onnx_rewrite.cli.options import add_action, add_input_flags, add_rules_flag, given_settings
from onnx_rewrite.cli.reports import add_report_flags, print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="[list | show NAME | fit MODEL]")
    add_action(actions, "list", "print one line for each built-in target (the default)", "")
    show = add_action(actions, "show", "print a target as TOML, with what it extends merged in", "rknn-2.3 > npu.toml")
    show.add_argument("target", metavar="NAME", help="a built-in target, or a target file")
    fit = add_action(actions, "fit", "say for each target whether a model runs there, and what that takes", "m.onnx")
    fit.add_argument("model", metavar="MODEL")
    fit.add_argument("--target", action="append", metavar="T", help="only this one, and search longer; may be repeated")
    add_rules_flag(fit)
    add_input_flags(fit)
    fit.add_argument("--convert-io", action="store_true", help="let inputs and outputs get other dtypes and ranks")
    add_report_flags(fit)


def run(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.targets import target_file, target_table

    if arguments.action == "fit":
        from onnx_rewrite.passes.fit import fit

        return 0 if print_report(arguments, lambda: fit(arguments.model, **given_settings(arguments))) else 1
    if arguments.action == "show":
        sys.stdout.buffer.write(target_file(arguments.target).encode())  # TOML is UTF-8 in any locale
        return 0
    print(target_table())
    print("\n+ The list is partial: a standard op that it omits is unknown, not refused.")
    print("`onnx-rewrite targets show NAME` gives a target's limits, its source, and whether it was tried.")
    return 0
