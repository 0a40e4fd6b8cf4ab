import numpy as np
import pytest

from onnx_rewrite import LoweringError, Target, lower, split
from tests.models import parse, random


def refusal(*arguments, command=lower, **options):
    with pytest.raises(LoweringError) as caught:
        command(*arguments, verify=False, **options)
    return caught.value


def test_one_cause_takes_a_few_lines_and_the_details_have_the_rest():
    error = refusal(parse("(float[3] a, float[3] b) => (float[3] y) { [gate] y = Mul(a, b) }"), Target(allow=["Relu"]))
    title, place, why = str(error).split("\n\n")[1].splitlines()
    assert (title, place) == ("refused: Mul (1 node)", "  at gate") and why.startswith("  why: ")
    assert "is not narrower" not in str(error) and "@decomposes" not in str(error)
    assert all(reason in error.details for reason in error.blockers[0].reasons) and "@decomposes" in error.details


def test_refusals_that_differ_only_in_a_value_are_one_entry():
    body = " ".join(f"y{n} = LeakyRelu<alpha = 0.{n + 1}>(x)" for n in range(5))
    model = parse(f"(float[3] x) => ({', '.join(f'float[3] y{n}' for n in range(5))}) {{ {body} }}")
    target = Target(allow=["LeakyRelu"], require=[{"ops": "LeakyRelu", "values": {"alpha": 0.01}}])
    message = str(refusal(model, target))
    assert message.count("refused:") == 1 and "(5 nodes)" in message and "at y0, y1, y2 and 2 more" in message


def test_a_refused_input_is_reported_at_the_users_nodes_with_all_the_flags_that_it_takes():
    model = parse(
        """(int64[n] ids) => (float[n] y) <int64 two = {2}>
        { [double] d = Mul(ids, two) [sum] s = Add(d, ids) [last] y = Cast<to = 1>(s) }"""
    )
    target = Target(dtypes=["float32", "int32"], static_shapes=True)
    error = refusal(model, target)
    assert {blocker.node for blocker in error.blockers} <= {"double", "sum", "last"}
    assert "a route with --convert-io --input-shape ids:n --input-range ids:-536870912,536870912" in str(error)
    options = {"convert_io": True, "input_shapes": {"ids": [4]}, "input_ranges": {"ids": (-(2**29), 2**29)}}
    assert lower(model, target, verify=False, **options).report.rewritten
    static = refusal(model, target, input_shapes={"ids": [4]}, input_ranges={"ids": (0, 9)})
    assert {blocker.node for blocker in static.blockers} <= {"double", "sum", "last"}
    assert static.hints[-1] == "Tried: every node has a route with --convert-io"


def test_split_is_suggested_only_where_it_works():
    target, weights = Target(allow=["MatMul", "Relu"]), {"w": random(8, 8)}
    tail = parse("(float[1, 8] x) => (int64[2, n] y) { h = MatMul(x, w) r = Relu(h) y = NonZero(r) }", **weights)
    assert "the device keeps 1 of 1 layer by `onnx-rewrite split`" in str(refusal(tail, target))
    assert split(tail, target=target, verify=False).report.ops["device"][0] == "MatMul"
    # The refused node stands before the layer, but the layer is refused too.
    start = parse("(int64[4] ids) => (float[4, 8] y) { e = Gather(w, ids) y = MatMul(e, w) }", **weights)
    assert "split" not in str(refusal(start, Target(allow=["MatMul"], max_dim=4)))


def test_split_refuses_in_the_same_way():
    model = parse("(float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=np.eye(8, dtype="f4"))
    message = str(refusal(model, command=split, target=Target(static_shapes=True)))
    assert message.startswith("nothing is left for the device") and "route with --input-shape x:n,8" in message


def test_a_cast_that_convert_io_made_is_reported_as_its_input():
    model = parse("(int64[4] ids) => (float[4] y) { [square] s = Mul(ids, ids) [last] y = Cast<to = 1>(s) }")
    error = refusal(model, Target(dtypes=["float32", "int32"]), convert_io=True)
    assert {blocker.node for blocker in error.blockers} == {"ids", "square", "last"}


def test_tokens_are_not_asked_to_stay_within_one():
    target = Target(refuse=[{"ops": "Neg", "dtypes": ["int64", "int32"]}], deny=["Sub", "Mul"], compute_dtype="int8")
    body = "e = Gather(w, ids) y = MatMul(e, w) n = Neg({}) f = Cast<to = 1>(n)"
    ends = "(int64[4] ids, int64[4] mask) => (float[4, 8] y, float[4] f)"
    mask, ids = (refusal(parse(f"{ends} {{ {body.format(x)} }}", w=random(8, 8)), target) for x in ("mask", "ids"))
    assert mask.hints[0] == "Tried: every node has a route with --input-range mask:-1,1"
    assert "--input-range" not in str(ids) and "`onnx-rewrite split`" in str(ids)
