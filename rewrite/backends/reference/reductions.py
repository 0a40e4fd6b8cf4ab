"""Reductions, the Softmax family and matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_rewrite.backends.reference.elementwise import divide
from onnx_rewrite.backends.reference.registry import KERNELS, Array, Kernel, integers, kernel, lowest

Axes = tuple[int, ...]


def total(x: Array, axes: Axes) -> Any:
    return np.asarray(np.add.reduce(x, axes, x.dtype, keepdims=True))


def mean(x: Array, axes: Axes) -> Any:
    return divide(total(x, axes), np.asarray(math.prod(x.shape[axis] for axis in axes), x.dtype))


def _max(x: Array, axes: Axes) -> Any:
    return np.maximum.reduce(x, axes, keepdims=True, initial=lowest(x.dtype))


def _min(x: Array, axes: Axes) -> Any:
    highest = True if x.dtype.kind == "b" else np.iinfo(x.dtype).max if x.dtype.kind in "iu" else np.inf
    return np.minimum.reduce(x, axes, keepdims=True, initial=highest)


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    x = x.astype(np.float64) if x.dtype.kind in "iu" else x
    shift = np.nan_to_num(_max(x, axes), posinf=0, neginf=0)
    return np.log(total(np.exp(x - shift), axes)) + shift


def _reduction(function: Kernel) -> Kernel:
    def run(x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        over = tuple(integers(axes) or ([] if noop_with_empty_axes else range(x.ndim)))
        result = np.asarray(function(x, over))
        return result if keepdims else result.squeeze(over)

    return run


_REDUCTIONS: dict[str, Kernel] = {
    "ReduceSum": total,
    "ReduceMean": mean,
    "ReduceMax": _max,
    "ReduceMin": _min,
    "ReduceProd": lambda x, axes: np.multiply.reduce(x, axes, x.dtype, keepdims=True),
    "ReduceL1": lambda x, axes: total(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(total(x * x, axes)),
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
    "ReduceLogSum": lambda x, axes: np.log(total(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}
KERNELS.update({op: _reduction(function) for op, function in _REDUCTIONS.items()})


@kernel("GlobalAveragePool")
def global_average_pool(x: Array) -> Any:
    return mean(x, tuple(range(2, x.ndim)))


@kernel("GlobalLpPool")
def global_lp_pool(x: Array, p: float) -> Any:
    return total(np.abs(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)


def softmax(x: Array, axis: int) -> Any:
    weights = np.exp(x - _max(x, (axis,)))
    return weights / total(weights, (axis,))


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - _max(x, (axis,))
    return shifted - np.log(total(np.exp(shifted), (axis,)))


def _hardmax(x: Array, axis: int) -> Any:
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _along_axis(function: Kernel) -> Kernel:
    def run(x: Array, axis: int, version: int) -> Any:
        if not x.size:
            return x
        if version >= 13:
            return function(x, axis)
        return function(x.reshape(math.prod(x.shape[:axis]), -1), 1).reshape(x.shape)

    return run


KERNELS.update(Softmax=_along_axis(softmax), LogSoftmax=_along_axis(_log_softmax), Hardmax=_along_axis(_hardmax))


@kernel("TopK")
def top_k(x: Array, k: Any, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    (count,), length = integers(k), x.shape[axis]
    if not 0 <= count <= length:
        raise ValueError(f"TopK cannot take {count} of {length} elements")
    if largest:  # A stable sort of the reversed axis, reversed, puts the lower index of a tie first.
        order = length - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    order = order.take(np.arange(count), axis).astype(np.int64)
    return np.take_along_axis(x, order, axis), order


@kernel("MatMul")
def matmul(a: Array, b: Array) -> Any:
    return np.matmul(a, b)


@kernel("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 0,
) -> Any:
    def scaled(x: Array, factor: float) -> Any:
        return x * np.array(int(factor)).astype(x.dtype) if x.dtype.kind in "iu" and factor % 1 == 0 else x * factor

    product = scaled(np.matmul(a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    return product if c is None or not beta else product + scaled(np.broadcast_to(c, product.shape), beta)
