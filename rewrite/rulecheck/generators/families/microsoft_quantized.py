"""ONNX Runtime's quantised ops."""

from __future__ import annotations

import numpy as np

from onnx_rewrite.rulecheck.generators.draft import Draft
from onnx_rewrite.rulecheck.generators.families.microsoft import FLOATS, microsoft
from onnx_rewrite.rulecheck.generators.registry import generates
from onnx_rewrite.rulecheck.generators.values import limits

_BYTES = ("uint8", "int8")


def scales(node: Draft, shape: list[int], dtype: str | None = None) -> None:
    node.operand(node.values.uniform(shape, 0.01, 0.5), dtype=dtype or node.dtype, dims=shape)


def levels(node: Draft, shape: list[int], dtype: str, optional: bool = False, most: int | None = None) -> None:
    """Quantised values, over the whole dtype or from `-most` to `most`."""
    if optional and node.chance(0.3):
        node.connect("")
    else:
        low, high = limits(dtype) if most is None else (-most, most)
        node.operand(node.values.integers(shape, low, high), dtype=dtype, dims=shape)


def weights(node: Draft, shape: list[int], dtype: str) -> None:
    """Without VNNI, ONNX Runtime saturates sums of two products of uint8 and int8 in 16 bits."""
    levels(node, shape, dtype, most=63 if dtype == "int8" else None)


@generates(*microsoft("QuantizeLinear", "DequantizeLinear"), dtypes=("float32",))
def quantize(node: Draft) -> None:
    shape, dtype = node.shape(1, 3, empty=False), node.pick("uint8", "int8", "uint16", "int16")
    per_axis = [shape[node.attribute("axis", node.axis(len(shape)), needed=True)]] if node.chance(0.5) else []
    if node.op_type == "QuantizeLinear":
        node.tensor(shape, tame=True)
        node.returns(len(shape), dtype)
    else:
        levels(node, shape, dtype)
    scales(node, per_axis)
    levels(node, per_axis, dtype, optional=dtype == "uint8")


