"""Rules of the `fuse` pass: decomposed functions, fused into the single op."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_rewrite import Term, one_of, op, require, rewrites
from onnx_rewrite.dsl import computed_in, dtype_of, is_float, is_half, require_storable
from onnx_rewrite.patterns.helpers.elementwise import any_square, limits, one_number
from onnx_rewrite.patterns.helpers.quantizing import is_all
from onnx_rewrite.patterns.helpers.shapes import is_static, reduced_axes, reshape, same_shape


@rewrites(lambda x: 0.5 * x * (1 + op.Erf(x / math.sqrt(2))))
def fuse_gelu(x: Term) -> Term:
    """x/2 · (1 + erf(x / √2))"""
    return op.Gelu(x)


def _tanh_gelu(x: Term) -> Term:
    cubic = one_of(0.044715 * x**3, 0.044715 * x * x * x)
    return 0.5 * x * (1 + op.Tanh(math.sqrt(2 / math.pi) * (x + cubic)))


@rewrites(_tanh_gelu)
def fuse_tanh_gelu(x: Term) -> Term:
    """x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))"""
    return op.Gelu(x, approximate="tanh")


@rewrites(lambda x, alpha: x * op.HardSigmoid(x, alpha=alpha, beta=0.5))
def fuse_hard_swish(x: Term, alpha: float) -> Term:
    """x · HardSigmoid(x), with a slope of 1/6"""
    require(math.isclose(alpha, 1 / 6, rel_tol=2e-7), "the slope is not 1/6")
    return op.HardSwish(x)


@rewrites(lambda x: x * op.Clip(x + 3, 0, 6) / 6)
def fuse_relu6_hard_swish(x: Term) -> Term:
    """x · clip(x + 3, 0, 6) / 6"""
    return op.HardSwish(x)


def _normalized(name: str, x: Term, axes: Term, epsilon: Term) -> Term:
    chosen = reduced_axes(x, axes)
    require(chosen and chosen == list(range(chosen[0], x.rank)), "the axes are not the last ones")
    require(x.dtype != np.float64, "the single op would compute in float32")
    require(one_number(epsilon, x) >= 0 and is_static(*x.shape[chosen[0] :]), "the normalised sizes are not known")
    require_storable(x.shape[chosen[0] :], "scale")
    ones = np.ones(x.shape[chosen[0] :], x.dtype)
    return op[name](x, ones, axis=chosen[0] - x.rank, epsilon=epsilon.value.item())


def _over_rms(x: Term, axes: Term, epsilon: Term) -> Term:
    return x / op.Sqrt(op.ReduceMean(any_square(x), axes) + epsilon)


@rewrites(lambda x, axes, epsilon: _over_rms(x - op.ReduceMean(x, axes), axes, epsilon))
def fuse_layer_norm(x: Term, axes: Term, epsilon: Term) -> Term:
    """(x - mean) / sqrt(mean((x - mean)²) + ε)"""
    return _normalized("LayerNormalization", x, axes, epsilon)


@rewrites(_over_rms)
def fuse_rms_norm(x: Term, axes: Term, epsilon: Term) -> Term:
    """x / sqrt(mean(x²) + ε)"""
    return _normalized("RMSNormalization", x, axes, epsilon)


@rewrites(
    lambda x, scale, to, **rest: op.Cast(op.RMSNormalization(op.Cast(x, to=np.float32), scale, **rest), to=to),
    examples=[
        lambda x: op.Cast(
            op.RMSNormalization(op.Cast(op.Cast(x, to=np.float16), to=np.float32), np.ones(1, np.float32)),
            to=np.float16,
        )
    ],
)
def casts_into_rms_norm(x: Term, scale: Term, to: int, **rest: Any) -> Term:
    """RMSNormalization on 16-bit floats, which computes in float32 by itself."""
    require(is_half(x) and dtype_of(to) == x.dtype and dtype_of(rest["stash_type"]) == np.float32, "it is not widened")
    require(is_all(scale, 1), "it scales before it rounds")
    return op.RMSNormalization(x, np.ones(scale.shape, x.dtype), **rest)


def _like_scale(factor: Term, scale: Term, x: Term) -> Term:
    """A constant that broadcasts within the normalised axes, in the scale's own shape."""
    require(factor.value is not None and scale.value is not None, "the operands are not constant")
    extra = max(factor.rank - scale.rank, 0)
    require(factor.rank <= x.rank and all(size == 1 for size in factor.shape[:extra]), "it varies along other axes")
    spread = op.Expand(reshape(factor, factor.shape[extra:]), list(scale.shape))
    require(same_shape(spread.shape, scale.shape) and np.isfinite(spread.value).all(), "it does not fit the scale")
    return spread


