import json
import re

import pytest

from onnx_rewrite import Target, VerificationError, decomposes, lower, op, rewrites
from tests.models import parse, random

SOFTSIGN = parse("(float[4] x) => (float[4] y) { y = Softsign(x) }")


@pytest.mark.parametrize(
    ("deny", "said"),
    [
        ("ONNX::Softsign", ["--deny ONNX::Softsign matches no op of the model; did you mean Softsign?"]),
        ("Softplus", ["--deny Softplus matches no op of the model; did you mean Softsign?"]),
        ("Softsign, softplus", ["--deny Softplus matches no op of the model"]),
        ("softsign", []),
    ],
)
def test_a_denial_that_matches_nothing_is_named(deny, said):
    report = lower(SOFTSIGN, Target(deny=["Erf"]), deny=deny, verify=False).report
    assert list(report.unmatched_denials) == said and all(sentence in str(report) for sentence in said)


def test_a_rule_for_an_accepted_op_is_named():
    @decomposes("Softsign")
    def mine(x):
        return x / (1 + op.Abs(x))

    @decomposes("Neg")
    def for_other_models(x):
        return x * -1

    report = lower(SOFTSIGN, rules=[mine, for_other_models], verify=False).report
    assert report.unneeded_rules == {"mine": "Softsign"} and "--deny Softsign forces it" in str(report)
    assert not lower(SOFTSIGN, deny="Softsign", rules=[mine], verify=False).report.unneeded_rules


def test_a_pass_is_reported_with_its_edits():
    def swap(graph):
        graph.nodes[1].op = "Tanh"
        graph.nodes[2].attrs["alpha"] = 0.5
        graph.nodes[0].inputs[1].values = graph.nodes[0].inputs[1].values * 2

    def idle(graph):
        pass

    body = "h = MatMul(x, w) g = Relu(h) y = LeakyRelu(g)"
    model = parse(f"(float[1, 4] x) => (float[1, 4] y) {{ {body} }}", w=random(4, 4))
    report = lower(model, passes=[swap, idle], verify=False).report
    assert str(report).splitlines()[:2] == [
        "the pass swap removed 1 Relu; added 1 Tanh; changed 1 LeakyRelu; edited the weights w",
        "the pass idle changed no node and no weight",
    ]
    assert json.loads(json.dumps(report.to_dict()))["passes"][0]["added"] == {"Tanh": 1}


def test_the_error_that_a_mismatch_suggests_lets_the_rule_pass():
    def hard_swish(error):
        @rewrites(lambda x: x * op.Sigmoid(x), error=error)
        def swap(x):
            return op.HardSwish(x)

        return swap

    model = parse("(float[64] x) => (float[64] y) { s = Sigmoid(x) y = Mul(x, s) }", opset=17)
    with pytest.raises(VerificationError, match="swap is off by up to") as caught:
        lower(model, rules=[hard_swish(0)])
    error = float(re.search(r"error=(\S+)", str(caught.value))[1])
    assert 0.1 < error <= 0.15  # the two are 0.142 apart at -3
    assert lower(model, rules=[hard_swish(error)]).report.verification.status == "verified"


def test_no_error_is_suggested_for_a_rule_that_gives_nan():
    @decomposes("Softsign")
    def broken(x):
        return op.Log(x)

    with pytest.raises(VerificationError) as caught:
        lower(SOFTSIGN, deny="Softsign", rules=[broken])
    assert "error=" not in str(caught.value)
