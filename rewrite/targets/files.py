"""Reads target files, built-in ones and users' alike."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx_rewrite.errors import UsageError
from onnx_rewrite.opsets.schemas import standard_ops
from onnx_rewrite.targets.target import Target
from onnx_rewrite.text import printable, suggestion

_BUILT_IN = Path(__file__).with_name("builtin")
_KEYS = {"name": str, "extends": str, "allow": list, "deny": list, "opset": dict, "max_rank": int}


def built_in_targets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def load_target(source: Target | str | os.PathLike[str] | None, children: tuple[Path, ...] = ()) -> Target:
    """A built-in name, a file, or a target as it is. None accepts every standard op."""
    if source is None or isinstance(source, Target):
        return source or Target()
    beside = children[-1].parent if children else Path()
    path = built_in_targets().get(str(source).lower(), beside / source)
    if not path.is_file():
        raise UsageError(
            f"{printable(source)} is no built-in target and no file{suggestion(str(source), built_in_targets())}"
        )
    if path.resolve() in children:
        raise UsageError(f"the target {printable(path)} extends itself")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        _check(table, _KEYS)
        return _target(table, load_target(table.get("extends"), (*children, path.resolve())), path.stem)
    except (OSError, ValueError) as error:
        raise UsageError(f"{printable(path)}: {printable(error)}") from None


def op_names(names: Iterable[Any], others: Collection[str] = ()) -> frozenset[str]:
    """Op names in their right letter case. One outside the standard needs a domain, or to be among `others`."""
    known = {name.lower(): name for name in (*others, *standard_ops())}
    found = set()
    for name in names:
        if not isinstance(name, str) or not ("::" in name or name.strip().lower() in known):
            raise UsageError(f"there is no op {printable(name)}{suggestion(str(name), known.values())}")
        found.add(name if name in others else known.get(name.strip().lower(), name.strip().removeprefix("::")))
    return frozenset(found)


def _check(table: dict[str, Any], keys: dict[str, type]) -> None:
    for key, value in table.items():
        if key not in keys:
            raise UsageError(f"there is no key {key}{suggestion(key, keys)}")
        if type(value) is not keys[key]:
            raise UsageError(f"{key} must be of type {keys[key].__name__}, not {value!r}")


def _target(table: dict[str, Any], parent: Target, default_name: str) -> Target:
    _check(opset := table.get("opset", {}), {"min": int, "max": int})
    added = op_names(table.get("allow", ()))
    return replace(
        parent,
        name=table.get("name", default_name),
        allow=parent.allow
        if "allow" not in table
        else added | (parent.allow or (standard_ops() if "extends" in table else frozenset())),
        deny=(parent.deny - added) | op_names(table.get("deny", ())),
        min_opset=opset.get("min", parent.min_opset),
        max_opset=opset.get("max", parent.max_opset),
        max_rank=table.get("max_rank", parent.max_rank),
    )
