import numpy as np
import pytest

from onnx_rewrite.runtime.simulation import Simulation, Simulator
from onnx_rewrite.storage import load
from tests.models import parse
from tests.rewrite.verification.small_models import compare, model, site

f32, HALF = np.float32, np.dtype(np.float16)
NORM = "(float[1, 6] x) => (float[1, 1] y)"
SQUARES = "s = Mul(x, x) t = ReduceSum(s) y = Sqrt(t)"


@pytest.mark.parametrize("with_site", [False, True])
@pytest.mark.parametrize(("value", "wrong"), [(300, "inf"), (1e-4, "0.0")])
def test_a_route_that_overflows_or_loses_everything_differs(value, wrong, with_site):
    pair, inputs = (model("y = ReduceL2(x)", NORM), model(SQUARES, NORM)), {"x": np.full((1, 6), value, f32)}
    sites = [site(*pair)] if with_site else []
    assert compare(*pair, inputs=inputs, sites=sites).status == "verified"
    first = compare(*pair, inputs=inputs, sites=sites, compute_dtype=HALF).differences[0]
    assert f"is {wrong}, not" in first.what and "float16 arithmetic" in first.what
    assert ("node here" in first.where) == with_site


def test_a_right_route_is_verified_there():
    elu, route = model("y = Elu(x)"), model("m = Min(x, z) e = Exp(m) d = Sub(e, c) y = Max(x, d)", z=f32(0), c=f32(1))
    found = compare(elu, route, sites=[site(elu, route)], compute_dtype=HALF)
    assert (found.status, found.ran_on) == ("verified", ("ONNX Runtime", "a simulation of float16"))


def test_weights_are_rounded_too():
    same = (
        model("a = Mul(x, c) y = Mul(a, d)", c=f32(1e-1), d=f32(10)),
        model("a = Mul(x, c) y = Div(a, c)", c=f32(1e-9)),
    )
    assert compare(*same).status == "verified"
    assert compare(*same, compute_dtype=HALF).status == "differs"


def test_the_original_s_overflow_is_an_error_only_on_the_user_s_inputs():
    net = model(SQUARES, NORM)
    assert compare(net, net, compute_dtype=HALF).status == "verified"
    [fault] = compare(net, net, inputs={"x": np.full((1, 6), 300, f32)}, compute_dtype=HALF).differences
    assert fault.where == "Mul node s" and "overflows float16" in fault.what
    always = compare(net, net, input_ranges={"x": (300, 400)}, compute_dtype=HALF)
    assert always.status == "partly checked" and "overflows at s" in str(always)


@pytest.mark.parametrize(
    "body", ["a = Mul(m, low) s = Add(x, a) y = Softmax(s)", "e = Exp(x) a = Add(e, m) y = Tanh(a)"]
)
def test_a_mask_or_a_harmless_overflow_is_no_error(body):
    net = model(body, low=f32(-3e38), m=f32([0, 0, 0, 0, 1, 1]))
    assert compare(net, net, inputs={"x": [[1, 2, 30, 29, -30, 1]]}, compute_dtype=HALF).status == "verified"


@pytest.mark.parametrize(
    ("scale", "dtype", "status"), [(1.0003, HALF, "verified"), (1.0003, None, "differs"), (1.01, HALF, "differs")]
)
def test_a_slight_mismatch_with_a_vendor_s_op_is_left_to_the_simulation(scale, dtype, status):
    vendor = model("y = com.microsoft.Gelu(x)")
    vendor.opset_import.add(domain="com.microsoft", version=1)
    route = model("g = Gelu(x) y = Mul(g, c)", opset=20, c=f32(scale))
    assert compare(vendor, route, compute_dtype=dtype).status == status


LOSSY = "a = Add(v, big) w = Sub(a, big)"


@pytest.mark.parametrize(
    "body",
    [
        f"""c = Constant<value = bool {{1}}>() y = If(c) <
            then_branch = yes () => (float[1, 6] w) {{ v = Identity(x) {LOSSY} }},
            else_branch = no () => (float[1, 6] u) {{ u = Identity(x) }}>""",
        f"""n = Constant<value = int64 {{1}}>() y = Loop(n, , x) <
            body = step (int64 i, bool c, float[1, 6] v) => (bool d, float[1, 6] w) {{ d = Identity(c) {LOSSY} }}>""",
        f"""y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = step (float[1] v) => (float[1] w) {{ {LOSSY} }}>""",
    ],
    ids=["If", "Loop", "Scan"],
)
def test_a_body_is_rounded_as_its_inlined_nodes_are(body):
    ends = "(float[1, 6] x) => (float[1, 6] y)"
    nested, flat = (model(text, ends, big=f32(1024)) for text in (body, f"v = Identity(x) {LOSSY} y = Identity(w)"))
    feeds = {"x": f32([[0.2, 0.4, 1.2, 2.6, 3.4, 5]])}
    for each in (nested, flat):
        [y] = Simulation(load(each), Simulator()).rounded(feeds, HALF)
        assert y.tolist() == [[0, 0, 1, 3, 3, 5]]


def test_an_overflow_is_not_blamed_on_a_mask_before_it():
    body = "s = Add(x, mask) p = Softmax(s) h = Mul(p, k) y = Mul(h, k)"
    model = parse(f"(float[2] x) => (float[2] y) {{ {body} }}", mask=np.float32([0, -3e38]), k=np.float32(1000))
    with np.errstate(over="ignore"):
        assert Simulation(load(model), Simulator()).overflow({"x": np.float32([1, -99])}, HALF).label == "y"
