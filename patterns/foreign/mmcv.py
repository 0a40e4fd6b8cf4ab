"""What mmcv and mmdeploy export, in the domain of either. Their suppression of boxes is in `detection`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require, widened
from onnx_rewrite.dsl import attributes_as, cast, dims_in, require_no_nan
from onnx_rewrite.patterns.foreign import _vision_references as references
from onnx_rewrite.patterns.foreign.detection import picked, upright
from onnx_rewrite.patterns.helpers.arithmetic import require_float32
from onnx_rewrite.patterns.helpers.indices import positions, total
from onnx_rewrite.patterns.helpers.shapes import along, arange, part, reshape, transpose
from onnx_rewrite.patterns.reduction.cumulative import running


def _chosen(options: Sequence[Any], number: int, name: str) -> Any:
    require(number in range(len(options)), f"its {name} must be from 0 to {len(options) - 1}")
    return options[number]


@decomposes("mmdeploy::Mark", reference=lambda x: x)
def partition_mark(x: Term, **_: Any) -> Term:
    """x: it only marks a place at which the model may be cut"""
    return x


@decomposes("*::grid_sampler", reference=references.grid_sampler)
def grid_sampler(x: Term, grid: Term, *, interpolation_mode: int, padding_mode: int, align_corners: int) -> Term:
    """GridSample, with its modes numbered as in PyTorch"""
    mode = _chosen(["linear", "nearest", "cubic"], interpolation_mode, "interpolation_mode")
    padding = _chosen(["zeros", "border", "reflection"], padding_mode, "padding_mode")
    if (mode, padding, align_corners) == ("nearest", "reflection", 0):
        # PyTorch reflects a point and then rounds it. ONNX Runtime rounds first, and so breaks ties the other way.
        grid = grid - 4 * op.Round(grid * 0.25)
        grid, padding = op.Where(abs(grid) > 1, 2 * op.Sign(grid) - grid, grid), "border"
    return op.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


@decomposes("*::TRTInstanceNormalization", "*::MMCVInstanceNormalization", reference=references.instance_norm)
def plugin_instance_norm(x: Term, scale: Term, bias: Term, *, epsilon: float = 1e-5) -> Term:
    """InstanceNormalization"""
    return op.InstanceNormalization(x, scale, bias, epsilon=epsilon)


@decomposes("*::MMCVModulatedDeformConv2d", reference=references.modulated_deform_conv)
def modulated_deform_conv(
    x: Term, offset: Term, mask: Any, w: Term, bias: Term | None = None, *, stride: list[int], padding: list[int],
    dilation: list[int], groups: int, deform_groups: int,
) -> Term:  # fmt: skip
    """DeformConv"""
    require(x.rank == 4 and np.shape(stride) == np.shape(padding) == np.shape(dilation) == (2,), "it is not on images")
    require(
        1 in (groups, deform_groups), "its makers' kernels disagree where groups and deform_groups are both above 1"
    )
    window = {"strides": stride, "pads": padding * 2, "dilations": dilation}
    return op.DeformConv(x, w, offset, bias, mask, group=groups, offset_group=deform_groups, **window)


@decomposes("*::MMCVDeformConv2d", reference=references.deform_conv)
def unmodulated_deform_conv(
    x: Term, offset: Term, w: Term, *, stride: list[int], padding: list[int], dilation: list[int], groups: int,
    deform_groups: int, bias: int = 0, im2col_step: int = 32,
) -> Term:  # fmt: skip
    """DeformConv without a mask. mmdeploy writes each axis's padding twice."""
    require(not bias, "it says that it has a bias")
    if np.shape(padding) == (4,):
        require(padding[::2] == padding[1::2], "its padding is not the same on both sides")
        padding = padding[::2]
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    y: Term = modulated_deform_conv(x, offset, None, w, groups=groups, deform_groups=deform_groups, **window)
    return y


@dataclass(frozen=True, kw_only=True)
class _Bins:
    output_height: int
    output_width: int
    sampling_ratio: int
    aligned: int

    def pooled(self, x: Term, rois: Term, boxes: Term, scale: float, takes_maximum: bool) -> Term:
        """The standard's maximum is that of weighted neighbours, so here each sample gets a bin of its own."""
        require(self.sampling_ratio > 0 or not takes_maximum, "it takes the maximum of a varying number of samples")
        cut = self.sampling_ratio if takes_maximum else 1
        images = cast(op.Clip(op.Gather(rois, 0, axis=1), 0, cast(op.Gather(op.Shape(x), 0) - 1, rois.dtype)), np.int64)
        y = op.RoiAlign(
            x, upright(boxes), images, output_height=self.output_height * cut,
            output_width=self.output_width * cut, sampling_ratio=max(self.sampling_ratio, 0) // cut,
            spatial_scale=scale, coordinate_transformation_mode="half_pixel" if self.aligned else "output_half_pixel",
        )  # fmt: skip
        return y if cut == 1 else op.MaxPool(y, kernel_shape=[cut, cut], strides=[cut, cut])


@decomposes("*::MMCVRoiAlign", reference=references.roi_align)
@attributes_as(_Bins)
def numbered_roi_align(x: Term, rois: Term, *, spatial_scale: float, mode: str, attributes: _Bins) -> Term:
    """RoiAlign, where each box follows the number of its image"""
    require(mode in ("avg", "max"), "its mode is neither avg nor max")
    return attributes.pooled(x, rois, part(rois, 1, 1), spatial_scale, mode == "max")


