"""The tolerance policy of verification: how far a value may be from the original's, given the measured noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnx_rewrite.ir.facts import limits_of
from onnx_rewrite.runtime.compare import HUGE, Array, as_real, distance, finite_or, is_rounded, is_text, rms, typical

#: The relative error allowed to one site. float64 gets no less, because attributes such as epsilon are float32.
#: Types that are not listed, the 8-bit floats among them, must be equal.
_RELATIVE = {"float64": 1e-7, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
#: Kernels such as Erf and Tanh are accurate to a few float32 roundings of 1, however small their result.
_ABSOLUTE = {"float64": 1e-15, "float32": 4e-7, "float16": 4e-7, "bfloat16": 4e-7}
#: Noise beyond this share of an output's spread leaves nothing to compare.
_MOST_NOISE_SHARE = 0.25
#: A tensor is compared in blocks of about this many values, so that agreement takes little memory.
_BLOCK = 1 << 20
#: The fewest values that make a part with a scale of its own, and the least share of the whole's scale that it has.
_LEAST_PART, _LEAST_PART_SCALE = 8, 1e-3
_SMALLEST_NORMAL_FLOAT16 = 2.0**-14


@dataclass(frozen=True)
class Tolerance:
    #: A multiple of the dtype's relative tolerance.
    slack: float = 1.0
    #: What approximate rules declared, as a share of max(1, |value|).
    bound: float = 0.0
    #: Whether the tensor is a whole model's output, in which parts of unlike scales may stand side by side.
    is_whole: bool = False
    #: Whether noise in one element excuses an error in another, as in a deep net, where one flipped step spreads.
    pooled: bool = False
    #: The share of an 8-bit tensor, and one value more, that may be off by one step whatever the noise.
    flips: float = 0.0
    #: The float type that the result is computed in, where that may be narrower than its tensors say.
    precision: str = "float64"
    #: Whether infinity equals a value next to overflow, which another backend's rounding may carry over the edge.
    overflow_may_differ: bool = False
    #: Whether anything will do where the original is NaN or infinite.
    only_finite: bool = False
    #: An absolute error that is allowed besides, as the rounding of inner values near 1 gives.
    floor: float = 0.0
    #: The share of the tensor's largest value that `floor` may be, so that a result which loses everything fails.
    floor_share: float = math.inf


class _Spread(NamedTuple):
    """A summary of the distances between two tensors."""

    #: The maximum and the root mean square, in multiples of the tolerance.
    largest: float
    usual: float
    #: The root mean square, unscaled.
    absolute: float
    #: How many elements differ at all.
    moved: float


class Gap:
    """The distance between two tensors of one shape and dtype, and what is allowed for it."""

    def __init__(self, got: Array, want: Array, tolerance: Tolerance) -> None:
        self._got, self._want, self._tolerance = got, want, tolerance
        self._noise: Array | None = None
        self._runs: list[_Spread] = []
        self._rounded = is_rounded(want.dtype)
        self._floor = _ABSOLUTE.get(want.dtype.name, 0.0)
        #: The largest error, and the same as a share of the largest value.
        self.absolute = self.relative = 0.0
        self._is_within_tolerance = True
        for ours, theirs in zip(_blocks(got), _blocks(want)):
            if (error := self._error_of(ours, theirs)).any():
                sizes = _sizes(theirs)
                self.absolute = max(self.absolute, float(error.max()))
                self.relative = max(self.relative, float((error / np.maximum(sizes.ravel(), self._largest or 1)).max()))
                self._is_within_tolerance &= not (error > self._allowed_for(sizes)).any()

    def least_bound(self) -> float:
        """What an approximate rule would have to declare to allow this gap."""
        if not self._rounded:
            return math.inf if self.absolute else 0.0
        return float((self._error / np.maximum(_sizes(self._want).ravel(), 1)).max(initial=0))

    def _error_of(self, got: Array, want: Array) -> Array:
        error = distance(got, want)
        if self._rounded and np.isinf(error).any():
            if self._tolerance.overflow_may_differ and want.dtype.kind == "f":
                error[_near_overflow(got, want, self._tolerance.precision).ravel()] = 0
            if self._tolerance.only_finite:
                error[~np.isfinite(want).ravel()] = 0
        return error

    def _allowed_for(self, sizes: Array) -> Array:
        """The tolerance of each element, flat."""
        if not self._rounded:
            return np.zeros(sizes.size)
        tolerance, scale = self._tolerance, self._typical
        if tolerance.is_whole:
            scale = _scale_of_parts(sizes, scale)
        share = tolerance.slack * max(_RELATIVE[self._want.dtype.name], _RELATIVE[tolerance.precision])
        floor = min(tolerance.floor, max(tolerance.floor_share * (self._largest or 1e-30), _SMALLEST_NORMAL_FLOAT16))
        allowed = share * sizes + (share * scale + self._floor + floor)
        if tolerance.bound:
            allowed += tolerance.bound * np.maximum(sizes, np.maximum(1.0, scale if tolerance.is_whole else 0.0))
        return np.ravel(allowed)

    @cached_property
    def _typical(self) -> Any:
        return typical(_sizes(self._want.flat[:: self._want.size // 10_000 | 1]))

    @cached_property
    def _largest(self) -> float:
        return max(float(sizes.max(initial=0, where=sizes < HUGE)) for sizes in map(_sizes, _blocks(self._want)))

    # The arrays below are as large as the tensor, and are made only where the plain tolerance fails.

    @cached_property
    def _error(self) -> Array:
        return self._error_of(self._got, self._want)

    @cached_property
    def _allowed(self) -> Array:
        return self._allowed_for(_sizes(self._want))

    @cached_property
    def _is_usual(self) -> Array:
        return _sizes(self._want).ravel() < HUGE

    def add_noise(self, nudged: Array) -> None:
        """Record what the original gives when nudged in its last bits."""
        if nudged.shape == self._want.shape:
            moved = finite_or(0, distance(nudged, self._want))
            self._noise = moved if self._noise is None else np.maximum(self._noise, moved)
            self._runs.append(self._spread(moved))

    def is_acceptable(self) -> bool:
        if self._is_within_tolerance:
            return True
        may_flip = self._tolerance.flips and self._want.dtype.name in ("int8", "uint8") and self.absolute == 1
        if may_flip and self._error.sum() <= 1 + self._tolerance.flips * self._error.size:
            return True
        if not self._tolerance.pooled or not self._runs:
            return not self._beyond().any()
        error, noise = self._spread(self._error), _Spread(*map(max, zip(*self._runs)))
        if self._rounded:
            return error.largest <= 1 + 2 * noise.largest and error.usual <= 1 + 1.5 * noise.usual
        # A flipped index may land anywhere, but a quantised value only moves by steps.
        return error.moved <= 2 * noise.moved and (self._want.itemsize > 1 or error.largest <= 2 * noise.largest)

    def is_conclusive(self) -> bool:
        """Whether a wrong result would have shown: not where noise or the absolute tolerance covers the values."""
        if not self.absolute:
            return True
        return not self.is_noisy() and (self._largest > 100 * self._floor or self.relative < 1e-3)

    def is_noisy(self) -> bool:
        return self.noise_share() > _MOST_NOISE_SHARE

    def noise_share(self) -> float:
        """The measured noise as a share of the values' spread."""
        if not self._runs or not (noise := _Spread(*map(max, zip(*self._runs)))).moved:
            return 0.0
        if not self._rounded and self._want.itemsize > 1:
            return noise.moved / self._want.size
        usual = np.zeros(0) if is_text(self._want) else finite_or(0, as_real(self._want).ravel())[self._is_usual]
        spread = float(usual.std(dtype=np.float64)) if usual.size > 1 else 0.0
        return noise.absolute / (spread or self._largest or 1.0)

    def __str__(self) -> str:
        beyond = self._beyond() if self._beyond().any() else self._error > self._allowed
        worst = int(np.argmax(np.where(beyond, self._error / np.where(self._rounded, self._allowed, 1), 0)))
        index = [int(i) for i in np.unravel_index(worst, self._want.shape)]
        values = f"is {self._got.flat[worst]!s}, not {self._want.flat[worst]!s}"
        return f"{values} at {index} ({beyond.sum():,} of {beyond.size:,} values differ)" if index else values

    def _spread(self, distances: Array) -> _Spread:
        scaled = distances / self._allowed if self._rounded else distances
        absolute = rms(np.where(self._is_usual, distances, 0))
        return _Spread(float(scaled.max(initial=0)), rms(scaled), absolute, int(np.count_nonzero(distances)))

    def _beyond(self) -> Array:
        noise = 0 if self._noise is None else self._noise * (2 if self._rounded else 1)
        return np.asarray(self._error > self._allowed + noise)


