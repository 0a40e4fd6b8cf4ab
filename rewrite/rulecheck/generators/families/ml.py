"""The ops of `ai.onnx.ml`, in the dtypes that ONNX Runtime has."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import numpy_helper

from onnx_rewrite.rulecheck.generators.draft import Draft
from onnx_rewrite.rulecheck.generators.registry import generates
from onnx_rewrite.rulecheck.generators.values import without_nan

_NUMBERS = ("float32", "float64", "int64", "int32")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def _floats(node: Draft, count: int, low: float = -1, high: float = 1) -> list[float]:
    """Multiples of 1/64, so that their sums are exact and tie in any order."""
    return list((np.floor(node.values.uniform([count], low, high) * 64) / 64).tolist())


def _features(node: Draft, *, tame: bool = False) -> Any:
    return node.tensor(node.pick(*[[node.dim(), node.dim()]] * 4, [node.dim()]), tame=tame)


def _classes(node: Draft, count: int, name: str = "classlabels_ints") -> None:
    labels, is_text = node.shuffled([0, 1, 7, -3, 20])[:count], node.chance(0.15)
    node.attributes["classlabels_strings" if is_text else name] = list(map(str, labels)) if is_text else labels
    node.output(True, True)
    node.returns(1, "object" if is_text else "int64")
    node.returns(2, "float32", output=1)


def _trees(node: Draft, x: Any, count: int, modes: int, fewest: int = 0) -> list[dict[str, Any]]:
    """The nodes of some trees, each before its children. Thresholds are the input's own values, or near them."""
    finite = [*x[np.abs(x) < 1e30].astype(np.float32).tolist(), 0.5, -1.0, np.inf]
    common, nodes = node.pick(*[node.integer(0, modes - 1)] * 2, None), []

    def grow(tree: int, depth: int) -> int:
        nodes.append(own := {"tree": tree, "depth": depth, "mode": None, "value": node.pick(*finite)})
        place = len(nodes) - 1
        if depth < fewest or (depth < 3 and node.chance(0.8 - 0.25 * depth)):
            own |= {"mode": node.integer(0, modes - 1) if common is None else common, "missing": node.integer(0, 1)}
            own |= {"feature": node.integer(0, x.shape[-1] - 1), "true": grow(tree, depth + 1)}
            own["false"] = grow(tree, depth + 1)
        return place

    for tree in range(count):
        grow(tree, 0)
    return nodes


def _ensemble(node: Draft, prefix: str, targets: list[int]) -> None:
    """Each leaf has a weight for every target, for its tree's own, or for any one."""
    x, layout = _features(node), node.pick("all", "own", "any")
    nodes = _trees(node, x, node.integer(1, 2) * (len(targets) if layout == "own" else 1), len(_MODES))
    first = {own["tree"]: place for place, own in enumerate(nodes) if not own["depth"]}

    def targets_of(tree: int) -> list[int]:
        return (
            targets if layout == "all" else [targets[tree % len(targets)] if layout == "own" else node.pick(*targets)]
        )

    weighted = [
        (own["tree"], place - first[own["tree"]], target)
        for place, own in enumerate(nodes)
        if own["mode"] is None
        for target in targets_of(own["tree"])
    ]
    given, weights = node.attributes, _floats(node, len(weighted), node.pick(0, -1))
    given |= {f"{prefix}_{name}": list(ids) for name, ids in zip(("treeids", "nodeids", "ids"), zip(*weighted))}
    given |= {
        "nodes_treeids": [own["tree"] for own in nodes],
        "nodes_nodeids": [place - first[own["tree"]] for place, own in enumerate(nodes)],
        "nodes_featureids": [own.get("feature", 0) for own in nodes],
        "nodes_modes": ["LEAF" if own["mode"] is None else _MODES[own["mode"]] for own in nodes],
        "nodes_values": [own["value"] for own in nodes],
        f"{prefix}_weights": node.pick(weights, weights, weights, [0.125 * (weight > 0.4) for weight in weights]),
    }
    for side in ("true", "false"):
        given[f"nodes_{side}nodeids"] = [own[side] - first[own["tree"]] if side in own else 0 for own in nodes]
    node.attribute("nodes_missing_value_tracks_true", [own.get("missing", 0) for own in nodes])
    node.attribute("post_transform", *_TRANSFORMS)
    for name in ("nodes_values", f"{prefix}_weights") if node.opset == 3 and node.dtype == "float64" else ():
        given[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(given.pop(name)))


