"""Calls the functions that a rule's author gives beside the formula: a domain's test, and a NumPy reference."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np

from onnx_rewrite.support.errors import RuleError
from onnx_rewrite.support.text import printable
from onnx_rewrite.terms.rule import RESERVED, Rule


def with_accepted(function: Callable[..., Any], inputs: list[Any], keywords: Mapping[str, Any]) -> Any:
    """Call the function with None for the inputs that are absent, and with the keywords that it names."""
    parameters = list(inspect.signature(function).parameters.values())
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    needed = [p for p in positional[len(inputs) :] if p.default is p.empty and p.name not in keywords]
    if not any(p.kind == p.VAR_POSITIONAL for p in parameters):
        inputs = inputs[: len([p for p in positional if p.name not in keywords])]
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        keywords = {p.name: keywords[p.name] for p in parameters if p.name in keywords}
    absent = {p.name: None for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty}
    return function(*inputs, *[None] * len(needed), **{**absent, **keywords})


def holds(rule: Rule, inputs: list[Any], keywords: Mapping[str, Any]) -> Any:
    assert rule.domain is not None and rule.domain.holds is not None
    try:
        with np.errstate(all="ignore"):
            return np.asarray(with_accepted(rule.domain.holds, inputs, keywords), bool)
    except Exception as error:
        fault = f"{type(error).__name__}: {printable(error)}"
        raise RuleError(f"{rule.location}: the domain of {rule.name} raised {fault}") from error


def keywords_of(rule: Rule) -> list[inspect.Parameter]:
    """The parameters that take attributes."""
    parameters = rule.signature.parameters.values()
    return [p for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in RESERVED]


def defaults_of(rule: Rule) -> dict[str, Any]:
    return {p.name: p.default for p in keywords_of(rule) if p.default is not p.empty}


def literals_in(function: Callable[..., Any], kind: Any) -> Iterator[Any]:
    """A rule that asks for a certain slope, exponent or mode has that number or word in its code."""
    pending = [code] if (code := getattr(inspect.unwrap(function), "__code__", None)) else []
    for constant in (constant for code in pending for constant in code.co_consts):
        if isinstance(constant, CodeType):
            pending.append(constant)
        items = sorted(constant, key=repr) if isinstance(constant, frozenset) else constant
        yield from (item for item in (items if isinstance(items, tuple | list) else [items]) if isinstance(item, kind))
