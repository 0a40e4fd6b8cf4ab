"""The checks of targets, numbers, quantisation and structure: each finds its fault, and lets the sound twin pass."""

import numpy as np
import onnx
import pytest

import onnx_rewrite
from onnx_rewrite import LoweringError, Target, lint, op, rewrites
from tests.models import parse, random

HALF = Target(name="stick", compute_dtype="float16")
F = np.float32


def net(body, opset=18, domains=(), **weights):
    return parse(f"(float[2, 4] x) => (float[?, ?] y) {{ {body} }}", opset, domains=domains, **weights)


def found(model, *arguments, **options):
    return [(finding.code, finding.node) for finding in lint(model, *arguments, **options)]


def norm(variance, epsilon=1e-5):
    body = f"y = BatchNormalization<epsilon = {epsilon}>(x, one, one, one, v)"
    return net(body, one=np.ones(4, F), v=np.full(4, variance, F))


def test_a_refused_node_has_its_route_and_a_blocked_one_its_reason():
    model = net("a = ReduceL2(x) y = acme.Magic(a)", domains=["acme"])
    refused, blocked = lint(model, "core")
    assert (refused.code, refused.node, refused.fixable, "reduce_l2" in refused.help) == ("T001", "a", True, True)
    assert (blocked.code, blocked.op, blocked.fixable) == ("T002", "acme::Magic", False)
    assert "no rule" in blocked.help


@pytest.mark.parametrize("target", ["core", "openvino-2019r2", "ort-nnapi", "tensorrt-8.6", Target(allow=["Relu"])])
def test_lint_and_lower_agree(target):
    model = net("a = Softplus(x) b = LayerNormalization(a, g) c = Relu(b) y = ReduceL2(c)", g=random(4))
    findings = lint(model, target)
    try:
        result = onnx_rewrite.lower(model, target, verify=False)
    except LoweringError as error:
        assert {f.node for f in findings if f.code == "T002"} == {blocker.node for blocker in error.blockers}
    else:
        by_rule = {node for group in result.report.rewritten if group.rules for node in group.nodes}
        assert {f.node for f in findings if f.fixable and f.node} == by_rule & {"a", "b", "c", "y"}
        assert not [f for f in lint(result.model, target) if f.severity == "error" or f.fixable]


def test_a_refused_rank_is_reported_on_the_users_nodes_only():
    model = parse("(float[2, 2, 2, 4] x) => (float[2, 2, 2, 4] y) { a = Reshape(x, s) b = Relu(a) y = Reshape(b, t) }",
                  s=np.array([2, 2, 2, 2, 2]), t=np.array([2, 2, 2, 4]))  # fmt: skip
    findings = lint(model, Target(max_rank=4))
    assert "b" in {f.node for f in findings} <= {"a", "b", "y"}
    assert all(f.fixable and "rank 5" in f.message for f in findings)


def test_nodes_blocked_by_one_dynamic_shape_are_alike_and_get_the_flag_that_helps():
    model = parse("(float[n] x) => (float[n] y) { a = Relu(x) y = Erf(a) }")
    first, second = lint(model, Target(static_shapes=True))
    assert first.group == second.group and "--input-shape x:n" in first.steps[0]


def test_a_fallback_and_an_unjudged_foreign_op_are_warnings():
    findings = lint(net("a = Softplus(x) y = Erf(a)"), Target(allow=["Erf"], fallback=True))
    assert [(f.code, f.severity, f.node) for f in findings] == [("T003", "warning", "a")]
    [foreign] = lint(net("y = com.microsoft.Gelu(x)", domains=["com.microsoft"]))
    assert (foreign.code, foreign.severity, foreign.fixable) == ("T004", "warning", True)


def test_versions_own_rules_and_doubts():
    @rewrites(lambda x: op.Neg(op.Neg(x)))
    def no_double_negation(x):
        return op.Identity(x)

    assert found(net("y = Relu(x)"), opset=13) == [("T005", "")]
    assert found(net("a = Neg(x) y = Neg(a)"), rules=no_double_negation) == [("T006", "y")]
    doubt = Target(allow=["Erf"], refuse=[{"ops": "Erf", "rank": 2, "sometimes": True}])
    assert found(net("y = Erf(x)"), doubt) == [("T007", "y")]
    assert found(net("y = Erf(x)"), Target(unknown=["Erf"]), extend_select="T008") == [("T008", "y")]


