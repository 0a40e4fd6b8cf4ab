"""Puts off the slowest part of importing onnx, for a command that may never need it. See `arrays`."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

_waiting: dict[str, Callable[[], None]] = {}


def defer_rare_dtypes() -> None:
    """Call this before onnx is imported. ml_dtypes, and ONNX's table of its dtypes, then load when first used."""
    if "onnx" in sys.modules or "ml_dtypes" in sys.modules or (package := importlib.util.find_spec("onnx")) is None:
        return
    table = importlib.machinery.PathFinder.find_spec("onnx._mapping", package.submodule_search_locations)
    for spec in (importlib.util.find_spec("ml_dtypes"), table):
        if spec is not None:
            _defer(spec)


def resume() -> None:
    """Load them now, for code that names such a dtype in text and so would not set the import off."""
    while _waiting:
        next(iter(_waiting.values()))()


def _defer(spec: importlib.machinery.ModuleSpec) -> None:
    """importlib's LazyLoader will not do, as an `import` statement alone makes its module load."""
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    def load() -> None:
        assert spec.loader is not None
        del _waiting[spec.name], vars(module)["__getattr__"]
        spec.loader.exec_module(module)
        parent, _, child = spec.name.rpartition(".")
        if parent:
            setattr(importlib.import_module(parent), child, module)

    def attribute(name: str) -> Any:
        load()
        return getattr(module, name)

    _waiting[spec.name], vars(module)["__getattr__"] = load, attribute
