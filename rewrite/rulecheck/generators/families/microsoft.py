"""ONNX Runtime's fused activations, norms and products, in the dtypes that it can run them in."""

from __future__ import annotations

from math import prod

import numpy as np

from onnx_rewrite.rulecheck.generators.draft import Draft
from onnx_rewrite.rulecheck.generators.families.convolution import window
from onnx_rewrite.rulecheck.generators.registry import generates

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


@generates("::LayerNormalization", dtypes=FLOATS, opsets=(11, 14))
@generates("::SimplifiedLayerNormalization", dtypes=FLOATS, opsets=(11, 17))
def layer_norm(node: Draft) -> None:
    shape = node.shape(1, 4, empty=False)
    axis = node.axis_attribute(len(shape), default=-1)
    node.attribute("epsilon", 1e-6, 1e-2)
    node.tensor(shape, tame=True)
    node.tensor(shape[axis:], tame=True)
    if node.op_type == "LayerNormalization":
        node.optional(shape[axis:], "B", tame=True)


@generates(*microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), dtypes=FLOATS)
def skip_layer_norm(node: Draft) -> None:
    shape = node.shape(2, 3, empty=False)
    node.attribute("epsilon", 1e-5, 1e-2)
    for dims in (shape, node.pick(shape, shape, shape[-2:]), shape[-1:]):
        node.tensor(dims, tame=True)
    for name in ["bias"] if "Simplified" in node.op_type else ["beta", "bias"]:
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
    node.tensor_if(has_segments, [2, width])
    for _ in ("gamma", "beta"):
        node.tensor([width], tame=True)
    ids(1, node.chance(0.7))
    ids(7, node.chance(0.3))
    node.output(True, True, node.chance(0.3))
    for output, (rank, dtype) in enumerate([(3, None), (1, "int32"), (3, None)]):
        node.returns(rank, dtype, output=output)


@generates(*microsoft("FusedMatMul", "TransposeMatMul"), dtypes=("float32", "float64"))
def fused_matmul(node: Draft) -> None:
    batch, rows, inner, columns = node.shape(0, 2, empty=False), node.dim(), node.dim(), node.dim()
    node.attribute("alpha", 0.5, 1.0, -2.0)
    for side, dims in (("A", [rows, inner]), ("B", [inner, columns])):
        first, last = dims[::-1] if node.flag(f"trans{side}") else dims
        rotated = batch and node.op_type == "FusedMatMul" and node.flag(f"transBatch{side}")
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
    parameters = {"LeakyRelu": "alpha", "Elu": "alpha", "HardSigmoid": "alpha beta", "Selu": "alpha gamma"}
    activation = node.attribute("activation", "Relu", "Tanh", "Sigmoid", "Softplus", *parameters, needed=True)
    for name in parameters.get(activation, "").split():
        node.attribute(f"activation_{name}", 0.5, 0.25, 1.5, needed=True)
    rows, inner, columns = node.dim(), node.dim(), node.dim()
    for name in ("alpha", "beta"):
        node.attribute(name, 0.5, 1.0, -2.0)
    for name, dims in (("transA", [rows, inner]), ("transB", [inner, columns])):
        node.tensor(dims[::-1] if node.flag(name) else dims, tame=True)
    node.optional(node.pick([columns], [rows, columns]), "C", tame=True)


@generates(*microsoft("Trilu"), dtypes=("float32", "float64", "int64"))
def trilu(node: Draft) -> None:
    node.flag("upper", 1)
    node.tensor(node.shape(2, 3))
    if node.chance(0.7):
        node.parameter("k", node.integer(-3, 3), dtype="int64")


@generates(*microsoft("GridSample"), dtypes=("float32",))
def grid_sample(node: Draft) -> None:
    node.attribute("mode", "bilinear", "nearest", "bicubic")
    node.attribute("padding_mode", "zeros", "border", "reflection")
    node.flag("align_corners")
    batch = node.dim(high=2)
    node.tensor([batch, *node.shape(3, 3, empty=False)], tame=True)
    points = [batch, node.dim(high=3), node.dim(high=3), 2]
    node.operand(node.values.uniform(points, -1.5, 1.5), dims=points)