def _rescaled(scale: Term, factor: Term, x: Term) -> Term:
    product = scale * _like_scale(factor, scale, x)
    require(np.isfinite(product.value.astype(computed_in(x.dtype))).all(), "the new scale is not finite")
    return product


@rewrites(lambda x, scale, factor, **rest: op.LayerNormalization(x, scale, **rest) * factor)
def scale_into_layer_norm(x: Term, scale: Term, factor: Term, **rest: Any) -> Term:
    """LayerNormalization(x, scale · factor)"""
    return op.LayerNormalization(x, _rescaled(scale, factor, x), **rest)


@rewrites(lambda x, scale, bias, **rest: op.LayerNormalization(x, scale, **rest) + bias)
def bias_into_layer_norm(x: Term, scale: Term, bias: Term, **rest: Any) -> Term:
    """LayerNormalization(x, scale, bias)"""
    return op.LayerNormalization(x, scale, _like_scale(bias, scale, x), **rest)


@rewrites(lambda x, scale, factor, **rest: op.RMSNormalization(x, scale, **rest) * factor)
def scale_into_rms_norm(x: Term, scale: Term, factor: Term, **rest: Any) -> Term:
    """RMSNormalization(x, scale · factor)"""
    return op.RMSNormalization(x, _rescaled(scale, factor, x), **rest)


@rewrites(lambda x, axes, keepdims: op.Sqrt(op.ReduceSum(any_square(x), axes, keepdims=keepdims)))
def fuse_l2_norm_of_squares(x: Term, axes: Term, keepdims: int) -> Term:
    """sqrt(sum(x²))"""
    return op.ReduceL2(x, axes, keepdims=keepdims)


def _l2_normalized(x: Term, axes: Term) -> Term:
    require(is_float(x.dtype) and x.rank and len(chosen := reduced_axes(x, axes)) == 1, "it is not over one axis")
    return op.LpNormalization(x, axis=chosen[0], p=2)


def _least_size(x: Term) -> float:
    """A lower bound on |x|; 0 where a square may underflow."""
    least = abs(x).facts.low
    return least if least * least >= float(limits(computed_in(x.dtype)).smallest_normal) else 0


@rewrites(lambda x, axes: x / op.ReduceL2(x, axes))
def fuse_l2_norm(x: Term, axes: Term) -> Term:
    """x / ‖x‖, where the norm is not 0: there the division gives NaN, and the single op gives 0"""
    fused = _l2_normalized(x, axes)
    require(_least_size(x) > 0, "a norm may be 0")
    return fused


@rewrites(lambda x, axes, least: x / op.Clip(op.ReduceL2(x, axes), least))
def fuse_clamped_l2_norm(x: Term, axes: Term, least: Term) -> Term:
    """x / max(‖x‖, ε), where no norm lies between 0 and ε"""
    require(least.value is not None, "the clamp is not constant")
    fused, clamp = _l2_normalized(x, axes), least.value.item()
    is_idle = _least_size(x) > max(clamp, 0) or (x.facts.whole and 0 < clamp <= 1)
    require(is_idle, "a norm may be below the clamp")
    return fused


@rewrites(lambda x, y, shape: x / op.Expand(y, shape))
def divide_by_broadcasting(x: Term, y: Term, shape: Term) -> Term:
    """x / y, where y was only expanded to the shape of x, as PyTorch's `normalize` does."""
    require(same_shape(op.Expand(y, shape).shape, x.shape), "it is expanded to another shape")
    return x / y
