"""The keys of a target. Validates a table of them, and normalises its values."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnx

from onnx_rewrite.ir.types import dtype_of
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.tables import at, boolean, check_format, exact_text, expect, positive_integer
from onnx_rewrite.support.text import listed, printable, suggestion
from onnx_rewrite.targets.comparisons import parsed
from onnx_rewrite.targets.conditions import DTYPE_ATTRIBUTES
from onnx_rewrite.targets.forms import FORMS
from onnx_rewrite.targets.names import dtype_name, dtype_named, history, op_names, operand_names, spelt

#: The newest format that can be read. No key or value ever changes its meaning.
FORMAT = 1
#: The values of `compute_dtype`, the narrowest first. An integer one means that float models are quantised.
COMPUTE_FLOATS = ("float16", "bfloat16", "float32")
COMPUTE_INTEGERS = ("int8", "uint8", "int16", "uint16")

Table = dict[str, Any]
Parser = Callable[[Any], Any]
_NAME_LISTS = ("constant", "run_time", "weights", "given", "absent", "default", "uniform")
_TEXT_KINDS = (onnx.AttributeProto.STRING, onnx.AttributeProto.STRINGS)


def checked(table: Mapping[str, Any]) -> Table:
    """The table in its normal form, which is itself a valid table. Raises UsageError."""
    check_format(table.get("format", 1), FORMAT, "targets")
    return _table(table, _TARGET)


def _table(value: Any, parsers: Mapping[str, Parser]) -> Table:
    expect(isinstance(value, Mapping), f"a table of {listed(list(parsers))}", value)
    for key in value:
        if key not in parsers:
            misplaced = parsers is not _TARGET and key in _TARGET
            hint = "; the target's own keys go above the first [...] header" if misplaced else ""
            raise UsageError(f"there is no key {printable(key)}{hint or suggestion(str(key), parsers)}")
    table = {}
    for key, read in parsers.items():
        if value.get(key) is not None:
            with at(key):
                table[key] = read(value[key])
    return table


def _text(value: Any) -> Any:
    return expect(isinstance(value, str), "text", value)


def _integer(value: Any) -> Any:
    return expect(type(value) is int, "a whole number", value)


def _number(value: Any) -> Any:
    expect(isinstance(value, (int, float)) and value == value, "a number", value)
    return int(value) if isinstance(value, bool) else value


def _items(value: Any) -> list[Any]:
    """One item may stand for a list of it."""
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    return list(value) if isinstance(value, (list, tuple, range)) else [value]


def _list_of(read: Parser) -> Parser:
    return lambda value: [read(item) for item in _items(value)]


def _ops(value: Any) -> list[str]:
    return sorted(map(spelt, op_names(map(exact_text, _list_of(_text)(value)))))


def _dtype(value: Any) -> str:
    is_code = type(value) is int and value and value in onnx.TensorProto.DataType.values()
    return dtype_name(dtype_of(value) if is_code else dtype_named(value))


def _compute_dtype(value: Any) -> str | list[str]:
    """Of several, only the float and the integer dtype with the least range matter."""
    names = {_dtype(item) for item in _items(value) if str(item).strip().lower() != "declared"}
    choices = (*COMPUTE_FLOATS, *COMPUTE_INTEGERS)
    expect(names.issubset(choices), f"declared or one of {', '.join(choices)}", value)
    floats, integers = ([name for name in kind if name in names] for kind in (COMPUTE_FLOATS, COMPUTE_INTEGERS))
    return [floats[0], integers[0]] if floats and integers else [*floats, *integers, "declared"][0]


def _bounds(value: Any, parsers: Mapping[str, Parser]) -> Table:
    table = _table(value, parsers)
    if "min" in table and "max" in table and table["min"] > table["max"] and not table["min"] >= 0 > table["max"]:
        raise UsageError(f"min is {table['min']}, which is above max, {table['max']}")
    return table


def _choice(read: Parser, ordered: bool = True) -> Parser:
    """A value, a list of them, or a table of `min`, `max` and `not`."""
    ends = dict.fromkeys(["min", "max"], _number if read is _scalar else read) if ordered else {}
    parsers = ends | {"not": _list_of(read)}
    return lambda value: _bounds(value, parsers) if isinstance(value, Mapping) else _list_of(read)(value)


def _scalar(value: Any) -> Any:
    return exact_text(value) if isinstance(value, str) else _number(value)


def _form(value: Any) -> str:
    if _text(value) not in FORMS:
        raise UsageError(f"there is no form {printable(value)}{suggestion(value, FORMS)}")
    return str(value)


def _condition_keys(ops: Collection[str]) -> dict[str, Parser]:
    """Operands are checked against the schemas of the entry's ops, where they all have one."""
    known = {name for op in ops for name in operand_names(op)}

    def operand(value: Any) -> str:
        name = str(value) if type(value) is int and value >= 0 else str(_text(value))
        if ops and all(map(history, ops)) and name not in known and not name.isdecimal():
            hint = suggestion(name, known) or f"; there are {listed(sorted(known), 20)}"
            raise UsageError(f"there is no attribute, input or output {printable(name)} in {listed(list(ops))}{hint}")
        return name

    def values(name: str) -> Parser:
        kinds = {schema.kinds.get(name) for op in ops for schema in history(op)}
        if name in DTYPE_ATTRIBUTES and kinds:
            return _choice(_dtype, ordered=False)
        if kinds.intersection(_TEXT_KINDS):
            return _choice(_text, ordered=False)
        return _choice(_number if name in known else _scalar)

    def comparison(value: Any) -> str:
        for name in parsed(text := " ".join(_text(value).split())).names:
            operand(name)
        return text

    def by_operand(parser_for: Callable[[str], Parser]) -> Parser:
        def read(value: Any) -> Table:
            expect(isinstance(value, Mapping), "a table with a key for each attribute or input", value)
            table = {operand(name): item for name, item in value.items()}
            return _table(table, {name: parser_for(name) for name in table})

        return read

    return {
        **_TENSOR,
        "constant_dtypes": _TENSOR["dtypes"],
        **dict.fromkeys(["opset", "input_count", "output_count", "along"], _choice(_integer)),
        "values": by_operand(values),
        "tensors": by_operand(lambda name: lambda value: _table(value, _TENSOR)),
        **dict.fromkeys(_NAME_LISTS, _list_of(operand)),
        **dict.fromkeys(["folded", "reads_input", "is_output"], boolean),
        **dict.fromkeys(["after", "before", "beside"], _list_of(lambda op: _ops(_text(op))[0])),
        "form": _list_of(_form),
        "where": _list_of(comparison),
    }


