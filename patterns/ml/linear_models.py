"""Linear models, and support-vector machines, which are linear in their kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import FLOAT32, cast, constant
from onnx_rewrite.patterns.helpers.arithmetic import require_float32
from onnx_rewrite.patterns.helpers.indices import joined
from onnx_rewrite.patterns.helpers.shapes import part
from onnx_rewrite.patterns.ml._scores import (
    Transform,
    best_label,
    both_classes,
    class_labels,
    either_label,
    matrix,
    rows_of,
    transformed,
)


def _affine(rows: Term, coefficients: Any, count: int, intercepts: Any = ()) -> Term:
    require(len(intercepts) in (0, count), "its intercepts do not fit its sizes")
    products: Term = rows @ matrix(coefficients, count, rows.shape[1], "coefficients").T
    return products + np.asarray(intercepts, FLOAT32) if any(intercepts) else products


@decomposes("ai.onnx.ml::LinearRegressor")
def linear_regressor(
    x: Term, *, coefficients: Any, intercepts: Any = (), targets: int = 1, post_transform: Transform = "NONE"
) -> Term:
    """x @ coefficientsᵀ + intercepts"""
    return transformed(_affine(rows_of(x), coefficients, targets, intercepts), post_transform)


@decomposes("ai.onnx.ml::LinearClassifier")
def linear_classifier(
    x: Term, *, coefficients: Any, intercepts: Any, classlabels_ints: Any = (), classlabels_strings: Any = (),
    multi_class: int = 0, post_transform: Transform = "NONE",
) -> tuple[Term, Term]:  # fmt: skip
    """x @ coefficientsᵀ + intercepts; the label is that of the highest score, or goes by the sign of a single one."""
    labels, count = class_labels(classlabels_ints, classlabels_strings), len(intercepts)
    require(labels.shape[0] == max(count, 2), "it must have a label for each class")
    scores = _affine(rows_of(x), coefficients, count, intercepts)
    if count == 1:
        return either_label(labels, scores > 0), both_classes(scores, post_transform, is_probability=True)
    return best_label(labels, scores), transformed(scores, post_transform)


def _kernels(rows: Term, vectors: Any, count: int, kind: str, parameters: Any) -> Term:
    """The kernel of each row with each support vector."""
    require(kind in ("LINEAR", "POLY", "RBF", "SIGMOID") and len(parameters) in (0, 3), "its kernel is unknown")
    require_float32("kernels")
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    vectors = matrix(vectors, count, rows.shape[1], "support_vectors")
    if kind == "RBF":  # |x|² - 2·x·v + |v|² would cancel, on features that are far from 0
        differences = op.Unsqueeze(rows, [1]) - vectors
        return op.Exp(op.ReduceSum(differences * differences, [2], keepdims=0) * -gamma)
    products: Term = rows @ vectors.T
    if kind == "LINEAR":
        return products
    return (products * gamma + offset) ** degree if kind == "POLY" else op.Tanh(products * gamma + offset)


@decomposes("ai.onnx.ml::SVMRegressor")
def svm_regressor(
    x: Term, *, coefficients: Any, rho: Any, n_supports: int = 0, support_vectors: Any = (), one_class: int = 0,
    kernel_type: str = "LINEAR", kernel_params: Any = (), post_transform: Transform = "NONE",
) -> Term:  # fmt: skip
    """kernel(x, support_vectors) @ coefficients + rho; for one class, 1 where that is positive and else -1"""
    rows = rows_of(x)
    rows = _kernels(rows, support_vectors, n_supports, kernel_type, kernel_params) if n_supports else rows
    score = _affine(rows, coefficients, 1, rho[:1])
    return cast(score > 0, FLOAT32) * 2 - 1 if one_class else score


@decomposes("ai.onnx.ml::SVMClassifier")
def svm_classifier(
    x: Term, *, coefficients: Any, rho: Any, vectors_per_class: Any = (), support_vectors: Any = (),
    kernel_type: str = "LINEAR", kernel_params: Any = (), prob_a: Any = (), prob_b: Any = (),
    classlabels_ints: Any = (), classlabels_strings: Any = (), post_transform: Transform = "NONE",
) -> tuple[Term, Term]:  # fmt: skip
    """A score for each pair of classes, which vote for the label. Probabilities are fitted to the pairs in a Loop."""
    labels, rows = class_labels(classlabels_ints, classlabels_strings), rows_of(x)
    count = labels.shape[0]
    require(count > 1, "it has only one class")
    if not sum(vectors_per_class):
        scores = _affine(rows, coefficients, count, rho[:1] * count)
        label = best_label(labels, scores)
        if count == 2 and not prob_a:  # a high score of either class counts for the second
            top = op.ReduceMax(scores, [1], keepdims=0)
            label = op.Where(top >= 0.5 if min(coefficients) >= 0 else top > 0, op.Gather(labels, 1), label)
        return label, transformed(scores, post_transform)
    pairs = count * (count - 1) // 2
    fits = len(vectors_per_class) == count and len(rho) == pairs and len(prob_a) == len(prob_b) in (0, pairs)
    require(fits, "its attributes do not fit the number of its classes")
    kernels = _kernels(rows, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    scores = _pair_scores(kernels, coefficients, vectors_per_class) + rho
    label = best_label(labels, op.ReduceSum(_each_against_each(cast(scores > 0, FLOAT32), count), [2], keepdims=0))
    if prob_a:
        chances = op.Clip(op.Sigmoid(-(scores * prob_a + prob_b)), 1e-7, 1 - 1e-7)
        return label, transformed(_coupled(_each_against_each(chances, count)), post_transform)
    if count == 2:
        return label, both_classes(scores, post_transform, is_probability=post_transform != "NONE")
    return label, transformed(scores, post_transform)


def _pair_scores(kernels: Term, coefficients: Any, lengths: list[int]) -> Term:
    """A class's vectors have a row of coefficients against each other class. A pair's score has two such parts."""
    count, ends = len(lengths), np.cumsum(lengths).tolist()
    weights = matrix(coefficients, count - 1, ends[-1], "coefficients").T
    if count == 2:
        return kernels @ weights
    parts = joined([part(kernels, 1, end - n, end) @ weights[end - n : end] for n, end in zip(lengths, ends)], 1)
    i, j = np.triu_indices(count, 1)
    return op.Gather(parts, i * (count - 1) + j - 1, axis=1) + op.Gather(parts, j * (count - 1) + i, axis=1)


def _each_against_each(wins: Term, count: int) -> Term:
    """From how far the first class of each pair wins, a square with that for each class against each other."""
    i, j = np.triu_indices(count, 1)
    places = np.full((count, count), 2 * len(i))
    places[i, j], places[j, i] = np.arange(2 * len(i)).reshape(2, -1)
    return op.Gather(op.Pad(op.Concat(wins, 1 - wins, axis=1), [0, 0, 0, 1]), places, axis=1)


def _coupled(chances: Term) -> Term:
    """Each class's probability, by the second method of Wu, Lin and Weng, which minimises pᵀQp one class at a time.

    It stops as early as in LIBSVM, and each row for itself: the exact minimum is up to 0.005 from what that gives.
    """
    rows, count, _ = chances.shape
    unit, losses = np.eye(count, dtype=FLOAT32), op.Transpose(chances, perm=[0, 2, 1])
    diagonal = op.ReduceSum(losses * losses, [2])
    q = diagonal * unit - chances * losses

    def residual(p: Term) -> Term:
        gradient = q @ p
        return op.ReduceSum(p * gradient, [1]) - gradient

    def sweep(_: Term, going: Term, start: Term) -> tuple[Term, Term]:
        is_open, p = op.ReduceMax(abs(residual(start)), [1]) >= 0.005 / count, start
        for index in range(count):
            step = op.Gather(residual(p) / diagonal, [index], axis=1)
            p = (p + step * unit[:, [index]]) / (1 + step)
        return op.ReduceSum(cast(is_open, FLOAT32), keepdims=0) > 0, op.Where(is_open, p, start)

    [p] = op.Loop(100, True, op.Expand(constant(1 / count, FLOAT32), [rows, count, 1]), body=sweep, outputs=1)
    return op.Squeeze(p, [2])
