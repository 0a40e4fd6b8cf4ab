"""Compare the outputs of two models, or those of a backend with ONNX Runtime's.

    onnx-rewrite verify model.onnx lowered.onnx --inputs sample.npz
    onnx-rewrite verify model.onnx --backend openvino

The exit status is 0 only if both sides ran and agreed, or a command accepted a model that agrees.
"""

from __future__ import annotations

import argparse

from onnx_rewrite.cli.reports import add_report_flags, print_report

BACKENDS = "a name such as openvino or rknn, command:TEXT or file.py:function"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_comparison_flags(parser)
    add = parser.add_argument
    add("--precision", metavar="TYPE", help="float32, float16 or bfloat16: the rounding to allow")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for one run on the backend (default: 600)")
    add_report_flags(parser)


def add_comparison_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("original", metavar="A", help="the original model, which runs on ONNX Runtime")
    add("result", metavar="B", nargs="?", help="the model that should give the same outputs (default: A)")
    add("--backend", metavar="NAME", help=f"runs B: {BACKENDS}")
    add("--python", metavar="PATH", help="the interpreter or virtual environment that has the backend")
    add(
        "--inputs",
        action="append",
        metavar="PATH",
        help="an .npz file, [NAME=]FILE.npy, or a folder of these or of ONNX test data; may be repeated "
        "(default: seeded, made-up inputs)",
    )


def run(arguments: argparse.Namespace) -> int:
    from onnx_rewrite.passes.verify import verify

    options = {name: getattr(arguments, name) for name in ("backend", "python", "precision", "timeout")}
    found = print_report(arguments, lambda: verify(arguments.original, arguments.result, arguments.inputs, **options))
    return 0 if found and found.status in ("verified", "accepted") else 1