def _entry(value: Any, has_alternatives: bool) -> Table:
    expect(isinstance(value, Mapping), "a table", value)
    with at("ops"):
        conditions = _condition_keys(_ops(value.get("ops", ())))
    plain = dict(conditions)
    if has_alternatives:
        conditions["any_of"] = _list_of(lambda alternative: _table(alternative, conditions))
    else:
        conditions["unless"] = _list_of(lambda exception: _table(exception, plain))
    entry = _table(value, {"ops": _ops, **conditions, "wrong": boolean, "sometimes": boolean, "note": _text})
    if entry.get("ops") == []:
        raise UsageError("ops is empty; leave it out to mean every op")
    if not entry.keys() & conditions.keys() and (has_alternatives or "ops" not in entry):
        raise UsageError("it has no condition")
    return entry


def _entries(has_alternatives: bool) -> Parser:
    def read(value: Any) -> list[Table]:
        entries = []
        for number, entry in enumerate(_items(value), 1):
            with at(f"entry {number}"):
                entries.append(_entry(entry, has_alternatives))
        return entries

    return read


_TENSOR: dict[str, Parser] = {
    "dtypes": _choice(_dtype, ordered=False),
    **dict.fromkeys(["rank", "batch", "long_axes"], _choice(_integer)),
}
_TARGET: dict[str, Parser] = {
    "format": positive_integer,
    "name": _text,
    "description": _text,
    "source": _text,
    "notes": _list_of(_text),
    "extends": lambda value: os.fspath(value) if isinstance(value, os.PathLike) else _text(value),
    "opset": lambda value: _bounds(value, {"min": positive_integer, "max": positive_integer}),
    "max_ir_version": positive_integer,
    "dtypes": _list_of(_dtype),
    "max_rank": positive_integer,
    "max_dim": positive_integer,
    "static_shapes": boolean,
    "scalar_inputs": boolean,
    "compute_dtype": _compute_dtype,
    "functions": boolean,
    "shared_constants": boolean,
    "plain_names": boolean,
    "numbers_copies": boolean,
    "simplify": boolean,
    "fallback": boolean,
    "lenient": boolean,
    "partial": boolean,
    "allow": _ops,
    "unknown": _ops,
    "deny": _ops,
    "lift": _ops,
    "require": _entries(has_alternatives=True),
    "refuse": _entries(has_alternatives=False),
}
