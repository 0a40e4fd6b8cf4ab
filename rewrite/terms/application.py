"""One application of a rule: how the target computes, and what the facts that the rule reads take for granted."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_rewrite.ir.types import DType, is_float


@dataclass
class Application:
    #: The float dtype that the target computes in; None where each tensor keeps its own.
    compute_dtype: DType | None = None
    #: Whether the target quantises a float model.
    quantizes: bool = False
    #: Whether it takes float32 tensors at all, and the longest axis that it takes.
    has_float32: bool = True
    max_dim: float = math.inf
    #: What the rules make of a non-standard op's outputs, which gives their types.
    formula_of: Callable[[Any], Sequence[Any]] | None = None
    #: Filled in while the rule runs.
    basis: set[str] = field(default_factory=set)


_current: ContextVar[Application | None] = ContextVar("application", default=None)


def current_application() -> Application:
    return _current.get() or Application()


def computed_in(dtype: Any) -> DType:
    """The dtype that the target computes in, for tensors of this one: float16 for float32 on many NPUs."""
    dtype, narrow = np.dtype(dtype), current_application().compute_dtype
    return narrow if narrow is not None and is_float(dtype) and narrow.itemsize < dtype.itemsize else dtype


def is_quantized() -> bool:
    """Whether the target quantises a float model."""
    return current_application().quantizes


def has_float32() -> bool:
    """False where the target's only float dtype is float16."""
    return current_application().has_float32


def longest_axis() -> float:
    """The target's `max_dim`, or infinity."""
    return current_application().max_dim


@contextmanager
def applying(application: Application | None) -> Iterator[None]:
    token = _current.set(application)
    try:
        yield
    finally:
        _current.reset(token)