def test_each_of_several_targets_is_named():
    targets = [Target(name="one", deny=["Softplus"]), Target(name="two", deny=["Neg"])]
    messages = [finding.message for finding in lint(net("a = Softplus(x) y = Neg(a)"), targets)]
    assert messages == ["one refuses Softplus", "two refuses Neg"]


def test_constants_that_overflow_or_vanish_only_where_the_target_is_narrow():
    [overflow] = lint(norm(9e4), HALF)
    assert (overflow.code, overflow.fixable) == ("N001", True) and "90000 overflows float16" in overflow.message
    guarded = net("a = Add(x, e) y = Div(x, a)", e=F(1e-12))
    assert found(guarded, HALF) == [("N002", "a")]
    assert found(net("y = LayerNormalization<epsilon = 1e-12>(x, g)", g=random(4)), HALF) == [("N002", "y")]
    assert not found(norm(9e4)) + found(guarded) + found(norm(1, epsilon=1e-12), HALF)
    assert not found(net("y = Mul(x, w)", w=F([1, 1e-12, 2, 3])), HALF)


def test_a_negative_variance():
    assert [(f.code, f.severity) for f in lint(norm(-0.5)) + lint(norm(-1e-7))] == [
        ("N003", "error"),
        ("N003", "warning"),
    ]


def test_weights_are_read_only_on_request(tmp_path, monkeypatch):
    weights = random(4, 2048)
    weights[1, 7] = np.nan
    onnx.save(net("y = MatMul(x, w)", w=weights), path := tmp_path / "nan.onnx")
    assert found(path, extend_select="non-finite-weight") == [("N004", "y")]
    assert not found(net("y = Add(x, mask)", mask=F([0, 0, -np.inf, -np.inf])), select="N004")
    monkeypatch.setattr("onnx_rewrite.storage.Stored.array", lambda *_: pytest.fail("a weight was read"))
    assert not found(path)


GRID = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) "


@pytest.mark.parametrize(
    ("body", "weights", "options", "code"),
    [
        (GRID + "y = Exp(d)", {"s": F(1), "z": np.int8(0)}, {}, "N005"),
        (GRID + "y = Exp(d)", {"s": F(0.1), "z": np.int8(0)}, {}, None),
        (GRID + "y = Exp(d)", {"s": F(0.1), "z": np.int8(0)}, {"target": HALF}, "N005"),
        ("a = Sigmoid(x) b = Mul(a, k) y = Exp(b)", {"k": F(100)}, {}, "N005"),
        ("a = Tanh(x) b = Gemm(a, w, c) y = Exp(b)", {"w": random(4, 2), "c": F([0, 88])}, {}, "N005"),
        ("a = Tanh(x) b = Gemm(a, w, c) y = Exp(b)", {"w": random(4, 2), "c": F([0, 1])}, {}, None),
        ("y = Exp(x)", {}, {}, None),
        ("y = Exp(x)", {}, {"input_ranges": {"x": (0, 255)}}, "N005"),
        ("a = Neg(x) y = Exp(a)", {}, {"input_ranges": {"x": (0, 255)}}, None),
        ("m = ReduceMax(x) a = Sub(x, m) y = Exp(a)", {}, {"input_ranges": {"x": (0, 255)}}, None),
        ("e = Exp(x) a = Add(e, k) y = Reciprocal(a)", {"k": F(1)}, {"input_ranges": {"x": (0, 255)}}, None),
        ("y = ReduceL2(x)", {}, {"input_ranges": {"x": (0, 100)}, "target": HALF}, "N006"),
        ("y = ReduceL2(x)", {}, {"input_ranges": {"x": (0, 80)}, "target": HALF}, None),
        ("c = Clip(x, k, m) a = Mul(c, c) y = ReduceSum(a)", {"k": F(0), "m": F(100)}, {"target": HALF}, "N006"),
        ("y = Pow(x, k)", {"k": F(2)}, {"input_ranges": {"x": (-300, 0)}, "target": HALF}, "N006"),
    ],
)
def test_overflow_within_known_bounds(body, weights, options, code):
    assert [c for c, _ in found(net(body, **weights), select="N", **options)] == [code] * bool(code)


def test_a_float_tail_is_an_island_and_a_quantised_layer_is_not():
    weights = {"s": F(0.1), "z": np.int8(0), "k": np.ones((4, 4), np.int8), "c": random(4)}
    layer = GRID + "w = DequantizeLinear(k, s, z) m = MatMul(d, w) b = Add(m, c) r = Relu(b) "
    layer += "p = QuantizeLinear(r, s, z) e = DequantizeLinear(p, s, z) t = Transpose(e) "
    assert not found(net(layer + "y = Identity(t)", **weights))
    tail = "u = Sigmoid(t) v = Exp(t) y = Mul(u, v)"
    assert found(net(layer + tail, **weights)) == [("Q001", "u"), ("Q001", "v"), ("Q001", "y")]


