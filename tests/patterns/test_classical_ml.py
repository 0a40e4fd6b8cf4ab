import numpy as np
import onnx
import pytest
from onnx import helper

import onnx_rewrite
from tests.models import assert_same, lowered, ops, parse, random, run

ML = ["ai.onnx.ml"]


def forest(trees, classes, depth=3, votes=False, **changes):
    """Full trees. With `votes`, each leaf gives 1 / trees to any class; else each tree has a class, as in boosting."""
    rng, size = np.random.default_rng(0), 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf, leaves = node >= size // 2, trees * 2**depth
    given = {
        "nodes_treeids": tree, "nodes_nodeids": node, "nodes_featureids": rng.integers(0, 4, len(node)),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LT"), "nodes_values": rng.normal(size=len(node)).round(1),
        "nodes_truenodeids": (2 * node + 1) * ~is_leaf, "nodes_falsenodeids": (2 * node + 2) * ~is_leaf,
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(node)), "classlabels_int64s": np.arange(classes),
        "class_treeids": tree[is_leaf], "class_nodeids": node[is_leaf],
        "class_ids": rng.integers(0, classes, leaves) if votes else tree[is_leaf] % classes,
        "class_weights": np.full(leaves, 1 / trees) if votes else rng.normal(size=leaves),
    }  # fmt: skip
    model = parse(
        f"(float[n, 4] x) => (int64[n] y, float[n, {classes}] p) {{ y, p = ai.onnx.ml.TreeEnsembleClassifier(x) }}",
        domains=ML,
    )
    for name, value in given.items():
        model.graph.node[0].attribute.append(
            helper.make_attribute(name, changes.get(name, lambda v: v)(value).tolist())
        )
    return model


def test_the_result_grows_with_the_model_and_not_with_its_square():
    small, large = (lowered(forest(5 * classes, classes), "core") for classes in (10, 40))
    assert ops(small).count("Gather") == ops(large).count("Gather") and large.ByteSize() < 4 * small.ByteSize()
    assert [entry.domain for entry in large.opset_import] == [""]


@pytest.mark.parametrize("deny", [[], ["Where"], ["Equal"]])
def test_missing_values_and_ties_with_a_threshold_take_their_branch(deny):
    model, x = forest(6, 3), random(200, 4).round(1)
    x[::3, ::2], x[::7, 1], x[::5, 3] = np.nan, np.inf, -np.inf
    target = onnx_rewrite.Target(extends="core", allow=["IsNaN"] if deny == ["Equal"] else [], deny=deny)
    assert_same(model, lowered(model, target), x=x)


def test_tied_votes_give_the_same_label():
    model, x = forest(30, 3, votes=True), random(500, 4)
    (labels, scores), (got_labels, got_scores) = run(model, x=x), run(lowered(model, "core"), x=x)
    assert (np.diff(np.sort(scores)[:, -2:]) == 0).any()
    assert (got_labels == labels).all() and (got_scores == scores).all()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"nodes_truenodeids": lambda ids: np.where(ids == 3, 0, ids)}, "cycle"),
        ({"nodes_truenodeids": lambda ids: ids * 99}, "a node that it does not have"),
        ({"nodes_values": lambda values: values[1:]}, "lists differ"),
        ({"nodes_featureids": lambda ids: ids + 4}, "a feature that its input does not have"),
        ({"class_ids": lambda ids: ids + 1}, "a target that it lacks"),
    ],
)
def test_a_broken_tree_is_refused_with_its_fault(changes, reason):
    with pytest.raises(onnx_rewrite.LoweringError, match=reason):
        onnx_rewrite.lower(forest(3, 3, **changes), "core")


def test_trees_are_refused_where_float16_would_move_their_thresholds():
    with pytest.raises(onnx_rewrite.LoweringError, match="need float32"):
        onnx_rewrite.lower(forest(3, 3), onnx_rewrite.Target(extends="core", compute_dtype="float16"))


def test_rounding_in_a_long_sum_of_attributes_is_no_mismatch():
    model = parse("(float[1, 1] x) => (float[1, 1] y) { y = ai.onnx.ml.SVMRegressor(x) }", domains=ML)
    vectors, sizes = random(300).tolist(), 1000 * random(300, seed=1)
    given = {"support_vectors": vectors * 2, "coefficients": [*sizes.tolist(), *(-sizes).tolist()], "rho": [0.1]}
    given |= {"n_supports": 600, "kernel_type": "RBF", "kernel_params": [0.1, 0.0, 0.0]}
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in given.items())
    assert onnx_rewrite.lower(model, "core").report.verification.status != "differs"


@pytest.mark.parametrize("options", [{}, {"opset": 13}, {"deny": ["Relu"]}, {"target": "onnxruntime"}])
def test_they_stay_unless_the_target_lacks_them(options):
    assert ops(lowered(forest(3, 3), **options)) == ["TreeEnsembleClassifier"]


def test_an_opset_alone_keeps_the_ops_of_other_domains():
    model = parse("(float[2] x) => (float[2] y) { m = Mish(x) y = acme.Gate(m) }", domains=["acme"])
    result = onnx_rewrite.lower(model, opset=13)
    assert ops(result.model)[-1] == "Gate" and "Mish" not in ops(result.model) and len(result.report.kept) == 1


def test_maps_become_a_tensor_with_convert_io():
    model = parse(
        """(float[n, 2] x) => (seq(map(string, float)) y) {
        p = Softmax(x)
        maps = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "maybe"]>(p)
        y = Identity(maps)
    }""",
        domains=ML,
    )
    with pytest.raises(onnx_rewrite.LoweringError, match="every node has a route with --convert-io"):
        onnx_rewrite.lower(model, "core")
    result, x = onnx_rewrite.lower(model, "core", convert_io=True), random(3, 2)
    assert "y is now a tensor, not maps; its columns are for no, maybe" in result.report.caveats
    onnx.checker.check_model(result.model, full_check=True)
    model.graph.node[1].output[0] = "y"  # ONNX Runtime has no Identity on maps
    del model.graph.node[2]
    expected = [[row["no"], row["maybe"]] for row in run(model, x=x)[0]]
    np.testing.assert_allclose(run(result.model, x=x)[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "node",
    [
        'LabelEncoder<classes_strings = ["a"]>',
        'LabelEncoder<keys_strings = ["a"], values_int64s = [1]>',
        'CategoryMapper<cats_strings = ["a"], cats_int64s = [1]>',
    ],
)
def test_text_is_refused_as_such(node):
    model = parse(f"(string[2] x) => (int64[2] y) {{ y = ai.onnx.ml.{node}(x) }}", domains=ML)
    with pytest.raises(onnx_rewrite.LoweringError, match="it works on text"):
        onnx_rewrite.lower(model, "core")


def test_a_fraction_is_in_no_set_of_whole_numbers():
    model = parse(
        """(float[n, 1] x) => (float[n, 1] y) {
        y = ai.onnx.ml.TreeEnsemble<n_targets = 1, tree_roots = [0], nodes_modes = uint8[1] {6}, nodes_featureids = [0],
            nodes_splits = float[1] {0}, membership_values = float[3] {-1, 1, nan}, nodes_truenodeids = [0],
            nodes_trueleafs = [1], nodes_falsenodeids = [1], nodes_falseleafs = [1], leaf_targetids = [0, 0],
            leaf_weights = float[2] {1, 0}>(x)
    }""",
        domains=ML,
    )
    model.opset_import[1].version = 5
    assert run(lowered(model, "core"), x=np.float32([[1], [1.5], [-1], [0]]))[0].ravel().tolist() == [1, 0, 1, 0]
