"""The ops of mmcv and mmdeploy, and TensorRT's plugins. A rule for any domain is drawn in one of those in use."""

from __future__ import annotations

from math import prod

import numpy as np

from onnx_rewrite.ir.types import Array
from onnx_rewrite.rulecheck.generators.draft import Draft
from onnx_rewrite.rulecheck.generators.registry import generates
from onnx_rewrite.rulecheck.generators.values import without_nan

_FLOAT32, _FLOATS = ("float32",), ("float32", "float16")


@generates("mmdeploy::Mark")
def mark(node: Draft) -> None:
    for name, value in {"func": "detector_forward", "func_id": 0, "type": "input", "name": "img"}.items():
        node.attribute(name, value)
    node.tensor(node.shape())


@generates("mmdeploy::grid_sampler", dtypes=_FLOATS)
def grid_sampler(node: Draft) -> None:
    node.attribute("interpolation_mode", 0, 1, 2, needed=True)
    node.attribute("padding_mode", 0, 1, 2, needed=True)
    batch, least = node.dim(high=2), 1 + node.attribute("align_corners", 0, 1, needed=True)
    node.tensor([batch, node.dim(high=3), node.dim(least), node.dim(least)], tame=True)
    grid = [batch, node.dim(high=3), node.dim(high=3), 2]
    points = node.values.uniform(grid, -3.2, 3.3)
    node.operand(np.round(points * 2) / 2 if node.chance(0.3) else points, dims=grid)


@generates("mmdeploy::TRTInstanceNormalization", "mmcv::MMCVInstanceNormalization", dtypes=_FLOATS)
def instance_norm(node: Draft) -> None:
    shape = node.shape(3, 4, empty=False)
    node.attribute("epsilon", 1e-5, 1e-2)
    for dims in (shape, shape[1:2], shape[1:2]):
        node.tensor(dims, tame=True)


