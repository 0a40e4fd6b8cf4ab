"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from onnx_rewrite.backends.reference.registry import KERNELS, Array, Kernel, along, kernel


@kernel("Erf")
def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x.astype(np.float64)), np.float64)


@kernel("Sigmoid")
def sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@kernel("Softplus")
def softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@kernel("Softsign")
def softsign(x: Array) -> Any:
    return x / (1 + np.abs(x))


@kernel("Relu")
def relu(x: Array) -> Any:
    return np.maximum(x, 0)


@kernel("LeakyRelu")
def leaky_relu(x: Array, alpha: float = 0.01) -> Any:
    return np.where(x < 0, alpha * x, x)


@kernel("PRelu")
def prelu(x: Array, slope: Array, *, version: int) -> Any:
    if version < 7 and slope.ndim == 1 and x.ndim > 1 and slope.size == x.shape[1]:
        slope = along(slope, 1, x.ndim)
    return np.where(x < 0, x * (slope.reshape(()) if slope.size == 1 else slope), x)


@kernel("Elu")
def elu(x: Array, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


@kernel("Selu")
def selu(x: Array, alpha: float, gamma: float) -> Any:
    return gamma * elu(x, alpha)


@kernel("ThresholdedRelu")
def thresholded_relu(x: Array, alpha: float = 1.0) -> Any:
    return np.where(x > alpha, x, 0)


@kernel("HardSigmoid")
def hard_sigmoid(x: Array, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


@kernel("HardSwish")
def hard_swish(x: Array) -> Any:
    return x * hard_sigmoid(x, 1 / 6)


@kernel("Mish")
def mish(x: Array) -> Any:
    return x * np.tanh(softplus(x))


@kernel("Swish")
def swish(x: Array, alpha: float) -> Any:
    return x * sigmoid(alpha * x)


@kernel("SwiGLU")
def swiglu(a: Array, b: Array, alpha: float = 1.0) -> Any:
    return swish(a, alpha) * b


@kernel("Gelu")
def gelu(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x / 2 * (1 + erf(x / math.sqrt(2)))


@kernel("Clip")
def clip(x: Array, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min.reshape(()) if isinstance(min, np.ndarray) else min)
    return x if max is None else np.minimum(x, max.reshape(()) if isinstance(max, np.ndarray) else max)


@kernel("Mean")
def mean(*terms: Array) -> Any:
    return reduce(np.add, terms) / len(terms)


def divide(a: Array, b: Array) -> Any:
    """Integers round toward zero."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _check_divisor(a: Array, b: Array) -> None:
    if b.dtype.kind in "iu" and a.size and not b.all():
        raise ValueError("it divides an integer by zero")


def _divide(a: Array, b: Array) -> Any:
    _check_divisor(a, b)
    return divide(a, b)


@kernel("Mod")
def modulo(a: Array, b: Array, fmod: int) -> Any:
    _check_divisor(a, b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _power(base: Array, exponent: Array) -> Any:
    real = np.power(base.astype(np.float64), exponent.astype(np.float64))
    if base.dtype.kind in "iu" and exponent.dtype.kind in "iu":
        wrapped = np.power(base.astype(np.uint64), exponent.astype(np.uint64)).astype(base.dtype)
        return np.where(exponent < 0, real.astype(base.dtype), wrapped)
    return real


def _unary(function: Kernel) -> Kernel:
    return lambda x: function(x)


def _binary(function: Kernel) -> Kernel:
    def run(a: Array, b: Array, broadcast: int = 0, axis: int | None = None) -> Any:
        if broadcast and b.size == 1:
            b = b.reshape(())
        elif broadcast and axis is not None:
            b = along(b, axis, a.ndim)
        return function(a, b)

    return run


def _variadic(function: Kernel) -> Kernel:
    return lambda *terms: reduce(function, terms)


_UNARY: dict[str, Kernel] = {
    "Abs": np.abs, "Neg": np.negative, "Sqrt": np.sqrt, "Exp": np.exp, "Log": np.log, "Floor": np.floor,
    "Ceil": np.ceil, "Tanh": np.tanh, "Sin": np.sin, "Cos": np.cos, "Atan": np.arctan, "Not": np.logical_not,
    "Reciprocal": np.reciprocal, "Sign": np.sign, "Round": np.rint,
}  # fmt: skip
_BINARY: dict[str, Kernel] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Pow": _power, "Equal": np.equal,
    "Less": np.less, "Greater": np.greater, "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
}  # fmt: skip
KERNELS.update({op: _unary(function) for op, function in _UNARY.items()})
KERNELS.update({op: _binary(function) for op, function in _BINARY.items()})
KERNELS.update(Max=_variadic(np.maximum), Min=_variadic(np.minimum), Sum=_variadic(np.add))