@generates(*microsoft("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), dtypes=("float32",))
def quantized_matmul(node: Draft) -> None:
    rows, inner, columns = node.shape(1, 2, empty=False), node.dim(), node.dim()
    dynamic, dtype, per_column = "Dynamic" in node.op_type, node.pick("uint8", "int8"), node.pick([], [columns])
    if dynamic:
        node.tensor([*rows, inner], tame=True)
    else:
        levels(node, [*rows, inner], "uint8")
    weights(node, [inner, columns], dtype)
    if not dynamic:
        scales(node, [])
    scales(node, per_column)
    if not dynamic:
        levels(node, [], "uint8", optional=True)
    levels(node, per_column, dtype, optional=True)
    node.optional([columns], "bias", tame=True)


@generates(*microsoft("MatMulNBits"), dtypes=FLOATS)
def matmul_n_bits(node: Draft) -> None:
    inner, columns = node.attribute("K", 16, 32, 48, 21, needed=True), node.attribute("N", 1, 2, 3, needed=True)
    block, bits = node.attribute("block_size", 16, 32, needed=True), node.attribute("bits", 4, 4, 8, 2, default=4)
    node.attribute("accuracy_level", 0, 1, 4)
    node.attribute("weight_prepacked", 0)
    blocks = -(-inner // block)
    node.tensor([*node.shape(1, 2, empty=False), inner], tame=True)
    levels(node, [columns, blocks, block * bits // 8], "uint8")
    scales(node, node.pick([columns, blocks], [columns * blocks]))
    if node.chance(0.2):
        node.operand(node.values.uniform([columns, blocks], 0, 2**bits - 1))
    else:
        levels(node, [columns, -(-blocks * bits // 8)], "uint8", optional=True)
    if bits == 4 and node.chance(0.3):
        node.operand(node.values.integers([inner], 0, blocks - 1), dtype="int32")
    else:
        node.connect("")
    node.optional([columns], "bias", tame=True)
    node.returns(node.operands["x0"].value.ndim)


@generates(*microsoft("MatMulBnb4"), dtypes=("float32",))
def matmul_bnb4(node: Draft) -> None:
    inner, columns = node.attribute("K", 16, 32, 21, needed=True), node.attribute("N", 1, 2, 3, needed=True)
    block = node.attribute("block_size", 16, 32, needed=True)
    node.attribute("quant_type", 0, 1, needed=True)
    node.flag("training_mode")
    node.attribute("transB", 1)
    node.tensor([*node.shape(1, 2, empty=False), inner], tame=True)
    levels(node, [(inner * columns + 1) // 2], "uint8")
    scales(node, [-(-inner * columns // block)])
    _make_constant(node, 1, 2)


@generates(*microsoft("DynamicQuantizeLSTM"), dtypes=("float32",))
def dynamic_quantize_lstm(node: Draft) -> None:
    steps, batch, width = node.dim(high=3), node.dim(high=3), node.dim(high=3)
    hidden, dtype = node.attribute("hidden_size", int(node.dim(high=3)), needed=True), node.pick(*_BYTES)
    ways = 1 + (node.attribute("direction", "forward", "reverse", "bidirectional") == "bidirectional")
    node.attribute("input_forget", 0, 0, 1)
    node.attribute("clip", 3.0, 0.5)
    node.attribute("activations", ["Sigmoid", "Tanh", "Tanh"] * ways, ["Sigmoid", "Relu", "Softsign"] * ways)
    node.operand(node.values.uniform([steps, batch, width], -2, 3), dims=[steps, batch, width])  # with few ties
    for rows in (width, hidden):
        weights(node, [ways, rows, 4 * hidden], dtype)
    node.tensor_if(node.chance(0.7), [ways, 8 * hidden])
    node.connect("")
    for _ in ("h", "c"):
        node.tensor_if(node.chance(0.4), [ways, batch, hidden])
    node.tensor_if(node.chance(0.3), [ways, 3 * hidden])
    shape = node.pick([ways], [ways, 4 * hidden])
    for _ in ("w", "r"):
        node.operand(node.values.uniform(shape, 0.002, 0.01))
        node.operand(np.full(shape, 0 if dtype == "int8" else node.pick(128, 100)), dtype=dtype)
    node.output(True, node.chance(0.6), node.chance(0.6))
    node.returns(4)


def _make_constant(node: Draft, *positions: int) -> None:
    for position in positions:
        node.operands[node.inputs[position]].constant = True


@generates(*microsoft("GatherBlockQuantized"), dtypes=FLOATS)
def gather_block_quantized(node: Draft) -> None:
    dtype, rows, width = node.pick("uint8", "uint4", "int4"), node.dim(high=4), node.pick(16, 32, 48, 24)
    blocks = -(-width // node.attribute("block_size", 16, 32, needed=True))
    per_element = 8 // node.attribute("bits", 4, 8, 2, default=4) if dtype == "uint8" else 1
    span, picked = {"uint8": (0, 255), "uint4": (0, 15), "int4": (-8, 7)}[dtype], node.shape(1, 2, empty=False)

    def table(columns: int) -> None:
        node.operand(node.values.integers([rows, -(-columns // per_element)], *span), dtype=dtype)
        _make_constant(node, -1)

    table(width)
    node.operand(node.values.integers(picked, -rows, rows - 1), dtype=node.pick("int64", "int32"), dims=picked)
    scales(node, [rows, blocks])
    if node.chance(0.6):
        table(blocks)
    node.returns(len(picked) + 1)


def _scale_and_zero(node: Draft, optional: bool = True, step: float | None = None) -> None:
    node.operand(step or node.values.uniform([], 0.01, 0.5), dtype="float32")
    levels(node, [], node.dtype, optional)


def _quantized(node: Draft, shape: list[int], optional: bool = True) -> None:
    levels(node, shape, node.dtype)
    _scale_and_zero(node, optional)


@generates(*microsoft("QLinearAdd", "QLinearMul", "QLinearWhere"), dtypes=_BYTES)
def qlinear_of_two(node: Draft) -> None:
    shape, selects = node.shape(0, 3, empty=False), node.op_type == "QLinearWhere"
    if selects:
        node.tensor(shape, dtype="bool")
    for dims in (shape, node.pick(shape, shape[-1:], [])):
        _quantized(node, dims, not selects)
    _scale_and_zero(node, not selects)
    if selects:  # ONNX Runtime can crash where only some of the scales and zero points are constant.
        _make_constant(node, 2, 3, 5, 6, 7, 8)


@generates(*microsoft("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), dtypes=_BYTES)
def qlinear_activation(node: Draft) -> None:
    shape, normalizes = node.shape(1, 3, empty=False), node.op_type == "QLinearSoftmax"
    _quantized(node, shape)
    if normalizes:  # ONNX Runtime's quantiser always gives the result this scale, and the whole range.
        node.attribute("opset", 13, 11, needed=True)
        node.attribute("axis", node.axis(len(shape), negative_since=1), needed=True)
        node.operand(1 / 256, dtype="float32")
        node.operand(limits(node.dtype)[0])
    else:  # ONNX Runtime aborts where the last zero point is left out.
        _scale_and_zero(node, optional=False)
    if node.op_type == "QLinearLeakyRelu":
        node.attribute("alpha", 0.1, 0.3, -0.5)


@generates(*microsoft("QLinearAveragePool", "QLinearGlobalAveragePool"), dtypes=_BYTES)
def qlinear_pool(node: Draft) -> None:
    sizes, is_global = [node.integer(3, 6) for _ in range(node.pick(2, 2, 1))], "Global" in node.op_type
    if not is_global:
        kernel = node.attribute("kernel_shape", [node.integer(1, 3) for _ in sizes], needed=True)
        node.attribute("strides", [node.integer(1, taps) for taps in kernel])
        if node.attribute("auto_pad", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") in (None, "NOTSET"):
            node.attribute("pads", [node.integer(0, taps - 1) for taps in kernel * 2])
            node.flag("ceil_mode")
        node.flag("count_include_pad")
    batch, channels = node.dim(high=2), node.dim(high=3)
    _quantized(node, [batch, *sizes, channels] if node.flag("channels_last") else [batch, channels, *sizes], False)
    _scale_and_zero(node, not is_global)


@generates(*microsoft("QLinearConcat"), dtypes=_BYTES)
def qlinear_concat(node: Draft) -> None:
    shape = node.shape(1, 3, empty=False)
    axis = node.attribute("axis", node.axis(len(shape), negative_since=1), needed=True) % len(shape)
    _scale_and_zero(node, False)
    for _ in range(node.integer(1, 3)):
        _quantized(node, [*shape[:axis], node.dim(high=3), *shape[axis + 1 :]], False)


@generates(*microsoft("QGemm"), dtypes=_BYTES)
def quantized_gemm(node: Draft) -> None:
    rows, inner, columns = node.dim(), node.dim(), node.dim()
    dtype, per_column = node.pick("int8", node.dtype), node.pick([], [columns])
    node.attribute("alpha", 1.0, 0.5)
    _quantized(node, [inner, rows] if node.flag("transA") else [rows, inner], False)
    weights(node, [columns, inner] if node.flag("transB") else [inner, columns], dtype)
    scales(node, per_column, "float32")
    levels(node, per_column, dtype)
    levels(node, node.pick([columns], [rows, columns]), "int32", optional=True, most=5000)
    if node.chance(0.7):
        _scale_and_zero(node, False, step=float(node.values.uniform([], 1, 20)))
    else:
        node.returns(2, "float32")