@generates("ai.onnx.ml::TreeEnsembleRegressor", dtypes=_NUMBERS[:2], opsets=(1, 3))
def tree_regressor(node: Draft) -> None:
    count = node.attribute("n_targets", 1, 2, 3, needed=True)
    node.attribute("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    node.attribute("base_values", _floats(node, count))
    _ensemble(node, "target", list(range(count)))
    node.returns(2, "float32")


@generates("ai.onnx.ml::TreeEnsembleClassifier", dtypes=_NUMBERS, opsets=(1, 3))
def tree_classifier(node: Draft) -> None:
    count = node.pick(2, 2, 3, 4)
    targets = node.pick([0], [0], [0, 1], [1]) if count == 2 else list(range(count))
    _classes(node, count, "classlabels_int64s")
    node.attribute("base_values", _floats(node, node.pick(1, len(targets)) if count == 2 else count))
    _ensemble(node, "class", targets)


@generates("ai.onnx.ml::TreeEnsemble", dtypes=_NUMBERS[:2], opsets=(5,))
def tree_ensemble(node: Draft) -> None:
    count = node.attribute("n_targets", 1, 2, 3, needed=True)
    node.attribute("aggregate_function", 1, 0, 2, 3)
    node.attribute("post_transform", *range(len(_TRANSFORMS)))
    has_sets = node.chance(0.5)  # then the features are categories: ONNX Runtime cuts off fractions for some sets
    x = node.tensor([node.dim(), node.dim()], fix=np.trunc if has_sets else None)
    nodes = _trees(node, x, node.integer(1, 3), len(_MODES) + has_sets, fewest=1)
    inner, leaves = ([own for own in nodes if (own["mode"] is None) == is_leaf] for is_leaf in (False, True))
    for group in (inner, leaves):
        for place, own in enumerate(group):
            own["place"] = place
    sets = [[own["value"], 1, 2][: node.integer(1, 3)] for own in inner if own["mode"] == len(_MODES)]
    tensors = {
        "nodes_splits": [own["value"] for own in inner],
        "leaf_weights": _floats(node, len(leaves)),
        "membership_values": [value for members in sets for value in (*members, np.nan)],
    }
    given = node.attributes
    given |= {name: numpy_helper.from_array(np.array(data, node.dtype)) for name, data in tensors.items() if data}
    given["nodes_modes"] = numpy_helper.from_array(np.array([own["mode"] for own in inner], np.uint8))
    given["nodes_featureids"] = [own["feature"] for own in inner]
    given["tree_roots"] = [own["place"] for own in inner if not own["depth"]]
    given["leaf_targetids"] = node.values.integers([len(leaves)], 0, count - 1).tolist()
    for side in ("true", "false"):
        given[f"nodes_{side}nodeids"] = [nodes[own[side]]["place"] for own in inner]
        given[f"nodes_{side}leafs"] = [int(nodes[own[side]]["mode"] is None) for own in inner]
    node.attribute("nodes_missing_value_tracks_true", [own["missing"] for own in inner])


@generates("ai.onnx.ml::LinearRegressor", dtypes=_NUMBERS[:1])
def linear_regressor(node: Draft) -> None:
    width, count = _features(node, tame=True).shape[-1], node.attribute("targets", 1, 2, 3, default=1)
    node.attributes["coefficients"] = _floats(node, count * width)
    node.attribute("intercepts", _floats(node, count))
    node.attribute("post_transform", *_TRANSFORMS)
    node.returns(2)


@generates("ai.onnx.ml::LinearClassifier", dtypes=_NUMBERS)
def linear_classifier(node: Draft) -> None:
    width, count = _features(node, tame=True).shape[-1], node.integer(1, 4)
    _classes(node, max(count, 2))
    node.attributes |= {"coefficients": _floats(node, count * width), "intercepts": _floats(node, count)}
    node.attribute("multi_class", 0, 1)
    node.attribute("post_transform", *_TRANSFORMS)


def _support_vectors(node: Draft, count: int) -> int:
    """Returns how many numbers a row of coefficients has."""
    width = _features(node, tame=True).shape[-1]
    node.attribute("kernel_type", "LINEAR", "RBF", "POLY", "SIGMOID", needed=node.chance(0.8))
    node.attribute("post_transform", *_TRANSFORMS)
    node.attributes["kernel_params"] = [node.pick(0.5, 0.125), node.pick(0.0, 1.0), node.pick(2.0, 3.0, 1.0, 4.0)]
    if count:
        node.attributes["support_vectors"] = _floats(node, count * width, -2, 2)
    return int(count or width)


@generates("ai.onnx.ml::SVMRegressor", dtypes=_NUMBERS[:1])
def svm_regressor(node: Draft) -> None:
    length = _support_vectors(node, node.attribute("n_supports", 1, 2, 5, 0, needed=True))
    node.attributes |= {"coefficients": _floats(node, length), "rho": _floats(node, 1)}
    node.flag("one_class")
    node.returns(2)


@generates("ai.onnx.ml::SVMClassifier", dtypes=_NUMBERS)
def svm_classifier(node: Draft) -> None:
    count, has_vectors = node.pick(2, 3, 2, 4), not node.chance(0.2)
    lengths, pairs = node.values.integers([count], 1, 3).tolist(), count * (count - 1) // 2
    _classes(node, count)
    length = _support_vectors(node, sum(lengths) * has_vectors) * (count - has_vectors)
    node.attributes["coefficients"] = _floats(node, length, node.pick(-1, -1, 0))
    node.attributes["rho"] = _floats(node, pairs if has_vectors else 1)
    if has_vectors:
        node.attributes["vectors_per_class"] = lengths
        if node.chance(0.5):
            node.attributes |= {"prob_a": _floats(node, pairs, -3, 0), "prob_b": _floats(node, pairs)}


@generates("ai.onnx.ml::Scaler", dtypes=_NUMBERS)
def scaler(node: Draft) -> None:
    x = _features(node)
    count = node.pick(x.shape[-1], 1)
    node.attributes |= {"offset": _floats(node, count, -9, 9), "scale": _floats(node, count, -3, 3)}
    node.returns(x.ndim, "float32")


@generates("ai.onnx.ml::Normalizer", dtypes=_NUMBERS)
def normalizer(node: Draft) -> None:
    node.attribute("norm", "MAX", "L1", "L2")
    node.returns(_features(node, tame=True).ndim, "float32")


@generates("ai.onnx.ml::Binarizer", dtypes=_NUMBERS[:1])
def binarizer(node: Draft) -> None:
    node.attribute("threshold", 1.0, 0.5, -2.0)
    node.tensor(node.shape(1, 3), fix=without_nan)


@generates("ai.onnx.ml::Imputer", dtypes=("float32", "int64"))
def imputer(node: Draft) -> None:
    count = node.pick(_features(node).shape[-1], 1)
    if node.dtype == "float32":
        node.attribute("replaced_value_float", np.nan, 1.0, np.inf)
        node.attributes["imputed_value_floats"] = _floats(node, count)
    else:
        node.attribute("replaced_value_int64", -1, 2)
        node.attributes["imputed_value_int64s"] = node.values.integers([count], -9, 9).tolist()


@generates("ai.onnx.ml::OneHotEncoder", dtypes=_NUMBERS[:3])
def one_hot_encoder(node: Draft) -> None:
    node.attributes["cats_int64s"] = node.shuffled(range(-2, 4))[: node.integer(1, 6)]
    node.attribute("zeros", 1)
    node.returns(node.tensor(node.shape(1, 2), tame=True).ndim + 1, "float32")


@generates("ai.onnx.ml::LabelEncoder", dtypes=("int64", "float32"), opsets=(2, 4))
def label_encoder(node: Draft) -> None:
    dtype, kinds = node.pick("int64", "float32"), {"int64": "int64", "float32": "float"}
    drawn = node.shuffled([0, 1, -2, 3, *([np.nan, 0.5] if node.dtype == "float32" else [])])[: node.integer(1, 4)]
    keys, values = np.array(drawn, node.dtype), np.array(_floats(node, len(drawn) + 1, -9, 9)).astype(dtype)
    if node.opset == 4 and node.chance(0.5):
        tensors = {"keys_tensor": keys, "values_tensor": values[1:], "default_tensor": values[:1]}
        node.attributes |= {name: numpy_helper.from_array(data) for name, data in tensors.items()}
    else:
        node.attributes |= {f"keys_{kinds[node.dtype]}s": keys.tolist(), f"values_{kinds[dtype]}s": values[1:].tolist()}
        node.attribute(f"default_{kinds[dtype]}", values[0].item())
    node.returns(node.tensor(node.shape(1, 3)).ndim, dtype)


@generates("ai.onnx.ml::ArrayFeatureExtractor", dtypes=_NUMBERS)
def array_feature_extractor(node: Draft) -> None:
    x = node.tensor(node.shape(1, 3, empty=False))
    node.operand(node.values.integers(node.shape(0, 2, empty=False), 0, x.shape[-1] - 1), dtype="int64")
    node.returns(max(x.ndim, 2))


@generates("ai.onnx.ml::FeatureVectorizer", dtypes=_NUMBERS)
def feature_vectorizer(node: Draft) -> None:
    rows = node.dim()
    inputs = [node.tensor([rows, *node.shape(1, 2, empty=False)]) for _ in range(node.integer(1, 3))]
    node.attributes["inputdimensions"] = [node.pick(x[0].size, x[0].size, node.integer(1, 6)) for x in inputs]
    node.returns(2, "float32")
