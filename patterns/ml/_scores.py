"""What the models share: rows of features, attributes as tables, and the way from scores to outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_rewrite import Term, op, require
from onnx_rewrite.dsl import FLOAT32, INT64, Array, cast, constant, same_size

#: A `post_transform`, or for an approximate one its formula.
Transform = str | Callable[[Term], Term]


def rows_of(x: Term, dtype: Any = FLOAT32) -> Term:
    """The features as a matrix. A vector is one row."""
    require(x.rank in (1, 2), "its input must be a vector or a matrix")
    return cast(x if x.rank == 2 else op.Unsqueeze(x, [0]), dtype)


def matrix(values: Any, rows: int, columns: Any, what: str) -> Array:
    """A flat attribute in rows. The number of columns is checked where it is known."""
    fits = rows > 0 and len(values) > 0 and len(values) % rows == 0
    require(
        fits and (not isinstance(columns, int) or len(values) == rows * columns), f"its {what} do not fit its sizes"
    )
    return np.asarray(values, FLOAT32).reshape(rows, -1)


def class_labels(numbers: Any, texts: Any) -> Term:
    require(len(numbers) + len(texts) > 0, "it has no class labels")
    return constant(texts, object) if texts else constant(numbers, INT64)


def best_label(labels: Term, scores: Term) -> Term:
    """The first class with the highest score."""
    return op.Gather(labels, op.ArgMax(scores, axis=1, keepdims=0))


def either_label(labels: Term, is_second: Term) -> Term:
    """For a column of bools."""
    return op.Gather(labels, cast(op.Reshape(is_second, [-1]), INT64))


def transformed(scores: Term, transform: Transform) -> Term:
    """The `post_transform` of each row. On a single column, only PROBIT has an effect."""
    if callable(transform):
        return transform(scores)
    require(transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"), "its post_transform has no exact formula")
    if transform == "NONE" or same_size(scores.shape[1], 1):
        return scores
    if transform == "SOFTMAX_ZERO":
        top = op.ReduceMax(scores, [1])
        powers = op.Where(abs(scores) > 1e-7, op.Exp(scores - top), 0)
        return powers / op.ReduceSum(powers, [1])
    return op.Sigmoid(scores) if transform == "LOGISTIC" else op.Softmax(scores, axis=1)


def both_classes(score: Term, transform: Transform, is_probability: bool) -> Term:
    """Two columns from the second class's score. Of the transforms, only LOGISTIC has an effect."""
    require(transform != "PROBIT" and not callable(transform), "PROBIT of one score leaves the other undefined")
    if transform == "LOGISTIC":
        return op.Sigmoid(op.Concat(-score, score, axis=1))
    return op.Concat(1 - score if is_probability else -score, score, axis=1)
