"""ONNX Runtime's quantised ops."""

from __future__ import annotations

import numpy as np

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import Array, cast, constant, is_float, require_storable
from onnx_rewrite.patterns.foreign.microsoft import plus
from onnx_rewrite.patterns.helpers.float16 import in_float16
from onnx_rewrite.patterns.helpers.indices import column
from onnx_rewrite.patterns.helpers.quantizing import centred
from onnx_rewrite.patterns.helpers.shapes import arange, part, reshape

#: What bitsandbytes' 16 codes stand for.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
]  # fmt: skip


@decomposes("com.microsoft::QuantizeLinear")
def standard_quantize(x: Term, scale: Term, zero: Term | None = None, *, axis: int = 1) -> Term:
    """The standard QuantizeLinear"""
    return op.QuantizeLinear(x, scale, zero, axis=axis)


@decomposes("com.microsoft::DequantizeLinear")
def standard_dequantize(x: Term, scale: Term, zero: Term | None = None, *, axis: int = 1) -> Term:
    """The standard DequantizeLinear"""
    return op.DequantizeLinear(x, scale, zero, axis=axis)


def real_product(a: Term, b: Term, a_scale: Term, b_scale: Term, a_zero: Term | None, b_zero: Term | None) -> Term:
    """The product of two quantised matrices. float16 holds neither the sums of codes nor the product of the scales."""
    if in_float16(a_scale):
        return (centred(a, a_zero, -2) * a_scale) @ (centred(b, b_zero, -1) * b_scale)
    return cast(op.MatMulInteger(a, b, a_zero, b_zero), np.float32) * (a_scale * b_scale)


@decomposes("com.microsoft::MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Term, b: Term, a_scale: Term, b_scale: Term, a_zero: Term | None = None, b_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:  # fmt: skip
    """MatMulInteger(a, b) · a_scale · b_scale + bias"""
    require(a_scale.rank != 1 or a_scale.type.count == 1, "its a_scale is a vector")
    y = real_product(a, b, cast(a_scale, np.float32), cast(b_scale, np.float32), a_zero, b_zero)
    return plus(cast(y, a_scale.dtype), bias)


@decomposes("com.microsoft::DynamicQuantizeMatMul")
def dynamic_quantize_matmul(a: Term, b: Term, scale: Term, zero: Term | None = None, bias: Term | None = None) -> Term:
    """MatMulIntegerToFloat(DynamicQuantizeLinear(a), b)"""
    levels, a_scale, a_zero = op.DynamicQuantizeLinear(a)
    y: Term = matmul_integer_to_float(levels, b, a_scale, scale, a_zero, zero, bias)
    return y


@decomposes("com.microsoft::MatMulNBits")
def matmul_n_bits(
    a: Term, packed: Term, scales: Term, zeros: Term | None = None, groups: Term | None = None,
    bias: Term | None = None, *, K: int, N: int, block_size: int, bits: int = 4, accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Term:  # fmt: skip
    """a @ ((q - zero) · scale)ᵀ + bias, where q has a byte for each weight. `a` keeps its full precision."""
    blocks = -(-K // block_size)
    require(not weight_prepacked, "its weights are laid out for one kind of GPU")
    require(bits in (2, 4, 8), "it must have 2, 4 or 8 bits")
    require(packed.constant and packed.type.count, "its weights must be constant, and not empty")
    levels, middle = _unpacked(packed.value, bits, N), _zero_points(zeros, packed, bits, N, blocks)
    if groups is not None:  # g_idx names the block of each input feature.
        middle, scales = (op.Gather(reshape(cast(x, a.dtype), [N, blocks]), groups, axis=1) for x in (middle, scales))
        rows = (op.Cast(levels[:, :K], to=a.dtype) - part(middle, 1, 0, K)) * part(scales, 1, 0, K)
        return plus(a @ op.Transpose(rows, perm=[1, 0]), bias)
    levels, scales = levels.reshape(-1, block_size), reshape(scales, [N * blocks])
    if is_float(middle.dtype):
        weights = (op.Cast(levels, to=a.dtype) - column(middle)) * column(scales)
    else:
        weights = op.DequantizeLinear(levels, scales, middle, axis=0)
    rows = reshape(weights, [N, blocks * block_size])
    return plus(a @ op.Transpose(part(rows, 1, 0, K) if K % block_size else rows, perm=[1, 0]), bias)


def _zero_points(zeros: Term | None, packed: Term, bits: int, rows: int, blocks: int) -> Term:
    """One for each block of each row: as floats where they are given so, and else as bytes."""
    if zeros is not None and is_float(zeros.dtype):
        return zeros
    require(zeros is None or zeros.constant, "its zero points must be constant")
    require_storable([rows, blocks], "zero points", replacing=packed)
    if zeros is None:
        return constant(np.full(rows * blocks, 2 ** (bits - 1), np.uint8))
    return constant(_unpacked(zeros.value, bits, rows)[:, :blocks].ravel())


@decomposes("com.microsoft::MatMulBnb4")
def matmul_bnb4(
    a: Term, packed: Term, largest: Term, *, K: int, N: int, block_size: int, quant_type: int, transB: int = 1,
    training_mode: int = 0,
) -> Term:  # fmt: skip
    """a @ (table[q] · its block's largest weight)ᵀ, for bitsandbytes' FP4 and NF4. The weights become floats."""
    require(transB, "it is of a backward pass: its transB is 0")
    require(quant_type in (0, 1), "its quant_type is neither FP4 nor NF4")
    require(packed.constant and packed.type.count == (N * K + 1) // 2, "its weights must be constant, two to a byte")
    require(block_size > 0 and largest.type.count == -(-N * K // block_size), "it has not one scale for each block")
    codes = _unpacked(packed.value, 4, packed.value.size)[:, ::-1].ravel()  # here the high bits come first
    blocks = np.pad(codes, (0, -len(codes) % block_size)).reshape(-1, block_size)
    weights = op.Gather(constant(_NF4 if quant_type else _FP4, a.dtype), op.Cast(blocks, to=np.int32)) * column(largest)
    rows = reshape(part(op.Reshape(weights, [-1]), 0, 0, N * K) if N * K % block_size else weights, [N, K])
    return a @ op.Transpose(rows, perm=[1, 0])


@decomposes("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(
    table: Term, indices: Term, scales: Term, zeros: Term | None = None, *, bits: int = 4, block_size: int = 128,
    gather_axis: int = 0, quantize_axis: int = 1,
) -> Term:  # fmt: skip
    """(q - zero) · scale for the gathered rows alone, where q has a byte for each weight"""
    require(table.rank == 2 and (gather_axis % 2, quantize_axis % 2) == (0, 1), "it must pick rows that lie in blocks")
    require(table.constant and (zeros is None or zeros.constant), "its table and zero points must be constant")
    require(table.dtype.name in ("uint8", "uint4", "int4") and table.type.count, "its table must hold integers")
    is_packed = table.dtype == np.uint8

    def rows(levels: Term) -> Term:
        values = _unpacked(levels.value, bits, levels.shape[0]) if is_packed else levels.value.astype(np.int8)
        return cast(op.Gather(values, indices), scales.dtype)

    levels = rows(table)
    blocks = arange(levels.shape[-1]) / block_size
    middle = 2 ** (bits - 1) * is_packed if zeros is None else op.Gather(rows(zeros), blocks, axis=-1)
    return (levels - middle) * op.Gather(op.Gather(scales, indices), blocks, axis=-1)


def _unpacked(packed: Array, bits: int, rows: int) -> Array:
    """The lowest bits of a byte come first."""
    fields: Array = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return fields.reshape(rows, -1)
