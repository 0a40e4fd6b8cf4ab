"""Like edits are one change, shown in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_rewrite.ir.printing import node_text
from onnx_rewrite.passes.changes import changes_of, dequantized_op
from onnx_rewrite.passes.options import request_for
from onnx_rewrite.planning.plan import plan
from onnx_rewrite.storage import load
from tests.models import parse

PROJECT = Path(__file__).parents[2]


def edits(model, **options):
    stored = load(model)
    return plan(stored, request_for(stored.proto, **options)).edits


def test_the_readme_shows_a_real_change():
    [change] = changes_of(edits(PROJECT / "examples/embedder.onnxtxt", deny="ReduceL2"))
    assert (change.title, change.before) == ("1 ReduceL2 by reduce_l2", ("norm = ReduceL2<axes = [1]>(projected)",))
    assert change.after == (
        "norm/Mul = Mul(projected, projected)",
        "norm/ReduceSum = ReduceSum<keepdims = 1>(norm/Mul, [1])",
        "norm = Sqrt(norm/ReduceSum)",
    )


def test_like_sites_are_one_change_whatever_their_shapes():
    model = parse("(float[2] a, float[3, 4] b) => (float[2] x, float[3, 4] y) { x = Neg(a) n = Neg(b) y = Erf(n) }")
    neg, erf = changes_of(edits(model, deny="Neg,Erf"))
    assert (neg.nodes, neg.after, neg.conditions) == (("x", "n"), ("x = Mul(a, -1.0)",), ())
    assert erf.conditions[0].startswith("within")


def test_long_names_are_shortened_and_all_are_escaped():
    model = parse("(float[2] x) => (float[2] y) { y = Softsign(x) }")
    model.graph.node[0].name = "/encoder/layer.0/gate/Softsign"
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\n\x1b"
    assert changes_of(edits(model, deny="Softsign"))[0].after[0] == r".../Abs = Abs(x\n\x1b)"


@pytest.mark.parametrize(
    "text",
    [
        'y = acme.Thing<alpha = 0.1, mode = "a\\"b", pads = [1, 2]>(x, "", z)',
        "y = Constant<value = int64[2] {3, 4}>()",
        "y = Constant<value = float {0.5}>()",
    ],
)
def test_onnx_parses_what_is_printed(text):
    assert node_text(onnx.parser.parse_node(text)) == text


@pytest.mark.parametrize(
    ("deny", "lost"),
    [
        ("QLinearMatMul", set()),
        ("QLinearMatMul,MatMul", set()),
        ("QLinearMatMul,MatMulInteger,DequantizeLinear", {"QLinearMatMul", "DequantizeLinear"}),
        ("QuantizeLinear", {"QuantizeLinear"}),
    ],
)
def test_quantisation_is_lost_only_to_plain_floats(deny, lost):
    body = "q = QuantizeLinear(x, s, z) p = QLinearMatMul(q, s, z, w, s, z, s, z) y = DequantizeLinear(p, s, z)"
    weights = {"s": np.float32(0.1), "z": np.uint8(3), "w": np.arange(16, dtype=np.uint8).reshape(4, 4)}
    model = parse(f"(float[1, 4] x) => (float[1, 4] y) {{ {body} }}", **weights)
    assert set(map(dequantized_op, edits(model, deny=deny))) - {None} == lost


def test_a_quantiser_for_the_zero_point_alone_keeps_nothing():
    body = "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z)"
    model = parse(f"(float[1, 4] x) => (int32[1, 4] y) {{ {body} }}", w=np.ones((4, 4), np.int8))
    assert "DynamicQuantizeLinear" in map(dequantized_op, edits(model, target="tensorrt-10.1"))
