"""The spellings are those of PyTorch's two exporters."""

import numpy as np
import pytest

import onnx_rewrite
from tests.models import assert_same, lowered, ops, parse, random

CONSTANTS = """<float zero = {0}, float two = {2}, int64 first = {0}, int64[1] start = {0}, int64[1] one = {1},
    int64[1] second = {2}, int64[1] last = {-1}, int64[1] width = {6}>"""
ELEMENTS = "m = Greater(y, zero) found = NonZero(m) at = Transpose<perm = [1, 0]>(found)"
ROWS = "c = Gather<axis = 1>(y, first) m = Greater(c, zero) found = NonZero(m) at = Transpose<perm = [1, 0]>(found)"
COUNT = "flat = Reshape(m, last) ones = Cast<to = 7>(flat) count = ReduceSum(ones)"
#: The TorchScript exporter's masked_scatter, of the values v under the mask `wide`.
SCATTER = """dims = Shape(x) whole = Expand(wide, dims) again = NonZero(whole) to = Transpose<perm = [1, 0]>(again)
    row = Reshape(v, last) size = Shape(to) n = Gather(size, first) end = Unsqueeze(n, start)
    updates = Slice(row, start, end, start) z = ScatterND(x, to, updates)"""
WRITES = {
    "x[m] = 2": f"{ELEMENTS} {COUNT} v = Expand(two, count) u = Reshape(v, last) z = ScatterND(x, at, u)",
    "x[m] = log(y[m])": f"{ELEMENTS} p = GatherND(y, at) v = Log(p) wide = Greater(y, zero) {SCATTER}",
    "x[rows] = softmax(x[rows] @ w)": f"""{ROWS} p = GatherND(x, at) q = MatMul(p, w) v = Softmax(q)
        wide = Unsqueeze(m, one) {SCATTER}""",
    "x[rows] = x[rows] + y[rows]": f"""{ROWS} {COUNT} i = Squeeze(at, one) s = Shape(i) j = Expand(i, s)
        k = Unsqueeze(j, last) p = GatherND(x, k) q = Gather(y, i) r = Add(p, q) dims = Concat<axis = 0>(count, width)
        u = Expand(r, dims) z = ScatterND(x, k, u)""",
    "x[where(m)] *= 2": f"""{ELEMENTS} i = Slice(at, start, one, one) j = Slice(at, one, second, one)
        k = Concat<axis = -1>(i, j) p = GatherND(x, k) u = Mul(p, two) z = ScatterND(x, k, u)""",
}
OTHERS = {
    "masked_scatter": f"wide = Greater(y, zero) v = Identity(y) {SCATTER}",
    "x[y > 2] = the first of x[y > 0]": f"{ELEMENTS} v = GatherND(x, at) wide = Greater(y, two) {SCATTER}",
    "x * count": f"{ELEMENTS} s = Shape<end = 1>(at) n = Cast<to = 1>(s) z = Mul(x, n)",
    "x[m] -= x[m].mean()": f"""{ELEMENTS} p = GatherND(x, at) mean = ReduceMean<keepdims = 0>(p) u = Sub(p, mean)
        z = ScatterND(x, at, u)""",
    "x + x[rows].sum(0)": f"{ROWS} p = GatherND(x, at) s = ReduceSum(p, start) z = Add(x, s)",
}


def model_of(body, rows=4):
    signature = f"(float[{rows}, 6] x, float[{rows}, 6] y) => (float[{rows}, 6] z)"
    return parse(f"{signature} {CONSTANTS} {{ {body} }}", w=random(6, 6))


def assert_same_for_any_mask(model, result, rows=4):
    y = 2 * random(rows, 6, seed=1)
    for mask in (y, abs(y), -abs(y)):
        assert_same(model, result, x=random(rows, 6), y=mask)


@pytest.mark.parametrize("name", WRITES)
def test_a_masked_write_is_a_where(name):
    result = lowered(model := model_of(WRITES[name]), onnx_rewrite.Target(deny=["NonZero"], static_shapes=True))
    assert ops(result)[-1] == "Where" and {"NonZero", "ScatterND", "GatherND", "CumSum"}.isdisjoint(ops(result))
    assert_same_for_any_mask(model, result)


@pytest.mark.parametrize(("name", "rows"), [*((name, 4) for name in OTHERS), *((n, "n") for n in WRITES | OTHERS)])
def test_other_uses_and_dynamic_sizes(name, rows):
    result = lowered(model := model_of((WRITES | OTHERS)[name], rows), deny=["NonZero"])
    assert "NonZero" not in ops(result)
    assert_same_for_any_mask(model, result)


@pytest.mark.parametrize("step", ["Softmax(p)", "CumSum(p, first)", "Slice(p, last, end, start, last)"])
def test_an_op_that_mixes_the_selected_elements_is_refused(step):
    body = f"end = Constant<value_ints = [-99]>() {ELEMENTS} p = GatherND(x, at) u = {step} z = ScatterND(x, at, u)"
    with pytest.raises(onnx_rewrite.LoweringError, match="NonZero"):
        onnx_rewrite.lower(model_of(body), deny=["NonZero"])


@pytest.mark.parametrize("step", ["Gather(table, p)", "Div(ten, p)"])
def test_what_the_mask_keeps_out_raises_no_error(step):
    model = parse(f"""(int64[4] x) => (int64 z)
        <int64 zero = {{0}}, int64 ten = {{10}}, int64[3] table = {{5, 6, 7}}> {{
        m = Greater(x, zero) found = NonZero(m) at = Transpose(found) p = GatherND(x, at) q = {step}
        z = ReduceSum<keepdims = 0>(q)
    }}""")
    feeds = {"x": np.array([2, -100, 0, 1])}
    assert_same(model, lowered(model, deny=["NonZero"], inputs=feeds), **feeds)


def test_an_overflow_that_the_mask_keeps_out_stays_out_without_where():
    model = model_of("""m = Less(x, two) found = NonZero(m) at = Transpose(found) p = GatherND(x, at) u = Exp(p)
        z = ScatterND(y, at, u)""")
    result = lowered(model, "core", deny=["NonZero", "Where"])
    assert_same(model, result, x=200 * random(4, 6), y=random(4, 6))


def test_a_model_is_left_alone_where_non_zero_is_accepted():
    assert lowered(model := model_of(WRITES["x[m] = 2"]), deny=["Relu"]) == model


@pytest.mark.parametrize("size", [3, "n"])
def test_the_positions_in_ones_are_a_range(size):
    model = parse(f"""(float[{size}] x) => (int64[1, {size}] z) {{
        length = Shape(x) ones = ConstantOfShape<value = float[1] {{1}}>(length) z = NonZero(ones)
    }}""")
    result = lowered(model, deny=["NonZero"])
    assert ("Range" in ops(result)) == (size == "n")
    assert_same(model, result, x=random(3))
