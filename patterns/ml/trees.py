"""Tree ensembles. All trees are walked at once, one level at a time.

So the tables grow with the number of nodes, the graph with the depth, and the work for a row with trees · depth.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import FLOAT32, FLOAT64, Array, DType, cast, constant, is_float, require_storable
from onnx_rewrite.patterns.helpers.arithmetic import require_float32
from onnx_rewrite.patterns.helpers.shapes import is_static
from onnx_rewrite.patterns.ml._forest import Forest, from_node_ids, from_positions
from onnx_rewrite.patterns.ml._scores import (
    Transform,
    best_label,
    both_classes,
    class_labels,
    either_label,
    rows_of,
    transformed,
)

#: In the order of TreeEnsemble's numbers for them.
_AGGREGATES = {
    "AVERAGE": (np.add, op.ReduceSum),
    "SUM": (np.add, op.ReduceSum),
    "MIN": (np.minimum, op.ReduceMin),
    "MAX": (np.maximum, op.ReduceMax),
}


def _leaves_reached(x: Term, forest: Forest) -> Term:
    """For each row and each tree, the leaf that it ends at."""
    require_float32("comparisons")
    rows = rows_of(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    count, width = rows.shape
    is_there = forest.features.min() >= 0 and (not is_static(width) or forest.features.max() < width)
    require(is_there, "it reads a feature that its input does not have")
    features, thresholds = constant(forest.features, np.int32), constant(forest.thresholds, rows.dtype)
    tables = {table.tobytes(): constant(table, np.int32) for table in forest.successors}
    below, at, above, missing = (tables[table.tobytes()] for table in forest.successors)
    node = op.Expand(constant(forest.roots, np.int32), [count, len(forest.roots)])
    for _ in forest.levels[1:]:
        value, threshold = op.GatherElements(rows, op.Gather(features, node), axis=1), op.Gather(thresholds, node)
        choices = {table: op.Gather(table, node) for table in tables.values()}
        node = choices[at]
        node = node if below is at else op.Where(value < threshold, choices[below], node)
        node = node if above is at else op.Where(threshold < value, choices[above], node)
        # Even where NaN goes the way of `at`: the test tells later rules that missing values occur.
        node = op.Where(op.IsNaN(value), choices[missing], node) if is_float(x.dtype) else node
    return node


class _Tally:
    """Combines the weights of the leaves that are reached, for each of `count` targets."""

    def __init__(self, x: Term, forest: Forest, count: int) -> None:
        require(len(forest.targets) > 0, "its leaves have no weights")
        require(0 <= forest.targets.min() <= forest.targets.max() < count, "a weight is for a target that it lacks")
        self.forest, self.count, self.reached = forest, count, _leaves_reached(x, forest)
        self.dtype: DType = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
        self.groups = self._groups()
        #: Where each tree has a target of its own, a leaf needs one number and not a row of them.
        self.columns = forest.targets * (self.groups is None)

    def _groups(self) -> Array | None:
        """For each target its trees, if no tree serves two and all targets have equally many, as in boosting."""
        forest = self.forest
        lowest, highest = np.full(len(forest.features), self.count), np.full(len(forest.features), -1)
        np.minimum.at(lowest, forest.leaves, forest.targets)
        np.maximum.at(highest, forest.leaves, forest.targets)
        own = forest.by_tree(lowest, np.minimum, self.count)
        is_grouped = (own == forest.by_tree(highest, np.maximum, -1)).all()
        if is_grouped and (np.bincount(own, minlength=self.count) * self.count == len(own)).all():
            return np.argsort(own, kind="stable").reshape(self.count, -1)
        return None

    def _table(self, weights: Any, combine: np.ufunc, neutral: Any) -> Array:
        shape = len(self.forest.features), self.count if self.groups is None else 1
        require_storable(shape, "leaves")
        table = np.full(shape, neutral, self.dtype)
        combine.at(table, (self.forest.leaves, self.columns), weights)
        return table

    def combined(self, weights: Any, how: str = "SUM") -> Term:
        combine, reduce = _AGGREGATES[how]
        table = self._table(weights, combine, {"MIN": np.max(weights), "MAX": np.min(weights)}.get(how, 0))
        if self.groups is None or self.count == 1:
            result: Term = reduce(op.Gather(constant(table), self.reached), [1], keepdims=0)
        else:
            values = op.Gather(constant(table[:, 0]), op.Gather(self.reached, self.groups, axis=1))
            result = reduce(values, [2], keepdims=0)
        return result

    def total(self) -> Term:
        """The sum of the weights. Equal ones are counted: votes often tie, and the order of a sum would decide then."""
        forest, sizes = self.forest, np.unique(self.forest.weights[self.forest.weights != 0])
        if len(sizes) != 1 or self._table(1, np.add, 0).max() > 1:
            return self.combined(forest.weights)
        sums = np.cumsum(np.r_[0, sizes.repeat(len(forest.roots))].astype(self.dtype))
        return op.Gather(constant(sums), cast(self.combined(forest.weights != 0), np.int32))

    def always_scored(self) -> Array:
        """For each target, whether it gets a weight whatever the input is."""
        sure = self.forest.by_tree(self._table(1, np.maximum, 0), np.minimum, 1)
        return np.asarray(sure.any(0) if self.groups is None else sure[self.groups, 0].any(1))

    def where_scored(self, scores: Term, otherwise: Any) -> Term:
        return scores if self.always_scored().all() else op.Where(self.combined(1) > 0, scores, otherwise)

    def plus_base(self, scores: Term, base: Array) -> Term:
        require(len(base) in (0, self.count), "it must have a base value for each target, or none")
        return scores + constant(base, self.dtype) if base.any() else scores


def _base_values(given: dict[str, Any]) -> Array:
    return np.ravel(given.get("base_values_as_tensor", given.get("base_values", ())))


def _regression(x: Term, forest: Forest, count: int, how: str, base: Array) -> Term:
    require(how in _AGGREGATES, "its aggregate_function is unknown")
    tally = _Tally(x, forest, count)
    scores = tally.combined(forest.weights, how)
    scores = tally.where_scored(scores, 0) if how in ("MIN", "MAX") else scores
    is_agreed = not base.any() or tally.always_scored().all()
    require(is_agreed, "runtimes disagree on whether a target that gets no weight has its base value")
    return tally.plus_base(scores / len(forest.roots) if how == "AVERAGE" else scores, base)


@decomposes("ai.onnx.ml::TreeEnsembleRegressor")
def tree_regressor(
    x: Term, *, n_targets: int, aggregate_function: str = "SUM", post_transform: Transform = "NONE", **trees: Any
) -> Term:
    """At each level, Gather every tree's feature and threshold, and then its next node. Combine the leaves' weights."""
    scores = _regression(x, from_node_ids(trees, "target"), n_targets, aggregate_function, _base_values(trees))
    return transformed(cast(scores, FLOAT32), post_transform)


@decomposes("ai.onnx.ml::TreeEnsemble")
def tree_ensemble(
    x: Term, *, n_targets: int, aggregate_function: int = 1, post_transform: Any = 0, **trees: Any
) -> Term:
    """As `tree_regressor`, with one level for each member of a set that a node tests for."""
    require(
        post_transform not in (1, 2),
        "ONNX Runtime reads post_transform 1 as LOGISTIC and 2 as SOFTMAX, and the standard the other way round; "
        "set it to 0, and add the op that is meant",
    )
    how = dict(enumerate(_AGGREGATES)).get(aggregate_function, "")
    scores = _regression(x, from_positions(trees), n_targets, how, np.zeros(0))
    return cast(transformed(scores, {0: "NONE", 3: "SOFTMAX_ZERO"}.get(post_transform, post_transform)), x.dtype)


@decomposes("ai.onnx.ml::TreeEnsembleClassifier")
def tree_classifier(
    x: Term,
    *,
    classlabels_int64s: Any = (),
    classlabels_strings: Any = (),
    post_transform: Transform = "NONE",
    **trees: Any,
) -> tuple[Term, Term]:
    """As `tree_regressor`; the label is that of the highest sum, or for two classes goes by one sum alone."""
    labels, forest = class_labels(classlabels_int64s, classlabels_strings), from_node_ids(trees, "class")
    count, base = labels.shape[0], _base_values(trees)
    require(count > 1, "it has only one class")
    if count == 2:
        return _two_classes(x, forest, labels, base, post_transform)
    tally = _Tally(x, forest, count)
    scores = tally.plus_base(tally.total(), base)
    # A class that got no weight has a score of 0, and still cannot win.
    ranked = scores if len(base) else tally.where_scored(scores, np.finfo(tally.dtype).min)
    return best_label(labels, ranked), transformed(cast(scores, FLOAT32), post_transform)


def _two_classes(x: Term, forest: Forest, labels: Term, base: Array, transform: Transform) -> tuple[Term, Term]:
    """Exporters mostly give the second class's score alone, as class 0. With no negative weight it is a probability."""
    classes, is_probability = set(np.unique(forest.targets).tolist()), bool((forest.weights >= 0).all())
    is_agreed = len(base) <= (2 if len(classes) == 2 else 1 if classes == {0} else 0)
    require(is_agreed, "runtimes disagree on what its base_values mean for two classes")
    tally = _Tally(x, forest, 1 if classes == {0} else 2)
    scores = tally.total()
    if classes == {0}:
        score = tally.plus_base(scores, base)
        label = either_label(labels, score > 0.5 * is_probability)
        return label, both_classes(cast(score, FLOAT32), transform, is_probability)
    require(tally.always_scored()[list(classes)].all(), "one of its two classes has a weight only in some leaves")
    if len(base) == 2:  # the first class's sum stands for the second's
        scores = (op.Gather(scores, [0, 0], axis=1) + base[1]) * [-1, 1]
    else:
        scores = tally.plus_base(scores, np.pad(base, (0, len(base))))
    if len(classes) == 2 and not labels.dtype.hasobject:  # here ONNX Runtime gives the class's number, not its label
        labels = constant([0, 1], labels.dtype)
    is_second = op.Gather(scores, [1], axis=1) > 0.5 * (is_probability and len(classes) == 1)
    return either_label(labels, is_second), transformed(cast(scores, FLOAT32), transform)
