"""The built-in rules, one file for each family of ops. Files whose names start with `_` hold the steps they share."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from onnx_rewrite.dsl.loading import rules_in
from onnx_rewrite.dsl.rule import Rule


@functools.cache
def built_in_rules() -> tuple[Rule, ...]:
    modules = sorted(module.name for module in pkgutil.walk_packages(__path__, f"{__name__}."))
    return tuple(rule for name in modules for rule in rules_in(importlib.import_module(name)))
