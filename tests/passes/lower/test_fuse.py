"""Attention, rotary embedding and siblings, as exporters write them."""

import numpy as np
import pytest

from tests.models import assert_same, lowered, ops, parse, random

LOWEST = np.finfo(np.float32).min
#: The first query sees no key.
SEEN = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 1]], bool)
SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, half)"
ADDED, FILLED = "m = Where(seen, zero, low) a = Add(s, m)", "a = Where(seen, s, low)"
PLAIN = "w = Softmax(a) y = MatMul(w, v)"
GUARDED = "u = Softmax(a) n = IsNaN(u) w = Where(n, zero, u) y = MatMul(w, v)"
BOUNDED = dict.fromkeys("qkv", (-9, 9))


def fused(model, *samples, **options):
    result = lowered(model, passes=["simplify", "fuse"], **options)
    for feeds in samples:
        assert_same(model, result, **feeds)
    return ops(result)


def attention(body, low=0, dtype=np.float32, batches="222"):
    name = {np.float32: "float", np.float16: "float16"}[dtype]
    inputs = ", ".join(f"{name}[{batch}, 2, 3, 4] {x}" for x, batch in zip("qkv", batches))
    numbers = {"half": dtype(0.5), "zero": dtype(0), "low": dtype(low)}
    return parse(f"({inputs}, bool[3, 3] seen) => ({name}[?, 2, 3, 4] y) {{ {SCORES} {body} }}", 23, 11, **numbers)


def heads(dtype=np.float32, batches=(2, 2, 2)):
    draw = np.random.default_rng(0).normal
    return {x: draw(size=(batch, 2, 3, 4)).astype(dtype) for x, batch in zip("qkv", batches)} | {"seen": SEEN}


@pytest.mark.parametrize(
    ("mask", "low", "end", "dtype", "fuses"),
    [
        (ADDED, LOWEST, PLAIN, np.float32, True),
        (ADDED, LOWEST, GUARDED, np.float32, True),
        (ADDED, -np.inf, GUARDED, np.float32, True),
        (ADDED, -np.inf, PLAIN, np.float32, False),
        (FILLED, LOWEST, PLAIN, np.float32, True),
        (FILLED, -np.inf, GUARDED, np.float32, True),
        (FILLED, -1e4, PLAIN, np.float32, False),
        (ADDED, -np.inf, GUARDED, np.float16, True),
        (ADDED, -65504, PLAIN, np.float16, False),
    ],
)
def test_a_row_that_is_all_masked_keeps_its_result(mask, low, end, dtype, fuses):
    samples = [heads()] if dtype == np.float32 else []  # the verifier alone knows float16's tolerance
    left = fused(attention(f"{mask} {end}", low, dtype), *samples, inputs=heads(dtype), input_ranges=BOUNDED)
    assert ("Attention" in left, "IsNaN" in left) == (fuses, False)


@pytest.mark.parametrize("name", "qkv")
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_guard_stays_where_a_score_may_be_nan(name, special):
    feeds = heads()
    feeds[name][0, 0, 2, 1] = special
    left = fused(attention(f"{ADDED} {GUARDED}", -np.inf), feeds)
    assert {"Attention", "IsNaN"} <= set(left)


def test_batches_still_broadcast():
    samples = (heads(batches=sizes) for sizes in [(2, 1, 1), (1, 2, 1), (1, 1, 2)])
    assert "Attention" in fused(attention(f"{ADDED} {PLAIN}", LOWEST, batches="bbb"), *samples)


@pytest.mark.parametrize("options", [{"deny": ["Attention"]}, {"opset": 22}])
def test_the_target_and_the_opset_must_have_the_op(options):
    assert "Softmax" in fused(attention(f"{ADDED} {PLAIN}", LOWEST), **options)


@pytest.mark.parametrize(("axis", "copies", "count"), [(2, [1, 2, 2, 3, 4], 0), (1, [1, 2, 2, 3, 4], 2)])
def test_heads_are_grouped_only_if_each_is_repeated_in_a_row(axis, copies, count):
    repeats = " ".join(
        f"{x}1 = Unsqueeze({x}0, axis) {x}2 = Expand({x}1, copies) {x} = Reshape({x}2, four)" for x in "kv"
    )
    ends = "(float[1, 4, 3, 4] q, float[1, 2, 3, 4] k0, float[1, 2, 3, 4] v0) => (float[1, 4, 3, 4] y)"
    weights = {"axis": [axis], "copies": copies, "four": [1, 4, 3, 4], "half": np.float32(0.5)}
    model = parse(f"{ends} {{ {repeats} {SCORES} a = Identity(s) {PLAIN} }}", 23, 11, **weights)
    left = fused(model, {"q": random(1, 4, 3, 4), "k0": random(1, 2, 3, 4), "v0": np.cos(random(1, 2, 3, 4))})
    assert (left.count("Attention"), left.count("Expand")) == (1, count)


