"""The non-standard ops of TensorFlow, MXNet, PyTorch and early ONNX."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_rewrite.ir.types import code_of
from onnx_rewrite.rulecheck.generators.draft import FLOATS, Draft
from onnx_rewrite.rulecheck.generators.registry import generates

_TENSORFLOW = "ai.onnx.converters.tensorflow::FusedBatchNorm"
#: ONNX Runtime has the experimental ops up to opset 9, in float32.
_EARLY: dict[str, Any] = {"dtypes": ("float32",), "opsets": (7, 8, 9)}


@generates(_TENSORFLOW, f"{_TENSORFLOW}V2", f"{_TENSORFLOW}V3", dtypes=("float32", "float16"))
def fused_batch_norm(node: Draft) -> None:
    layout = node.attribute("data_format", "NCHW", "NHWC", "NDHWC", "NCDHW", default="NHWC")
    shape = [node.dim(high=3) for _ in layout]
    node.attribute("is_training", 0, 0, 0, 0, 1, needed=True)
    node.attribute("epsilon", 1e-3, 1e-5, 0.1)
    node.attribute("exponential_avg_factor", 1.0, 0.1)
    node.attribute("T", code_of(np.dtype(node.dtype)))
    node.attribute("U", code_of(np.dtype("float32")))
    node.tensor(shape)
    for fix in (None, None, None, np.abs):
        node.tensor([shape[layout.index("C")]], dtype="float32", tame=node.chance(0.8), fix=fix)


def _text(node: Draft, name: str, *options: Any, default: Any) -> Any:
    """An attribute as a number, or as the text of MXNet's symbol files. Returns the number."""
    value, as_text = node.pick(*options), node.chance(0.3)
    return default if node.attribute(name, str(value) if as_text or value is None else value) is None else value


@generates("mxnet::_contrib_div_sqrt_dim")
def div_sqrt_dim(node: Draft) -> None:
    node.tensor(node.shape(1, 4))


@generates("mxnet::_contrib_arange_like", dtypes=(*FLOATS, "int32", "int64"))
def arange_like(node: Draft) -> None:
    shape, fractions = node.shape(1, 3), [0.1, -2.5] if node.dtype in FLOATS else []
    _text(node, "start", 0.0, 3.0, *fractions, default=0)
    _text(node, "step", 1.0, -2.0, *fractions, default=1)
    _text(node, "repeat", 1, 2, 3, default=1)
    axis = _text(node, "axis", node.axis(len(shape), negative_since=1), None, default=None)
    node.tensor(shape)
    node.returns(len(shape) if axis is None else 1)


@generates("mxnet::batch_dot", "mxnet::_npx_batch_dot")
def batch_dot(node: Draft) -> None:
    batch, rows, inner, columns = node.shape(1, 2), node.dim(), node.dim(), node.dim()
    for name, dims in (("transpose_a", [rows, inner]), ("transpose_b", [inner, columns])):
        swapped = _text(node, name, True, False, default=False)
        node.tensor([*batch, *(dims[::-1] if swapped else dims)], tame=True)


@generates("mxnet::LayerNorm", "mxnet::_npx_layer_norm")
def layer_norm(node: Draft) -> None:
    shape = node.shape(1, 4, empty=False)
    axis = _text(node, "axis", node.axis(len(shape), negative_since=1), default=-1)
    _text(node, "eps", 1e-5, 1e-3, default=1e-5)
    moments = _text(node, "output_mean_var", False, True, default=False)
    for dims in (shape, [shape[axis]], [shape[axis]]):
        node.tensor(dims, tame=True)
    node.output(True, moments, moments)


@generates("org.pytorch.aten::ATen")
def aten(node: Draft) -> None:
    others = "type_as", "embedding", "triu", "tril", "unfold", "index_fill", "index_copy", "index_put"
    operator = node.attribute("operator", "layer_norm", "group_norm", *others, needed=True)
    node.attribute("overload_name", "")
    shape = node.shape(2, 4, empty=False)
    if operator.endswith("_norm"):
        _aten_norm(node, shape, operator == "group_norm")
    elif operator == "index_put":
        _aten_index_put(node, shape)
    elif operator.startswith("index_"):
        axis = node.attribute("dim", node.axis(len(shape), negative_since=1), needed=True)
        index = node.shuffled(range(shape[axis]))[: node.integer(1, shape[axis])]
        node.tensor(shape)
        node.operand(index, dtype="int64")
        source = list(shape)
        source[axis] = len(index)
        node.tensor(source if operator == "index_copy" else [])
    elif operator == "unfold":
        axis = node.attribute("dimension", node.axis(len(shape), negative_since=1), needed=True)
        node.attribute("size", node.integer(1, shape[axis]), needed=True)
        node.attribute("step", 1, 2, 3, needed=True)
        node.tensor(shape)
        node.returns(len(shape) + 1)
    elif operator == "type_as":
        node.tensor(shape, tame=True)
        node.tensor([2], dtype=(dtype := node.pick(*FLOATS, "int64", "bool")))
        node.returns(len(shape), dtype)
    elif operator == "embedding":
        node.tensor(shape[:2])
        node.operand(node.values.integers(shape[2:], 0, shape[0] - 1), dtype="int64", dims=shape[2:])
        node.returns(len(shape) - 1)
    else:
        node.tensor(shape)
        node.parameter("diagonal", node.integer(-2, 2), dtype="int64")


