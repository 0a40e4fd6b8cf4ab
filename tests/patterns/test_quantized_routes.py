"""Quantised models stay quantised, and exact, on their way to older opsets and to primitives."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.models import assert_same, lowered, ops, parse, random, run


def codes(*shape, low=-8, high=8, dtype=ml_dtypes.int4):
    return np.random.default_rng(0).integers(low, high, shape).astype(dtype)


def stored_bytes(model):
    return sum(tensor.ByteSize() for tensor in model.graph.initializer)


@pytest.mark.parametrize("opset", [17, 13, 11])
@pytest.mark.parametrize(("layout", "scales"), [("axis=1", [512]), ("axis=0, block_size=32", [8, 512])])
def test_four_bit_weights_take_a_byte_each_in_an_older_opset(layout, scales, opset):
    text = f"(float[N,256] x) => (float[N,512] y) {{ w = DequantizeLinear<{layout}>(q, s) y = MatMul(x, w) }}"
    model = parse(text, 21, 10, q=codes(256, 512), s=abs(random(*scales)))
    result = lowered(model, opset=opset, verify=False)
    assert "DequantizeLinear" in ops(result)
    assert stored_bytes(result) < 1.3 * 256 * 512
    assert_same(model, result, x=random(2, 256) / 100)


def test_four_bit_activations_saturate_alike_in_an_older_opset():
    text = "(float[N,8] x) => (float[N,8] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    model = parse(text, 21, 10, s=np.float32(0.1), z=np.asarray(2, ml_dtypes.int4))
    result = lowered(model, opset=17, verify=False)
    assert ops(result) == ["QuantizeLinear", "Clip", "DequantizeLinear"]
    assert_same(model, result, x=random(4, 8))


def test_ties_round_to_even_in_primitives():
    model = parse("(float[6] x) => (int8[6] y) { y = QuantizeLinear(x, s, z) }", s=np.float32(2), z=np.int8(1))
    [y] = run(lowered(model, "core", verify=False), x=np.float32([-3, -1, 1, 3, 5, 1e9]))
    assert y.tolist() == [-1, 1, 1, 3, 3, 127]


def test_an_integer_product_beyond_the_digits_of_float32_is_exact():
    w = codes(4096, 3, low=200, high=256, dtype=np.uint8)
    x = codes(2, 4096, low=200, high=256, dtype=np.uint8)
    model = parse("(uint8[2,4096] x) => (int32[2,3] y) { y = MatMulInteger(x, w) }", w=w)
    [y] = run(lowered(model, "core", verify=False), x=x)
    np.testing.assert_array_equal(y, x.astype(np.int64) @ w)


@pytest.mark.parametrize("zero", [np.int8(-7), np.uint8(130)])
def test_a_pair_in_primitives_has_no_tensor_of_codes(zero):
    text = "(float[N] x) => (float[N] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    model = parse(text, s=np.float32(0.5), z=zero)
    result = lowered(model, "core")
    assert ops(result) == ["Div", "Add", "Max", "Min", "Sub", "Mul"]
    x = np.float32([*np.arange(-80, 80, 0.125), 1e7, -1e7, -6291456.5, 1e30, -1e30])
    np.testing.assert_array_equal(run(result, x=x), run(model, x=x))


def test_onnx_runtime_keeps_the_pairs_and_gets_unsigned_weights():
    """Without VNNI, its kernel for signed weights saturates."""
    body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, s, z) y = MatMul(d, v)"
    weights = {"s": np.float32(0.1), "z": np.int8(0), "w": codes(8, 8, low=-127, high=128, dtype=np.int8)}
    model = parse(f"(float[2,8] x) => (float[2,8] y) {{ {body} }}", **weights)
    result = lowered(model, "onnxruntime")
    assert sorted(ops(result)) == sorted(ops(model))
    assert [tensor.data_type for tensor in result.graph.initializer if tensor.dims] == [TensorProto.UINT8]