@generates(*microsoft("GroupNorm", "SkipGroupNorm"), dtypes=FLOATS)
def group_norm(node: Draft) -> None:
    batch, height, width = (node.dim(high=3) for _ in range(3))
    channels, skips = node.attribute("groups", 1, 2, 3, needed=True) * node.dim(high=3), "Skip" in node.op_type
    node.attribute("activation", 0, 1, needed=True)
    node.attribute("epsilon", 1e-5, 1e-2)
    is_last = skips or node.flag("channels_last", 1)
    shape = [batch, height, width, channels] if is_last else [batch, channels, height, width]
    node.tensor(shape, tame=True)
    dtype = node.pick("float32", node.dtype)
    for _ in ("gamma", "beta"):
        node.tensor([channels], dtype=dtype, tame=True)
    if skips:
        node.tensor(node.pick(shape, [batch, 1, 1, channels], [batch, channels]), tame=True)
        node.optional([channels], "bias", tame=True)
        node.output(True, node.chance(0.5))


@generates(*microsoft("BiasAdd", "BiasSplitGelu"), dtypes=FLOATS)
def with_bias(node: Draft) -> None:
    shape = [*node.shape(2, 2), 2 * node.dim(high=3)]
    for dims in [shape, shape[-1:], shape] if node.op_type == "BiasAdd" else [shape, shape[-1:]]:
        node.tensor(dims, tame=True)


@generates(*microsoft("GemmFastGelu"), dtypes=FLOATS)
def gemm_fast_gelu(node: Draft) -> None:
    inner, columns = node.dim(), node.dim()
    node.tensor([*node.shape(1, 2), inner], tame=True)
    node.tensor([inner, columns], tame=True)
    node.optional([columns], "bias", tame=True)


@generates(*microsoft("NhwcConv"), dtypes=FLOATS)
def channels_last_conv(node: Draft) -> None:
    frame, groups = window(node, 2), node.attribute("group", 1, 2, default=1)
    channels, filters = node.dim(high=3), groups * node.dim(high=3)
    node.tensor([node.dim(high=2), *(span + node.integer(0, 3) for span in frame.spans), groups * channels], tame=True)
    node.tensor([filters, *frame.kernel, channels], tame=True)
    node.optional([filters], "B", tame=True)


@generates(*microsoft("Inverse"), dtypes=(*FLOATS, "float64"))
def inverse(node: Draft) -> None:
    """One large element in each row and column keeps a matrix far from singular, and makes its pivots matter."""
    size = node.dim(high=4)
    large = 40 * np.eye(size)[node.shuffled(range(size))]
    node.tensor([*node.shape(0, 2, empty=False), size, size], tame=True, fix=lambda x: x + large)


@generates(*microsoft("MoE"), dtypes=("float32",))
def mixture_of_experts(node: Draft) -> None:
    tokens, experts, width, inner = node.shape(1, 2, empty=False), node.dim(2, 4), node.dim(high=4), node.dim(high=4)
    node.attribute("k", node.integer(1, experts))
    node.flag("normalize_routing_weights")
    node.attribute("use_sparse_mixer", 0)
    gated = node.attribute("activation_type", "swiglu", "swiglu", "relu", "gelu", "silu", "identity") == "swiglu"
    node.attribute("swiglu_fusion", int(gated), needed=gated)  # the CPU kernel has no other form
    node.attribute("swiglu_limit", 7.0, 0.5)
    node.attribute("activation_alpha", 1.0, 1.702)
    node.attribute("activation_beta", 0.0, 1.0)
    is_old = width != inner and node.chance(0.2)
    node.tensor([*tokens, width], tame=True)
    node.tensor([prod(tokens), experts], tame=True)
    for rows, columns in (((1 + gated) * inner, width), (width, inner)):
        sizes = [int(columns), int(rows)] if is_old else [int(rows), int(columns)]
        node.tensor([experts, *sizes], tame=True, fix=lambda weights: weights / 4)
        node.tensor_if(node.chance(0.5), [experts, rows])
    node.returns(len(tokens) + 1)