def test_a_layer_becomes_one_product_and_one_attention():
    layers = " ".join(
        f"{x}1 = MatMul(x, {x}w) {x}2 = Add({x}b, {x}1) {x}3 = Reshape({x}2, split) "
        f"{x} = Transpose<perm = [0, 2, 1, 3]>({x}3)"
        for x in "qkv"
    )
    end = "w = Softmax(s) o = MatMul(w, v) h = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(h, merged)"
    draw = np.random.default_rng(0).normal
    weights = {x + kind: draw(size=shape).astype("f") for x in "qkv" for kind, shape in (("w", (8, 8)), ("b", 8))}
    text = f"(float[b, n, 8] x) => (float[b, n, 8] y) {{ {layers} {SCORES} {end} }}"
    model = parse(text, 23, 11, split=[0, 0, 2, 4], merged=[0, 0, 8], half=np.float32(0.5), **weights)
    assert fused(model, {"x": random(2, 3, 8)}) == ["MatMul", "Add", "Split", "Attention"]


SLICED = "a = Slice(x, zero, two, last) b = Slice(x, two, four, last)"


@pytest.mark.parametrize(
    ("halves", "second", "fuses"),
    [
        (SLICED, "f", True),
        ("a, b = Split<axis = 3, num_outputs = 2>(x)", "f", True),
        (SLICED, "g", False),
        ("b = Slice(x, zero, two, last) a = Slice(x, two, four, last)", "f", False),
    ],
)
def test_rotary_embedding_needs_the_same_angles_for_both_halves(halves, second, fuses):
    tables = f"g = Neg(f) e = Concat<axis = -1>(f, {second}) u = Unsqueeze(e, one) c = Cos(u) s = Sin(u)"
    turned = "n = Neg(b) r = Concat<axis = -1>(n, a) p = Mul(x, c) q = Mul(r, s) y = Add(p, q)"
    text = f"(float[b, 2, m, 4] x, float[1, n, 2] f) => (float[b, 2, ?, 4] y) {{ {tables} {halves} {turned} }}"
    model = parse(text, 23, 11, zero=[0], one=[1], two=[2], four=[4], last=[-1])
    samples = ({"x": random(2, 2, m, 4), "f": random(1, n, 2)} for m, n in [(3, 3), (1, 3), (3, 1)])
    assert ("RotaryEmbedding" in fused(model, *samples)) == fuses


def test_a_widened_rms_norm_loses_its_casts():
    body = """w = Cast<to = 1>(x) q = Pow(w, two) m = ReduceMean(q, last) e = Add(m, eps) r = Sqrt(e) d = Div(one, r)
        n = Mul(w, d) h = Cast<to = 10>(n) y = Mul(gain, h)"""
    numbers = {"one": np.float32(1), "two": np.float32(2), "eps": np.float32(1e-6), "gain": np.float16([1, 2, 3])}
    model = parse(f"(float16[2, 3] x) => (float16[2, 3] y) {{ {body} }}", 23, 11, last=[-1], **numbers)
    assert fused(model, {"x": np.float16([[900, -700, 5], [0.1, 0.2, 0]])}) == ["RMSNormalization"]


@pytest.mark.parametrize(("start", "left"), [(1, ["Split", "Concat"]), (2, ["Slice", "Slice", "Concat"])])
def test_slices_become_a_split_only_if_they_tile_the_axis(start, left):
    body = "a = Slice(x, start, end, one) b = Slice(x, zero, one, one) y = Concat<axis = 1>(a, b)"
    model = parse(f"(float[n, 4] x) => (float[n, ?] y) {{ {body} }}", zero=[0], one=[1], start=[start], end=[99])
    assert fused(model, {"x": random(2, 4)}) == left


def test_weights_that_layers_share_are_not_copied():
    layer = "a{0} = MatMul({1}, u) b{0} = MatMul({1}, v) c{0} = MatMul({1}, w) {0} = Sum(a{0}, b{0}, c{0})"
    weights = {name: np.full((257, 257), index, np.float32) for index, name in enumerate("uvw")}
    for body, count in [(layer.format("y", "x"), 1), (f"{layer.format('h', 'x')} {layer.format('y', 'h')}", 6)]:
        model = parse(f"(float[1, 257] x) => (float[1, 257] y) {{ {body} }}", **weights)
        assert fused(model, verify=False).count("MatMul") == count


def test_a_softmax_in_float32_keeps_its_precision():
    body = "a = Cast<to = 1>(s) u = Softmax(a) w = Cast<to = 10>(u) y = MatMul(w, v)"
    assert fused(attention(body, dtype=np.float16), inputs=heads(np.float16)) == ["Attention"]
