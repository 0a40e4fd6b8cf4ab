from pathlib import Path

import numpy as np
import pytest

from onnx_rewrite import Domain, UsageError, check_rule, decomposes, op, require
from onnx_rewrite.cli import main
from onnx_rewrite.passes.rules.check import check_all, in_processes
from onnx_rewrite.rulecheck import check, checker, trial
from onnx_rewrite.rulecheck.search import Effort


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(checker, "USERS", Effort(examples=40, work=0))


def status(rule):
    return check(rule, prove=False).status


def softplus(x):
    return op.Log(1 + op.Exp(x))


def test_a_counterexample_is_shrunk_and_follows_from_the_seed():
    rule = decomposes("Round")(lambda x: op.Floor(x + 0.5))
    result = check(rule, seed=3)
    assert "seed 3" in result.summary
    assert "x0 = float32[1] " in result.detail
    assert all(label in result.detail for label in ("node:", "expected:", "got:"))
    assert check(rule, seed=3) == result


def test_a_rule_that_never_fires_is_untested():
    @decomposes("Relu")
    def never(x):
        require(x.rank > 99, "too few axes")
        return x

    result = check(never)
    assert (result.status, result.failed) == ("untested", True)
    assert "too few axes" in result.detail


def test_a_rule_that_never_ends_fails(monkeypatch):
    @decomposes("Relu")
    def endless(x):
        while True:
            x = -x

    monkeypatch.setattr(trial, "RULE_SECONDS", 0.1)
    assert check(endless).status == "crashed"


def test_a_rule_is_held_to_its_domain():
    assert status(decomposes("Softplus", domain=Domain("small", lambda x: x < 10))(softplus)) == "passed"
    assert status(decomposes("Softplus", domain=Domain("too wide", lambda x: x < 1e4))(softplus)) == "wrong"


def test_a_domain_in_words_alone_confirms_nothing():
    result = check(decomposes("Softplus", domain="small")(softplus))
    assert (result.status, result.warns) == ("unconfirmed", True)


@pytest.mark.parametrize(("error", "expected"), [(1e-3, "passed"), (1e-5, "wrong")])
def test_an_approximation_is_held_to_its_bound(error, expected):
    assert status(decomposes("Gelu", error=error)(lambda x: op.Gelu(x, approximate="tanh"))) == expected


@pytest.mark.parametrize(("reference", "expected"), [(np.sin, "passed"), (np.cos, "wrong"), (None, "no oracle")])
def test_a_custom_op_is_tested_against_its_reference(reference, expected):
    rule = decomposes("acme::Wave", reference=reference and (lambda x: reference(x)))(lambda x: op.Sin(x))
    assert status(rule) == expected


def test_the_pytest_helper_fails_on_anything_but_a_pass():
    with pytest.raises(AssertionError, match="counterexample"):
        check_rule(decomposes("Abs")(lambda x: x))
    with pytest.raises(AssertionError, match="no oracle"):
        check_rule(decomposes("acme::Unknown")(lambda x: x))
    with pytest.raises(UsageError, match="not a rule"):
        check_rule(softplus)


@pytest.mark.parametrize(
    ("op_type", "result", "code", "word"),
    [
        ("Neg", "x * -1", 0, "passed"),
        ("Neg", "x", 1, "counterexample"),
        ("a::B", "x", 0, "no oracle"),
        ("Neg", "(", 2, ""),
    ],
)
def test_the_exit_status(op_type, result, code, word, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "mine.py"
    file.write_text(
        f'from onnx_rewrite import decomposes\n@decomposes("{op_type}")\ndef rule(x):\n    return {result}\n'
    )
    assert main(["rules", "check", str(file), "--no-prove"]) == code
    assert word in capsys.readouterr().out
    assert list(Path().iterdir()) == [Path("mine.py")]


def test_a_rule_file_is_read_again_after_an_edit(tmp_path):
    file, statuses = tmp_path / "mine.py", []
    for result in ("x", "x * -1"):
        file.write_text(f'from onnx_rewrite import decomposes\nrule = decomposes("Neg")(lambda x: {result})')
        statuses += [found.status for found in check_all(str(file), "", deep=False, seed=0, prove=False, jobs=1)]
    assert statuses == ["wrong", "passed"]


def test_explain_gives_the_formula_and_the_status(capsys):
    assert main(["rules", "explain", "hard_sigmoid"]) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in ("formula:", "domain:", "status:   passed", "proved over the reals"))


def test_an_item_that_ends_its_process_spares_the_others():
    assert list(in_processes(eval, ["1", "__import__('os')._exit(1)", "3"], jobs=2)) == [1, None, 3]


def pooled(x, k):
    if x.ndim != 4 or x.shape[2] % k or x.shape[3] % k:
        raise ValueError
    return x.reshape(*x.shape[:2], -1, k, x.shape[3] // k, k).max((3, 5))


@pytest.mark.parametrize(("stride", "expected"), [(None, "passed"), (1, "wrong")])
def test_a_custom_op_gets_several_windows(stride, expected):
    @decomposes("acme::Pool", reference=pooled)
    def pool(x, *, k):
        require(not x.facts.nan, "it may hold NaN")
        return op.MaxPool(x, kernel_shape=[k, k], strides=[stride or k] * 2)

    assert status(pool) == expected


def test_a_custom_op_gets_other_lists_and_words_than_its_defaults():
    def steps(x, strides):
        return x[..., :: strides[0]]

    def rounded(x, mode):
        return {"down": np.floor, "up": np.ceil}[mode](x)

    assert status(decomposes("acme::Steps", reference=steps)(lambda x, *, strides=(1,): x * 1)) == "wrong"
    assert status(decomposes("acme::Round", reference=rounded)(lambda x, *, mode="down": op.Floor(x))) == "wrong"


def test_one_example_counts_once():
    @decomposes("Not")
    def of_a_constant_scalar(x):
        require(x.rank == 0 and x.value is not None and x.value.item(), "it is for true")
        return False

    assert status(of_a_constant_scalar) == "untested"


@pytest.mark.parametrize(
    "is_special",
    [lambda x: x.type.shape is None, lambda x: x.producer is not None and x.producer.op == "Cast"],
    ids=["unknown rank", "widened"],
)
def test_a_branch_for_where_an_input_comes_from_is_tested(is_special, monkeypatch):
    monkeypatch.setattr(checker, "USERS", Effort(examples=300, work=0))
    assert status(decomposes("Sin")(lambda x: x if is_special(x) else -op.Sin(-x))) == "wrong"


def test_a_float16_sum_over_a_long_axis_overflows():
    @decomposes("ReduceMean")
    def mean(x, axes=None, *, keepdims):
        require(x.dtype == np.float16 and x.rank == 1 and x.facts.magnitude < 100, "it is for small rows")
        return op.ReduceSum(x, keepdims=keepdims) * (1 / int(x.shape[0]))

    assert "float16[40000]" in check(mean, prove=False).detail
