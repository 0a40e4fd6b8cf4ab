"""The plugins that end a detector, around the standard NonMaxSuppression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, refuses, require, widened
from onnx_rewrite.dsl import attributes_as, cast, same_size, smaller
from onnx_rewrite.patterns.foreign import _vision_references as references
from onnx_rewrite.patterns.helpers.arithmetic import require_float32
from onnx_rewrite.patterns.helpers.indices import padded, positions, remainder
from onnx_rewrite.patterns.helpers.loops import stack, zeros
from onnx_rewrite.patterns.helpers.shapes import arange, part, reshape, transpose

_ON_THE_HOST = "end the model before it, and choose the boxes outside the model"

no_rotated_suppression = refuses(
    ["mmdeploy::NMSRotated", "mmdeploy::TRTBatchedRotatedNMS"],
    f"it intersects rotated boxes, which no standard op does; {_ON_THE_HOST}",
)
no_soft_suppression = refuses(
    ["mmcv::SoftNonMaxSuppression", "mmdeploy::NMSMatch"],
    f"it rescores or groups the boxes that overlap, which NonMaxSuppression only drops; {_ON_THE_HOST}",
)
no_detection_layer = refuses(
    ["mmdeploy::DetectionOutput", "mmdeploy::Yolov3DetectionOutput", "mmdeploy::PriorBox"],
    "it stands for a layer of ncnn; export with mmdeploy's configuration for ONNX Runtime",
)


def picked(x: Term, indices: Term) -> Term:
    """x[b, indices[b, k]] for each b and k."""
    return op.GatherND(x, op.Unsqueeze(indices, [indices.rank]), batch_dims=indices.rank - 1)


def _halves(boxes: Term) -> tuple[Term, Term]:
    return part(boxes, boxes.rank - 1, 0, 2), part(boxes, boxes.rank - 1, 2)


def upright(boxes: Term, offset: int = 0) -> Term:
    """A box whose corners are the wrong way round is empty, where the standard ops would turn it."""
    low, high = _halves(boxes)
    return op.Concat(low, op.Max(high + offset if offset else high, low), axis=boxes.rank - 1)


def _just_below(threshold: float) -> float:
    """The standard drops a box that overlaps by more than its threshold, and EfficientNMS_TRT by as much."""
    require(0 < threshold <= 1, "its iou_threshold must be above 0, and at most 1")
    return float(np.nextafter(np.float32(threshold), np.float32(0)))


def _survivors(boxes: Term, eligible: Term, overlap: float, most: int) -> Term:
    """[group, box]: 0 for a box that is dropped, and else a number that falls along the boxes.

    The boxes are in the order of their scores. `eligible` is [group, class, box], with at most one class for each box.
    """
    require_float32("areas and ranks")
    ranks = cast(boxes.shape[1] - arange(boxes.shape[1]), np.float32)
    found = op.NonMaxSuppression(boxes, op.Where(eligible, ranks, 0), [most], [overlap], [0.5])
    kept = op.Gather(ranks, op.Gather(found, 2, axis=1))
    return op.ScatterND(zeros(boxes.shape[:2], ranks), op.Gather(found, [0, 2], axis=1), kept)


def _best(rows: Term, merit: Term, most: int) -> tuple[Term, Term]:
    """The `most` rows of each image with the highest merit above 0, then rows of zeros; and which are the former."""
    merit, places = op.TopK(padded(merit, {1: (0, most)}), [most], axis=1)
    return picked(padded(rows, {1: (0, 1)}), op.Where(merit > 0, places, rows.shape[1])), merit > 0


@decomposes("mmcv::NonMaxSuppression", reference=references.one_class_nms)
def one_class_nms(boxes: Term, scores: Term, *, iou_threshold: float, offset: int) -> Term:
    """The indices that NonMaxSuppression keeps of one image and class, where each side is longer by `offset`"""
    require(boxes.rank == 2 and scores.rank == 1, "its boxes come in batches")
    boxes, scores = op.Unsqueeze(upright(boxes, offset), [0]), op.Unsqueeze(scores, [0, 1])
    found = op.NonMaxSuppression(boxes, scores, [scores.shape[2]], [iou_threshold])
    return op.Gather(found, 2, axis=1)


@dataclass(frozen=True)
class _Efficient:
    score_threshold: float
    iou_threshold: float
    max_output_boxes: int
    background_class: Any = -1
    score_activation: int = 0
    box_coding: int = 0
    class_agnostic: int = 0
    plugin_version: str = "1"
    plugin_namespace: str = ""


@decomposes("*::EfficientNMS_TRT", reference=references.efficient_nms)
@widened.for_accuracy
@attributes_as(_Efficient)
def efficient_nms(
    boxes: Term, scores: Term, anchors: Term | None = None, *, attributes: _Efficient
) -> tuple[Term, ...]:
    """NonMaxSuppression of each image's 5,000 best scores: the count, boxes, scores and classes, padded with zeros"""
    require(attributes.max_output_boxes > 0, "its max_output_boxes must be positive")
    (batch, count, classes), most = scores.shape[:3], attributes.max_output_boxes
    ranked, order, eligible = _candidates(reshape(scores, [batch, count, classes]), attributes)
    corners = _decoded(boxes if boxes.rank == 4 else op.Unsqueeze(boxes, [2]), anchors, attributes.box_coding)
    each = corners.shape[2]
    require(same_size(each, 1) or same_size(each, classes), "it is not known whether its classes share their boxes")
    corners = picked(reshape(corners, [batch, count * each, 4]), order / classes if same_size(each, 1) else order)
    labels, eligible = remainder(order, classes), op.Unsqueeze(eligible, [1])
    if not attributes.class_agnostic:
        eligible = eligible & (op.Unsqueeze(labels, [1]) == op.Unsqueeze(arange(classes), [1]))
    merit = _survivors(corners, eligible, _just_below(attributes.iou_threshold), most)
    details = stack([op.Sigmoid(ranked) if attributes.score_activation else ranked, cast(labels, np.float32)], 2)
    rows, found = _best(op.Concat(corners, details, axis=2), merit, most)
    counts, labels = op.ReduceSum(cast(found, np.int32), [1]), cast(op.Gather(rows, 5, axis=2), np.int32)
    return counts, part(rows, 2, 0, 4), op.Gather(rows, 4, axis=2), labels


