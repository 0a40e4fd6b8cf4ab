"""Random values in the place of a tensor's own. Only a `Profile`, which is coarse, passes from one to the other."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnx_rewrite.ir.types import Array, DType, is_float
from onnx_rewrite.passes.repro.keeping import HUGE, limits_of

#: From this many elements on, a tensor's magnitude says nothing of any one of them, and is kept more closely.
_MANY = 32
_MOST_MEASURED = 1 << 16
_SIZE_OF_ZEROS = 2.0**-6


@dataclass(frozen=True)
class Profile:
    """Values are spread normally around `centre`, or evenly within a quarter of it, or over a range of integers."""

    kind: Literal["normal", "near", "integers", "flags"]
    centre: float
    spread: float = 0.0
    #: No value passes it in magnitude.
    bound: float = math.inf


def profile_of(array: Array) -> Profile:
    if array.dtype == np.bool_:
        return Profile("flags", min(max(round(4 * float(array.mean())), 1), 3) / 4)
    if array.dtype.kind == "c":
        array = array.real
    stride = array.size // _MOST_MEASURED | 1
    values = array.ravel()[::stride].astype(np.float64)
    values = values[np.abs(values) < HUGE]
    if not values.any():
        return Profile("near", _SIZE_OF_ZEROS) if is_float(array.dtype) else Profile("integers", 0, 0)
    if not is_float(array.dtype):
        return _integer_profile(values, array.dtype)
    if values.min() >= 0 or values.max() <= 0:
        centre = math.copysign(_coarse(abs(values.mean()), array.size), values.sum())
        return Profile("near", centre, bound=1.0 if np.abs(values).max() < 1 else math.inf)
    return Profile("normal", 0, _coarse(math.sqrt(np.square(values).mean()), array.size))


def _integer_profile(values: Array, dtype: DType) -> Profile:
    if dtype.itemsize > 2 or np.abs(values).max() <= 1:  # they may be indices, so they stay inside the old range
        low, high = (math.copysign(2.0 ** math.floor(math.log2(abs(v))), v) if v else 0 for v in _ends(values))
        return Profile("integers", low, high - low)
    centre = float(usual_zero_point(values, dtype)) if values.min() >= 0 and dtype.name.startswith("u") else 0.0
    return Profile("normal", centre, _coarse(math.sqrt(np.square(values - centre).mean()) or 1, values.size))


def _ends(values: Array) -> tuple[float, float]:
    return min(values.min(), 1), max(values.max(), -1)


def usual_zero_point(values: Array, dtype: DType) -> int:
    """The bottom or the middle of the dtype's range, whichever is nearer."""
    if is_float(dtype) or dtype.itemsize > 2:
        return 0
    limits = limits_of(dtype)
    middle = (limits.min + limits.max + 1) // 2
    return int(limits.min if values.astype(np.float64).mean() < (limits.min + middle) / 2 else middle)


def _coarse(magnitude: float, count: int) -> float:
    """The nearest power of two; for many values, of its fourth root."""
    steps = 4 if count >= _MANY else 1
    return float(2.0 ** (round(math.log2(max(magnitude, 1e-300)) * steps) / steps))


def drawn(profile: Profile, dtype: DType, shape: tuple[int, ...], rng: np.random.Generator, gain: float = 1) -> Array:
    """`gain` scales floating-point values."""
    wide = np.float64 if dtype.itemsize > 4 else np.float32
    if profile.kind == "flags":
        return np.asarray(rng.random(shape) < profile.centre)
    if profile.kind == "integers":
        return np.asarray(rng.integers(int(profile.centre), int(profile.centre + profile.spread) + 1, shape)).astype(
            dtype
        )
    if profile.kind == "near":
        top = min(1.25, profile.bound / abs(profile.centre))
        values = np.asarray(rng.random(shape, wide) * (top - 0.75) + 0.75) * (profile.centre * gain)
    else:
        values = np.asarray(rng.standard_normal(shape, wide))
        values *= profile.spread * gain
    if dtype.kind == "c":
        return np.asarray(values * np.exp(2j * np.pi * rng.random(shape))).astype(dtype)
    if not is_float(dtype):
        limits = limits_of(dtype)
        return np.asarray(np.clip(np.rint(values + profile.centre), limits.min, limits.max)).astype(dtype)
    floats = limits_of(dtype)
    least = float(floats.smallest_subnormal) if profile.centre > 0 else -float(floats.max)
    return np.asarray(np.clip(values, least, float(floats.max))).astype(dtype, copy=False)
