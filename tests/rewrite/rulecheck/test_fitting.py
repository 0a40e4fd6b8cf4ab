"""Rules for the blocks of a transformer, written as users write them, get examples without a model."""

import numpy as np
import pytest

from onnx_rewrite import Domain, one_of, op, require, rewrites
from onnx_rewrite.rulecheck import check, checker
from onnx_rewrite.rulecheck.search import Effort


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(checker, "USERS", Effort(examples=20, work=0))


def statuses(left, rule, *mistakes):
    """The status of the rule, and then with each of its mistakes."""
    return [check(rewrites(left)(rule(mistake)), prove=False).status for mistake in (None, *mistakes)]


def number(term):
    require(term.value is not None and term.value.size == 1 and term.rank < 2, "it must be one number")
    return term.value.item()


def test_attention():
    def left(q, k, v, s):
        return op.Softmax(q @ op.Transpose(k, perm=[0, 1, 3, 2]) * s, axis=-1) @ v

    def rule(mistake):
        def attention(q, k, v, s):
            require(q.rank == v.rank == 4 and q.shape[:2] == k.shape[:2] == v.shape[:2], "heads must agree")
            require(number(s) > 0, "the scale must be positive")
            return op.Attention(q, k, v, scale=0.5 if mistake == "scale" else number(s), is_causal=mistake == "causal")

        return attention

    assert statuses(left, rule, "scale", "causal") == ["passed", "wrong", "wrong"]


def test_attention_with_its_sizes_written_out():
    def left(x, wq, wk, wv):
        def heads(w, *perm):
            return op.Transpose(op.Reshape(x @ w, [0, 0, 4, 8]), perm=list(perm))

        mixed = op.Softmax(heads(wq, 0, 2, 1, 3) @ heads(wk, 0, 2, 3, 1) / 8**0.5) @ heads(wv, 0, 2, 1, 3)
        return op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 32])

    def rule(mistake):
        def attention(x, wq, wk, wv):
            require(x.rank == 3 and wq.rank == wk.rank == wv.rank == 2, "it is for sequences")
            heads = 8 if mistake else 4
            return op.Attention(x @ wq, x @ wk, x @ wv, q_num_heads=heads, kv_num_heads=heads)

        return attention

    assert statuses(left, rule, "heads") == ["passed", "wrong"]


def test_rotary_embedding():
    def left(x, cos, sin, zero, half, end, axes):
        return x * cos + op.Concat(-op.Slice(x, half, end, axes), op.Slice(x, zero, half, axes), axis=-1) * sin

    def rule(mistake):
        def rotary(x, cos, sin, zero, half, end, axes):
            require(x.rank == 4 and number(axes) in (-1, 3), "it is for the last of four axes")
            require(number(zero) == 0 and 2 * number(half) == x.shape[3] <= number(end), "it is for halves")
            require(all(t.value is not None and t.shape == x.shape[2:] for t in (cos, sin)), "it needs two tables")
            halves = [np.split(table.value, 2, -1) for table in (cos, sin)]
            require(mistake == "tables" or all(np.array_equal(*pair) for pair in halves), "the halves differ")
            tables = [op.Expand(first, [x.shape[0], 1, 1]) for first, _ in halves]
            return op.RotaryEmbedding(x, *tables, interleaved=mistake == "order")

        return rotary

    assert statuses(left, rule, "tables", "order") == ["passed", "wrong", "wrong"]


def test_an_alternative_that_is_always_declined_is_named_and_no_failure():
    @rewrites(lambda x: op.Neg(one_of(op.Neg(x), op.Abs(x))))
    def twice(x):
        return x

    @rewrites(lambda x, b=None: op.Neg(one_of(op.Neg(x), x + b)))
    def only_twice(x, b=None):
        require(b is None, "it has a bias")
        return x * 1

    assert check(twice, prove=False).status == "wrong"
    result = check(only_twice, prove=False)
    assert result.status == "passed"
    assert "none has the Add of one_of(Neg, Add)" in result.summary


def test_many_alternatives_share_one_budget():
    def left(x):
        for _ in range(10):
            x = one_of(op.Abs(x), op.Relu(x))
        return op.Relu(op.Abs(x))

    def magnitude(x):
        require(x.dtype.kind == "f", "it is for floats")
        return op.Abs(x)

    assert check(rewrites(left)(magnitude), prove=False).status == "wrong"
    result = check(rewrites(lambda x: left(op.Abs(x)))(magnitude), prove=False)
    assert (result.status, result.examples) == ("passed", 20)


def test_the_other_attributes_are_drawn_and_reach_the_rule():
    @rewrites(lambda x, s, z, **rest: op.QuantizeLinear(op.MaxPool(op.DequantizeLinear(x, s, z), **rest), s, z))
    def pool(x, s, z, **rest):
        require(number(s) > 0 and x.dtype in (np.int8, np.uint8), "it is for bytes with a positive scale")
        return op.MaxPool(x, **rest)

    @rewrites(lambda *xs, **rest: op.Relu(op.Concat(*xs, **rest)))
    def join(*xs, **rest):
        return op.Concat(*map(op.Relu, xs), **rest)

    assert [check(rule, prove=False).status for rule in (pool, join)] == ["passed"] * 2


@pytest.mark.parametrize(("least", "expected"), [(0, "passed"), (-5, "wrong")])
def test_a_domain_gets_the_variables_of_the_match(least, expected):
    domain = Domain("none is small", lambda xs: all((x >= least).all() for x in xs))
    rule = rewrites(lambda *xs, axis: op.Abs(op.Concat(*xs, axis=axis)), domain=domain)
    assert check(rule(lambda *xs, axis: op.Concat(*xs, axis=axis)), prove=False).status == expected


def test_a_number_in_the_rule_does_not_make_an_attribute_negative():
    @rewrites(lambda x, scale, epsilon: op.LayerNormalization(x, scale, epsilon=epsilon))
    def last_axis(x, scale, epsilon):
        assert epsilon >= 0
        return op.LayerNormalization(x, scale, epsilon=epsilon, axis=-1) * 1

    assert check(last_axis, prove=False).status == "passed"