def _blocks(tensor: Array) -> list[Array]:
    if tensor.size <= _BLOCK:
        return [tensor]
    axis = int(np.argmax(tensor.shape))
    return np.array_split(tensor, min(tensor.size // _BLOCK + 1, tensor.shape[axis]), axis)


def _sizes(tensor: Array) -> Array:
    return np.zeros(tensor.shape) if is_text(tensor) else np.asarray(np.abs(finite_or(0, as_real(tensor))))


def _scale_of_parts(sizes: Array, whole: float) -> Any:
    """For each element, the scale of the whole, or the largest value of a slice through it where that is less.

    So scores are not judged at the scale of the box coordinates beside them. Thin slices are taken several at a time.
    """
    scale: Any = sizes.dtype.type(whole)
    for axis, length in enumerate(sizes.shape):
        largest = sizes.max(tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True)
        if length > 2 * _LEAST_PART and (group := -(-_LEAST_PART * length // sizes.size)) > 1:
            largest = np.maximum.reduceat(largest, range(0, length, group), axis).take(np.arange(length) // group, axis)
        if largest.min() < whole:
            scale = np.minimum(scale, np.maximum(largest, _LEAST_PART_SCALE * whole))
    return scale


def _near_overflow(a: Array, b: Array, precision: str) -> Array:
    largest = min(limits_of(dtype)[1] for dtype in (b.dtype, np.dtype(precision)))
    both_huge = np.minimum(np.abs(a), np.abs(b)) >= largest / 2
    return np.asarray(both_huge & (np.sign(a) == np.sign(b)) & (np.isinf(a) | np.isinf(b)))
