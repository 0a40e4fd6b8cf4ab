"""Reads and validates one settings file."""

from __future__ import annotations

import math
import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.tables import at, boolean, check_format, exact_text, expect, positive_integer, read_toml
from onnx_rewrite.support.text import decoded, printable, suggestion

#: The newest format that can be read. No key ever changes its meaning.
FORMAT = 1
_SYNONYMS = {"targets": "target", "pass": "passes"} | {
    key: key + "s" for key in ("input_shape", "input_range", "ignore_node")
}
Table = dict[str, Any]
#: Raises UsageError for a word that names no lint check.
CodeValidator = Callable[[str], object]


class Contents:
    """A settings file's keys, validated, with its paths resolved and its patterns compiled."""

    def __init__(self, path: Path, table: Table, validate_code: CodeValidator) -> None:
        self.path, self._validate_code = path, validate_code
        with at(path):
            check_format(table.get("format", 1), FORMAT, "settings")
            self.base = self._checked(table, {"format": positive_integer, "exclude": _texts, "overrides": _tables})
            self.base.pop("format", None)
            self.excluded = list(map(_pattern, self.base.pop("exclude", ())))
            self.overrides = []
            for number, entry in enumerate(self.base.pop("overrides", ()), 1):
                with at(f"override {number}"):
                    checked = self._checked(entry, {"files": _texts})
                    if not checked.get("files"):
                        raise UsageError('it needs the files that it is for, as in files = "models/edge/*.onnx"')
                    self.overrides.append((list(map(_pattern, checked.pop("files"))), checked))

    def _checked(self, table: Table, extra: Mapping[str, Callable[[Any], Any]]) -> Table:
        parsers = {
            **dict.fromkeys(["deny", "passes"], _words),
            **dict.fromkeys(["select", "extend_select", "ignore"], self._codes),
            **dict.fromkeys(["freeze_weights", "exact", "convert_io", "strict", "unsafe_fixes"], boolean),
            "target": lambda value: [self._target(text) for text in _texts(value)],
            "rules": lambda value: [self._file(text) for text in _texts(value)],
            **dict.fromkeys(["inputs", "baseline"], lambda value: self._file(*_texts([value]))),
            "opset": positive_integer,
            "input_shapes": lambda value: _by_name(value, "input", _shape),
            "input_ranges": lambda value: _by_name(value, "input", checked_range),
            "ignore_nodes": lambda value: _by_name(value, "pattern of node names", self._codes),
            **extra,
        }
        checked: Table = {}
        for written, value in table.items():
            key = _SYNONYMS.get(key := written.lower().replace("-", "_"), key)
            if key not in parsers:
                hint = suggestion(written, [name.replace("_", "-") for name in parsers])
                is_table = key in ("lint", "lower")
                hint = "; lint and lower share one table, so put its keys there" if is_table else hint
                raise UsageError(f"there is no key {printable(written)}{hint}")
            if key in checked:
                raise UsageError(f"{printable(written)} is given twice")
            with at(written):
                checked[key] = parsers[key](value)
        return checked

    def _codes(self, value: Any) -> list[str]:
        for word in (words := _words(value)):
            self._validate_code(word)
        return words

    def _file(self, text: str) -> Path:
        return self.path.parent / os.path.expanduser(text.replace("\\", "/"))

    def _target(self, text: str) -> str | Path:
        from onnx_rewrite.targets import built_in_targets, load_target

        if text.strip().lower() in built_in_targets():
            return text
        if not self._file(text).is_file() and not text.endswith(".toml"):
            load_target(text)  # a package offers it, or this says which name was meant
            return text
        return self._file(text)


def read_settings(path: Path, validate_code: CodeValidator) -> Contents | None:
    """None for a pyproject.toml that has no table of ours."""
    is_shared = path.name.lower() == "pyproject.toml"
    if is_shared and not _mentions_us(path):
        return None
    with at(path):
        table = read_toml(path)
        tools = table["tool"] if isinstance(table.get("tool"), dict) else {}
        own = next((tools[name] for name in ("onnx-rewrite", "onnx_rewrite") if name in tools), None)
        if own is None and is_shared:
            return None
        [table] = _tables([table if own is None else own])
    return Contents(path, table, validate_code)


def _mentions_us(path: Path) -> bool:
    """Another tool's pyproject.toml is not ours to parse, or to complain about."""
    try:
        return bool(re.search("onnx[-_]rewrite", decoded(path.read_bytes(), errors="replace")))
    except OSError:
        return True


def _pattern(glob: str) -> re.Pattern[str]:
    """As in .gitignore: `*` stays in one folder, `**` does not, and a name with no slash matches at any depth."""
    glob = unicodedata.normalize("NFC", glob).replace("\\", "/").rstrip("/")
    start, glob = "" if "/" in glob else "(.*/)?", glob.removeprefix("./").removeprefix("/")
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = [wildcards.get(part, re.escape(part)) for part in re.split(r"(\*\*/?|\*|\?)", glob)]
    return re.compile(start + "".join(parts) + "(/.*)?", re.DOTALL)


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    for item in items:
        expect(isinstance(item, str) and bool(item.strip()), "text, or a list of texts", item)
    return list(map(exact_text, items))


def _words(value: Any) -> list[str]:
    return [word.strip() for text in _texts(value) for word in text.split(",") if word.strip()]


def _tables(value: Any) -> list[Table]:
    return [expect(isinstance(item, dict), "a table", item) for item in (value if isinstance(value, list) else [value])]


def _by_name(value: Any, what: str, read: Callable[[Any], Any]) -> Table:
    """TOML makes nested tables of a bare name with dots, such as input.1."""
    found: Table = {}
    for name, item in expect(isinstance(value, dict), f"a table with a key for each {what}", value).items():
        exact_text(name)
        if isinstance(item, dict):
            found |= {f"{name}.{rest}": inner for rest, inner in _by_name(item, what, read).items()}
        else:
            found[name] = read(item)
    return found


def _shape(value: Any) -> Any:
    holds = isinstance(value, list) and all(type(size) is int and size >= 0 for size in value)
    return expect(holds, "a shape in whole numbers, such as [1, 3, 224, 224]", value)


def checked_range(value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, () if isinstance(value, str) else value)
    except (TypeError, ValueError):
        low = high = math.nan
    expect(low <= high, "the least and the greatest value, such as [0, 255]", value)
    return low, high