@generates("mmdeploy::MMCVDeformConv2d", "mmdeploy::MMCVModulatedDeformConv2d", dtypes=_FLOATS)
def deform_conv(node: Draft) -> None:
    kernel, places, strides, dilations, pads = ([node.integer(1, high) for _ in "yx"] for high in (3, 3, 2, 2, 2))
    spans = [(count - 1) * s + (taps - 1) * d + 1 for taps, count, s, d in zip(kernel, places, strides, dilations)]
    pads = [min(pad, (span - 1) // 2) for pad, span in zip(pads, spans)]
    groups, sets = (node.attribute(name, 1, 2, needed=True) for name in ("groups", "deform_groups"))
    modulated, batch, inputs, outputs = (
        "Modulated" in node.op_type,
        node.dim(high=2),
        sets * node.dim(high=2),
        2 * groups,
    )
    twice = not modulated and node.chance(0.5)
    node.attribute("padding", np.repeat(pads, 1 + twice).tolist(), needed=True)
    node.attribute("stride", strides, needed=True)
    node.attribute("dilation", dilations, needed=True)
    node.attribute("bias", 0)
    node.attribute("im2col_step", 32)
    node.tensor([batch, groups * inputs, *(span - 2 * pad for span, pad in zip(spans, pads))], tame=True)
    for per_tap in [2, 1][: 1 + modulated]:
        node.tensor([batch, per_tap * sets * prod(kernel), *places], tame=True)
    node.tensor([outputs, inputs, *kernel], tame=True)
    node.tensor_if(modulated and node.chance(0.5), [outputs])


def _boxes(node: Draft, shape: list[int], reach: float) -> Array:
    """Pairs of corners: often on a grid, where overlaps tie, and at times the wrong way round."""
    corners = node.values.uniform([*shape, 2, 2], 0, reach)
    corners = corners if node.chance(0.2) else np.sort(corners, -2) + np.array([[0], [1]])
    return np.reshape(np.round(corners) if node.chance(0.5) else corners, [*shape, 4])


@generates("mmcv::MMCVRoiAlign", "mmdeploy::MMCVMultiLevelRoiAlign", dtypes=_FLOAT32)
def roi_align(node: Draft) -> None:
    batch, channels, count = node.dim(high=2), node.dim(high=2), node.dim(high=4)
    settings = {"output_height": (2, 1), "output_width": (1, 3), "sampling_ratio": (1, 2, 0), "aligned": (1, 0)}
    for name, options in settings.items():
        node.attribute(name, *options, needed=True)
    rois = np.column_stack([node.values.integers([count], 0, batch - 1), _boxes(node, [count], 8)])
    if node.op_type == "MMCVRoiAlign":
        node.attribute("mode", "avg", "max", needed=True)
        node.attribute("spatial_scale", 0.5, 1.0, 0.25, needed=True)
        node.tensor([batch, channels, node.dim(2, 6), node.dim(2, 6)], tame=True)
        node.operand(rois, dims=[count, 5])
        return
    node.attribute("pool_mode", 1, 0, needed=True)
    node.attribute("finest_scale", 1, 2, needed=True)
    node.attribute("roi_scale_factor", 1.0, 1.5, 0.0, needed=True)
    node.operand(rois, dims=[count, 5])
    for stride in node.attribute("featmap_strides", [1.0, 2.0], [1.0, 2.0, 4.0], [2.0], needed=True):
        node.tensor([batch, channels, int(8 / stride), int(8 / stride) + 1], tame=True)


@generates("mmdeploy::MMCVMultiScaleDeformableAttention", "TRT::MultiscaleDeformableAttnPlugin_TRT", dtypes=_FLOATS)
def deformable_attention(node: Draft) -> None:
    batch, heads, width, queries, points = (node.dim(high=high) for high in (2, 2, 3, 3, 2))
    shapes, dtype = node.values.integers([node.integer(1, 3), 2], 1, 4), node.pick("int64", "int32")
    ends, sampled = np.cumsum(shapes.prod(1)), [batch, queries, heads, len(shapes), points]
    node.attribute("im2col_step", 64)
    node.tensor([batch, int(ends[-1]), heads, width], tame=True)
    node.parameter("shapes", shapes, dtype=dtype)
    node.parameter("starts", ends - shapes.prod(1), dtype=dtype)
    node.operand(node.values.uniform([*sampled, 2], -0.3, 1.3), dims=[*sampled, 2])
    node.operand(node.values.uniform(sampled), dims=sampled)
    node.returns(3 if node.op_type.startswith("MMCV") else 4)


@generates("mmcv::MMCVCornerPool", dtypes=_FLOAT32)
def corner_pool(node: Draft) -> None:
    node.attribute("mode", 0, 1, 2, 3, needed=True)
    node.tensor([node.dim(high=2), node.dim(high=2), node.dim(), node.dim()], fix=without_nan)


@generates("mmcv::cummax", "mmcv::cummin", dtypes=_FLOAT32)
def running_extreme(node: Draft) -> None:
    shape = node.shape(1, 3)
    node.attribute("dim", node.axis(len(shape), negative_since=1), needed=True)
    node.tensor(shape, fix=without_nan)
    node.output(True, node.chance(0.7))
    node.returns(len(shape), "int64", output=1)


@generates("mmdeploy::GatherTopk", dtypes=("float32", "int32"))
def gather_topk(node: Draft) -> None:
    shape, axis = node.shape(2, 4, empty=False), node.pick(1, 1, 0)
    indices = [*shape[:axis], node.dim()]
    node.tensor(shape)
    node.operand(node.values.integers(indices, 0, shape[axis] - 1), dtype=node.pick("int64", "int32"), dims=indices)


@generates("mmdeploy::GridPriorsTRT", dtypes=_FLOAT32)
def grid_priors(node: Draft) -> None:
    node.tensor([node.dim(high=3), 4], tame=True)
    for name in ("stride_h", "stride_w"):
        node.attribute(name, 8, 16, needed=True)
        node.tensor([node.dim()], dtype="int64")


def _scores(node: Draft, shape: list[int], may_tie: bool = False) -> None:
    """From 0 to 1. Eighths tie with the thresholds, and with each other."""
    scores = (node.values.permutation(prod(shape)).reshape(shape) + 0.37) / prod(shape)
    node.operand(np.round(scores * 8) / 8 if may_tie and node.chance(0.5) else scores, dims=shape)


@generates("mmcv::NonMaxSuppression", dtypes=_FLOAT32)
def one_class_nms(node: Draft) -> None:
    node.attribute("iou_threshold", 0.5, 0.25, 0.1, needed=True)
    node.attribute("offset", 0, 1, needed=True)
    node.operand(_boxes(node, [count := node.dim(high=8)], 3), dims=[count, 4])
    _scores(node, [count])
    node.returns(1, "int64")


@generates("TRT::EfficientNMS_TRT", dtypes=_FLOAT32)
def efficient_nms(node: Draft) -> None:
    batch, count, classes = node.dim(high=2), node.dim(high=6), node.dim(high=3)
    node.attribute("score_threshold", 0.25, 0.625, 0.001, 0.0, needed=True)
    node.attribute("iou_threshold", 0.5, 0.25, 0.1, needed=True)
    node.attribute("max_output_boxes", 2, 5, 20, needed=True)
    node.attribute("background_class", -1, 0, [-1])
    node.attribute("plugin_version", "1")
    for name in ("score_activation", "box_coding", "class_agnostic"):
        node.flag(name)
    shape = [batch, count, *node.pick([], [], [1], [classes])]
    node.operand(_boxes(node, shape, 3), dims=[*shape, 4])
    _scores(node, [batch, count, classes], may_tie=True)
    if node.chance(0.3):
        node.operand(_boxes(node, shape := [node.pick(1, batch), count], 2), dims=[*shape, 4])
    node.output(True, True, True, True)
    for output, (rank, dtype) in enumerate([(2, "int32"), (3, None), (2, None), (2, "int32")]):
        node.returns(rank, dtype, output=output)


@generates("mmdeploy::TRTBatchedNMS", dtypes=_FLOAT32)
def batched_nms(node: Draft) -> None:
    batch, count, classes = node.dim(high=2), node.dim(high=6), node.dim(high=3)
    node.attribute("num_classes", int(classes), needed=True)
    node.attribute("score_threshold", 0.25, 0.625, 0.0, needed=True)
    node.attribute("iou_threshold", 0.5, 0.25, 0.1, needed=True)
    node.attribute("topk", 3, 10, -1, needed=True)
    node.attribute("keep_topk", 2, 5, 20, needed=True)
    node.attribute("background_label_id", -1, 1)
    node.flag("clip_boxes", 1)
    node.flag("is_normalized")
    shape = [batch, count, node.pick(1, int(classes))]
    node.operand(_boxes(node, shape, 3), dims=[*shape, 4])
    _scores(node, [batch, count, classes], may_tie=True)
    node.output(True, True, node.flag("return_index"))
    for output, (rank, dtype) in enumerate([(3, None), (2, "int32"), (2, "int32")]):
        node.returns(rank, dtype, output=output)