def test_dynamic_quantisation_has_no_islands():
    assert not found(net("s = ReduceMax<keepdims = 0>(x) " + GRID + "a = Exp(d) y = Neg(a)", z=np.int8(0)))


@pytest.mark.parametrize(("scale", "zero", "word"), [(0.2, 0, "scale"), (0.1, 3, "zero point"), (0.1, 0, None)])
def test_a_pair_that_disagrees(scale, zero, word):
    body = "q = QuantizeLinear(x, s, z) t = Transpose(q) y = DequantizeLinear(t, s2, z2)"
    findings = lint(net(body, s=F(0.1), z=np.int8(0), s2=F(scale), z2=np.int8(zero)))
    assert [(f.code, word in f.message) for f in findings] == [("Q002", True)] * bool(word)


@pytest.mark.parametrize("scale", [0, np.inf, np.nan])
def test_a_bad_scale(scale):
    assert found(net(GRID + "y = Identity(d)", s=F(scale), z=np.int8(0))) == [("Q003", "q"), ("Q003", "d")]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (net("y = Add(x, ghost)"), ("G004", "y")),
        (net("a = Neg(y) y = Add(x, a)"), ("G004", "a")),
        (net("y = Rleu(x)"), ("T004", "y")),
        (net("y = Relu<slope = 1.0>(x)"), ("G005", "y")),
        (net("y = Concat(x, x)"), ("G005", "y")),
        (net("a = Add(x, k) y = Add(a, k)", k=np.int64(1)), ("G005", "a")),
        (net("y = Dropout(x, r, t)", r=F(0.5), t=True), ("G006", "y")),
        (net("y = Dropout(x, r, t)", r=F(0.5), t=False), None),
        (net("idle = Neg(x) y = Relu(x)"), ("G007", "idle")),
        (net("y = Relu(x)", w=random(4)), ("G008", "w")),
        (net("n = LayerNormalization(w, w) y = Add(x, n)", w=random(4)), ("G009", "n")),
        (net("t = Transpose(w) r = Sqrt(k) m = MatMul(x, t) y = Div(m, r)", w=random(4, 4), k=F(4)), None),
        (net("c = Cast<to = 1>(q) w = Mul(c, s) y = Add(x, w)", q=np.ones(4, np.int8), s=random(4)), None),
        (parse("(float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }", w=random(4)), ("G010", "w")),
        (parse("(float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }", 8, ir=3, w=random(4)), None),
        (net("y = Neg(a) a = Relu(x)"), ("G011", "y")),
    ],
)
def test_structure(model, expected):
    assert found(model) == [expected] * bool(expected)


def test_the_narrowest_word_decides_what_runs():
    model = net("idle = Neg(x) y = Relu(x)", w=random(4))
    assert found(model, ignore="G", extend_select="dead-node") == found(model, select="G", ignore="G008")
    assert found(model, select="G007") == [("G007", "idle")]
    with pytest.raises(onnx_rewrite.UsageError, match="did you mean dead-node"):
        lint(model, ignore="dead-nodes")


def test_deep_and_wide_graphs_recurse_nowhere():
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(3000))
    model = net(f"v0 = Tanh(x) {chain} e = Exp(v3000) y = Reshape(e, s)", s=np.array([3, 3]))
    assert found(model) == [("S002", "y")]


def test_a_node_that_is_computed_wrongly_is_no_fallback_whatever_its_note_says():
    model = parse("(float[2] x) => (float[2] y) { t = Neg(x) y = Abs(t) }")
    entries = [{"ops": ["Neg"], "wrong": True}, {"ops": ["Abs"], "note": "listed wrongly, which overflows the page"}]
    found = lint(model, Target(fallback=True, refuse=entries))
    assert {finding.op: finding.code for finding in found} == {"Neg": "T001", "Abs": "T003"}


def test_a_denial_under_a_wrong_domain_is_found_and_that_of_an_absent_op_is_not():
    model = net("y = Softsign(x)")
    (slip,) = lint(model, deny=["onnx::Softsign"])
    assert slip.code == "T011" and "did you mean Softsign?" in slip.message
    assert found(model, deny=["Softplus"]) == []
