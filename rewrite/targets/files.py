"""Reads target files, built-in ones and users' alike, and merges a target with the one that it extends."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx_rewrite.ir.schemas import standard_ops
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.plugins import load_offered, offered
from onnx_rewrite.support.tables import at, read_toml
from onnx_rewrite.support.text import printable, suggestion
from onnx_rewrite.targets.vocabulary import Table, checked

_BUILT_IN = Path(__file__).with_name("builtin")
_NOT_INHERITED = ("name", "description", "source")


def built_in_targets() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in _BUILT_IN.glob("*.toml")))


def read_target(source: str | os.PathLike[str], children: tuple[Path, ...] = ()) -> Table:
    """The whole table of a built-in target, a file or an offered one. `children` are the files that extend it."""
    if not isinstance(path := _located(source, children), Path):
        return path
    if path.resolve() in children:
        raise UsageError(f"{printable(path)} extends itself")
    with at(path):
        if not (written := read_toml(path)):  # more likely a failed copy than a wish to accept everything
            raise UsageError("it is empty; a target needs at least one key")
        table = checked(written)
        parent = read_target(table["extends"], (*children, path.resolve())) if "extends" in table else None
        return {"name": path.stem} | merged(table, parent)


def _located(source: str | os.PathLike[str], children: tuple[Path, ...]) -> Path | Table:
    name, built_in = os.fspath(source), built_in_targets()
    if isinstance(source, str) and name.strip().lower() in built_in:
        return built_in[name.strip().lower()]
    folder = children[-1].parent if children else Path()
    for spelling in (name, os.path.expanduser(name.replace("\\", "/"))):
        if os.path.exists(folder / spelling) and not os.path.isdir(folder / spelling):
            return folder / spelling
    if name in (others := offered("targets").names):
        return _offered(name)
    known = [*built_in, *sorted(others)]
    family = [other for other in known if name and other.startswith(name.lower())]
    hint = f"; did you mean {' or '.join(family)}?" if family else suggestion(name, known)
    hint = hint or "; `onnx-rewrite targets` lists the built-in ones"
    raise UsageError(f"{printable(name) or repr(name)} is no built-in target and no file{hint}")


def _offered(name: str) -> Path | Table:
    target: Any = load_offered("targets", name)
    if isinstance(target, str | os.PathLike):
        return Path(target)
    if not hasattr(target, "to_dict"):
        raise UsageError(f"{printable(name)} must offer a Target or the path of a file, not {type(target).__name__}")
    return dict(target.to_dict())


def merged(child: Mapping[str, Any], parent: Table | None) -> Table:
    """One table with no `extends` that means what the checked `child` means on top of `parent`."""
    table = {key: value for key, value in (parent or {}).items() if key not in _NOT_INHERITED}
    allow, unknown, deny = (set(child.get(key, ())) for key in ("allow", "unknown", "deny"))
    lists: Table = {
        "deny": sorted(set(table.get("deny", ())) - allow - unknown | deny),
        "unknown": sorted((set(table.get("unknown", ())) - allow | unknown) - deny),
        "notes": [*table.get("notes", ()), *child.get("notes", ())],
        "opset": table.get("opset", {}) | child.get("opset", {}),
    }
    for key in ("require", "refuse"):
        lists[key] = [*_lifted(table.get(key, []), set(child.get("lift", ()))), *child.get(key, ())]
    if lists["opset"].get("min", 0) > lists["opset"].get("max", float("inf")):
        raise UsageError("opset: with the parent's, min is {min}, which is above max, {max}".format(**lists["opset"]))
    if "allow" in table or ("allow" in child if parent is None else allow - standard_ops()):
        inherited = () if parent is None else table.get("allow", standard_ops())
        table["allow"] = sorted(allow.union(inherited) - deny - unknown)
    table |= {key: value for key, value in child.items() if key not in ("format", "extends", "lift", "allow")} | lists
    return {key: value for key, value in table.items() if value or key not in lists}


def _lifted(entries: list[Table], ops: set[str]) -> list[Table]:
    """The entries with these ops taken out. An entry for all ops is kept."""
    kept = [entry | {"ops": sorted(set(entry["ops"]) - ops)} if "ops" in entry else entry for entry in entries]
    return [entry for entry in kept if entry.get("ops") != []]