def _candidates(scores: Term, attributes: _Efficient) -> tuple[Term, Term, Term]:
    """The best scores of each image, their places among its boxes times its classes, and whether each takes part."""
    batch, count, classes = scores.shape
    least, background = np.float32(attributes.score_threshold), np.ravel(attributes.background_class)[0]
    if attributes.score_activation:
        least = np.log(least / (1 - least)) if least > 0 else np.float32(references.DROPPED_SCORE)
    passes = scores >= least if background < 0 else (scores >= least) & (arange(classes) != background)
    flat = reshape(op.Where(passes, scores, references.DROPPED_SCORE), [batch, count * classes])
    ranked, order = op.TopK(flat, [smaller(count * classes, references.MOST_CANDIDATES)], axis=1)
    keeps_dropped = attributes.score_threshold < references.DENSE_BELOW
    return ranked, order, ranked >= references.DROPPED_SCORE if keeps_dropped else ranked >= least


def _decoded(boxes: Term, anchors: Term | None, is_centred: int) -> Term:
    """Corners, from corners or from a centre and a size. With anchors, the boxes are offsets from those."""
    a, b = _halves(boxes)
    if anchors is not None:
        c, d = _halves(op.Unsqueeze(anchors, [2]))
        if not is_centred:
            return op.Concat(op.Min(a, b) + op.Min(c, d), op.Max(a, b) + op.Max(c, d), axis=3)
        a, b = a * d + c, d * op.Exp(b)
    return op.Concat(a - b * 0.5, a + b * 0.5, axis=3) if is_centred else boxes


@dataclass(frozen=True)
class _Batched:
    num_classes: int
    topk: int
    keep_topk: int
    score_threshold: float
    iou_threshold: float
    background_label_id: int = 0
    clip_boxes: int = 1
    #: Neither changes a value.
    is_normalized: int = 0
    return_index: int = 0


@decomposes("mmdeploy::TRTBatchedNMS", reference=references.batched_nms)
@widened.for_accuracy
@attributes_as(_Batched)
def batched_nms(boxes: Term, scores: Term, *, attributes: _Batched) -> tuple[Term, ...]:
    """NonMaxSuppression of each class's best scores: boxes with their scores, classes and indices, padded with -1"""
    require(
        attributes.keep_topk > 0 and attributes.score_threshold >= 0, "its keep_topk or score_threshold is negative"
    )
    (batch, count, each, _), classes, most = boxes.shape, attributes.num_classes, attributes.keep_topk
    require(same_size(each, 1) or same_size(each, classes), "it is not known whether its classes share their boxes")
    few = smaller(count, attributes.topk) if attributes.topk > 0 else count
    scores = op.Where(scores > attributes.score_threshold, scores, 0)
    ranked, order = op.TopK(transpose(scores, [0, 2, 1]), [few], axis=2)
    labels = op.Expand(positions(order.shape, 1), [batch, classes, few])
    order = order if same_size(each, 1) else order + labels * count
    ranked, order, labels = (reshape(x, [batch, classes * few]) for x in (ranked, order, labels))
    corners = picked(reshape(transpose(boxes, [0, 2, 1, 3]), [batch, each * count, 4]), order)
    eligible = (ranked > 0) & (labels != attributes.background_label_id)
    groups = reshape(upright(corners), [batch * classes, few, 4]), reshape(eligible, [batch * classes, 1, few])
    survives = reshape(_survivors(*groups, attributes.iou_threshold, most), ranked.shape) > 0
    details = stack([ranked, cast(labels + 1, np.float32), cast(order + 1, np.float32)], 2)
    rows = op.Concat(op.Clip(corners, 0, 1) if attributes.clip_boxes else corners, details, axis=2)
    rows, _ = _best(rows, op.Where(survives, ranked, 0), most)
    return part(rows, 2, 0, 5), *(cast(op.Gather(rows, column, axis=2), np.int32) - 1 for column in (5, 6))
