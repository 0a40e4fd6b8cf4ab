"""The search ends, within one budget, and a node's route is its own."""

from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest

import onnx_rewrite
from onnx_rewrite import LoweringError, Target, decomposes, op, rewrites
from onnx_rewrite.ir import sizes
from onnx_rewrite.ir.types import FLOAT32, Type
from onnx_rewrite.passes.options import request_for
from onnx_rewrite.planning import plan as planning
from onnx_rewrite.planning.rewriting import NotConverged, Rewriting
from onnx_rewrite.planning.search import MOST_STEPS
from onnx_rewrite.storage import load
from onnx_rewrite.terms.memo import canonical_signature
from onnx_rewrite.terms.term import Term
from tests.models import assert_same, lowered, ops, parse, random

pytestmark = pytest.mark.filterwarnings("error::onnx_rewrite.planning.rewriting.NotConverged")


def planned(model, target, **options):
    return planning.plan(load(model), request_for(model, target, **options))


def steps(plan):
    return plan.context.planner.budget.spent


def test_a_search_that_stops_at_its_limit_says_so(monkeypatch):
    monkeypatch.setattr("onnx_rewrite.planning.search.MOST_REPLAYS", -1)
    with pytest.raises(LoweringError, match="stopped at its limit"):
        onnx_rewrite.lower(parse("(float[2] x) => (float[2] y) { y = Softsign(x) }"), deny="Softsign")


def test_a_hopeless_pad_is_refused_with_the_flag_that_helps():
    model = parse(
        """(float[n, 4, 4, 2] x) => (float[m, 4, 4, 2] y) <int64[8] pads = {1, 0, 0, 0, 1, 0, 0, 0}, float one = {1}>
        { f = Floor(x) p = Pad<mode = "edge">(f, pads) a = Abs(p) s = Add(a, one) y = Div(p, s) }""",
        opset=11,
    )
    target = Target(dtypes=["float32", "int32", "int64", "float16", "uint8"])
    with pytest.raises(LoweringError, match="--input-shape"):
        onnx_rewrite.lower(model, target, deny="Abs,Pad,Slice", opset=10, passes="simplify")


def test_cancelling_reshapes_of_unknown_sizes_ends():
    model = parse(
        """(float[n, 1, m, 2] x) => (float[n, 2, m, m] y)
        { c = Concat<axis = -3>(x, x) t = Transpose<perm = [0, 1, 3, 2]>(c) y = MatMul(c, t) }""",
        opset=17,
    )
    plan = planned(model, Target(max_rank=4, extends="core"), deny="Div,Gather,MatMul", opset=7)
    assert not plan.context.planner.budget.is_spent
    assert {blocker.refused for blocker in plan.blockers} == {"MatMul"}


def test_a_route_whose_operands_turn_out_constant_is_final():
    model = parse(
        """(float[m] x) => (float[m] y, float[1] top, int64[1] at) <float[1] c = {-1.75}, int64[1] k = {1}>
        { a = Abs(c) y = Div(x, a) top, at = TopK<axis = 0>(a, k) }""",
        opset=12,
    )
    result = lowered(model, "opencv-4")
    assert lowered(result, "opencv-4") == result
    assert_same(model, result, x=random(3))


def test_a_target_without_shape_refuses_dynamic_padding_in_few_steps():
    model = parse(
        """(float[n, 2, h, w] x) => (float[n, 2, a, b] y)
        { y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(x) }"""
    )
    plan = planned(model, "opencv-4")
    assert plan.blockers and steps(plan) < MOST_STEPS / 4


def test_a_spent_budget_is_named(monkeypatch):
    monkeypatch.setattr(planning, "BASE_STEPS", 1)
    monkeypatch.setattr(planning, "STEPS_PER_NODE", 0)
    model = parse("(float[3] x) => (float[3] y) { a = Softsign(x) y = Softplus(a) }")
    with pytest.raises(LoweringError, match="spent its budget of 1 steps") as caught:
        onnx_rewrite.lower(model, deny="Softsign,Softplus")
    assert [blocker.op for blocker in caught.value.blockers] == ["Softplus"]


def test_equal_nodes_on_other_unknown_sizes_are_searched_once():
    def model(count):
        inputs, outputs = (", ".join(f"float[?, 3] {name}{i}" for i in range(count)) for name in "xy")
        nodes = " ".join(f"s{i} = Softmax(x{i}) y{i} = Exp(s{i})" for i in range(count))
        return parse(f"({inputs}) => ({outputs}) {{ {nodes} }}")

    for target in (Target(deny=["Softmax"]), Target(allow=["Exp"])):
        assert steps(planned(model(5), target)) == steps(planned(model(1), target)) > 0


