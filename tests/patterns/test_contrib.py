"""ONNX Runtime's ops, in the forms that its CPU kernels cannot judge in `rules check`."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

import onnx_rewrite
from onnx_rewrite.backends import onnxruntime
from onnx_rewrite.patterns import built_in_rules

SCHEMAS = {f"com.microsoft::{s.name}": s for s in get_all_operator_schema() if s.domain == "com.microsoft"}
CONTRIB = [
    pytest.param(rule, SCHEMAS[op], id=f"{rule.name}-{SCHEMAS[op].name}")
    for rule in built_in_rules()
    for op in getattr(rule, "ops", ())
    if op in SCHEMAS and not rule.refusal
]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def model_of(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def assert_lowers_to(model, twin, **feeds):
    lowered = onnx_rewrite.lower(model, target="core").model
    for got, expected in zip(*(onnxruntime.session(each)(feeds) for each in (lowered, twin)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("rule", "schema"), CONTRIB)
def test_every_attribute_may_be_written_out_with_its_default(rule, schema):
    parameters = rule.signature.parameters
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        assert schema.attributes.keys() <= parameters.keys()
    for name in schema.attributes.keys() & parameters.keys():
        default = helper.get_attribute_value(onnx.AttributeProto.FromString(schema.attributes[name]._default_value))
        if isinstance(default, bytes):
            assert parameters[name].default == default.decode()
        elif default is not None:
            assert parameters[name].default == pytest.approx(default, rel=1e-6, abs=0)


def attention(attributes, rest, before="", query="q", key="k", **constants):
    return model_of(
        f"""g (float[1, 3, 32] q, float[1, 3, 16] k, float[1, 1, 4, 16] past)
            => (float[1, 3, 32] y, float[1, 1, 4, 16] keys, float[1, 1, 4, 16] values) {{
            {before}
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, {attributes}>(
                {query}, {key}, k, past, past, last, total, {rest})
        }}""",
        last=np.int32([3]), total=np.int32(4), **constants,
    )  # fmt: skip


def test_attention_normalises_its_heads_before_it_rotates_them():
    constants = {"cos": normal(5, 8), "sin": normal(6, 8)[:5], "a": normal(16), "b": normal(17)[:16]}
    attributes = "do_rotary = 1, qk_norm_epsilon = 0.5, k_norm_epsilon = 2.0"
    model = attention(attributes, 'cos, sin, "", "", "", "", "", a, b', **constants)
    norms = """
        heads = Reshape(q, split)
        scaled = SimplifiedLayerNormalization<epsilon = 0.5>(heads, a)
        qn = Reshape(scaled, merged)
        kn = SimplifiedLayerNormalization<epsilon = 2.0>(k, b)"""
    twin = attention("do_rotary = 1", "cos, sin", norms, "qn", "kn", split=[1, 6, 16], merged=[1, 3, 32], **constants)
    assert_lowers_to(model, twin, q=normal(1, 3, 32), k=normal(1, 3, 16), past=normal(1, 1, 4, 16))


def test_the_unused_rows_of_a_sliding_cache_raise_no_false_alarm():
    model = attention("local_window_size = 2, sliding_window_cache = 1", '"", "", "", "", ""')
    assert "sliding cache uninitialised" in str(onnx_rewrite.lower(model, target="core").report.verification)


def test_a_quantised_cache_is_refused():
    with pytest.raises(onnx_rewrite.LoweringError, match="cache is quantised"):
        onnx_rewrite.lower(attention('k_quant_type = "PER_TENSOR"', '""'), target="core")


def n_bits(attributes="", rest="", **constants):
    return model_of(
        f"""g (float[2, 64] x) => (float[2, 3] y) {{
            y = com.microsoft.MatMulNBits<K = 64, N = 3, block_size = 32{attributes}>(x, w, scales{rest})
        }}""",
        w=np.random.default_rng(0).integers(0, 256, (3, 2, 16), np.uint8), scales=normal(3, 2), **constants,
    )  # fmt: skip


def test_packed_zero_points_count_beside_g_idx():
    zeros, groups = np.uint8([[5, 3], [0, 15], [9, 8]]), np.int32(normal(64) > 0)
    packed = n_bits(rest=", z, g", z=zeros[:, :1] + 16 * zeros[:, 1:], g=groups)
    assert_lowers_to(packed, n_bits(rest=", z, g", z=np.float32(zeros), g=groups), x=normal(2, 64))


def test_leave_to_round_the_activations_raises_no_false_alarm():
    report = onnx_rewrite.lower(n_bits(", accuracy_level = 4, weight_prepacked = 0"), target="core").report
    assert report.verification.status == "verified"


@pytest.mark.parametrize("fusion", [0, 2])
def test_every_layout_of_swiglu_gives_the_same(fusion):
    def experts(fusion, third="", **weights):
        return model_of(
            f"""g (float[5, 4] x, float[5, 3] logits) => (float[5, 4] y) {{
                y = com.microsoft.MoE<k = 2, activation_type = "swiglu", swiglu_fusion = {fusion}, swiglu_limit = 1.5>(
                    x, logits, w1, "", w2, ""{third})
            }}""",
            w2=normal(3, 4, 6), **weights,
        )  # fmt: skip

    both = normal(3, 12, 4)
    gate, up = both[:, ::2], both[:, 1::2]
    model = experts(2, w1=np.hstack([gate, up])) if fusion else experts(0, ", w3", w1=gate, w3=up)
    assert_lowers_to(model, experts(1, w1=both), x=normal(5, 4), logits=normal(5, 3))


def test_a_quantised_lstm_keeps_its_codes_over_many_steps():
    codes = np.random.default_rng(0).integers(-63, 64, (2, 1, 64, 256), np.int8)
    model = model_of(
        """g (float[60, 4, 64] x) => (float[60, 1, 4, 64] y) {
            y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 64>(x, w, r, b, "", "", "", "", s, z, s, z)
        }""",
        w=codes[0], r=codes[1], b=normal(1, 512) / 8, s=np.float32([0.004]), z=np.int8([0]),
    )  # fmt: skip
    target = onnx_rewrite.Target(deny=["com.microsoft::DynamicQuantizeLSTM"])
    assert onnx_rewrite.lower(model, target).report.verification.status == "verified"
