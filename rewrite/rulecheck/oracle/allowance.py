"""The rule oracle's tolerance policy: a tolerance for each element, widened by costlier and costlier checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from onnx_rewrite.backends import BackendError
from onnx_rewrite.backends.reference.registry import Array, is_real, limits
from onnx_rewrite.rulecheck.oracle.originals import Original
from onnx_rewrite.rulecheck.oracle.probes import Nudge
from onnx_rewrite.runtime.compare import same, tensors

FACTOR = 16
#: The oracle itself works in float64, so it cannot judge the last few bits of that dtype.
FINEST_UNIT = 2.0**-48
_TRIALS = 12
#: A step may go either way where this many units of rounding reach its boundary.
_STEP_REACH = 4


def _numbers(x: Array) -> Array:
    """As Python integers or float64, in which differences neither wrap nor round."""
    return x.astype(object if x.dtype.kind in "iuOU" else np.float64)


class Allowance:
    """The tolerance for one output. `wrong` marks the elements that are still beyond it."""

    def __init__(self, got: Array, own: Array, truth: Array) -> None:
        self.dtype, self.real = own.dtype, is_real(own)
        self.got, self.own = _numbers(got), _numbers(own)
        self.truth = _numbers(truth) if truth.shape == own.shape else self.own
        self.allowed = np.zeros(own.shape)
        self.wrong = np.array(~same(self.got, self.truth) & ~same(self.got, self.own))

    def excuse(self, where: Any) -> None:
        self.wrong &= ~np.asarray(where, bool)

    def allow(self, error: Any) -> None:
        self.allowed = np.fmax(self.allowed, error)
        self.excuse(np.isfinite(self.truth) & (np.abs(self.got - self.truth) <= self.allowed))

    def allow_size(self, unit: float, floor: float, error_bound: float) -> None:
        if self.real:
            size = np.where(np.isfinite(self.truth), np.abs(self.truth), 0)
            underflow = min(float(limits(self.dtype).smallest_normal), 2.0**-20) if unit else 0
            self.allow(FACTOR * unit * np.maximum(size, floor) + underflow + error_bound * np.maximum(size, 1))
        elif error_bound and self.dtype.kind in "iu":
            self.excuse(abs(self.got - self.truth) <= error_bound * np.maximum(abs(self.truth), 1))

    def allow_implementation(self, result: Array, rounds: bool) -> None:
        """Allow for what an implementation of the original gives at its own dtype."""
        other = _numbers(result)
        self.excuse(same(self.got, other))
        if self.real:
            disputed = ~same(other, self.truth)
            self.excuse(disputed & ~(np.isfinite(other) & np.isfinite(self.truth)))
            self.allow(np.where(disputed & rounds, FACTOR * np.abs(other - self.truth), 0))

    def allow_moves(self, results: list[Array], on_tie: Any, unit: float, most_terms: float) -> None:
        """Allow for what the original gives when nudged."""
        moved = np.stack([self.truth, *map(_numbers, results)])
        if not self.real:
            if self.dtype.kind not in "OU":
                self.excuse(~on_tie & (moved.min(0) <= self.got) & (self.got <= moved.max(0)))
            return
        spread = np.where(on_tie, 0, np.fmax.reduce(np.abs(moved - self.truth)))
        self.allow(FACTOR * spread)
        # The spread tells the size of the terms, and a partial sum of terms near the dtype's limit may overflow.
        # A spread beyond what its terms can add up to comes from a steep function, as Sinh is, and excuses nothing.
        terms = spread / float(limits(self.dtype).max) / unit
        at_limit = np.abs(self.truth) + FACTOR * unit * np.abs(self.truth) > float(limits(self.dtype).max)
        self.excuse(~np.isfinite(self.got) & (terms > 0.5) & ((terms <= most_terms) | at_limit))

    def on_tie(self, results: list[Array]) -> Any:
        """Where the results of the finest nudges jump, the truth lies exactly on a boundary."""
        jumps = np.zeros(self.truth.shape, bool)
        for result in map(_numbers, results):
            jumps |= np.abs(result - self.truth) > 1e-9 * np.abs(self.truth) if self.real else result != self.truth
        return jumps


def widen(allowances: list[Allowance], original: Original, unit: float, tiny: float) -> Iterator[None]:
    """Apply one check after another, cheapest first, pausing after each so that the caller can stop."""

    def each(results: Sequence[Any] | None) -> list[tuple[Allowance, Array]]:
        pairs = list(zip(allowances, tensors(results or []), strict=False))
        return [(allowance, x) for allowance, x in pairs if x.shape == allowance.truth.shape]

    def nudged(size: float, trials: range) -> dict[Allowance, list[Array]]:
        found: dict[Allowance, list[Array]] = {allowance: [] for allowance in allowances}
        for trial in trials:
            with suppress(BackendError):
                for allowance, result in each(original.nudged(Nudge(size, tiny, trial))):
                    found[allowance].append(result)
        return found

    for allowance, result in each(original.own):
        allowance.allow_implementation(result, original.rounds)
    yield
    if original.rounds:
        finest = nudged(FINEST_UNIT, range(4 * original.has_ties))
        ties = {allowance: allowance.on_tie(results) for allowance, results in finest.items()}
        rounds = [(unit, range(1)), (unit, range(1, 4)), (unit, range(4, 2 * _TRIALS, 2))]
        for size, trials in [*rounds, (_STEP_REACH * unit, range(_TRIALS))]:
            waiting = [a for a in allowances if a.wrong.any() and a.real == (size == unit)]
            for allowance, results in nudged(size, trials if waiting else range(0)).items():
                if allowance in waiting:
                    allowance.allow_moves(results, ties[allowance], unit, np.inf if original.mixes else 2.5)
            yield
    for results in original.open_choices():
        for allowance, result in each(results):
            allowance.excuse(~same(_numbers(result.astype(allowance.dtype)), allowance.own))
    for allowance, result in each(original.without_infinities()):
        if allowance.real:
            allowance.excuse(np.isnan(allowance.truth) & ~np.isnan(_numbers(result)))
            allowance.excuse(original.regroups & ~np.isfinite(allowance.truth) & ~np.isfinite(allowance.got))
    yield
    for allowance, result in each(original.second_opinion()):
        allowance.allow_implementation(result, original.rounds)
    yield