def test_canonical_keys_keep_which_unknowns_are_equal():
    def key(*shape):
        return canonical_signature([Term(Type(FLOAT32, shape))])

    a, b = sizes.unknown(), sizes.unknown()
    assert key(a, (b + 1) // 2) == key(b, (a + 1) // 2) != key(a, (a + 1) // 2)
    assert key(a) != key(sizes.unknown(least=None))


def test_a_long_loop_is_not_starved():
    model = parse(
        """(float[400, 2] x, float[2] s) => (float[2] y) <int64 trips = {400}> {
        y = Loop(trips, "", s) <body = step (int64 i, bool go, float[2] a) => (bool again, float[2] b)
            { again = Identity(go) row = Gather(x, i) b = Add(a, row) }> }"""
    )
    result = lowered(model, deny="Loop,Gather", verify=False)
    assert_same(model, result, x=random(400, 2), s=random(2))


def test_a_nodes_route_does_not_depend_on_the_others():
    nodes = ["a = Floor(x)", "b = Sign(x)", "c = Round(x)"]

    def routes(lines):
        outputs = ", ".join(f"float[n, 3] {line[0]}" for line in lines)
        model = parse(f"(float[n, 3] x) => ({outputs}) {{ {' '.join(lines)} }}")
        report = onnx_rewrite.lower(model, deny="Floor,Sign,Round,Ceil,Where,Abs", verify=False).report
        return {group.nodes: group.rules for group in report.rewritten}

    alone = {key: rules for line in nodes for key, rules in routes([line]).items()}
    assert len(alone) == 3
    assert all(routes(order) == alone for order in permutations(nodes))


def test_built_in_rules_that_never_stop_are_reported():
    @rewrites(lambda x: op.Relu(x))
    def restless(x):
        return op.Relu(x * 1)

    restless.is_built_in = True
    model = parse("(float[3] x) => (float[3] y) { y = Relu(x) }")
    request = request_for(model)
    passes = [lambda context: Rewriting(context, [restless]).run_if_possible()]
    with pytest.raises(NotConverged, match="restless"):
        planning.plan(load(model), planning.replace(request, passes=passes))


def test_no_route_takes_a_huge_literal():
    @decomposes("Softsign")
    def wasteful(x):
        return x + op.ReduceSum(np.broadcast_to(np.float32(0), (1 << 16, 1 << 16)), keepdims=0)

    with pytest.raises(LoweringError, match="a constant of 4,294,967,296 elements"):
        onnx_rewrite.lower(
            parse("(float[3] x) => (float[3] y) { y = Softsign(x) }"),
            Target(allow=["Add", "ReduceSum"]),
            rules=[wasteful],
        )


def test_threads_get_what_each_would_alone():
    model = parse(
        """(float[?, t, 4] x, float[4] w) => (float[?, t, 4] y)
        { a = LayerNormalization(x, w) b = Softmax<axis = 1>(a) y = Mish(b) }"""
    )
    core = onnx_rewrite.targets.load_target("core")
    jobs = [(core, None), (core, 11), ("tract", None), (core, 13)]

    def run(job):
        return onnx_rewrite.lower(model, job[0], opset=job[1]).model.SerializeToString()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, jobs * 2))
    assert together == list(map(run, jobs)) * 2


def test_a_bodys_constant_output_stays_within_ir_version_3():
    model = parse(
        """(float[2, 3] x, bool c) => (int64[2] y) {
        y = If(c) <then_branch = a () => (int64[2] p) { p = Shape(x) },
                   else_branch = b () => (int64[2] q) { t = Transpose(x) q = Shape(t) }> }""",
        opset=8,
        ir=3,
    )
    result = lowered(model, Target(deny=["Shape"], max_ir_version=3))
    assert result.ir_version == 3 and "Shape" not in ops(result)
    assert_same(model, result, x=random(2, 3), c=np.array(False))


def test_an_edit_knows_the_original_node_that_it_stems_from():
    model = parse(
        """(float[3] x, bool c) => (float[3] y) { a = Softsign(x)
        y = If(c) <then_branch = t () => (float[3] p) { p = Softsign(a) },
                   else_branch = e () => (float[3] q) { q = Relu(a) }> }"""
    )
    plan = planned(model, None, deny="Softsign")
    assert [(edit.before[-1].outputs[0], edit.origin) for edit in plan.edits] == [("a", "a"), ("p", "y")]
