"""Writes the editor's stubs for `op`, and the API reference. Run it after changing a public docstring or the opset."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import onnx

import onnx_rewrite
from onnx_rewrite.ir.schemas import PINNED_OPSET, schema_of, standard_ops

TOP = Path(__file__).resolve().parent.parent
STUBS, REFERENCE = TOP / "rewrite/terms/signatures.pyi", TOP / "docs/api.md"
_STUBS_HEAD = f'''\
# What editors and type checkers know of `op`.
# Written by .ci/generate.py from opset {PINNED_OPSET} of onnx {onnx.__version__}.
# The ops' summaries are ONNX's text, shortened: copyright ONNX Project Contributors, under the Apache License 2.0
# (https://www.apache.org/licenses/LICENSE-2.0). The whole text is at https://onnx.ai/onnx/operators/.
# Arguments have no types, since a number may stand for an input, and a pattern's variable for an attribute.
# ruff: noqa: E501

from collections.abc import Callable
from typing import Any

# fmt: off
class StandardOps:
    """`op.Relu(x)` builds a standard op. Inputs are positional, and attributes are keywords."""

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """Any op by its name, as in `op["acme::Gate"](x, like=x)`."""
'''
_REFERENCE_HEAD = """\
# API reference

The names in `onnx_rewrite`, from their docstrings. `python .ci/generate.py` writes this page. The helpers in
`onnx_rewrite.dsl` are in [Writing rules](writing-rules.md), and `onnx_rewrite.strategies` is in [Fuzzing](fuzzing.md).
An editor completes `op.Conv(` and shows the start of ONNX's text for the op, and a type checker flags `op.Rellu`.
"""
_LONGEST_SUMMARY = 240


def stubs() -> str:
    methods = (f"    def {op}({', '.join(_parameters(op))}) -> Any:\n" + _summary(op) for op in sorted(standard_ops()))
    return _STUBS_HEAD + "".join(methods)


def _parameters(op: str) -> Iterator[str]:
    schema = schema_of(op)
    assert schema is not None
    inputs = [(formal.name + "_" * (formal.name in schema.kinds), formal) for formal in schema.inputs]
    yield "self"
    may_be_left_out = False
    for name, formal in inputs:
        may_be_left_out |= formal.optional
        if not formal.variadic:
            yield f"{name}: Any{' = None' * may_be_left_out}"
    yield "/"
    yield next((f"*{name}: Any" for name, formal in inputs if formal.variadic), "*")
    for name in sorted(schema.kinds):
        default = schema.defaults.get(name)
        shown = f"{default:g}" if isinstance(default, float) else repr(default).replace("'", '"')
        yield f"{name}: Any" if name in schema.required else f"{name}: Any = {shown}"
    yield "outputs: Any = None"


def _summary(op: str) -> str:
    """The sentences that open the op's text, as many as fit."""
    text = " ".join(onnx.defs.get_schema(op, PINNED_OPSET, "").doc.split())
    text = re.sub(r"\[([^][]+)\]\([^()]+\)", r"\1", text).replace("\\", "").replace('"', "'")
    ends = [match.end() for match in re.finditer(r"(?<!e\.g)(?<!i\.e)(?<!\.)\.(?= |$)", text[: _LONGEST_SUMMARY + 1])]
    ends = [end for end in ends if end <= _LONGEST_SUMMARY]
    summary = text[: ends[-1]] if ends and len(text) > _LONGEST_SUMMARY else text
    return f'        """{textwrap.shorten(summary, _LONGEST_SUMMARY, placeholder=" ...")}"""\n'


def reference() -> str:
    values = {name: getattr(onnx_rewrite, name) for name in onnx_rewrite.__all__}
    errors = {name: value for name, value in values.items() if inspect.isclass(value) and issubclass(value, Exception)}
    entries = [_entry(name, values[name]) for name in sorted(values.keys() - errors, key=str.swapcase)]
    table = [f"| `{name}` | {_first_paragraph(error)} |" for name, error in errors.items()]
    errors_part = "\n".join(["## Errors\n", "| Class | Meaning |", "| --- | --- |", *table])
    return "\n".join([_REFERENCE_HEAD, *entries, errors_part]) + "\n"


def _entry(name: str, value: object) -> str:
    parts = [f"## `{name}`"]
    if inspect.isfunction(value):
        signature = textwrap.fill(name + _signature(value), 116, subsequent_indent="    ")
        parts.append(f"```text\n{signature}\n```")
    parts.append(_as_markdown(inspect.getdoc(value) or ""))
    if value is onnx_rewrite.Result:
        members = {key: member for key, member in vars(value).items() if not key.startswith("_")}
        parts.append("\n".join(f"- `{k}{_signature(m)}`: {_first_paragraph(m)}" for k, m in members.items()))
    return "\n\n".join(filter(None, parts)) + "\n"


def _signature(function: object) -> str:
    """As it is written, without types. Empty for a property."""
    if not inspect.isfunction(function):
        return ""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(definition.args).removeprefix('self, ')})"


def _first_paragraph(value: object) -> str:
    return " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())


def _as_markdown(docstring: str) -> str:
    """The sections Args and Raises as lists."""

    def as_list(section: re.Match[str]) -> str:
        items = re.sub(r"(?m)^ {4}(\S[^:]*):", r"- `\1`:", section[2]).replace("\n" + " " * 8, "\n  ")
        return items if section[1] == "Args" else f"Raises:\n\n{items}"

    return re.sub(r"(?m)^(Args|Raises):\n((?: {4}.*\n?)+)", as_list, docstring)


if __name__ == "__main__":
    STUBS.write_text(stubs(), "utf-8", newline="\n")
    REFERENCE.write_text(reference(), "utf-8", newline="\n")