@decomposes("*::MMCVMultiLevelRoiAlign", reference=references.multi_level_roi_align)
@widened.for_accuracy
@attributes_as(_Bins)
def multi_level_roi_align(
    rois: Term, *levels: Term, featmap_strides: list[float], finest_scale: int, roi_scale_factor: float,
    pool_mode: int, attributes: _Bins,
) -> Term:  # fmt: skip
    """RoiAlign on the level floor(log₂(sqrt(area) / finest_scale)) of each box"""
    require(0 < len(levels) <= len(featmap_strides), "it has not a stride for each level")
    require_float32("areas")
    boxes, sides = part(rois, 1, 1), part(rois, 1, 3) - part(rois, 1, 1, 3)
    size = op.Sqrt(op.Relu(part(sides, 1, 0, 1) * part(sides, 1, 1))) / finest_scale + 1e-6
    if roi_scale_factor > 0:
        growth = (sides + 1) * ((roi_scale_factor - 1) / 2)
        boxes = boxes + op.Concat(-growth, growth, axis=1)
    y = None
    for level, (x, stride) in enumerate(zip(levels, featmap_strides)):
        # A box of a later level would take very many samples here, so it is emptied.
        own = op.Where(size < 2 ** (level + 1), boxes, 0) if level + 1 < len(levels) else boxes
        pooled = attributes.pooled(x, rois, own, 1 / stride, pool_mode == 0)
        y = pooled if y is None else op.Where(op.Unsqueeze(size < 2**level, [2, 3]), y, pooled)
    assert y is not None
    return y


@decomposes("*::MultiscaleDeformableAttnPlugin_TRT", reference=references.deformable_heads)
def deformable_heads(value: Term, shapes: Term, starts: Term, places: Term, weights: Term) -> Term:
    """For each query and head, the weighted sum of GridSample at its points on every level"""
    (batch, _, heads, width), (_, queries, _, _, points, _) = value.shape, places.shape
    sizes, sums = dims_in(shapes, "levels"), []

    def of_level(x: Term, level: int, *dims: Any) -> Term:
        x = op.Gather(x, level, axis=3)
        return reshape(transpose(x, [0, 2, 1, *range(3, x.rank)]), [batch * heads, *dims])

    images, grid = transpose(value, [0, 2, 3, 1]), 2 * places - 1
    for level, (start, down, across) in enumerate(zip(dims_in(starts, "levels"), sizes[::2], sizes[1::2])):
        image = reshape(part(images, 3, start, start + down * across), [batch * heads, width, down, across])
        samples = op.GridSample(image, of_level(grid, level, queries, points, 2))
        sums.append(op.ReduceSum(samples * of_level(weights, level, 1, queries, points), [3], keepdims=0))
    return transpose(reshape(total(sums), [batch, heads, width, queries]), [0, 3, 1, 2])


@decomposes("*::MMCVMultiScaleDeformableAttention", reference=references.deformable_attention)
def deformable_attention(
    value: Term, shapes: Term, starts: Term, places: Term, weights: Term, *, im2col_step: int = 64
) -> Term:
    """TensorRT's multi-scale deformable attention, with the heads side by side"""
    y = deformable_heads(value, shapes, starts, places, weights)
    return reshape(y, [*y.shape[:2], y.shape[2] * y.shape[3]])


@decomposes("*::MMCVCornerPool", reference=references.corner_pool)
def corner_pool(x: Term, *, mode: int) -> Term:
    """The running maximum towards the top, the bottom, the left or the right"""
    axis, reverse = _chosen([(2, 1), (2, 0), (3, 1), (3, 0)], mode, "mode")
    return running(x, axis, op.Max, reverse)


def _records(x: Term, dim: int, extreme: Any, outputs: tuple[bool, ...]) -> tuple[Term, Term]:
    require(x.rank > 0, "it is on a scalar")
    if any(outputs[1:]):  # NaN equals nothing, so the place would be that of an earlier value
        require_no_nan(x)
    values = running(x, dim, extreme)
    return values, running(op.Where(x == values, positions(x.shape, dim), 0), dim, op.Max)


@decomposes("mmcv::cummax", reference=lambda x, *, dim: references.records(x, dim, np.maximum))
def cum_max(x: Term, *, dim: int, outputs: tuple[bool, ...]) -> tuple[Term, Term]:
    """The running maximum, and where it was last met"""
    return _records(x, dim, op.Max, outputs)


@decomposes("mmcv::cummin", reference=lambda x, *, dim: references.records(x, dim, np.minimum))
def cum_min(x: Term, *, dim: int, outputs: tuple[bool, ...]) -> tuple[Term, Term]:
    """The running minimum, and where it was last met"""
    return _records(x, dim, op.Min, outputs)


@decomposes("mmdeploy::GatherTopk", reference=references.gather_topk)
def gather_topk(x: Term, indices: Term) -> Term:
    """Each entry of the batch at its own indices"""
    return picked(x, cast(indices, np.int64))


@decomposes("mmdeploy::GridPriorsTRT", reference=references.grid_priors)
def grid_priors(anchors: Term, rows: Term, columns: Term, *, stride_h: int, stride_w: int) -> Term:
    """The anchors, moved to each cell of a grid. Of `rows` and `columns` only the lengths are read."""
    down = along(arange(rows.shape[0]), 0, 4) * [0, stride_h, 0, stride_h]
    across = along(arange(columns.shape[0]), 1, 4) * [stride_w, 0, stride_w, 0]
    return op.Reshape(cast(down + across, anchors.dtype) + anchors, [-1, 4])
