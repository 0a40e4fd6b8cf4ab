"""Writes a target as TOML that a person can read and edit."""

from __future__ import annotations

import re
from typing import Any

from onnx_rewrite.targets.target import Target
from onnx_rewrite.targets.vocabulary import FORMAT, checked

_WIDTH = 120
_ENTRIES = ("require", "refuse")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def to_toml(target: Target) -> str:
    """A file that loads as an equal target. It extends nothing, so it stands alone."""
    table = checked(target.to_dict() | {"format": FORMAT})
    lines = [_assignment(key, value) for key, value in table.items() if key not in _ENTRIES]
    for kind in _ENTRIES:
        for entry in table.get(kind, ()):
            lines += ["", f"[[{kind}]]", *(_assignment(key, value) for key, value in entry.items())]
    return "\n".join(lines) + "\n"


def _assignment(key: str, value: Any) -> str:
    line = f"{key} = {_inline(value)}"
    if len(line) <= _WIDTH or not isinstance(value, (list, dict)):
        return line
    if isinstance(value, dict):
        return "\n".join(_assignment(f"{key}.{_key(name)}", item) for name, item in value.items())
    rows: list[str] = []
    for item in value:
        if not rows or isinstance(item, dict) or len(rows[-1]) + len(_inline(item)) + 2 > _WIDTH:
            rows.append("   ")
        rows[-1] += f" {_inline(item)},"
    return "\n".join([f"{key} = [", *rows, "]"])


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str):
        return '"' + "".join(_ESCAPES.get(c, c if c.isprintable() else f"\\U{ord(c):08x}") for c in value) + '"'
    return str(value).lower()


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _inline(key)
