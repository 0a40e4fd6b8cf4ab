"""Ops that read a tensor at computed places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from onnx_rewrite.backends.reference.registry import Array, along, kernel
from onnx_rewrite.backends.reference.resize import tap_weights

#: Along one axis: the indices of a point's neighbours, each with its weight.
Taps = list[tuple[Array, Array]]


def _taps(at: Array, size: int, mode: str, padding: str = "zeros", align_corners: int = 0) -> Taps:
    reach = 2 if "cubic" in mode else 1
    places = [np.rint(at)] if mode == "nearest" else [np.floor(at) + i for i in range(1 - reach, reach + 1)]
    taps = []
    for place in places:
        weight = np.ones_like(at) if mode == "nearest" else tap_weights(np.abs(place - at), reach == 2)
        if padding == "zeros":
            weight = np.where((place < 0) | (place >= size), 0, weight)
        elif padding == "reflection":
            period = max(2 * (size - align_corners), 1)
            place = np.minimum(place % period, period - 1 + align_corners - place % period)
        taps.append((np.nan_to_num(place).clip(0, size - 1).astype(np.intp), weight))
    return taps


def _corners(image: Any, taps: Sequence[Taps]) -> list[Array]:
    """The weighted neighbours of each point, in an image whose first axis is its channels."""
    terms = []
    for corner in product(*taps):
        values, weight = image[:, *(index for index, _ in corner)], math.prod(weight for _, weight in corner)
        nothing = np.zeros((), image.dtype)
        terms.append(np.where(weight == 0, nothing, values if len(taps[0]) == 1 else values * weight))
    return terms


@kernel("GridSample")
def grid_sample(x: Array, grid: Array, mode: str, padding_mode: str, align_corners: int) -> Array:
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for n in range(len(x)):
        taps = []
        for size, at in zip(x.shape[2:], np.moveaxis(grid[n], -1, 0)[::-1], strict=True):
            at = (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
            taps.append(_taps(at, size, mode, padding_mode, align_corners))
        terms = _corners(x[n], taps)
        y[n] = sum(terms[1:], terms[0])
    return y


@kernel("DeformConv")
def deform_conv(
    x: Array, w: Array, offset: Array, bias: Array | None = None, mask: Array | None = None, *, group: int,
    offset_group: int, kernel_shape: Sequence[int] = (), strides: Sequence[int] = (), dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Any:  # fmt: skip
    rank, (batch, channels, *sizes), places, window = x.ndim - 2, x.shape, offset.shape[2:], w.shape[2:]
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * rank
    grid = np.indices((*window, *places)).reshape(2 * rank, math.prod(window), *places)
    offset = offset.reshape(batch, offset_group, math.prod(window), rank, *places)
    images = x.reshape(batch, offset_group, channels // offset_group, *sizes)
    columns = np.zeros((*images.shape[:3], *grid.shape[1:]), x.dtype)
    for n, g in np.ndindex(batch, offset_group):
        at = (grid[i] * dilations[i] + grid[rank + i] * strides[i] - pads[i] + offset[n, g, :, i] for i in range(rank))
        taps = [_taps(place, size, "linear") for place, size in zip(at, sizes, strict=True)]
        columns[n, g] = sum(_corners(images[n, g], taps))
    if mask is not None:
        columns *= mask.reshape(batch, offset_group, 1, *grid.shape[1:])
    depth = math.prod(w.shape[1:])
    y = w.reshape(group, len(w) // group, depth) @ columns.reshape(batch, group, depth, math.prod(places))
    return y.reshape(batch, len(w), *places) + (0 if bias is None else along(bias, 1, x.ndim))


@kernel("RoiAlign")
def roi_align(
    x: Array, rois: Array, images: Array, *, mode: str, output_height: int, output_width: int, sampling_ratio: int,
    spatial_scale: float, coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:  # fmt: skip
    shifted, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    y = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for n, roi in enumerate(rois * spatial_scale - 0.5 * shifted):
        taps = []
        for axis, (start, end) in enumerate((roi[1::2], roi[::2])):
            step, size = (end - start if shifted else max(end - start, 1)) / bins[axis], x.shape[2 + axis]
            count = sampling_ratio or max(math.ceil(step), 0)
            at = start + np.arange(bins[axis], dtype=x.dtype)[:, None] * step
            at = along(at + (np.arange(count, dtype=x.dtype) + 0.5) * step / count, 2 * axis, 4)
            inside = (at >= -1) & (at <= size)
            taps.append([(index, weight * inside) for index, weight in _taps(at.clip(0, size - 1), size, "linear")])
        terms = np.stack(_corners(x[images[n]], taps))
        if terms.size:  # The standard's test case takes the maximum of the weighted neighbours, not of their sum.
            y[n] = terms.max((0, 3, 5)) if mode == "max" else terms.sum(0).mean((2, 4))
    return y


@kernel("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, pooled_shape: Sequence[int], spatial_scale: float) -> Array:
    def spans(start: float, end: float, bins: int) -> list[slice]:
        first, last = (int(math.copysign(math.floor(abs(edge) + 0.5), edge)) for edge in (start, end))
        step = x.dtype.type(max(last - first + 1, 1)) / bins
        edges = [(math.floor(i * step) + first, math.ceil((i + 1) * step) + first) for i in range(bins)]
        return [slice(max(low, 0), max(high, 0)) for low, high in edges]

    y = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    for n, roi in enumerate(rois):
        left, top, right, bottom = roi[1:] * spatial_scale
        rows, columns = spans(top, bottom, pooled_shape[0]), spans(left, right, pooled_shape[1])
        for i, j in np.ndindex(*pooled_shape):
            region = x[int(roi[0]), :, rows[i], columns[j]]
            y[n, :, i, j] = region.max((1, 2)) if region.size else 0
    return y
