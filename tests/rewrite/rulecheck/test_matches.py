"""`rules check --model`: the examples that a user's model holds."""

import numpy as np
import onnx
import pytest

from onnx_rewrite import check_rule, decomposes, op, require, rewrites
from onnx_rewrite.cli import main
from onnx_rewrite.rulecheck import checker
from onnx_rewrite.rulecheck.search import Effort


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(checker, "USERS", Effort(examples=16, work=0))
    monkeypatch.setattr("onnx_rewrite.rulecheck.search._DRAWS_PER_EXAMPLE", 1)


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "acme": 1]> g {text}')


#: No drawn node has an axis of 37, so the rules below apply only here.
WIDE = model("(float[n, 37] a) => (float[n, 37] y) { x = Tanh(a)  e = Exp(x)  y = Log(e) }")


def for_wide(left, formula):
    @rewrites(left)
    def rule(x):
        require(x.rank == 2 and x.shape[1] == 37, "it is for 37 columns")
        return formula(x)

    return rule


def test_a_rule_that_no_drawn_node_fits_is_tested_on_the_model():
    rule = for_wide(lambda x: op.Exp(x), lambda x: op.Exp(x * 1))
    with pytest.raises(AssertionError, match="untested"):
        check_rule(rule, prove=False)
    check_rule(rule, prove=False, model=WIDE)


def test_hard_values_show_what_the_models_own_do_not():
    with pytest.raises(AssertionError, match="counterexample in the model"):
        check_rule(for_wide(lambda x: op.Log(op.Exp(x)), lambda x: op.Clip(x, -1, 1)), prove=False, model=WIDE)


def test_a_rule_that_looks_past_its_match_gets_the_nodes_before_it():
    @rewrites(lambda x: op.Exp(x))
    def after_tanh(x):
        require(x.producer is not None and x.producer.op == "Tanh", "it is for a Tanh's result")
        return op.Exp(x.producer.input(0))

    with pytest.raises(AssertionError, match=r"(?s)in the model.*Tanh"):
        check_rule(after_tanh, prove=False, model=WIDE)


def test_a_match_inside_a_branch_counts():
    branch = "() => (float[2, 37] r) { r = Exp(a) }"
    body = f"y = If<then_branch = t {branch}, else_branch = e {branch}>(c)"
    net = model(f"(float[2, 37] a, bool c) => (float[2, 37] y) {{ {body} }}")
    with pytest.raises(AssertionError, match="in the model"):
        check_rule(for_wide(lambda x: op.Exp(x), op.Abs), prove=False, model=net)


def test_the_nodes_of_a_custom_op_are_judged_by_its_reference():
    def shifted(x, how):
        return np.roll(x, {"by seven": 7}[how], 1)

    def rule(by):
        @decomposes("acme::Roll", reference=shifted)
        def roll(x, *, how):
            return op.Concat(op.Slice(x, [-by], [37], [1]), op.Slice(x, [0], [-by], [1]), axis=1)

        return roll

    nodes = 'y = acme.Roll<how = "by seven">(a)  z = acme.Roll<how = "by seven">(y)'
    net = model(f"(float[n, 37] a) => (float[n, 37] z) {{ {nodes} }}")
    check_rule(rule(7), prove=False, model=net)
    with pytest.raises(AssertionError, match="in the model"):
        check_rule(rule(6), prove=False, model=net)


def test_the_command_says_how_many_examples_the_model_gave(tmp_path, capsys):
    onnx.save(WIDE, path := tmp_path / "wide.onnx")
    arguments = ["rules", "check", "-k", "double_negation", "--no-prove", "--jobs", "1", "--model"]
    assert main([*arguments, str(path)]) == 0
    assert "none from the model" in capsys.readouterr().out
    assert main([*arguments, str(tmp_path / "missing.onnx")]) == 2


def test_a_rule_that_raises_on_the_model_is_wrong():
    with pytest.raises(AssertionError, match=r"(?s)in the model.*ZeroDivisionError"):
        check_rule(for_wide(lambda x: op.Exp(x), lambda x: x * (1 / 0)), prove=False, model=WIDE)
