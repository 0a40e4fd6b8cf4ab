import pytest

from onnx_rewrite import Domain, decomposes, op, rewrites
from onnx_rewrite.dsl import require_finite, require_no_nan, require_within
from onnx_rewrite.rulecheck import check, checker
from onnx_rewrite.rulecheck.proofs import prove
from onnx_rewrite.rulecheck.result import CheckResult


def shifted_softmax(x, *, axis):
    powers = op.Exp(x - op.ReduceMax(x, [axis]))
    return powers / op.ReduceSum(powers, [axis])


PROVED = {
    "by cases of sign": decomposes("Softplus")(lambda x: op.Relu(x) + op.Log(1 + op.Exp(-abs(x)))),
    "on small tensors": decomposes("Softmax")(shifted_softmax),
    "by exhaustion": decomposes("Or")(lambda a, b: ~(~a & ~b)),
    "a pattern": rewrites(lambda x: x * op.Sigmoid(x))(lambda x: op.Swish(x)),
}
REFUTED = {
    "a sign": rewrites(lambda x: op.Sqrt(x * x))(lambda x: x),
    "a smaller domain": rewrites(lambda a, b: op.Log(a * b))(lambda a, b: op.Log(a) + op.Log(b)),
    "a pole": decomposes("Sign")(lambda x: x / abs(x)),
    "a tie": decomposes("Round")(lambda x: op.Floor(x + 0.5)),
    "an attribute's range": decomposes("LeakyRelu")(lambda x, *, alpha: op.Max(x, alpha * x)),
    "NaN": decomposes("GreaterOrEqual")(lambda a, b: ~(a < b)),
    "broadcasting": rewrites(lambda a, b: op.ReduceSum(a + b))(lambda a, b: op.ReduceSum(a) + op.ReduceSum(b)),
}
NOT_PROVED = {
    "a tiny offset": decomposes("Relu")(lambda x: op.Relu(x) + 1e-12),
    "a far corner": decomposes("Relu")(lambda x: op.Clip(x, 0, 54321.0)),
    "an approximation": decomposes("Gelu", error=1e-3)(lambda x: op.Gelu(x, approximate="tanh")),
    "an op without a meaning": decomposes("acme::Unknown")(lambda x: x),
}


@pytest.mark.parametrize("name", PROVED)
def test_an_identity_is_proved(name):
    proof = prove(PROVED[name])
    assert proof.status == "proved", proof
    assert proof.detail.startswith(("over the reals", "for every bool"))


@pytest.mark.parametrize("name", REFUTED)
def test_a_mistake_is_refuted(name):
    proof = prove(REFUTED[name])
    assert proof.status == "refuted", proof
    assert "expected:" in proof.counterexample and "got:" in proof.counterexample


@pytest.mark.parametrize("name", NOT_PROVED)
def test_what_is_no_identity_is_never_proved(name):
    assert prove(NOT_PROVED[name]).status != "proved"


def test_a_proof_says_which_domain_it_assumes():
    rule = rewrites(lambda x: op.Sqrt(x * x), domain=Domain("x is not negative", lambda x: x >= 0))(lambda x: x)
    proof = prove(rule)
    assert proof.status == "proved"
    assert "where x is not negative" in proof.detail


def test_a_proof_out_of_time_is_no_verdict():
    @decomposes("Relu")
    def endless(x):
        while True:
            x = -x

    proof = prove(endless, seconds=0)
    assert (proof.status, proof.detail) == ("tested only", "the proof ran out of time")


def test_a_refutation_fails_a_rule_that_its_examples_passed(monkeypatch):
    monkeypatch.setattr(checker, "_result", lambda rule, *_: CheckResult(rule.name, "passed", ""))
    result = check(REFUTED["a sign"])
    assert (result.status, result.proof) == ("wrong", "refuted")
    assert "counterexample" in str(result)


def guarded_root(low):
    def root_of_square(x):
        require_within(x, low, 1e6)
        return x

    return rewrites(lambda x: op.Sqrt(x * x))(root_of_square)


def guarded_comparison(guard, formula):
    def compare(a, b):
        guard(a, b)
        return formula(a, b)

    return decomposes("LessOrEqual")(compare)


def test_a_guarded_rule_is_proved_on_a_range_that_it_accepts():
    proof = prove(guarded_root(0))
    assert proof.status == "proved"
    assert "for inputs from 0 to 4" in proof.detail


def test_a_guard_that_accepts_too_much_is_refuted():
    assert prove(guarded_root(-10)).status == "refuted"


def test_a_guard_decides_which_special_values_count():
    by_less, by_difference = (lambda a, b: ~(b < a)), (lambda a, b: b - a >= 0)
    assert "inputs that are not NaN" in prove(guarded_comparison(require_no_nan, by_less)).detail
    assert "inputs that are finite" in prove(guarded_comparison(require_finite, by_difference)).detail
    assert prove(guarded_comparison(require_no_nan, by_difference)).status == "refuted"
