"""Prints a command's report, or its refusal or mismatch, as text or as JSON."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from onnx_rewrite.support.errors import LoweringError, VerificationError


def add_report_flags(parser: argparse.ArgumentParser, may_refuse: bool = False) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text", help="of the report (default: text)")
    if may_refuse:
        parser.add_argument("--verbose", action="store_true", help="in a refusal, list each node and each rule tried")


def print_report(arguments: argparse.Namespace, work: Callable[[], Any]) -> Any:
    """Gives the report that `work` made. With JSON, a refusal or a mismatch is printed in its place, and gives None."""
    if arguments.format == "text":
        try:
            report = work()
        except LoweringError as error:
            raise (LoweringError(error.details) if getattr(arguments, "verbose", False) else error) from None
        print(report)
        return report
    try:
        with redirect_stdout(sys.stderr):  # a user's rule may print
            report = work()
        data = report.to_dict()
    except (LoweringError, VerificationError) as error:
        report, data = None, error.to_dict()
    print(json.dumps(data, indent=2))
    return report
