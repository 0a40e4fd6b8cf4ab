"""Hooks for the reference evaluator. Each varies something that the standard leaves open, to see what that moves."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_rewrite.backends.reference.registry import Array, is_real, limits
from onnx_rewrite.rulecheck.oracle import traits

if TYPE_CHECKING:
    from onnx_rewrite.backends.reference.interpreter import Hook, Step

_MOST_STEPS, _MOST_ELEMENTS = 300_000, 1 << 24


def bounded() -> Hook:
    """Ends a run that would not end, or would fill the memory."""
    steps = 0

    def hook(step: Step, inputs: list[Any], exact: bool) -> list[Any]:
        nonlocal steps
        steps += 1
        if steps > _MOST_STEPS:
            raise RuntimeError(f"it has not ended after {_MOST_STEPS:,} steps")
        results = step(inputs, exact)
        if isinstance(results[0], np.ndarray) and results[0].size > _MOST_ELEMENTS:
            raise RuntimeError(f"{step.op} gives {results[0].size:,} elements")
        return results

    return hook


class Nudge:
    """Moves the inputs of each op that rounds, each by a random half to whole `unit` of its own size.

    Trials 2n and 2n + 1 make opposite moves, so that a boundary on either side is crossed.
    """

    def __init__(self, unit: float, tiny: float, trial: int) -> None:
        self._unit, self._tiny = unit * (-1) ** trial, tiny
        self._random = np.random.default_rng(trial // 2)

    def moved(self, x: Array, size: Any = None) -> Array:
        x = x.astype(np.float64)
        if size is None:
            size = np.where(x == 0, 0, np.maximum(np.abs(x), self._tiny))
        share = self._random.uniform(-0.5, 0.5, x.shape)
        return np.where(np.isfinite(x), x + (share + np.copysign(0.5, share)) * self._unit * size, x)

    def __call__(self, step: Step, inputs: list[Any], exact: bool) -> list[Any]:
        if not traits.rounds(step):
            return step(inputs, exact)
        if step.op == "Range":  # Moving its inputs would change its length.
            return [self.moved(y, _largest(y)) if is_real(y) else y for y in step(inputs, exact)]
        if step.op in traits.NORMWISE:
            return self._interpolated(step, inputs)
        if step.op == "Pow" and is_real(inputs[0]):  # A negative base has no power but a whole one.
            base, exponent = inputs
            (size,) = step([self.moved(np.abs(base)), self.moved(exponent) if is_real(exponent) else exponent], exact)
            (power,) = step(inputs, exact)
            return [np.where(np.isnan(power), power, np.copysign(size, power))]
        results = step([self.moved(x) if is_real(x) else x for x in inputs], exact)
        if step.op not in traits.TRANSCENDENTAL:
            return results
        size = max([1.0, *(abs(value) for value in step.attributes.values() if isinstance(value, float))])
        for weight in inputs[traits.TRANSCENDENTAL[step.op] or len(inputs) :][:1]:
            if weight is not None:
                size = np.abs(weight.astype(np.float64)) if weight.shape == inputs[0].shape else _largest(weight)
        return [self.moved(y, size) if is_real(y) else y for y in results]

    def _interpolated(self, step: Step, inputs: list[Any]) -> list[Any]:
        blends, moved = not traits.picks_nearest(step), list(inputs)
        for i, x in enumerate(inputs):
            if i in traits.NORMWISE[step.op] and is_real(x):
                moved[i] = self.moved(x, np.maximum(np.abs(x.astype(np.float64)), 1))
            elif blends and (is_real(x) or i == 0):
                moved[i] = self.moved(x, _largest(x))
        (result,) = step(moved, True)
        if step.op in ("Resize", "Upsample") and result.shape != step(inputs, True)[0].shape:
            (result,) = step([moved[0], *inputs[1:]], True)  # A moved scale changed a size, so only the data moves.
        if blends and step.op != "Det":  # An element that is zero by symmetry stays so whatever the inputs do.
            result = self.moved(result, _largest(result))
        if blends and not is_real(inputs[0]):  # The standard does not say how a blend of integers is rounded.
            result = np.ceil(result) if self._unit > 0 else np.floor(result)
        return [result]


def _largest(x: Array) -> float:
    return float(np.abs(x.astype(np.float64)).max(initial=0))


class Choice:
    """Makes each choice that the standard leaves open in one of two opposite ways.

    `reaches_all` is set where an open choice may reach every output. `inner` are the values between a pattern's nodes:
    where one is infinite or underflows, the pattern has lost what it stands for, and a replacement need not follow it.
    """

    def __init__(self, upward: bool, inner: Collection[str] = ()) -> None:
        self._upward, self._inner, self.reaches_all = upward, inner, False

    def __call__(self, step: Step, inputs: list[Any], exact: bool) -> list[Any]:
        if step.op in traits.NORMWISE:
            blended = traits.NORMWISE[step.op] if traits.picks_nearest(step) else range(len(inputs))
            self.reaches_all |= any(
                is_real(x) and not np.isfinite(x).all() for i, x in enumerate(inputs) if i in blended
            )
        if step.op in traits.THROUGH_REALS and inputs[0].dtype.kind in "iu":
            return [self._through_reals(step, inputs)]
        if _is_undefined(step, inputs) or (traits.mixes(step) and _exceeds_range(step, inputs)):
            self.reaches_all = True
        if traits.orders(step):
            inputs = [self._without_nan(x) if is_real(x) else x for x in inputs]
        results = step(inputs, exact)
        if step.op in traits.LONG_PRODUCTS and is_real(inputs[0]):
            return [self._open(results[0], self._leaves_range(step, inputs))]
        if step.outputs[0] in self._inner and traits.rounds(step) and is_real(results[0]):
            filler = np.asarray(1 if self._upward else np.nan, results[0].dtype)
            return [np.where(_out_of_range(step, inputs, results[0]), filler, results[0]), *results[1:]]
        if step.op in ("Cast", "CastLike") and "int" in results[0].dtype.name and "float" in inputs[0].dtype.name:
            return [self._open(results[0], ~_fits(inputs[0].astype(np.float64), results[0].dtype))]
        return results

    def _open(self, result: Array, where: Any) -> Array:
        return np.where(where, np.asarray(self._upward).astype(result.dtype), result)

    def _without_nan(self, x: Array) -> Array:
        return np.where(np.isnan(x), np.asarray(np.inf if self._upward else -np.inf, x.dtype), x)

    def _through_reals(self, step: Step, inputs: list[Any]) -> Array:
        operands = len(inputs) if step.op in ("Gemm", "Pow") else 1
        reals = [x.astype(np.float64) if i < operands and x is not None else x for i, x in enumerate(inputs)]
        (wrapped,), (real,) = step(inputs, False), step(reals, True)
        overflows = ~_fits(real, wrapped.dtype) | (np.abs(real - wrapped) > 1 + 1e-12 * np.abs(real))
        return self._open(wrapped, overflows)

    def _leaves_range(self, step: Step, inputs: list[Any]) -> Any:
        span = np.finfo(np.float64 if inputs[0].dtype == np.float64 else np.float32)
        sizes = np.abs(inputs[0].astype(np.float64))
        sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)
        most, least = (step([bound(sizes, 1), *inputs[1:]], True)[0] for bound in (np.maximum, np.minimum))
        return (most > span.max) | (least < span.smallest_normal)


def _is_undefined(step: Step, inputs: list[Any]) -> bool:
    if step.op == "Gemm" and is_real(inputs[0]):
        # The standard's formula has A·B as a value of the node's dtype, and multiplies C by a beta of 0.
        a, b = (x.T if step.attributes.get(name) else x for x, name in zip(inputs, ("transA", "transB")))
        unread = [] if step.attributes["beta"] else filter(is_real, inputs[2:])
        product = a.astype(np.float64) @ b.astype(np.float64)
        overflows = np.isfinite(product) & (np.abs(product) > limits(a.dtype).max)
        return bool(overflows.any()) or not all(np.isfinite(c).all() for c in unread)
    if step.op == "ReduceMean":  # Of no elements, ONNX Runtime gives 0 and NumPy gives NaN.
        return not inputs[0].size and bool(step(inputs, False)[0].size)
    return step.op in ("Div", "Mod") and inputs[1].dtype.kind in "iu" and not inputs[1].all()


def _exceeds_range(step: Step, inputs: list[Any]) -> bool:
    """Whether the op overflows on the way to its result, or loses to underflow the powers that even float64 needs."""
    fragile = step.op in traits.NORMS and inputs[0].dtype == np.float64
    try:
        with np.errstate(over="raise", under="raise" if fragile else "ignore"):
            step(inputs, False)
    except FloatingPointError:
        return True
    return False


def _out_of_range(step: Step, inputs: list[Any], result: Array) -> Any:
    try:
        with np.errstate(under="raise"):
            step(inputs, False)
    except FloatingPointError:
        return np.isinf(result) | (np.abs(result) < limits(result.dtype).smallest_normal)
    return np.isinf(result)


def _fits(x: Array, dtype: np.dtype[Any]) -> Any:
    span = limits(dtype)
    return (np.trunc(x) >= float(span.min)) & (x < float(int(span.max) + 1))


def without_infinities(step: Step, inputs: list[Any], exact: bool) -> list[Any]:
    """Puts a large number for each infinity, so that a NaN which remains was not made from one."""
    finite = [np.where(np.isinf(x), np.sign(x) * 1e30, x.astype(float)) if is_real(x) else x for x in inputs]
    return step(finite if traits.rounds(step) else inputs, exact)
