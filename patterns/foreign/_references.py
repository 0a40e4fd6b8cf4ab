"""The ops that ONNX Runtime lacks, in NumPy, as their sources define them. The rules are tested against these."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_rewrite.dsl import Array, dtype_of


def wide(x: Any) -> Any:
    return np.asarray(x, np.promote_types(x.dtype, np.float32))


def _is_on(flag: Any) -> bool:
    return str(flag).lower() in ("1", "true")


def _standardized(x: Array, axes: Any, epsilon: Any) -> tuple[Array, Array, Array]:
    x = wide(x)
    mean, deviation = x.mean(axes, keepdims=True), np.sqrt(x.var(axes, keepdims=True) + float(epsilon))
    return (x - mean) / deviation, mean, deviation


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def fused_batch_norm(x: Array, *statistics: Array, epsilon: float, data_format: str, is_training: int) -> Any:
    channel = data_format.index("C")
    scale, offset, mean, variance = map(wide, statistics)
    if is_training:
        others = tuple(axis for axis in range(x.ndim) if axis != channel)
        mean, variance = wide(x).mean(others), wide(x).var(others)
    y = (np.moveaxis(x, channel, -1) - mean) * (scale / np.sqrt(variance + epsilon)) + offset
    return np.moveaxis(y, -1, channel)


def div_sqrt_dim(x: Array) -> Any:
    return x / x.dtype.type(math.sqrt(x.shape[-1]))


def arange_like(x: Array, *, start: Any, step: Any, repeat: Any, axis: Any) -> Any:
    shape = x.shape if axis in (None, "None") else (x.shape[int(axis)],)
    return np.reshape([float(start) + i // int(repeat) * float(step) for i in range(math.prod(shape))], shape)


def batch_dot(a: Array, b: Array, *, transpose_a: Any, transpose_b: Any) -> Any:
    left, right = "ki" if _is_on(transpose_a) else "ik", "jk" if _is_on(transpose_b) else "kj"
    return np.einsum(f"...{left},...{right}->...ij", wide(a), wide(b))


def layer_norm_on_one_axis(x: Array, gamma: Array, beta: Array, *, axis: Any, eps: Any) -> Any:
    y, mean, deviation = _standardized(x, int(axis), eps)
    return np.moveaxis(np.moveaxis(y, int(axis), -1) * gamma + beta, -1, int(axis)), mean, deviation


def constant_fill(x: Any = None, *, value: float, dtype: int, shape: Any, extra_shape: Any, input_as_shape: int) -> Any:
    dims = shape if x is None else [*(x if input_as_shape else x.shape), *extra_shape]
    return np.full(dims, value).astype(dtype_of(dtype))


def aten_layer_norm(x: Array, *rest: Any, normalized_shape: Any, eps: Any) -> Any:
    shape: Any
    shape, weight, bias, eps = (
        rest[:4] if normalized_shape is None else (normalized_shape, *[*rest, None, None][:2], eps)
    )
    return _affine(_standardized(x, tuple(range(-len(shape), 0)), eps)[0], weight, bias)


def aten_group_norm(x: Array, *rest: Any, num_groups: Any, eps: Any) -> Any:
    groups: Any
    groups, weight, bias, eps = rest[:4] if num_groups is None else (num_groups, *[*rest, None, None][:2], eps)
    y = _standardized(x.reshape(len(x), int(groups), -1), -1, eps)[0].reshape(x.shape)
    return np.moveaxis(_affine(np.moveaxis(y, 1, -1), weight, bias), -1, 1)


def aten_overwrite(x: Array, index: Array, new: Array, *, dim: int) -> Any:
    y = x.copy()
    at: Any = (*[slice(None)] * (dim % x.ndim), index)
    y[at] = new
    return y


def aten_index_put(x: Array, *rest: Any) -> Any:
    y, (*indices, values, accumulate) = x.copy(), rest
    if accumulate:
        np.add.at(y, tuple(indices), values)
    else:
        y[tuple(indices)] = values
    return y


def aten_unfold(x: Array, *, dimension: int, size: int, step: int) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dimension)
    return windows[(*[slice(None)] * (dimension % x.ndim), slice(None, None, step))]


def activated_group_norm(
    x: Array, gamma: Array, beta: Array, *, groups: int, activation: int, epsilon: float, channels_last: int
) -> Any:
    channel = -1 if channels_last else 1
    y = aten_group_norm(np.moveaxis(x, channel, 1), gamma, beta, num_groups=groups, eps=epsilon)
    return np.moveaxis(y / (1 + np.exp(-y)) if activation else y, 1, channel)


def skip_group_norm(x: Array, gamma: Array, beta: Array, skip: Array, bias: Any = None, **attributes: Any) -> Any:
    total = wide(x) + (skip[:, None, None] if skip.ndim == 2 else skip) + (0 if bias is None else bias)
    return activated_group_norm(total, gamma, beta, **attributes), total


def bias_split_gelu(x: Array, bias: Array) -> Any:
    a, b = np.split(wide(x) + bias, 2, -1)
    return a * b / 2 * (1 + np.vectorize(math.erf, [b.dtype])(b / math.sqrt(2)))


def gemm_fast_gelu(x: Array, w: Array, bias: Any = None) -> Any:
    v = _affine(wide(x) @ wide(w), None, bias)
    return v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)))


def channels_last_conv(x: Array, w: Array, bias: Any = None, **window: Any) -> Any:
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    feeds = {"x": np.moveaxis(wide(x), -1, 1), "w": np.moveaxis(wide(w), -1, 1)}
    results: Any = ReferenceEvaluator(helper.make_node("Conv", list(feeds), ["y"], **window)).run(None, feeds)
    return _affine(np.moveaxis(results[0], 1, -1), None, bias)
