"""The two encodings of a tree ensemble, read into the same tables with one entry for each node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onnx_rewrite import require
from onnx_rewrite.dsl import MOST_STEPS, Array

#: In the order of TreeEnsemble's numbers for them: whether the test holds for a feature that is below the threshold,
#: at it, above it, and NaN.
_MODES = {
    "BRANCH_LEQ": (1, 1, 0, 0), "BRANCH_LT": (1, 0, 0, 0), "BRANCH_GTE": (0, 1, 1, 0), "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 1, 0, 0), "BRANCH_NEQ": (1, 0, 1, 1), "LEAF": (0, 0, 0, 0),
}  # fmt: skip
_EQUAL, _LEAF, _MEMBER = 4, 6, 6


@dataclass
class Forest:
    roots: Array
    features: Array
    thresholds: Array
    #: Four rows: the next node for a feature below the threshold, at it, above it, and NaN. A leaf leads to itself.
    successors: Array
    #: The weights, each with its leaf and the target that it counts for.
    leaves: Array
    targets: Array
    weights: Array

    @cached_property
    def levels(self) -> list[tuple[Array, Array]]:
        """For each depth, the nodes that can be reached, and the tree of each."""
        trees, nodes = np.arange(len(self.roots)), self.roots
        found: list[tuple[Array, Array]] = []
        while len(nodes):
            require(len(found) <= MOST_STEPS, f"a tree has a cycle, or is more than {MOST_STEPS:,} deep")
            found.append((trees, nodes))
            following = self.successors[:, nodes]
            pairs = np.unique((trees * len(self.features) + following)[following != nodes])
            trees, nodes = np.divmod(pairs, len(self.features))
        return found

    def by_tree(self, values: Array, combine: np.ufunc, start: Any) -> Array:
        """Combine a value over the leaves of each tree."""
        result = np.full((len(self.roots), *values.shape[1:]), start, values.dtype)
        for trees, nodes in self.levels:
            is_leaf = self.successors[0, nodes] == nodes
            combine.at(result, trees[is_leaf], values[nodes[is_leaf]])
        return result


def _columns(given: Mapping[str, Any], prefix: str, names: str) -> list[Array]:
    """Attributes that have one entry for each node or leaf. From opset 3 on, floats may come as a tensor."""
    found = [np.ravel(given.get(f"{prefix}_{n}_as_tensor", given.get(f"{prefix}_{n}", ()))) for n in names.split()]
    require(
        len({len(column) for column in found}) == 1 and len(found[0]) > 0, f"its {prefix}_* lists differ or are empty"
    )
    return found


def _missing_goes_true(given: Mapping[str, Any], count: int) -> Array:
    flags = np.asarray(given.get("nodes_missing_value_tracks_true") or np.zeros(count)) == 1
    require(len(flags) == count, "its nodes_* lists differ or are empty")
    return flags


def _successors(modes: Array, missing_goes_true: Array, if_true: Array, if_false: Array) -> Array:
    own, is_leaf = np.arange(len(modes)), modes == _LEAF
    require((is_leaf | ((if_true != own) & (if_false != own))).all(), "a node is its own child")
    holds = np.array(list(_MODES.values()), bool)[modes].T
    holds[3] |= missing_goes_true
    return np.where(is_leaf, own, np.where(holds, if_true, if_false))


def from_node_ids(given: Mapping[str, Any], prefix: str) -> Forest:
    """As TreeEnsembleRegressor and TreeEnsembleClassifier have it: a node goes by its tree's id and its own."""
    trees, ids, features, names, thresholds, if_true, if_false = _columns(
        given, "nodes", "treeids nodeids featureids modes values truenodeids falsenodeids"
    )
    modes = np.select([names == name for name in _MODES], range(len(_MODES)), -1)
    require(modes.min() >= 0, "a node has an unknown mode")
    keys = (trees << 32) + ids
    order, is_leaf = np.argsort(keys), modes == _LEAF
    require(np.diff(keys[order]).all(), "two nodes have the same ids")

    def find(trees: Array, ids: Array) -> Array:
        found = order[np.searchsorted(keys, (trees << 32) + ids, sorter=order) % len(keys)]
        require((keys[found] == (trees << 32) + ids).all(), "it refers to a node that it does not have")
        return np.asarray(found)

    children = [find(trees, np.where(is_leaf, ids, child)) for child in (if_true, if_false)]
    successors = _successors(modes, _missing_goes_true(given, len(ids)), *children)
    weight_trees, weight_ids, targets, weights = _columns(given, prefix, "treeids nodeids ids weights")
    leaves = find(weight_trees, weight_ids)
    roots = np.flatnonzero(np.r_[True, trees[1:] != trees[:-1]])
    require(len(roots) == len(np.unique(trees)), "the nodes of each tree must stand together")
    counts = is_leaf[leaves]  # old exporters give inner nodes weights too
    return Forest(roots, features * ~is_leaf, thresholds, successors, leaves[counts], targets[counts], weights[counts])


def from_positions(given: Mapping[str, Any]) -> Forest:
    """As TreeEnsemble has it. Its leaves go behind its nodes, and a test for a set becomes a chain of equalities."""
    features, modes, thresholds, if_true, true_is_leaf, if_false, false_is_leaf = _columns(
        given, "nodes", "featureids modes splits truenodeids trueleafs falsenodeids falseleafs"
    )
    (targets, weights), [roots] = _columns(given, "leaf", "targetids weights"), _columns(given, "tree", "roots")
    require(modes.max() <= _MEMBER, "a node has an unknown mode")
    members, is_set = np.ravel(given.get("membership_values", ())), modes == _MEMBER
    ends = np.flatnonzero(np.isnan(np.r_[members, np.nan]))[: is_set.sum()]
    lengths = np.ones(len(modes), int)
    require(len(ends) == is_set.sum(), "its membership_values have too few sets")
    lengths[is_set] = np.diff(ends, prepend=-1) - 1
    require(lengths.all(), "one of its sets is empty")
    source, first = np.repeat(np.arange(len(modes)), lengths), np.cumsum(lengths) - lengths
    leaves = len(source) + np.arange(len(targets))

    def find(places: Array, is_leaf: Any) -> Array:
        is_there = (places >= 0) & (places < np.where(is_leaf, len(leaves), len(first)))
        require(is_there.all(), "it refers to a node that it does not have")
        return np.asarray(np.r_[first, leaves][places + np.where(is_leaf, len(first), 0)])

    def with_leaves(column: Array, value: int = 0) -> Array:
        return np.pad(column, (0, len(leaves)), constant_values=value)

    thresholds, otherwise = thresholds[source], np.arange(len(source)) + 1
    thresholds[is_set[source]] = members[~np.isnan(members)][: lengths[is_set].sum()]
    otherwise[first + lengths - 1] = find(if_false, false_is_leaf)
    columns = _missing_goes_true(given, len(modes))[source], find(if_true, true_is_leaf)[source], otherwise
    successors = _successors(with_leaves(np.where(is_set, _EQUAL, modes)[source], _LEAF), *map(with_leaves, columns))
    features, thresholds = with_leaves(features[source]), with_leaves(thresholds)
    return Forest(find(roots, False), features, thresholds, successors, leaves, targets, weights)
