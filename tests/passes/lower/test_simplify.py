"""What `simplify` does beyond the single steps in test_passes.py."""

import numpy as np
import pytest

from onnx_rewrite import lower, op, rewrites
from tests.models import assert_same, lowered, ops, parse, random

THERE = BACK = "Transpose<perm = [0, 2, 1]>"
ROUND, ROUND_BACK = "Transpose<perm = [1, 2, 0]>", "Transpose<perm = [2, 0, 1]>"


def simplified(model, feeds, **options):
    result = lowered(model, passes=["simplify"], **options)
    assert_same(model, result, **feeds)
    assert lowered(result, passes=["simplify"], verify=False, **options) == result
    return ops(result)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"t = {ROUND}(x) a = Add(t, row) r = Relu(a) y = {ROUND_BACK}(r)", ["Add", "Relu"]),
        (f"t = {ROUND}(x) s = Sigmoid(t) m = Mul(t, s) y = {ROUND_BACK}(m)", ["Sigmoid", "Mul"]),
        (f"t = {THERE}(x) n = Neg(x) u = {THERE}(n) y = Sub(t, u)", ["Neg", "Sub", "Transpose"]),
        (f"t = {ROUND}(x) c = Less(t, row) w = Where(c, t, row) y = {THERE}(w)", ["Less", "Where", "Transpose"]),
        (f"t = {THERE}(x) y = Relu(t)", ["Transpose", "Relu"]),
        (f"t = {THERE}(x) u = {ROUND}(x) y = Add(t, u)", ["Transpose", "Transpose", "Add"]),
        (f"t = {THERE}(x) a = Add(t, x) y = {BACK}(a)", ["Transpose", "Add", "Transpose"]),
        (f"t = {THERE}(x) s = Softmax(t) y = {BACK}(s)", ["Transpose", "Softmax", "Transpose"]),
    ],
)
def test_transposes_sink_only_where_fewer_are_left(body, left):
    model = parse(f"(float[3, 3, 3] x) => (float[3, 3, 3] y) {{ {body} }}", row=random(3))
    assert simplified(model, {"x": random(3, 3, 3)}) == left


def test_the_transposes_of_a_deep_residual_net_cancel():
    blocks = (
        f"i{n} = {BACK}(h{n}) c{n} = Softmax(i{n}) o{n} = {THERE}(c{n}) a{n} = Add(o{n}, h{n}) h{n + 1} = Tanh(a{n})"
        for n in range(80)
    )
    model = parse(f"(float[n, 2, 3] x) => (float[n, 2, 3] y) {{ h0 = {THERE}(x) {' '.join(blocks)} y = {BACK}(h80) }}")
    assert "Transpose" not in ops(lowered(model, passes=["simplify"], verify=False))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("m = Mul(x, ones) y = Relu(m)", ["Relu"]),
        ("n = InstanceNormalization(x, two, two) m = Mul(n, ones) y = Add(m, zeros)", ["InstanceNormalization"]),
        ("a = Add(x, zeros) y = Reciprocal(a)", ["Add", "Reciprocal"]),
        ("m = Add(x, minus) a = Add(m, zeros) y = Reciprocal(a)", ["Add", "Add", "Reciprocal"]),
        ("r = ReduceMax(x, one) y = Mul(r, ones)", ["ReduceMax", "Mul"]),
    ],
)
def test_tensors_of_ones_and_zeros_go_unless_they_stretch_or_change_a_sign(body, left):
    weights = {"ones": np.ones((2, 1), "f"), "zeros": np.zeros((2, 1), "f"), "minus": np.float32([-0.0, 1, 2])}
    model = parse(f"(float[1, 2, 3] x) => (float[1, 2, 3] y) {{ {body} }}", two=random(2), one=[1], **weights)
    assert simplified(model, {"x": np.float32([[[-0.0, 1, 2], [0, 5, 3]]])}) == left


def test_equal_sizes_are_measured_once():
    body = "r = Relu(x) a = Shape<end = 1>(x) s = Shape(r) b = Gather(s, first) y = Add(a, b)"
    model = parse(f"(float[n, 3] x) => (int64[1] y) {{ {body} }}", first=[0])
    assert simplified(model, {"x": random(2, 3)}) == ["Shape", "Add"]


def test_layout_ops_on_dequantised_weights_go_into_the_integers():
    body = "d = DequantizeLinear<axis = 0>(q, s) t = Transpose(d) u = Unsqueeze(t, first) y = MatMul(x, u)"
    weights = {"q": np.int8([[1, 2, 3], [4, 5, -6]]), "s": np.float32([0.5, 2]), "first": [0]}
    model = parse(f"(float[1, 2, 3] x) => (float[1, 2, 2] y) {{ {body} }}", **weights)
    assert simplified(model, {"x": random(1, 2, 3)}) == ["DequantizeLinear", "MatMul"]


@pytest.mark.parametrize(
    "text",
    [
        "(int64[2, 3] x) => (int64[2, 3] y) { y = Add(x, x) }",
        "(int64[2, 3] x) => (int64[2, 3] y, int64[3, 2] z) { y = Add(x, x) z = Transpose(x) }",
        "(float[2, 3] x) => (float[2, 3] y) { y = Identity(x) }",
    ],
)
def test_a_barrier_stays_in_a_second_lowering(text):
    model = parse(text, 12)
    once = lowered(model, target="openvino-2021.4", passes=["simplify"])
    assert ops(once) != ops(model)
    assert lowered(once, target="openvino-2021.4", passes=["simplify"], verify=False) == once


def test_no_pattern_matches_an_inner_node_that_cannot_be_read():
    @rewrites(lambda x, **rest: op.Relu(op.Transpose(x, **rest)))
    def never(x, **rest):
        raise AssertionError(f"it matched with the attributes {rest}")

    model = parse("(float[2] x) => (float[2] y) { s = Transpose<perm = [1, 0]>(x) y = Relu(s) }")
    assert ops(lower(model, rules=[never], verify=False).model) == ["Transpose", "Relu"]
