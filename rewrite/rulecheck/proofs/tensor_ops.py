"""What each op on whole tensors means, from its specification, on NumPy arrays of formulas. No rule is used here."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sympy import oo

from onnx_rewrite.ir.types import Array
from onnx_rewrite.rulecheck.proofs.formula import (
    Formula,
    Unprovable,
    equal,
    exp,
    lifted,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)
from onnx_rewrite.rulecheck.proofs.scalar_ops import ELEMENTWISE, Meaning, either

Row = Sequence[Formula]


def each(function: Meaning, *operands: Any) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _sum(row: Iterable[Any]) -> Formula:
    first, *rest = list(row) or [0]
    return lifted(sum(rest, first))


def _mean(row: Row) -> Formula:
    return _sum(row) / len(row)


def _norm(row: Row, p: Any) -> Formula:
    return sqrt(_sum(x * x for x in row)) if p == 2 else _sum(abs(x) ** p for x in row) ** (1 / lifted(p))


def _log_sum_exp(row: Row) -> Formula:
    return log(_sum(map(exp, row)))


def _largest(row: Row) -> Formula:
    return functools.reduce(maximum, row) if row else lifted(-oo)


def _smallest(row: Row) -> Formula:
    return functools.reduce(minimum, row) if row else lifted(oo)


def _place_of_largest(row: Row, last: int = 0) -> Formula:
    place, best = lifted(0), row[0]
    for index, x in enumerate(row[1:], 1):
        wins = either(x > best, equal(x, best)) if last else x > best
        place, best = where(wins, index, place), where(wins, x, best)
    return place


def over(x: Array, axes: Iterable[int], function: Meaning) -> Array:
    """Reduce each group of elements to one, keeping the axes."""
    chosen = sorted({axis % x.ndim for axis in axes})
    result = np.empty([1 if axis in chosen else size for axis, size in enumerate(x.shape)], object)
    for index in np.ndindex(result.shape):
        group = x[(*(slice(None) if axis in chosen else i for axis, i in enumerate(index)), ...)]
        result[index] = function(list(group.flat))
    return result


def _along(x: Array, axis: int, function: Meaning) -> Array:
    """Map each row along an axis to one as long."""
    moved = np.moveaxis(x, axis, -1)
    rows = [function(list(moved[index])) for index in np.ndindex(moved.shape[:-1])]
    return np.moveaxis(np.array(rows, object).reshape(moved.shape), -1, axis)


def _reduction(function: Meaning) -> Meaning:
    def reduce(x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int) -> Array:
        chosen = [] if axes is None else axes.ravel().tolist()
        chosen = chosen if chosen or noop_with_empty_axes else list(range(x.ndim))
        result = over(x, chosen, function)
        return result if keepdims else result.squeeze(tuple(chosen))

    return reduce


def _arg_max(x: Array, *, axis: int, keepdims: int, select_last_index: int) -> Array:
    result = over(x, [axis], lambda row: _place_of_largest(row, select_last_index))
    return result if keepdims else result.squeeze(axis)


def _rotary_embedding(x: Array, cos: Array, sin: Array, positions: Any = None, **attributes: Any) -> Array:
    if x.ndim != 4 or positions is not None or attributes["interleaved"] or attributes["rotary_embedding_dim"]:
        raise Unprovable("the prover knows RotaryEmbedding only on the halves of whole heads")
    (a, b), cos, sin = np.split(x, 2, axis=3), cos[:, None], sin[:, None]
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=3)


def _top_k(x: Array, k: Array, *, axis: int, largest: int, **attributes: Any) -> Any:
    if not attributes["sorted"]:
        raise Unprovable("an unsorted TopK has no one result")

    def in_order(row: Row, items: Sequence[Any]) -> Row:
        keys = row if largest else [-x for x in row]
        places = [
            _sum(1 - (b < a) if j < i else b > a for j, b in enumerate(keys) if j != i) for i, a in enumerate(keys)
        ]
        return [_sum(where(equal(p, n), item, 0) for p, item in zip(places, items)) for n in range(len(row))]

    results = (
        _along(x, axis, lambda row: in_order(row, row)),
        _along(x, axis, lambda row: in_order(row, range(len(row)))),
    )
    return tuple(result.take(range(k.item()), axis) for result in results)


def _running(function: Meaning) -> Meaning:
    def scan(x: Array, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Array:
        def results(row: Row) -> Row:
            return [function(row[i + exclusive :] if reverse else row[: i + 1 - exclusive]) for i in range(len(row))]

        return _along(x, np.asarray(axis).item(), results)

    return scan


def _product(row: Row) -> Formula:
    return lifted(math.prod(row))


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    mean = over(x, axes, _mean)
    return mean, over(each(lambda d: d * d, x - mean), axes, _mean)


def _standardized(x: Array, mean: Any, variance: Array, epsilon: Formula) -> Array:
    return each(lambda x, m, v: (x - m) / sqrt(v + epsilon), x, mean, variance)


def _per_channel(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _batch_norm(x: Array, *operands: Array, epsilon: Formula, momentum: Formula, training_mode: int) -> Any:
    scale, bias, mean, variance = (_per_channel(vector, x) for vector in operands)
    if not training_mode:
        return _standardized(x, mean, variance, epsilon) * scale + bias
    moments = _moments(x, [0, *range(2, x.ndim)])
    running = [old * momentum + new.ravel() * (1 - momentum) for old, new in zip(operands[2:], moments)]
    return _standardized(x, *moments, epsilon) * scale + bias, *running


def _layer_norm(x: Array, scale: Array, bias: Any = None, *, axis: int, epsilon: Formula, **_: Any) -> Any:
    mean, variance = _moments(x, range(axis % x.ndim, x.ndim))
    y = _standardized(x, mean, variance, epsilon) * scale
    return y if bias is None else y + bias, mean, each(lambda v: 1 / sqrt(v + epsilon), variance)


def _one_axis_layer_norm(x: Array, gamma: Array, beta: Array, *, axis: int, eps: Formula) -> Any:
    y = _standardized(x, *_moments(x, [axis % x.ndim]), eps)
    return np.moveaxis(np.moveaxis(y, axis, -1) * gamma + beta, -1, axis)


def _fused_batch_norm(x: Array, *statistics: Array, epsilon: Formula, data_format: str, is_training: int) -> Any:
    channel = data_format.index("C")
    y = _batch_norm(np.moveaxis(x, channel, 1), *statistics, epsilon=epsilon, momentum=lifted(1), training_mode=0)
    return np.moveaxis(y, 1, channel)


def _bias_split_gelu(x: Array, bias: Array) -> Array:
    return each(lambda a, b: a * ELEMENTWISE["Gelu"](b), *np.split(x + bias, 2, -1))


def _rms_norm(x: Array, scale: Array, *, axis: int, epsilon: Formula, **_: Any) -> Any:
    return _standardized(x, 0, over(x * x, range(axis % x.ndim, x.ndim), _mean), epsilon) * scale


def _group_norm(x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: Formula, **_: Any) -> Any:
    groups = x.reshape(len(x), num_groups, -1)
    y = _standardized(groups, *_moments(groups, [2]), epsilon).reshape(x.shape)
    return y * _per_channel(scale, x) + _per_channel(bias, x)


def _mean_variance_norm(x: Array, *, axes: Sequence[int], epsilon: Formula) -> Array:
    mean, variance = _moments(x, axes or range(x.ndim))
    return each(lambda x, m, v: (x - m) / (sqrt(v) + epsilon), x, mean, variance)


def _lp_norm(x: Array, *, axis: int, p: int) -> Array:
    return each(lambda x, norm: where(equal(norm, 0), 0, x / norm), x, over(x, [axis], lambda row: _norm(row, p)))


def _local_response_norm(x: Array, *, alpha: Formula, beta: Formula, bias: Formula, size: int) -> Array:
    def results(row: Row) -> Row:
        windows = [row[max(0, c - (size - 1) // 2) : c + size // 2 + 1] for c in range(len(row))]
        return [x / (bias + alpha / size * _sum(w * w for w in window)) ** beta for x, window in zip(row, windows)]

    return _along(x, 1, results)


def _gemm(a: Array, b: Array, c: Any = None, *, alpha: Formula, beta: Formula, transA: int, transB: int) -> Any:
    y = (a.T if transA else a) @ (b.T if transB else b) * alpha
    return y if c is None else y + c * beta


def _windows(x: Array, kernel: Sequence[int], fill: Any, attributes: dict[str, Any]) -> Array:
    """The axes of x, with a place of the window for each spatial one, and then one axis for its elements."""
    rank = len(kernel)
    if attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or attributes.get("ceil_mode"):
        raise Unprovable("the prover knows only explicit padding")
    pads, strides, gaps = (
        attributes.get(k) or [v] * 2 * rank for k, v in [("pads", 0), ("strides", 1), ("dilations", 1)]
    )
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:])], constant_values=fill)
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps)]
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    steps: Any = (..., *(slice(None, None, step) for step in (*strides[:rank], *gaps[:rank])))
    taken = views[steps]
    return np.reshape(taken, (*taken.shape[: x.ndim], -1))


def _conv(x: Array, w: Array, bias: Any = None, *, group: int, **attributes: Any) -> Any:
    windows = _windows(x, w.shape[2:], lifted(0), attributes)
    pairs = zip(np.split(windows, group, 1), np.split(w.reshape(*w.shape[:2], -1), group))
    y = np.concatenate([np.moveaxis(np.tensordot(a, b, ([1, -1], [1, 2])), -1, 1) for a, b in pairs], 1)
    return y if bias is None else y + _per_channel(bias, x)


def _conv_transpose(x: Array, w: Array, bias: Any = None, *, group: int, auto_pad: str, **attributes: Any) -> Any:
    if auto_pad != "NOTSET" or attributes.keys() - {"kernel_shape"} or group != 1:
        raise Unprovable("the prover knows only the plainest ConvTranspose")
    mirrored = np.flip(w, tuple(range(2, w.ndim))).swapaxes(0, 1)
    return _conv(x, mirrored, bias, group=1, pads=[size - 1 for size in w.shape[2:]] * 2)


def _pool(x: Array, function: Meaning, attributes: dict[str, Any]) -> Array:
    fill = lifted(0) if attributes.get("count_include_pad") else None
    windows = _windows(x, attributes["kernel_shape"], fill, attributes)
    return over(windows, [-1], lambda row: function([x for x in row if x is not None]))[..., 0]


def _determinant(rows: Array) -> Formula:
    def signed(order: Sequence[int]) -> Formula:
        swaps = sum(itertools.starmap(operator.gt, itertools.combinations(order, 2)))
        return _product([row[column] for row, column in zip(rows, order)]) * (-1) ** swaps

    return _sum(map(signed, itertools.permutations(range(len(rows)))))


def _det(x: Array) -> Array:
    return over(x, [-2, -1], lambda row: _determinant(np.array(row).reshape(x.shape[-2:])))[..., 0, 0]


#: Each takes the inputs as arrays, then the attributes. Axes come as integers.
TENSORWISE: dict[str, Meaning] = {
    "ReduceSum": _reduction(_sum),
    "ReduceMean": _reduction(_mean),
    "ReduceProd": _reduction(_product),
    "ReduceMax": _reduction(_largest),
    "ReduceMin": _reduction(_smallest),
    "ReduceL1": _reduction(lambda row: _sum(map(abs, row))),
    "ReduceL2": _reduction(lambda row: _norm(row, 2)),
    "ReduceSumSquare": _reduction(lambda row: _sum(x * x for x in row)),
    "ReduceLogSum": _reduction(lambda row: log(_sum(row))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ArgMax": _arg_max,
    "ArgMin": lambda x, **attributes: _arg_max(-x, **attributes),
    "CumSum": _running(_sum),
    "CumProd": _running(_product),
    "LogCumSumExp": _running(_log_sum_exp),
    "GlobalAveragePool": lambda x: over(x, range(2, x.ndim), _mean),
    "GlobalMaxPool": lambda x: over(x, range(2, x.ndim), _largest),
    "GlobalLpPool": lambda x, p: over(x, range(2, x.ndim), lambda row: _norm(row, p)),
    "Softmax": lambda x, axis: _along(x, axis, lambda row: [exp(x) / _sum(map(exp, row)) for x in row]),
    "LogSoftmax": lambda x, axis: _along(x, axis, lambda row: [log(exp(x) / _sum(map(exp, row))) for x in row]),
    "Hardmax": lambda x, axis: _along(x, axis, lambda row: [equal(_place_of_largest(row), i) for i in range(len(row))]),
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": lambda x, *rest, epsilon: _group_norm(x, *rest, num_groups=x.shape[1], epsilon=epsilon),
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "RotaryEmbedding": _rotary_embedding,
    "MatMul": np.matmul,
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: np.einsum(equation, *operands),
    "Det": _det,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "TopK": _top_k,
    "ImageScaler": lambda x, scale, bias: x * scale + _per_channel(np.array(bias), x),
    "*::_contrib_div_sqrt_dim": lambda x: x / sqrt(x.shape[-1]),
    "com.microsoft::SkipLayerNormalization": lambda x, skip, gamma, beta=None, bias=0, *, epsilon: _layer_norm(
        x + skip + bias, gamma, beta, axis=-1, epsilon=epsilon
    )[0],
    "com.microsoft::SkipSimplifiedLayerNormalization": lambda x, skip, gamma, bias=0, *, epsilon: _rms_norm(
        x + skip + bias, gamma, axis=-1, epsilon=epsilon
    ),
    "com.microsoft::BiasSplitGelu": _bias_split_gelu,
    **dict.fromkeys(["*::LayerNorm", "*::_npx_layer_norm"], _one_axis_layer_norm),
    **{f"*::FusedBatchNorm{version}": _fused_batch_norm for version in ("", "V2", "V3")},
    "MaxPool": lambda x, **attributes: _pool(x, _largest, attributes),
    "AveragePool": lambda x, **attributes: _pool(x, _mean, attributes),
    "LpPool": lambda x, p, **attributes: _pool(x, lambda row: _norm(row, p), attributes),
}
