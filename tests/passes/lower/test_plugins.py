"""Fusion into a non-standard op is verified through that op's meaning."""

import numpy as np
import pytest

import onnx_rewrite
from onnx_rewrite import LoweringError, Target, UsageError, VerificationError, decomposes, op, rewrites
from tests.models import assert_same, ops, parse, random, run

SWISH = "(float[N,4] x) => (float[N,4] y) { s = Sigmoid(x) m = Mul(x, s) y = Neg(m) }"
WITH_PLUGIN = Target(extends="core", allow=["acme::Swish"])


def swish(x, *, beta):
    return x * op.Sigmoid(beta * x)


def fusion(beta=1.0):
    @rewrites(lambda x: x * op.Sigmoid(x))
    def plugin(x):
        y = op["acme::Swish"](x, beta=beta)
        assert y.dtype == np.float32 and y.rank == 2
        return y

    return plugin


@pytest.mark.parametrize("reference", [None, lambda x, beta: x / (1 + np.exp(-beta * x))])
def test_a_right_fusion_is_verified_and_a_wrong_one_is_caught(reference):
    meaning = decomposes("acme::Swish", reference=reference)(swish)
    result = onnx_rewrite.lower(parse(SWISH), WITH_PLUGIN, rules=[fusion(), meaning])
    assert ops(result.model) == ["Swish", "Mul"]
    assert result.report.verification.status == "verified"
    with pytest.raises(VerificationError):
        onnx_rewrite.lower(parse(SWISH), WITH_PLUGIN, rules=[fusion(1.01), meaning])


def test_a_contrib_op_runs_on_onnx_runtime():
    @rewrites(lambda x: x * op.Sigmoid(x))
    def quick_gelu(x):
        return op["com.microsoft::QuickGelu"](x, alpha=1.0)

    target = Target(extends="core", allow=["com.microsoft::QuickGelu"])
    result = onnx_rewrite.lower(parse(SWISH), target, rules=[quick_gelu])
    assert ops(result.model)[0] == "QuickGelu" and result.report.verification.status == "verified"


def test_a_rule_is_no_evidence_for_itself():
    model = parse("(float[4] x) => (float[4] y) { y = acme.Swish<beta = 2.0>(x) }", domains=["acme"])
    verification = onnx_rewrite.lower(model, rules=[decomposes("acme::Swish")(swish)]).report.verification
    assert verification.status == "partly checked" and "ran as its own rule" in verification.notes[0]


@pytest.mark.parametrize("options", [{}, {"deny": "Neg"}, {"target": WITH_PLUGIN, "deny": "Sigmoid"}])
def test_a_rule_defines_a_local_function(options):
    model, meaning = parse(SWISH, ir=7, opset=13), decomposes("acme::Swish", local_function=True)(swish)
    result = onnx_rewrite.lower(model, rules=[fusion(), meaning], **options).model
    [function] = result.functions
    assert ops(result)[0] == "Swish" and options.get("deny") not in [node.op_type for node in function.node]
    assert_same(model, result, x=random(3, 4))
    assert onnx_rewrite.lower(result, rules=[fusion(), meaning], **options).model == result


def test_one_function_cannot_hold_two_formulas():
    body = "h = acme.Swish<beta = 2.0>(x) y = acme.Swish<beta = 3.0>(h)"
    model = parse(f"(float[4] x) => (float[4] y) {{ {body} }}", domains=["acme"])
    with pytest.raises(UsageError, match="cannot be one local function"):
        onnx_rewrite.lower(model, rules=[decomposes("acme::Swish", local_function=True)(swish)])


def test_a_pattern_may_call_a_function_of_the_model():
    @rewrites(lambda x: -x * op.Sigmoid(x))
    def shared(x):
        return op["acme::Gate"](x, like=x)

    function = '<domain: "acme", opset_import: ["": 18]> Gate (a) => (b) { s = Sigmoid(a) m = Mul(a, s) b = Neg(m) }'
    body = "h = acme.Gate(x) n = Neg(h) s = Sigmoid(h) y = Mul(n, s)"
    model = parse(f"(float[4] x) => (float[4] y) {{ {body} }} {function}", domains=["acme"])
    result = onnx_rewrite.lower(model, rules=[shared]).model
    assert ops(result) == ["Gate", "Gate"]
    assert_same(model, result, x=random(4))


def test_a_local_function_takes_only_those_inputs_to_be_finite_that_are():
    @decomposes("acme::Larger", local_function=True)
    def larger(a, b):
        return op.Where(a > b, a, b)

    def with_mask(low):
        text = "(float[2] x) => (float[2] y) { w = Add(x, mask) y = acme.Larger(x, w) }"
        model = parse(text, domains=["acme"], mask=np.float32([low, 1]))
        return onnx_rewrite.lower(model, deny="Where,Gather,GatherElements,GatherND", rules=[larger], verify=False)

    assert run(with_mask(-1).model, x=np.float32([1, 2]))[0].tolist() == [1, 3]
    with pytest.raises(LoweringError, match="it needs Where"):
        with_mask(-np.inf)


def test_an_approximation_in_a_local_function_is_reported():
    meaning = decomposes("acme::Bell", local_function=True)(lambda x: op.Erf(x))
    model = parse("(float[2] x) => (float[2] y) { y = acme.Bell(x) }", domains=["acme"])
    [note] = onnx_rewrite.lower(model, deny="Erf", rules=[meaning], verify=False).report.notes
    assert note.startswith("in acme::Bell, ") and "is an approximation" in note


SWISH_MEANING = decomposes("acme::Swish")(swish)


def test_a_fusion_is_checked_through_the_rule_beside_it():
    def fused(beta):
        return rewrites(lambda x: x * op.Sigmoid(x))(lambda x: op["acme::Swish"](x, beta=beta, like=x))

    onnx_rewrite.check_rule(fused(1.0), prove=False)
    with pytest.raises(AssertionError, match="counterexample"):
        onnx_rewrite.check_rule(fused(1.5), prove=False)
