import inspect
import math

import numpy as np
import pytest

import onnx_rewrite
from onnx_rewrite import LoweringError, RuleError, decomposes, op, require
from tests.models import assert_same, lowered, ops, parse, random, run


def custom(signature, body, **weights):
    return parse(f"{signature} {{ {body} }}", domains=["acme"], **weights)


def test_a_rule_with_a_loop():
    @decomposes("CumSum")
    def running_total(x, axis):
        require(axis.value == 0, "only the first axis")

        def step(i, going, total):
            total = total + op.Gather(x, i)
            return going, total, total

        return op.Loop(x.shape[0], None, op.Expand(0.0, list(x.shape[1:])), body=step)[1]

    model = parse("(float[n, m] x) => (float[n, m] y) <int64 axis = {0}> { y = CumSum(x, axis) }")
    result = lowered(model, deny=["CumSum"], rules=[running_total])
    assert "Loop" in ops(result)
    for shape in ((1, 2), (5, 3)):
        assert_same(model, result, x=random(*shape))


def test_a_rule_with_a_branch():
    @decomposes("acme::Either")
    def either(x, flag):
        return op.If(flag, then_branch=lambda: x, else_branch=lambda: -x)

    result = lowered(custom("(float[2] x, bool c) => (float[2] y)", "y = acme.Either(x, c)"), rules=[either])
    x = random(2)
    assert [run(result, x=x, c=c)[0].tolist() for c in (True, False)] == [x.tolist(), (-x).tolist()]


def test_a_rule_with_several_outputs_learns_which_are_read():
    asked = []

    @decomposes("acme::Both")
    def both(x, *, outputs):
        asked.append(outputs)
        return op.Sin(x), op.Tanh(x), op.Cos(x)

    model = custom("(float[2] x) => (float[2] s, float[2] c)", "s, t, c = acme.Both(x)")
    result = lowered(model, rules=[both], verify=False)  # verification asks for every output
    assert set(asked) == {(True, False, True)}
    assert ops(result) == ["Sin", "Cos"]


def test_a_rule_that_reshapes_by_dynamic_dimensions():
    @decomposes("acme::Rows")
    def rows(x):
        n, h, _ = x.shape
        return op.Reshape(x, [n * h, -1]) / ((h - 4) // 3)

    result = lowered(custom("(float[n, h, 3] x) => (float[?, 3] y)", "y = acme.Rows(x)"), rules=[rows])
    for h in (2, 10):
        x = random(2, h, 3)
        np.testing.assert_allclose(run(result, x=x)[0], x.reshape(-1, 3) / ((h - 4) // 3), rtol=1e-6)


def test_types_flow_through_a_chain_of_custom_ops_and_constants_fold():
    @decomposes("*::Scale")
    def scale(x, *others, by=2.0):
        return sum(others, x) * by / math.sqrt(x.shape[-1])

    body = "k = acme.Scale(w) a = acme.Scale<by = 3.0>(x, k, k) y = acme.Scale(a)"
    result = lowered(custom("(float[n, 4] x) => (float[n, 4] y)", body, w=np.ones(4, np.float32)), rules=[scale])
    assert ops(result) == ["Add", "Add", "Mul", "Div", "Mul", "Div"]
    assert [entry.domain for entry in result.opset_import] == [""]
    np.testing.assert_allclose(run(result, x=np.zeros((1, 4), np.float32))[0], [[3] * 4])


def test_a_route_chosen_for_one_constant_is_not_reused_for_another():
    @decomposes("acme::Power")
    def power(x, k):
        return x * x if k.value == 2 else x**k

    body = "a = acme.Power(x, two) b = acme.Power(a, three) y = acme.Power(b, two)"
    model = custom("(float[2] x) => (float[2] y)", body, two=np.float32(2), three=np.float32(3))
    assert ops(lowered(model, rules=[power])) == ["Mul", "Pow", "Mul"]


def test_equal_nodes_cost_one_search():
    calls = []

    @decomposes("Softsign")
    def counted(x):
        calls.append(x)
        return x / (1 + op.Abs(x))

    chain = " ".join(f"v{i + 1} = Softsign(v{i})" for i in range(53))
    model = parse(f"(float[2] v0) => (float[2] v53) {{ {chain} }}")
    assert len(ops(lowered(model, deny=["Softsign"], rules=[counted], verify=False))) == 3 * 53
    assert len(calls) == 1


@decomposes("acme::Op")
def only_long(x):
    require(x.shape[0] > 1, "it needs more than one row")
    return x


@decomposes("acme::Op")
def no_attributes(x):
    return x


@decomposes("acme::Op")
def needs_two(x, y, **_):
    return x


@pytest.mark.parametrize(
    ("rule", "node", "reason"),
    [
        (only_long, "acme.Op(x)", "the size n is not known"),
        (no_attributes, "acme.Op<mode = 3>(x)", "it does not take mode=3"),
        (needs_two, "acme.Op<mode = 3>(x)", "it needs the input number 2"),
    ],
)
def test_a_rule_that_steps_aside_tells_the_user_why(rule, node, reason):
    with pytest.raises(LoweringError, match=rf"{reason} \(rule {rule.name}\)"):
        onnx_rewrite.lower(custom("(float[n] x) => (float[n] y)", f"y = {node}"), rules=[rule])


def misspelt_op(x):
    return op.Sigmod(x)


def misspelt_attribute(x):
    return op.LeakyRelu(x, alhpa=0.1)


def truth_of_a_tensor(x):
    return x if x > 0 else -x


def wrong_dtype(x):
    return op.Cast(x, to=np.int32)


def wrong_shape(x):
    return op.ReduceSum(x)


def mixed_dtypes(x):
    return x + op.Shape(x)


@pytest.mark.parametrize(
    ("function", "offset", "message"),
    [
        (misspelt_op, 1, "did you mean Sigmoid"),
        (misspelt_attribute, 1, "did you mean alpha"),
        (truth_of_a_tensor, 1, "use op.Where"),
        (mixed_dtypes, 1, "float32 and int64"),
        (wrong_dtype, 0, r"int32\[3\], but .* float32\[3\]"),
        (wrong_shape, 0, r"float32\[1\], but .* float32\[3\]"),
    ],
)
def test_a_mistake_points_to_the_rules_own_line(function, offset, message):
    line = inspect.getsourcelines(function)[1] + offset
    model = parse("(float[3] x) => (float[3] y) { y = Relu(x) }")
    with pytest.raises(RuleError, match=f"test_decomposes.py:{line}: .*{message}"):
        onnx_rewrite.lower(model, deny=["Relu"], rules=[decomposes("Relu")(function)])


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("RedueL2", lambda x: x, "did you mean ReduceL2"),
        ("ReduceL2", lambda x, *, keepdim: x, "did you mean keepdims"),
        ("ReduceL2", lambda x, *, axes: x, "axes is an input"),
        ("Elu", lambda x, alpha: x, "alpha is an attribute"),
    ],
)
def test_a_wrong_signature_fails_when_the_rule_is_defined(name, function, message):
    with pytest.raises(RuleError, match=message):
        decomposes(name)(function)


def test_a_constant_that_the_dtype_cannot_hold_is_not_emitted():
    @decomposes("acme::Op")
    def guarded(x):
        return op.Log(x + 1e-12)

    with pytest.raises(LoweringError, match="1e-12 vanishes in float16"):
        onnx_rewrite.lower(custom("(float16[2] x) => (float16[2] y)", "y = acme.Op(x)"), rules=[guarded])
