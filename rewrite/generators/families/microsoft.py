"""ONNX Runtime's fused activations, norms and products, in the dtypes that it can run them in."""

from __future__ import annotations

import numpy as np

from onnx_rewrite.generators.draft import Draft
from onnx_rewrite.generators.families.convolution import window
from onnx_rewrite.generators.registry import generates

FLOATS = ("float32", "float16")


def microsoft(*ops: str) -> list[str]:
    return [f"com.microsoft::{op}" for op in ops]


@generates(*microsoft("Gelu", "BiasGelu", "FastGelu", "QuickGelu"), dtypes=FLOATS)
def gelu(node: Draft) -> None:
    shape = node.shape(1, 3, empty=False)
    node.tensor(shape, tame=True)
    if node.op_type == "QuickGelu":
        node.attribute("alpha", 1.0, 1.702, -0.5)
    elif node.op_type == "BiasGelu" or (node.op_type == "FastGelu" and node.chance(0.5)):
        node.tensor(shape[-1:], tame=True)


@generates("::SimplifiedLayerNormalization", dtypes=FLOATS, opsets=(11, 17))
def simplified_layer_norm(node: Draft) -> None:
    shape = node.shape(1, 4, empty=False)
    axis = node.axis_attribute(len(shape), default=-1)
    node.attribute("epsilon", 1e-6, 1e-2)
    node.tensor(shape, tame=True)
    node.tensor(shape[axis:], tame=True)


@generates(*microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), dtypes=FLOATS)
def skip_layer_norm(node: Draft) -> None:
    shape = node.shape(2, 3, empty=False)
    node.attribute("epsilon", 1e-5, 1e-2)
    for dims in (shape, node.pick(shape, shape, shape[-2:]), shape[-1:]):
        node.tensor(dims, tame=True)
    for name in ("beta", "bias")["Simplified" in node.op_type :]:
        node.optional(shape[-1:], name, tame=True)
    node.output(True, False, False, node.chance(0.4))


@generates(*microsoft("EmbedLayerNormalization"), dtypes=("float32",))
def embed_layer_norm(node: Draft) -> None:
    tokens, width, has_segments = [node.dim(high=2), node.dim(high=4)], node.dim(2), node.chance(0.6)
    node.attribute("epsilon", 1e-5, 1e-2)

    def ids(highest: int, given: bool = True) -> None:
        if given:
            node.operand(node.values.integers(tokens, 0, highest), dtype="int32", dims=tokens)
        else:
            node.connect("")

    ids(4)
    ids(1, has_segments)
    for rows in (5, 8):
        node.tensor([rows, width], tame=True)
    if has_segments:
        node.tensor([2, width], tame=True)
    else:
        node.connect("")
    for _ in ("gamma", "beta"):
        node.tensor([width], tame=True)
    ids(1, node.chance(0.7))
    ids(7, node.chance(0.3))
    node.output(True, True, node.chance(0.3))
    for output, (rank, dtype) in enumerate([(3, None), (1, "int32"), (3, None)]):
        node.returns(rank, dtype, output=output)


@generates(*microsoft("FusedMatMul"), dtypes=("float32", "float64"))
def fused_matmul(node: Draft) -> None:
    batch, rows, inner, columns = node.shape(0, 2, empty=False), node.dim(), node.dim(), node.dim()
    node.attribute("alpha", 0.5, 1.0, -2.0)
    for side, dims in (("A", [rows, inner]), ("B", [inner, columns])):
        first, last = dims[::-1] if node.flag(f"trans{side}") else dims
        rotated = batch and node.flag(f"transBatch{side}")
        node.tensor([first, *batch, last] if rotated else [*batch, first, last], tame=True)


@generates(*microsoft("FusedConv"), dtypes=("float32",))
def fused_conv(node: Draft) -> None:
    parameters = {"LeakyRelu": [0.1], "Clip": [-1.0, 2.0], "HardSigmoid": [0.25, 0.5]}
    activation = node.attribute("activation", "Relu", "Tanh", "Sigmoid", *parameters, needed=True)
    node.attribute("activation_params", parameters.get(activation), needed=True)
    if adds := node.chance(0.3):
        batch, channels, filters, *size = (node.dim(high=3) for _ in range(5))
        image, kernel = [batch, channels, *size], [filters, channels, 1, 1]
    else:
        frame, groups = window(node), node.attribute("group", 1, 2, default=1)
        channels, filters = node.dim(high=3), node.dim(high=3)
        image = [node.dim(high=2), groups * channels, *(span + node.integer(0, 3) for span in frame.spans)]
        kernel = [groups * filters, channels, *frame.kernel]
    node.tensor(image, tame=True)
    node.tensor(kernel, tame=True)
    node.optional(kernel[:1], "B", tame=True)
    if adds:
        node.tensor([image[0], kernel[0], *image[2:]], tame=True)


