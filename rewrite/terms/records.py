"""Decorators that hand a formula its op's many inputs, or attributes, as one dataclass."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def inputs_as(record: type) -> Callable[[Function], Function]:
    """The formula's first parameter is a `record`, whose fields stand for the inputs, with their defaults."""

    def decorate(formula: Function) -> Function:
        @functools.wraps(formula)
        def with_record(*inputs: Any, **keywords: Any) -> Any:
            return formula(record(*inputs), **keywords)

        _, *own = inspect.signature(formula).parameters.values()
        fields = inspect.signature(record).parameters.values()
        with_record.__signature__ = inspect.Signature([*fields, *own])  # type: ignore[attr-defined]
        return with_record

    return decorate


def attributes_as(record: type) -> Callable[[Function], Function]:
    """Decorates the formula of an op with many attributes: it gets them as one keyword, `attributes`.

    `record` is a dataclass whose fields stand for the formula's keywords, with their defaults.
    """
    fields = {name: p.replace(kind=p.KEYWORD_ONLY) for name, p in inspect.signature(record).parameters.items()}

    def decorate(formula: Function) -> Function:
        @functools.wraps(formula)
        def with_record(*inputs: Any, **keywords: Any) -> Any:
            given = {name: keywords.pop(name) for name in fields if name in keywords}
            return formula(*inputs, attributes=record(**given), **keywords)

        own = [p for p in inspect.signature(formula).parameters.values() if p.name != "attributes"]
        with_record.__signature__ = inspect.Signature([*own, *fields.values()])  # type: ignore[attr-defined]
        return with_record

    return decorate
