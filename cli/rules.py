"""List, explain and check rules.

onnx-rewrite rules list -k Gelu
onnx-rewrite rules explain reduce_l2
onnx-rewrite rules check my_rules.py
onnx-rewrite rules why fuse_gelu model.onnx
"""

from __future__ import annotations

import argparse
import os
from collections import Counter

from onnx_rewrite.cli.options import add_action, add_rules_flag, add_target_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_list, rules=[], text="", markdown=False)
    actions = parser.add_subparsers(metavar="ACTION")

    listing = add_action(actions, "list", "show each rule with its op and formula", "-k Gelu")
    _add_filter(listing)
    listing.add_argument("--markdown", action="store_true", help="print the reference page of the built-in rules")
    add_rules_flag(listing)

    explain = add_action(actions, "explain", "show a rule's formula, conditions and domain, and check it", "reduce_l2")
    explain.set_defaults(action=_explain)
    explain.add_argument("name", metavar="NAME")
    add_rules_flag(explain)

    check = add_action(actions, "check", "test and prove a file's rules, or the built-in ones", "my_rules.py")
    check.set_defaults(action=_check)
    check.add_argument("file", nargs="?", metavar="FILE.py")
    _add_filter(check)
    check.add_argument("--model", metavar="MODEL", help="also test each rule on its matches in this model")
    check.add_argument("--deep", action="store_true", help="try more examples, and store failures in .hypothesis/")
    check.add_argument("--seed", type=int, default=0, metavar="N", help="draw other examples")
    check.add_argument("--no-prove", dest="prove", action="store_false", help="skip the proofs")
    check.add_argument("--jobs", type=int, metavar="N", help="processes to use; by default one for each CPU")

    why = add_action(actions, "why", "show why a pattern does not fire in a model", "fuse_gelu model.onnx")
    why.set_defaults(action=_why)
    why.add_argument("name", metavar="NAME")
    why.add_argument("model", metavar="MODEL")
    why.add_argument("--at", metavar="NODE", help="a node that the pattern should cover")
    add_rules_flag(why)
    add_target_flags(why)


def _add_filter(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-k", dest="text", default="", metavar="TEXT", help="an op, or part of a rule's name")


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.action(arguments))


def _list(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.rules import available_rules, catalogue

    rules = catalogue.mentioning(arguments.text, available_rules(arguments.rules))
    print(catalogue.reference() if arguments.markdown else catalogue.listing(rules))
    return 0


def _explain(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.options import rule_named
    from onnx_rewrite.passes.rules.catalogue import explanation
    from onnx_rewrite.passes.rules.check import finding_for

    rule = rule_named(arguments.name, arguments.rules)
    print(explanation(rule), flush=True)
    print(f"status:   {finding_for(rule)}")
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.rules.check import check_all

    jobs = max(arguments.jobs or os.cpu_count() or 1, 1)
    options = {"deep": arguments.deep, "seed": arguments.seed, "prove": arguments.prove, "jobs": jobs}
    results = []
    for result in check_all(arguments.file, arguments.text, model=arguments.model, **options):
        print(result, flush=True)
        results.append(result)
    counts = Counter(result.status for result in results) + Counter(r.proof for r in results if r.proof == "proved")
    print(", ".join(f"{count} {status}" for status, count in counts.items()))
    return int(any(result.failed for result in results))


def _why(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.options import rule_named
    from onnx_rewrite.passes.rules.why import why

    rule = rule_named(arguments.name, arguments.rules)
    print(why(rule, arguments.model, arguments.target, arguments.deny, arguments.opset, arguments.at))
    return 0
