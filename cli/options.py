"""The flags that several commands share."""

from __future__ import annotations

import argparse


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", metavar="T", help="a built-in target, such as core, or a TOML file")
    parser.add_argument(
        "--deny", type=_names, action="extend", default=[], metavar="Op,Op", help="refuse these ops too"
    )
    parser.add_argument("--opset", type=int, metavar="N", help="the result's opset, up or down")


def add_rules_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rules", action="append", default=[], metavar="FILE.py", help="your own rules")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def input_shape(text: str) -> tuple[str, list[int]]:
    name, colon, dims = text.rpartition(":")  # a name may have colons of its own, as TensorFlow's do
    try:
        shape = [int(dim) for dim in dims.strip("[]() ").replace("x", ",").split(",") if dim.strip()]
    except ValueError:
        colon = ""
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} is no name and shape in whole numbers, as in images:1,3,224,224")
    return name, shape
