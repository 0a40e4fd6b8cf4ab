"""Rules that are right where each tensor keeps its dtype, tested as on a target that computes in float16."""

import numpy as np
import pytest

from onnx_rewrite import decomposes, op, require, widened
from onnx_rewrite.dsl import cast, computed_in, is_float
from onnx_rewrite.rulecheck import check, checker
from onnx_rewrite.rulecheck.search import Effort


def log_of_sum(x, axes=None, **options):
    require(is_float(x.dtype), "it is for floats")
    return op.Log(op.ReduceSum(x, axes, **options))


def test_a_cast_to_float32_gains_nothing():
    rule = decomposes("ReduceLogSum")(widened.for_accuracy(log_of_sum))
    assert check(rule, prove=False).status == "passed"
    result = check(rule, prove=False, float16=True)
    assert result.status == "wrong" and "computes in float16" in result.detail


def test_a_widened_rule_declines_where_it_would_overflow():
    assert check(decomposes("ReduceLogSum")(widened(log_of_sum)), prove=False, float16=True).status == "passed"


@pytest.mark.parametrize(("is_guarded", "status"), [(False, "wrong"), (True, "passed")])
def test_integers_held_in_floats_are_rounded_too(is_guarded, status):
    @decomposes("Max")
    def max_in_floats(*xs):
        require(xs[0].dtype in (np.int16, np.uint16), "it is for 16-bit integers")
        require(not is_guarded or computed_in(np.float32) == np.float32, "it needs float32")
        return cast(op.Max(*(cast(x, np.float32) for x in xs)), xs[0].dtype)

    assert check(max_in_floats, prove=False, float16=True).status == status


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (2, "wrong")])
def test_the_float16_formula_of_an_op_that_takes_only_float32(factor, status, monkeypatch):
    monkeypatch.setattr(checker, "USERS", Effort(examples=40, work=0))

    @decomposes("::ScaledTanh")
    def scaled_tanh(x, *, alpha, beta):
        y = op.Tanh(x * beta) * alpha
        return y if computed_in(x.dtype) == x.dtype else y * factor

    assert check(scaled_tanh, prove=False, float16=True).status == status
