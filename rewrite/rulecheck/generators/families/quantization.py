"""Quantisation, and products of quantised tensors."""

from __future__ import annotations

import numpy as np

from onnx_rewrite.ir.types import code_of
from onnx_rewrite.rulecheck.generators.dimensions import Shape
from onnx_rewrite.rulecheck.generators.draft import Draft
from onnx_rewrite.rulecheck.generators.families.convolution import conv_shapes
from onnx_rewrite.rulecheck.generators.families.linear import matmul_shapes
from onnx_rewrite.rulecheck.generators.registry import generates
from onnx_rewrite.rulecheck.generators.signature import dtypes_of
from onnx_rewrite.rulecheck.generators.values import is_float, is_integer, limits, without_nan

_BYTES = ("uint8", "int8")
_CODES = (*_BYTES, "int16", "uint16", "int4", "uint4", "float8_e4m3fn", "float8_e5m2")


def _codes(node: Draft, shape: Shape, dtype: str, name: str | None = None) -> None:
    """Spread over the type's whole range in half the examples."""
    if is_integer(dtype) and node.chance(0.5):
        node.operand(node.values.integers(shape, *limits(dtype)), name, dtype=dtype, dims=shape)
    else:
        node.tensor(shape, name, dtype=dtype)


def _scale(node: Draft, name: str, shape: Shape, dtype: str | None = None, factor: float = 1) -> None:
    """Powers of two, which make ties, or any positive numbers."""
    exact, other = 2.0 ** -node.values.integers(shape, 0, 3), node.values.uniform(shape, 0.01, 0.3)
    node.parameter(name, factor * node.pick(exact, other), dtype=dtype)


def _zero_point(node: Draft, name: str, shape: Shape, dtype: str) -> None:
    low, high = limits(dtype) if is_integer(dtype) and dtype != "int32" else (0, 0)
    middle = np.full(shape, (low + high + 1) // 2)
    node.parameter(name, node.pick(np.zeros(shape), middle, *[node.values.integers(shape, low, high)] * 2), dtype=dtype)


def _granularity(node: Draft) -> tuple[Shape, Shape]:
    """The shapes of a tensor and of its scales: one in all, one along an axis, or one for each block."""
    kind = node.pick("tensor", "tensor", "axis", "axis", "block")
    if kind == "tensor" or not node.has("axis"):
        return node.shape(), []
    shape = node.shape(1 if node.may_vary("axis") else 2, 4, empty=False)
    axis = node.axis_attribute(len(shape))
    if kind == "axis" or not node.may_vary("block_size"):
        return shape, [shape[axis]]
    block = node.attribute("block_size", 2, 3, needed=True)
    shape[axis] += block
    return shape, [*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]]


@generates("QuantizeLinear", dtypes=("float32", "float16"))
def quantize(node: Draft) -> None:
    shape, scales = _granularity(node)
    allowed = dtypes_of(node.schema.outputs[0])
    target = node.weighted({dtype: 6 if dtype in _BYTES else 1 for dtype in _CODES if dtype in allowed})
    node.tensor(shape, fix=without_nan)
    _scale(node, "y_scale", scales, node.dtype)
    if node.wants("y_zero_point", 0.8):
        _zero_point(node, "y_zero_point", scales, target)
    node.attribute("output_dtype", code_of(np.dtype(target)))
    if is_float(target):
        node.flag("saturate", 1)


@generates("DequantizeLinear", dtypes=(*_CODES, "int32"))
def dequantize(node: Draft) -> None:
    shape, scales = _granularity(node)
    result = node.pick("float32", "float32", "float16") if node.version >= 19 else "float32"
    _codes(node, shape, node.dtype)
    _scale(node, "x_scale", scales, result)
    if node.wants("x_zero_point", 0.75):
        _zero_point(node, "x_zero_point", scales, node.dtype)
    node.attribute("output_dtype", *(code_of(np.dtype(name)) for name in (result, result, "float32", "float16")))


@generates("DynamicQuantizeLinear")
def dynamic_quantize(node: Draft) -> None:
    factor = node.pick(1, 100, 0.01)  # A range of zero would divide by zero.
    node.tensor(node.shape(empty=False), tame=True, fix=lambda x: factor * (x if x.any() else x + 1))
    node.output(True, True, True)


@generates("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", dtypes=_BYTES)
def quantized_product(node: Draft) -> None:
    convolves, scaled = "Conv" in node.op_type, node.has("y_scale")
    left, right = conv_shapes(node) if convolves else matmul_shapes(node, plain=True)
    channels = right[:1] if convolves else right[-1:] if len(right) == 2 else []
    dtypes = node.dtype, node.pick(node.dtype, "int8")
    rows = left[:1] if scaled and len(left) == len(right) == 2 and node.chance(0.3) else []
    real = node.pick("float32", "float32", "float32", "float16") if node.version >= 21 else "float32"
    for prefix, shape, dtype, scales in zip(
        "xw" if convolves else "ab", (left, right), dtypes, (rows, node.pick([], channels))
    ):
        _codes(node, shape, dtype, prefix if node.has(prefix) else prefix.upper())
        if scaled:
            _scale(node, f"{prefix}_scale", scales, real)
        if node.wants(f"{prefix}_zero_point"):
            _zero_point(node, f"{prefix}_zero_point", scales, dtype)
    if scaled:
        _scale(node, "y_scale", [], real, node.pick(1, 16, 256))
        _zero_point(node, "y_zero_point", [], node.dtype)
        if node.wants("B"):
            node.operand(node.values.integers(channels, -500, 500), "B")