@generates(*microsoft("FusedGemm"), dtypes=("float32",))
def fused_gemm(node: Draft) -> None:
    parameters = {
        "LeakyRelu": ["alpha"],
        "Elu": ["alpha"],
        "HardSigmoid": ["alpha", "beta"],
        "Selu": ["alpha", "gamma"],
    }
    activation = node.attribute("activation", "Relu", "Tanh", "Sigmoid", "Softplus", *parameters, needed=True)
    for name in parameters.get(activation, ()):
        node.attribute(f"activation_{name}", 0.5, 0.25, 1.5, needed=True)
    rows, inner, columns = node.dim(), node.dim(), node.dim()
    for name in ("alpha", "beta"):
        node.attribute(name, 0.5, 1.0, -2.0)
    for name, dims in (("transA", [rows, inner]), ("transB", [inner, columns])):
        node.tensor(dims[::-1] if node.flag(name) else dims, tame=True)
    node.optional(node.pick([columns], [rows, columns]), "C", tame=True)


def _scales(node: Draft, shape: list[int]) -> None:
    node.operand(node.values.uniform(shape, 0.01, 0.5), dtype=node.dtype, dims=shape)


def _levels(node: Draft, shape: list[int], dtype: str, optional: bool = False, most: int | None = None) -> None:
    if optional and node.chance(0.3):
        node.connect("")
    else:
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if most is None else (-most * (dtype == "int8"), most)
        node.operand(node.values.integers(shape, low, high), dtype=dtype, dims=shape)


@generates(*microsoft("QuantizeLinear", "DequantizeLinear"), dtypes=("float32",))
def quantize(node: Draft) -> None:
    shape, dtype = node.shape(1, 3, empty=False), node.pick("uint8", "int8", "uint16", "int16")
    per_axis = [shape[node.attribute("axis", node.axis(len(shape)), needed=True)]] if node.chance(0.5) else []
    if node.op_type == "QuantizeLinear":
        node.tensor(shape, tame=True)
        node.returns(len(shape), dtype)
    else:
        _levels(node, shape, dtype)
    _scales(node, per_axis)
    _levels(node, per_axis, dtype, optional=dtype == "uint8")


@generates(*microsoft("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), dtypes=("float32",))
def quantized_matmul(node: Draft) -> None:
    rows, inner, columns = node.shape(1, 2, empty=False), node.dim(), node.dim()
    dynamic, dtype, per_column = "Dynamic" in node.op_type, node.pick("uint8", "int8"), node.pick([], [columns])
    if dynamic:
        node.tensor([*rows, inner], tame=True)
    else:
        _levels(node, [*rows, inner], "uint8")
    # Without VNNI, ONNX Runtime saturates sums of two products of uint8 and int8 in 16 bits.
    _levels(node, [inner, columns], dtype, most=63 if dtype == "int8" else None)
    if not dynamic:
        _scales(node, [])
    _scales(node, per_column)
    if not dynamic:
        _levels(node, [], "uint8", optional=True)
    _levels(node, per_column, dtype, optional=True)
    node.optional([columns], "bias", tame=True)


@generates(*microsoft("MatMulNBits"), dtypes=FLOATS)
def matmul_n_bits(node: Draft) -> None:
    inner, columns = node.attribute("K", 16, 32, 48, 21, needed=True), node.attribute("N", 1, 2, 3, needed=True)
    block, bits = node.attribute("block_size", 16, 32, needed=True), node.attribute("bits", 4, 4, 8, 2, default=4)
    node.attribute("accuracy_level", 0, 1)  # at higher levels ONNX Runtime rounds the activations, and is no oracle
    blocks = -(-inner // block)
    node.tensor([*node.shape(1, 2, empty=False), inner], tame=True)
    _levels(node, [columns, blocks, block * bits // 8], "uint8")
    _scales(node, node.pick([columns, blocks], [columns * blocks]))
    if node.chance(0.2):
        node.operand(node.values.uniform([columns, blocks], 0, 2**bits - 1))
    else:
        _levels(node, [columns, -(-blocks * bits // 8)], "uint8", optional=True)
    node.connect("")
    node.optional([columns], "bias", tame=True)
    node.returns(node.operands["x0"].value.ndim)