def _aten_index_put(node: Draft, shape: list[int]) -> None:
    """Only an index that accumulates may repeat."""
    accumulates, count, depth = node.chance(0.5), node.integer(1, shape[0]), node.pick(1, 2)
    first = node.values.integers([count], 0, shape[0] - 1) if accumulates else node.shuffled(range(shape[0]))[:count]
    node.tensor(shape, tame=True)
    node.operand(first, dtype="int64")
    if depth == 2:
        node.operand(node.values.integers(node.pick([count], [1], []), -shape[1], shape[1] - 1), dtype="int64")
    node.tensor(node.pick([count, *shape[depth:]], shape[depth:], []), tame=True)
    node.parameter("accumulate", accumulates, dtype="bool")


def _aten_norm(node: Draft, shape: list[int], grouped: bool) -> None:
    groups, eps, as_inputs = node.pick(1, 2, 3), node.pick(1e-5, 1e-2), node.chance(0.5)
    if grouped:
        shape[1] *= groups
    covered = shape[1:2] if grouped else shape[-node.pick(1, 1, 2) :]
    name, size = ("num_groups", groups) if grouped else ("normalized_shape", list(map(int, covered)))
    node.tensor(shape, tame=True)
    if as_inputs:
        node.parameter(name, size, dtype="int64")
    for label in ("weight", "bias"):
        node.optional(covered, label, tame=True)
    if as_inputs:
        node.parameter("eps", eps, dtype="float64")
        node.parameter("cudnn", True, dtype="bool")
    else:
        node.attribute(name, size, needed=True)
        node.attribute("eps", eps, needed=True)
        node.attribute("cudnn_enabled" if grouped else "cudnn_enable", 1)


@generates("::Affine", "::ParametricSoftplus", "::ScaledTanh", **_EARLY)
def with_alpha_and_beta(node: Draft) -> None:
    for name in ("alpha", "beta"):
        node.attribute(name, 2.0, 0.5, -1.5, needed=node.op_type != "Affine")
    node.tensor(node.shape())


@generates("::Scale", **_EARLY)
def scale(node: Draft) -> None:
    node.attribute("scale", 2.0, 0.1, -1.5)
    node.tensor(node.shape())


@generates("::ThresholdedRelu", **_EARLY)
def thresholded_relu(node: Draft) -> None:
    node.attribute("alpha", 2.0, 0.0, -1.5)
    node.tensor(node.shape())


@generates("::ImageScaler", **_EARLY)
def image_scaler(node: Draft) -> None:
    shape = node.shape(4, 4, empty=False)
    node.attribute("scale", 2.0, 1 / 255)
    node.attribute("bias", node.values.uniform([shape[1]], -2, 2).tolist(), needed=True)
    node.tensor(shape)


@generates("::Crop", **_EARLY)
def crop(node: Draft) -> None:
    left, top, right, bottom = node.attribute("border", [node.integer(0, 2) for _ in range(4)], needed=True)
    height, width = node.dim(), node.dim()
    node.attribute("scale", [node.integer(1, height), node.integer(1, width)])
    node.tensor([node.dim(high=2), node.dim(high=2), top + height + bottom, left + width + right])


@generates("::DynamicSlice", **_EARLY)
def dynamic_slice(node: Draft) -> None:
    shape, dtype = node.shape(1, 3), node.pick("int64", "int32")
    axes = node.axes(len(shape))
    node.tensor(shape)
    for name in ("starts", "ends"):
        node.parameter(name, [node.integer(-6, 6) for _ in axes], dtype=dtype)
    if node.chance(0.7):
        node.parameter("axes", axes, dtype=dtype)


@generates("::ConstantFill", dtypes=("float32", "int32", "int64", "bool"), opsets=(7, 8, 9))
def constant_fill(node: Draft) -> None:
    shape, source = node.shape(1, 3), node.pick("attribute", "like", "values")
    node.attribute("value", 1.0, 3.0, -2.5)
    node.attribute("dtype", code_of(np.dtype(node.dtype)), needed=node.dtype != "float32")
    extra = [] if source == "attribute" else node.attribute("extra_shape", [2], [1, 3], default=[])
    if source == "attribute":
        node.attribute("shape", list(map(int, shape)), needed=True)
    elif source == "like":
        node.tensor(shape, dtype="float32")
    else:
        node.attribute("input_as_shape", 1, needed=True)
        node.parameter("shape", shape, dtype="int64")
    node.returns(len(shape) + len(extra), node.dtype)
