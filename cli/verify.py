"""Run two models on the same inputs and compare their outputs.

    onnx-rewrite verify model.onnx lowered.onnx --inputs sample.npz

The exit status is 0 only if both models ran and agreed.
"""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original", metavar="A", help="the original model")
    parser.add_argument("result", metavar="B", help="the model that should give the same outputs")
    parser.add_argument("--inputs", metavar="FILE.npz", help="arrays by input name (default: seeded, made-up ones)")


def run(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.verify import verify

    verification = verify(arguments.original, arguments.result, arguments.inputs)
    print(verification)
    return 0 if verification.status == "verified" else 1
