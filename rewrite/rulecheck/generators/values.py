"""Values for tensors, rich in edge cases. A tensor is a slice of a fixed pool for its kind of values and its dtype."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from onnx_rewrite.ir.types import Array, DType
from onnx_rewrite.rulecheck.generators.tape import Tape

#: Each kind's share of the examples, simplest first.
KINDS: dict[str, float] = {
    "whole": 10,
    "halves": 12,
    "plain": 24,
    "unit": 6,
    "wide": 12,
    "offset": 6,
    "tiny": 6,
    "huge": 8,
    "special": 16,
    "spread": 6,
    "edges": 8,
}
_TAME = ("whole", "halves", "plain", "unit")
HARD_KINDS: dict[str, float] = {"halves": 2, "wide": 1, "tiny": 1, "huge": 2, "special": 3, "spread": 1, "edges": 1}
_POOL = 8191
_finfo: Any = ml_dtypes.finfo
_iinfo: Any = ml_dtypes.iinfo


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def limits(dtype: str) -> tuple[Any, Any]:
    """The lowest and the highest finite value. Those of integers are exact."""
    if is_float(dtype):
        return float(_finfo(dtype).min), float(_finfo(dtype).max)
    return (int(_iinfo(dtype).min), int(_iinfo(dtype).max)) if is_integer(dtype) else (0, 1)


def without_nan(values: Array) -> Array:
    """For ops that order their elements: the place of NaN in an order is undefined."""
    return np.where(values == values, values, np.zeros_like(values))


class ValuePicker:
    """The values of one example. Its tensors mostly share a kind, so that edge cases meet each other."""

    def __init__(self, tape: Tape, *, finite: bool = False, kinds: Mapping[str, float] = KINDS) -> None:
        self._tape = tape
        kind = tape.weighted(kinds)
        self._kind = "plain" if finite and kind == "special" else kind
        self._start = tape.byte() * 263
        # Shrinking this slides a failing value to the front of its tensor, so that the shape can shrink around it.
        self._slide = 255 - tape.byte()

    def array(self, dtype: DTypeLike, shape: Sequence[int], *, tame: bool = False) -> Array:
        """`tame` keeps to magnitudes of about 1."""
        kind = self._tape.pick(*[self._kind] * 4, "plain")
        if tame and kind not in _TAME:
            kind = "plain"
        return self._slice(_pool(kind, np.dtype(dtype)), shape)

    def uniform(self, shape: Sequence[int], low: float = 0, high: float = 1) -> Array:
        return np.asarray(low + (high - low) * self._slice(_uniform(), shape))

    def integers(self, shape: Sequence[int], low: int, high: int) -> Array:
        """From `low` to `high`, both included."""
        return np.asarray(np.floor(self.uniform(shape, low, high + 1)), np.int64)

    def permutation(self, size: int) -> Array:
        return self.uniform([size]).argsort(kind="stable")

    def _slice(self, pool: Array, shape: Sequence[int]) -> Array:
        self._start += 1009
        first = self._start + self._slide
        return pool.take(np.arange(first, first + prod(shape)), mode="wrap").reshape(shape)


@cache
def _uniform() -> Array:
    return np.random.default_rng(0).integers(0, 1000, _POOL) / 1000


@cache
def _pool(kind: str, element: DType) -> Array:
    dtype = element.name
    rng = np.random.default_rng(list(KINDS).index(kind))
    if dtype == "bool":
        return rng.random(_POOL) < {"tiny": 0.1, "huge": 0.9}.get(kind, 0.5)
    if is_integer(dtype):
        return _integers(kind, dtype, rng)
    low, high = limits(dtype)
    values = _floats(kind, dtype, rng)
    if low > 0:  # A type of scales, without a sign or a zero.
        values = np.abs(values)
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(values), np.clip(values, low, high), values).astype(dtype)


def _floats(kind: str, dtype: str, rng: np.random.Generator) -> Array:
    info = _finfo(dtype)
    top, tiny, eps = float(info.max), float(info.tiny), float(info.eps)
    plain = np.round(rng.normal(0, 2, _POOL), 3)

    def among(share: float, *magnitudes: float) -> Array:
        hard = rng.choice(magnitudes, _POOL) * rng.choice([1, -1], _POOL)
        return np.where(rng.random(_POOL) < share, hard, plain)

    match kind:
        case "whole":
            return among(1, 0, 1, 1, 2, 3)
        case "halves":
            return among(1, 0, 0, 0.5, 0.5, 1, 1.5, 2, 2.5, 3, 4.5, 6)
        case "unit":
            return np.round(rng.uniform(-1, 1, _POOL), 3)
        case "wide":  # Around the points where exp saturates, then overflows, in each width.
            return among(0.75, 7.25, 12, 18.5, 30, 50, 90, 100, 127.5, 200, 255.5, 720, 1000)
        case "offset":
            return min(1e4, 0.125 / eps) + np.round(plain / 4, 2)
        case "tiny":
            return among(0.85, 0, 1e-3, 1e-5, eps, eps / 8, eps**2, 0.5 - eps / 4, tiny**0.5 / 4, tiny, tiny / 4)
        case "huge":
            return among(0.7, 1e3, 1 / eps + 1, 0.5 / eps + 0.5, 3e9, 4 * top**0.5, top / 1e3, top * 0.75, top)
        case "special":
            return among(0.6, 0, np.inf, np.inf, np.nan, np.nan)
        case "spread":  # Every magnitude that models have, with every bit of the mantissa in use.
            return np.asarray(np.exp(rng.uniform(-10, 7, _POOL)) * rng.choice([1, -1], _POOL))
        case "edges":  # Just past the point where a step on the way overflows, though the result may still fit.
            exp = np.log(top)
            return among(0.8, exp + 0.3, exp + 0.6, exp - 0.3, exp / 2 + 0.2, 1.2 * top**0.5, 0.8 * top**0.5, 0.6 * top)
    return plain


def _integers(kind: str, dtype: str, rng: np.random.Generator) -> Array:
    low, high = limits(dtype)
    reach = {"whole": 2, "halves": 4, "unit": 1, "tiny": 1, "wide": 300, "offset": 100}.get(kind, 9)
    options = list(range(max(low, -reach), min(high, reach) + 1))
    if kind in ("huge", "special", "edges"):  # The limits, and the first integers that each float type cannot hold.
        edges = [low, low, low + 1, high, high, high - 1, high // 2 + 1, 2**11 + 1, 2**24 + 1, -(2**24) - 1, 2**53 + 1]
        options += [edge for edge in edges if low <= edge <= high] * 2
    return rng.choice(np.array(options, np.int64 if low else np.uint64), _POOL).astype(dtype)
