"""The flags that several commands share."""

from __future__ import annotations

import argparse
from typing import Any


def add_target_flags(parser: argparse.ArgumentParser, several: bool = False) -> None:
    text = "a built-in target, such as core, or a TOML file"
    if several:
        text += "; repeat it for several"
    parser.add_argument("--target", action="append" if several else "store", metavar="T", help=text)
    parser.add_argument("--deny", type=names, action="extend", default=[], metavar="Op,Op", help="refuse these ops too")
    parser.add_argument("--opset", type=int, metavar="N", help="the result's opset, up or down")


def add_action(actions: Any, name: str, summary: str, example: str) -> argparse.ArgumentParser:
    """A command's own subcommand. The example is what follows its name."""
    parser: argparse.ArgumentParser = actions.add_parser(
        name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.description = f"{summary[0].upper()}{summary[1:]}.\n\n{parser.prog} {example}".rstrip()
    return parser


def add_rules_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rules", action="append", default=[], metavar="FILE.py", help="your own rules: a file or a module"
    )


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def input_shape(text: str) -> tuple[str, list[int]]:
    name, colon, dims = text.rpartition(":")  # a name may have colons of its own, as TensorFlow's do
    try:
        shape = [int(dim) for dim in dims.strip("[]() ").replace("x", ",").split(",") if dim.strip()]
    except ValueError:
        colon = ""
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} must be a name and whole numbers, as in images:1,3,224,224")
    return name, shape


def input_range(text: str) -> tuple[str, tuple[float, float]]:
    name, colon, ends = text.rpartition(":")
    try:
        low, high = map(float, ends.strip("[]() ").split(","))
    except ValueError:
        colon = ""
    if not colon or not low <= high:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a range, such as images:0,255")
    return name, (low, high)


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    add, shape = parser.add_argument, "name:1,3,224,224"
    add("--input-shape", dest="input_shapes", type=input_shape, action="append", metavar=shape, help="fix a shape")
    add("--input-range", dest="input_ranges", type=input_range, action="append", metavar="name:0,255", help="its range")
    add("--freeze-weights", action="store_true", help="make constants of the initializers that are also inputs")


def add_plan_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that `lower` and `lint` share. Each is stored under its key in the settings."""
    add_target_flags(parser, several=True)
    add_rules_flag(parser)
    add_input_flags(parser)
    add = parser.add_argument
    add("--pass", dest="passes", action="append", metavar="NAME", help="also run simplify or fuse")
    add("--exact", action="store_true", help="use no approximation")
    add("--convert-io", action="store_true", help="give inputs and outputs dtypes and ranks that the target has")
    add("--inputs", metavar="FILE.npz", help="arrays by input name, to verify on and to bound values by")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--config", metavar="FILE.toml", help="the settings (default: those nearest to the model)")
    files.add_argument("--isolated", action="store_true", help="read no settings file")


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that flags give, which go on top of a file's."""
    from onnx_rewrite.passes.settings import Settings

    values = {key: getattr(arguments, key, None) for key in Settings._fields}
    given = {key: value for key, value in values.items() if value is not None and value is not False and value != []}
    return given | {key: dict(given[key]) for key in given.keys() & {"input_shapes", "input_ranges"}}
