"""Several roots, alternatives, any number of inputs, named nodes, and results that are lowered further."""

import numpy as np
import onnx
import pytest

import onnx_rewrite
from onnx_rewrite import RuleError, check_rule, one_of, op, require, rewrites
from tests.models import assert_same, ops, parse, random

WEIGHTS = {name: random(4, 4, seed=seed) for seed, name in enumerate(["a", "b", "c", "d"])}


def applied(rule, model, **options):
    result = onnx_rewrite.lower(model, rules=[rule], **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(model, result.model, **{value.name: random(4, 4) for value in model.graph.input})
    return [name for name in ops(result.model) if name != "Constant"]


def net(body, outputs="y", inputs="x", **options):
    sides = (", ".join(f"float[?,?] {name}" for name in outputs), ", ".join(f"float[4,4] {name}" for name in inputs))
    return parse(f"({sides[1]}) => ({sides[0]}) {{ {body} }}", **options, **WEIGHTS)


@rewrites(lambda x, *weights: [x @ w for w in weights])
def one_product(x, *weights):
    require(len(weights) > 1 and all(w.rank == 2 for w in weights), "it needs two matrices")
    return op.Split(x @ op.Concat(*weights, axis=1), [w.shape[1] for w in weights], axis=-1, outputs=len(weights))


def test_all_siblings_are_merged_at_once():
    body = "p = MatMul(x, a)  q = MatMul(x, b)  r = MatMul(x, c)  s = MatMul(x, d)"
    assert applied(one_product, net(body, "pqrs")) == ["MatMul", "Split"]


def test_readers_of_an_earlier_root_move_behind_the_result():
    body = "p = MatMul(x, a)  r = Relu(p)  w = Neg(z)  q = MatMul(x, w)  y = Add(r, q)"
    assert applied(one_product, net(body, inputs="xz")) == ["Neg", "Concat", "MatMul", "Split", "Relu", "Add"]


def test_roots_that_depend_on_each_other_stay_apart():
    model = net("p = MatMul(x, a)  r = Relu(p)  y = MatMul(x, r)")
    assert applied(one_product, model) == ["MatMul", "Relu", "MatMul"]
    assert "computed from another" in onnx_rewrite.why(one_product, model)


def test_two_merges_make_no_cycle_between_them():
    body = "p = MatMul(x, a)  q = MatMul(z, b)  r = MatMul(x, q)  s = MatMul(z, p)"
    assert applied(one_product, net(body, "rs", "xz")).count("MatMul") == 3


def test_roots_inside_and_outside_a_branch_stay_apart():
    branches = "then_branch = t () => (float[4,4] u) { u = MatMul(x, b) }"
    branches += ", else_branch = e () => (float[4,4] v) { v = Neg(p) }"
    body = f"p = MatMul(x, a)  k = Constant<value = bool {{1}}>()  y = If<{branches}>(k)  q = MatMul(x, c)"
    assert applied(one_product, net(body, "yq")).count("MatMul") == 2


@pytest.mark.parametrize("seed", range(12))
def test_merging_keeps_any_wiring_right(seed):
    draw, names, lines = np.random.default_rng(seed), ["x", "z"], []
    for index in range(14):
        left, right = draw.choice(names[:3]), draw.choice([*names, "a", "b"])
        lines.append(f"m{index} = MatMul({left}, {right})  t{index} = Tanh(m{index})")
        names.append(f"t{index}")
    assert "Split" in applied(one_product, net("  ".join([*lines, f"y = Sum({', '.join(names)})"]), inputs="xz"))


def residual_and_gate(x, skip):
    total = x + skip
    return total, total + op.Sigmoid(total)


def test_one_root_may_feed_another():
    @rewrites(residual_and_gate)
    def as_sums(x, skip):
        total = op.Max(x, skip) + op.Min(x, skip)
        return total, total + op.Sigmoid(total) * 1

    model = net("h = Add(x, z)  n = Neg(h)  s = Sigmoid(h)  y = Add(s, h)", "ny", "xz")
    assert "fires at 1 node" in onnx_rewrite.why(as_sums, model)


def test_the_outputs_of_one_node_can_be_the_roots():
    @rewrites(lambda x: op.Split(x, axis=1, num_outputs=2, outputs=2))
    def halves(x):
        return op.Slice(x, [0], [2], [1]), op.Slice(x, [2], [4], [1])

    assert applied(halves, net("p, q = Split<axis = 1, num_outputs = 2>(x)", "pq")) == ["Slice", "Slice"]


@rewrites(lambda x, w, bias=None: one_of(x @ w + bias, x @ w))
def dense(x, w, bias=None):
    require(x.rank == w.rank == 2 and x.dtype == np.float32, "it is for float matrices")
    require(bias is None or bias.shape in (w.shape[1:], (x.shape[0], w.shape[1])), "the bias must fit")
    return op.Gemm(x, w, bias)


def test_the_first_alternative_wins_though_the_second_ends_earlier():
    model = net("p = MatMul(x, a)  h = Add(p, b)  y = MatMul(h, c)")
    assert applied(dense, model) == ["Gemm", "Gemm"]


def test_an_alternative_that_is_a_plain_value_leaves_no_copy():
    @rewrites(lambda x: one_of(-(-x), op.Transpose(op.Transpose(x))))  # noqa: B002
    def undone(x):
        return x

    body = "p = Relu(x)  q = Neg(p)  r = Neg(q)  s = Transpose(r)  t = Transpose(s)  u = Neg(t)  y = Neg(u)  v = Abs(t)"
    assert applied(undone, net(body, "v")).count("Transpose") == 0
    assert set(applied(undone, net(body, "yv"))) <= {"Relu", "Abs", "Identity"}


def test_an_optional_step_is_taken_everywhere_or_nowhere():
    def gate(x):
        x = one_of(op.Relu(x), x)
        return op.Sin(x) * op.Cos(x)

    @rewrites(gate)
    def never(x):
        require(False, f"it matched on {x.name}")

    assert "it matched on x" in onnx_rewrite.why(never, net("r = Relu(x)  s = Sin(r)  k = Cos(r)  y = Mul(s, k)"))
    assert "it matched" not in onnx_rewrite.why(never, net("r = Relu(x)  s = Sin(r)  k = Cos(x)  y = Mul(s, k)"))


@rewrites(lambda *xs, axis: op.Concat(*map(op.Relu, xs), axis=axis))
def relu_last(*xs, axis):
    return op.Relu(op.Concat(*xs, axis=axis))


@pytest.mark.parametrize("count", [1, 2, 7, 1200])
def test_any_number_of_inputs(count):
    relus = "  ".join(f"r{index} = Relu(x)" for index in range(count))
    model = net(f"{relus}  y = Concat<axis = 0>({', '.join(f'r{index}' for index in range(count))})")
    assert applied(relu_last, model, verify=False) == ["Concat", "Relu"]


@pytest.mark.parametrize("rule", [dense, relu_last], ids=repr)
def test_the_new_forms_are_checked(rule):
    check_rule(rule)


def test_each_alternative_and_each_root_is_checked():
    @rewrites(lambda x, bias=None: op.Relu(one_of(x + bias, -x)))
    def wrong_without_bias(x, bias=None):
        return op.Max(x if bias is None else x + bias, 0)

    @rewrites(lambda x: (op.Sin(x), op.Cos(x)))
    def wrong_second(x):
        return -op.Sin(-x), -op.Cos(-x)

    for rule in (wrong_without_bias, wrong_second):
        with pytest.raises(AssertionError, match="counterexample"):
            check_rule(rule)


def test_a_rule_for_named_nodes():
    @rewrites(lambda x: op.Relu(x), at="head/*")
    def as_max(x):
        return op.Max(x, 0)

    assert applied(as_max, net('["body/0"] h = Relu(x)  ["head/0"] y = Relu(h)')) == ["Relu", "Max"]
    check_rule(as_max, prove=False)


def test_a_result_is_lowered_further_unless_that_undoes_the_rule():
    @rewrites(lambda x: x * op.Sigmoid(x))
    def spelt_out(x):
        return x / (1 + op.Exp(-x))

    @rewrites(lambda x: op.Sqrt(op.ReduceSum(x * x)))
    def norm(x):
        return op.ReduceL2(x)

    assert "Neg" not in (found := applied(spelt_out, net("s = Sigmoid(x)  y = Mul(x, s)"), deny="Neg"))
    assert "Exp" in found
    model = net("p = Mul(x, x)  s = ReduceSum(p)  y = Sqrt(s)")
    assert onnx_rewrite.lower(model, rules=[norm], deny="ReduceL2").model == model


@pytest.mark.parametrize(
    ("pattern", "fault"),
    [
        (lambda x, y: (-x, -y), "must have inputs in common"),
        (lambda x: one_of(-x, x), "must return the result of an op"),
        (lambda x: op.Softmax(x, axis=one_of(1, -1)), "takes a value or a variable"),
        (lambda x: -one_of(x), "two alternatives or more"),
    ],
)
def test_a_malformed_pattern_is_refused(pattern, fault):
    with pytest.raises(RuleError, match=fault):
        rewrites(pattern)(lambda x: x)


def test_a_rule_must_return_as_many_values_as_it_has_roots():
    rule = rewrites(lambda x: (op.Sin(x), op.Cos(x)))(lambda x: -x)
    with pytest.raises(RuleError, match="has 2 roots, but it returns 1 value"):
        onnx_rewrite.lower(net("p = Sin(x)  q = Cos(x)", "pq"), rules=[rule])


@rewrites(lambda q, k, v: op.Softmax(q @ op.Transpose(k, perm=[1, 0]) * 0.5, axis=-1) @ v)
def attention(q, k, v):
    return op.Softmax(op.Gemm(q, k, transB=1, alpha=0.5), axis=-1) @ v


GUARDED_ATTENTION = """q = MatMul(x, a)  k = MatMul(x, b)  v = MatMul(x, c)  t = Transpose<perm = [1, 0]>(k)
    half = Constant<value_float = 0.5>()  p = MatMul(q, t)  s = Mul(p, half)  [weights] w = Softmax<axis = -1>(s)
    n = IsNaN(w)  g = Where(n, half, w)  [mix] m = MatMul(g, v)  [last] y = MatMul(m, d)"""


def test_the_nearest_miss_is_where_most_of_the_pattern_stands():
    first, nearest, *others = onnx_rewrite.why(attention, net(GUARDED_ATTENTION)).splitlines()
    assert first == "attention does not fire" and len(others) == 2
    assert nearest == "nearest miss, at MatMul node mix: g (from Where) stands where the pattern has Softmax"


def test_why_at_a_node():
    assert "node last: m (from MatMul)" in onnx_rewrite.why(attention, net(GUARDED_ATTENTION), at="last")
    assert "nearest miss, at MatMul node mix" in onnx_rewrite.why(attention, net(GUARDED_ATTENTION), at="weights")
    with pytest.raises(onnx_rewrite.UsageError, match=r"no node wieghts.*weights"):
        onnx_rewrite.why(attention, net(GUARDED_ATTENTION), at="wieghts")


@pytest.mark.parametrize(("parts", "sizes", "fires"), [("p, q", [1, 3], True), ("p, q, r", [1, 2, 1], False)])
def test_a_split_matches_only_one_with_as_many_parts(parts, sizes, fires):
    @rewrites(lambda x, sizes: op.Concat(*op.Split(x, sizes, outputs=2), axis=0))
    def rejoined(x, sizes):
        return x

    model = net(f"{parts} = Split(x, sizes)  y = Concat<axis = 0>(p, q)", sizes=np.array(sizes))
    assert ("Split" not in applied(rejoined, model)) == fires


def test_a_reader_of_a_bypassed_value_moves_behind_what_now_computes_it():
    @rewrites(lambda x: one_of(op.Identity(op.Identity(x)), op.Identity(x)))
    def bypass(x):
        return x

    @rewrites(lambda x: (op.Relu(x), -x))
    def both(x):
        return op.Max(x, 0), 0 - x

    function = '<domain: "acme", opset_import: ["": 18]> Copy (a) => (b, c) { b = Identity(a)  c = Cos(b) }'
    body = "p = Relu(x)  q, y = acme.Copy(p)  z = Neg(x)"
    model = parse(f"(float[4] x) => (float[4] p, float[4] y, float[4] z) {{ {body} }} {function}", domains=["acme"])
    result = onnx_rewrite.lower(model, rules=[bypass, both]).model
    assert ops(result) == ["Max", "Sub", "Cos"]
    assert_same(model, result, x=random(4))
