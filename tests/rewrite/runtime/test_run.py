"""The one way to run a model, and what it does about the known faults of ONNX Runtime."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import numpy_helper, parser

from onnx_rewrite import lower, verify
from onnx_rewrite.backends import BackendError, departures, onnxruntime, reference
from onnx_rewrite.ir.facts import Facts
from onnx_rewrite.runtime.inputs import Sampler
from onnx_rewrite.runtime.run import REFERENCE, KnownFault, Runners
from onnx_rewrite.storage import load
from tests.models import parse, run


def model(signature, body, **weights):
    proto = parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> g {signature} {{ {body} }}')
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return proto


def pool(padding):
    body = f"y = MaxPool<kernel_shape=[3], dilations=[2], {padding}>(x)"
    return model("(float[1,1,8] x) => (float[1,1,8] y)", body)


def product():
    weights = np.full((16, 16), 127, np.int8)
    return model("(uint8[16,16] a) => (int32[16,16] y)", "y = MatMulInteger(a, b)", b=weights)


def test_a_known_fault_goes_to_the_reference_evaluator():
    runners = Runners(load(pool('auto_pad="SAME_UPPER"')))
    (y,) = runners.run({"x": np.arange(8, dtype=np.float32).reshape(1, 1, 8)}, also_if=lambda error: False)
    assert y.ravel().tolist() == [2, 3, 4, 5, 6, 7, 6, 7]
    assert isinstance(runners.fallback_cause, KnownFault)


def test_verify_takes_the_standard_for_the_truth():
    verification = verify(pool('auto_pad="SAME_UPPER"'), pool("pads=[2, 2]"))
    assert verification.status == "verified"
    assert "leaves dilations out of SAME padding" in str(verification)


def test_integer_products_are_exact_on_any_processor():
    (y,) = Runners(load(product())).run({"a": np.full((16, 16), 255, np.uint8)})
    assert (y == 16 * 255 * 127).all()


@pytest.mark.parametrize("saturates", [True, False])
def test_saturation_is_a_fault_only_of_large_products_on_some_processors(monkeypatch, saturates):
    monkeypatch.setattr(departures, "_adds_in_16_bits", lambda: saturates)
    large, small = (np.full((16, 16), value, np.uint8) for value in (255, 100))
    assert bool(departures.known(product(), {"a": large})) == saturates
    assert not departures.known(product(), {"a": small})
    gather = model("(uint8[16,16] a) => (y, z)", "y = Identity(a) z = Identity(b)", b=np.full(4, 127, np.int8))
    assert not departures.known(gather, {"a": large})


def test_made_up_inputs_do_not_shrink_to_avoid_a_known_fault(monkeypatch):
    monkeypatch.setattr(departures, "_adds_in_16_bits", lambda: True)
    stored = load(product())
    for sample in Sampler(stored, stored).draw(Runners(stored)):
        assert sample.runner.backend is REFERENCE and sample.feeds["a"].max() > 200


def test_the_lowest_integer_as_a_bound_of_a_slice_is_no_fault():
    bounds = {"start": [-1], "end": [-(2**63)], "axis": [0], "step": [-1]}
    body = "r = Slice(x, start, end, axis, step) y = Div(r, x)"
    assert not departures.known(model("(int64[2] x) => (y)", body, **bounds), {"x": np.array([1, 2])})
    assert departures.known(model("(int64[1] x) => (y)", "y = Div(end, x)", **bounds), {"x": np.array([-1])})


def test_invalid_inputs_fail_with_the_error_of_onnx_runtime_and_print_nothing(capfd):
    runners = Runners(load(model("(float[1] x, int64 i) => (float y)", "y = Gather(x, i)")))
    with pytest.raises(BackendError, match="ONNX Runtime cannot run"):
        runners.run({"x": np.ones(1, np.float32), "i": np.array(5)})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", [onnxruntime, reference])
def test_threads_get_their_own_results_and_leave_the_warning_filters_alone(backend):
    proto = model("(float[n] x) => (float[n] y)", "y = Log(x)")
    backend.session(proto)({"x": np.ones(1, np.float32)})
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: backend.session(proto)({"x": np.zeros(n, np.float32)})[0], range(64)))
    assert [y.tolist() for y in results] == [[-np.inf] * n for n in range(64)]
    assert warnings.filters == filters


def test_inputs_that_stand_for_unsigned_ones_are_never_negative():
    stored = load(model("(int32[64] x) => (uint8[64] y)", "y = Cast<to=2>(x)"))
    samples = Sampler(stored, stored, facts={"x": Facts(low=0)}).draw(Runners(stored))
    assert min(sample.feeds["x"].min() for sample in samples) == 0


def test_a_cast_to_an_unsigned_dtype_does_not_hide_negative_inputs():
    signature, cast = "(int32[64] x) => (int32[64] y, uint8[64] z)", "z = Cast<to=2>(x)"
    assert (
        verify(model(signature, f"y = Abs(x) {cast}"), model(signature, f"y = Identity(x) {cast}")).status == "differs"
    )


@pytest.mark.parametrize("mask", ["m = Where(seen, zero, low)", "m = Where(fixed, zero, low)"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_row_masked_with_the_lowest_float_is_no_reason_to_refuse_a_lowered_attention(mask, dtype):
    seen, q = np.array([[False, False], [True, False]]), np.array([[[[1, 2], [3, 4]]]], dtype) / 4
    kind, low = "float" if dtype is np.float32 else "float16", np.finfo(dtype).min
    text = f"({kind}[1,1,2,2] q, bool[2,2] seen) => ({kind}[1,1,2,2] y) {{ {mask} y = Attention(q, q, q, m) }}"
    original = parse(text, 23, 10, zero=dtype(0), low=low, fixed=seen)
    result = lower(original, deny="Attention", inputs={"q": q, "seen": seen})
    assert result.report.verification.status == "verified" and "known faults" in str(result.report)
    np.testing.assert_allclose(run(result.model, q=q, seen=seen)[0][0, 0, 0], [0.5, 0.75], atol=0.04)


@pytest.mark.parametrize(("causal", "row", "is_known"), [(0, [1, 1], True), (0, [1, 0], False), (1, [1, 0], True)])
def test_the_lowest_float_is_a_fault_only_where_it_may_hide_a_whole_row(causal, row, is_known):
    attention = parse(f"(q, m) => (y) {{ y = Attention<is_causal = {causal}>(q, q, q, m) }}", 23, 10)
    assert bool(departures.known(attention, {"m": np.float32([row]) * np.finfo(np.float32).min})) == is_known
