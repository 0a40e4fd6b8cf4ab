"""The ops of mmcv, mmdeploy and TensorRT's plugins in NumPy, as their kernels compute them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_rewrite.dsl import Array
from onnx_rewrite.patterns.foreign._references import aten_group_norm, wide

#: EfficientNMS_TRT looks at this many scores of an image. On a Jetson TX1 or TX2 it looks at 2,000.
MOST_CANDIDATES = 5000
#: With a score threshold below DENSE_BELOW it drops no box for its score, but gives the box DROPPED_SCORE.
DENSE_BELOW, DROPPED_SCORE = 0.007, -32768.0


def _taps(at: Array, mode: int) -> list[tuple[Array, Any]]:
    """The pixels around each coordinate, with their linear, nearest or cubic weights."""
    if mode == 1:
        return [(np.rint(at), 1)]
    pixels = [np.floor(at) + step for step in (range(-1, 3) if mode else range(2))]
    taps = [(pixel, abs(at - pixel)) for pixel in pixels]
    if not mode:
        return [(pixel, 1 - d) for pixel, d in taps]
    near, far = [1.25, -2.25, 0, 1], [-0.75, 3.75, -6, 3]
    return [(pixel, np.where(d <= 1, np.polyval(near, d), np.polyval(far, d))) for pixel, d in taps]


def _sampled(image: Array, ys: Array, xs: Array, mode: int = 0, fold: Callable[..., Any] = lambda at, _: at) -> Any:
    """[channel, *points] of a [channel, y, x] image that is 0 outside. `fold` may bring a pixel inside."""
    framed = np.pad(wide(image), [(0, 0), (1, 1), (1, 1)])
    down, across = (
        [(np.clip(fold(pixel, size), -1, size).astype(int) + 1, weight) for pixel, weight in _taps(at, mode)]
        for at, size in zip((ys, xs), image.shape[1:])
    )
    return sum(framed[:, y, x] * (a * b) for y, a in down for x, b in across)


def grid_sampler(x: Array, grid: Array, *, interpolation_mode: int, padding_mode: int, align_corners: int) -> Any:
    def fold(at: Array, size: int) -> Any:
        if padding_mode == 2:
            first, span = (0, max(size - 1, 1)) if align_corners else (-0.5, size)
            at = first + span - abs(abs(at - first) % (2 * span) - span)
        return np.clip(at, 0, size - 1) if padding_mode else at

    places = []
    for at, size in zip(np.moveaxis(wide(grid), -1, 0)[::-1], x.shape[2:]):
        at = (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
        places.append(at if interpolation_mode == 2 else fold(at, size))
    return np.stack([_sampled(image, ys, xs, interpolation_mode, fold) for image, ys, xs in zip(x, *places)])


def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Any:
    return aten_group_norm(x, scale, bias, num_groups=x.shape[1], eps=epsilon)


def modulated_deform_conv(x: Array, offset: Array, mask: Any, w: Array, bias: Any = None, **window: Any) -> Any:
    groups, sets, size = window["groups"], window["deform_groups"], offset.shape[2:]
    moves = wide(offset).reshape(len(x), sets, *w.shape[2:], 2, *size)
    grid = np.indices((*w.shape[2:], *size))
    ys, xs = (
        moves[:, :, :, :, axis] + (grid[axis] * dilation + grid[2 + axis] * stride - padding)
        for axis, (stride, padding, dilation) in enumerate(zip(window["stride"], window["padding"], window["dilation"]))
    )
    masks = np.ones(ys.shape) if mask is None else mask.reshape(ys.shape)
    images = x.reshape(len(x), sets, -1, *x.shape[2:])
    columns = np.array([_sampled(images[i], ys[i], xs[i]) * masks[i] for i in np.ndindex(len(x), sets)])
    y = w.reshape(groups, len(w) // groups, -1) @ columns.reshape(len(x), groups, -1, math.prod(size))
    return y.reshape(len(x), len(w), *size) + (0 if bias is None else bias[:, None, None])


def deform_conv(x: Array, offset: Array, w: Array, *, padding: list[int], bias: int, **window: Any) -> Any:
    return modulated_deform_conv(x, offset, None, w, padding=[padding[0], padding[-1]], **window)


def roi_align(x: Array, rois: Array, *, spatial_scale: float, mode: str, aligned: int, **given: Any) -> Any:
    """The kernels read outside x for a box of no image; here it gets the nearest."""
    bins = given["output_height"], given["output_width"]
    y = np.zeros((len(rois), x.shape[1], *bins))
    for row, (image, *box) in enumerate(wide(rois)):
        places, inside, counts = [], [], []
        for low, high, count, size in zip(box[1::-1], box[:1:-1], bins, x.shape[2:]):
            side = max((high - low) * spatial_scale, 0 if aligned else 1)
            counts.append(samples := given["sampling_ratio"] or math.ceil(side / count))
            at = low * spatial_scale - aligned / 2 + (np.arange(count * samples) + 0.5) * side / max(count * samples, 1)
            places.append(np.clip(at, 0, size - 1))
            inside.append((at >= -1) & (at <= size))
        if all(counts):
            values = _sampled(x[int(np.clip(image, 0, len(x) - 1))], places[0][:, None], places[1]) * np.outer(*inside)
            values = values.reshape(-1, bins[0], counts[0], bins[1], counts[1])
            y[row] = values.max((2, 4)) if mode == "max" else values.mean((2, 4))
    return y


def multi_level_roi_align(rois: Array, *levels: Array, roi_scale_factor: float, pool_mode: int, **given: Any) -> Any:
    rois = wide(rois)
    centres, sides = (rois[:, 1:3] + rois[:, 3:]) / 2, rois[:, 3:] - rois[:, 1:3]
    sizes = np.sqrt(np.maximum(sides.prod(1), 0)) / given["finest_scale"] + 1e-6
    chosen = np.clip(np.floor(np.log2(sizes)), 0, len(levels) - 1)
    if roi_scale_factor > 0:
        reach = (sides + 1) * roi_scale_factor / 2 - 0.5
        rois = np.hstack([rois[:, :1], centres - reach, centres + reach])
    y = np.zeros((len(rois), levels[0].shape[1], given["output_height"], given["output_width"]))
    for level, (x, stride) in enumerate(zip(levels, given["featmap_strides"])):
        own = chosen == level
        y[own] = roi_align(x, rois[own], spatial_scale=1 / stride, mode="avg" if pool_mode else "max", **given)
    return y


def deformable_heads(value: Array, shapes: Array, starts: Array, places: Array, weights: Array) -> Any:
    y = np.zeros((*places.shape[:3], value.shape[3]))
    for b, head, level in np.ndindex(len(value), *places.shape[2:4]):
        (down, across), at = shapes[level], wide(places[b, :, head, level])
        image = value[b, starts[level] :, head][: down * across].T.reshape(-1, down, across)
        samples = _sampled(image, at[..., 1] * down - 0.5, at[..., 0] * across - 0.5)
        y[b, :, head] += (samples * weights[b, :, head, level]).sum(-1).T
    return y


def deformable_attention(*inputs: Array) -> Any:
    y = deformable_heads(*inputs)
    return y.reshape(*y.shape[:2], -1)


def corner_pool(x: Array, *, mode: int) -> Any:
    axis = 2 + mode // 2
    return np.maximum.accumulate(x, axis) if mode % 2 else np.flip(np.maximum.accumulate(np.flip(x, axis), axis), axis)


def records(x: Array, dim: int, extreme: np.ufunc) -> Any:
    values = extreme.accumulate(x, dim)
    return values, np.maximum.accumulate(np.indices(x.shape)[dim] * (x == values), dim)


def gather_topk(x: Array, indices: Array) -> Any:
    return x[(*np.indices(indices.shape)[:-1], indices)]


def grid_priors(anchors: Array, rows: Array, columns: Array, *, stride_h: int, stride_w: int) -> Any:
    down, across = np.indices((len(rows), len(columns))).reshape(2, -1, 1)
    return (np.stack([across * stride_w, down * stride_h] * 2, -1) + anchors).reshape(-1, 4)


def _greedy(boxes: Array, labels: Any, order: Array, drops: Callable[[Array], Any], most: int) -> list[int]:
    """Those of `order` that no earlier one with the same label drops, going by their intersection over union."""
    kept: list[int] = []
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    while len(order) and len(kept) < most:
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[order, 2:]) - np.maximum(boxes[best, :2], boxes[order, :2])
        shared = np.maximum(sides, 0).prod(1)
        overlap = shared / np.where(shared > 0, areas[best] + areas[order] - shared, 1)
        order = order[~drops(overlap) | (labels[order] != labels[best])]
    return kept


def _falling(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _filled(rows: Sequence[Any], count: int, filler: Sequence[float]) -> Array:
    return np.array([*rows, *[filler] * count][:count], np.float64)


def one_class_nms(boxes: Array, scores: Array, *, iou_threshold: float, offset: int) -> Any:
    boxes = boxes + np.array([0, 0, offset, offset], boxes.dtype)
    kept = _greedy(boxes, np.zeros(len(boxes)), _falling(scores), lambda iou: iou > iou_threshold, len(boxes))
    return np.array(kept, np.int64)


def _turned(boxes: Array) -> Array:
    return np.sort(boxes.reshape(*boxes.shape[:-1], 2, 2), -2).reshape(boxes.shape)


def efficient_nms(boxes: Array, scores: Array, anchors: Any = None, **given: Any) -> Any:
    (batch, count, classes), most, least = scores.shape[:3], given["max_output_boxes"], given["score_threshold"]
    boxes, scores = wide(boxes).reshape(batch, count, -1, 4), wide(scores).reshape(batch, -1)
    if given["box_coding"]:
        centre, size = boxes[..., :2], boxes[..., 2:]
        if anchors is not None:
            origin, unit = np.split(anchors[:, :, None], 2, -1)
            centre, size = centre * unit + origin, unit * np.exp(size)
        boxes = np.concatenate([centre - size / 2, centre + size / 2], -1)
    elif anchors is not None:
        boxes = _turned(boxes) + _turned(anchors)[:, :, None]
    boxes = np.broadcast_to(boxes, (batch, count, classes, 4)).reshape(batch, -1, 4)
    labels = np.tile(np.arange(classes), count)

    def shown(score: Any) -> Any:
        return np.exp(-np.logaddexp(0, -score)) if given["score_activation"] else score

    passes = (shown(scores) >= least) & (labels != given["background_class"])
    counts, images = [], []
    for corners, own, takes_part in zip(boxes, np.where(passes, scores, DROPPED_SCORE), passes | (least < DENSE_BELOW)):
        order = _falling(own)[:MOST_CANDIDATES]
        rivals = labels * (not given["class_agnostic"])
        kept = _greedy(_turned(corners), rivals, order[takes_part[order]], lambda x: x >= given["iou_threshold"], most)
        counts.append([len(kept)])
        images.append(_filled([[*corners[i], shown(own[i]), labels[i]] for i in kept], most, [0] * 6))
    rows = np.array(images)
    return np.array(counts, np.int32), rows[..., :4], rows[..., 4], rows[..., 5].astype(np.int32)


def batched_nms(boxes: Array, scores: Array, *, topk: int, keep_topk: int, clip_boxes: int, **given: Any) -> Any:
    images = []
    for all_boxes, all_scores in zip(wide(boxes), scores):
        found = []
        for label in sorted(set(range(given["num_classes"])) - {given["background_label_id"]}):
            corners, own = all_boxes[:, (column := label % boxes.shape[2])], all_scores[:, label]
            order = _falling(own)[: topk if topk > 0 else None]
            order = order[own[order] > given["score_threshold"]]
            kept = _greedy(corners, np.zeros(len(own)), order, lambda iou: iou > given["iou_threshold"], keep_topk)
            shown = np.clip(corners, 0, 1) if clip_boxes else corners
            found += [[*shown[i], own[i], label, column * len(own) + i] for i in kept]
        images.append(_filled(sorted(found, key=lambda row: -row[4]), keep_topk, [0, 0, 0, 0, 0, -1, -1]))
    rows = np.array(images)
    return rows[..., :5], rows[..., 5].astype(np.int32), rows[..., 6].astype(np.int32)
