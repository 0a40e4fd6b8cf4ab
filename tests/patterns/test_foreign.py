import onnx
import pytest

import onnx_rewrite


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13, "other" : 1]> {text}')


def fused_batch_norm(attributes, mean=0.5):
    return parsed(f"""g (float[n, 2, 2, 2] x) => (float[n, 2, 2, 2] y)
        <float[2] g = {{1, 2}}, float[2] b = {{0, 1}}, float[2] m = {{0, {mean}}}, float[2] v = {{1, 4}}> {{
        y, mean, variance = other.FusedBatchNormV3<{attributes}>(x, g, b, m, v)
    }}""")


def lowered_ops(model):
    return [node.op_type for node in onnx_rewrite.lower(model, target="core").model.graph.node]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_fused_batch_norm_is_one_mul_and_one_add(layout):
    assert lowered_ops(fused_batch_norm(f'is_training = 0, T = 1, U = 1, data_format = "{layout}"')) == ["Mul", "Add"]


def test_a_large_mean_is_taken_off_first():
    assert lowered_ops(fused_batch_norm("is_training = 0", mean=1e5)) == ["Sub", "Mul", "Add"]


def test_fused_batch_norm_trains_unless_told_otherwise():
    with pytest.raises(onnx_rewrite.LoweringError, match="training mode"):
        lowered_ops(fused_batch_norm("epsilon = 0.001"))


@pytest.mark.parametrize(("attribute", "reason"), [('transpose_a = "maybe"', "no number"), ("gain = 2", "gain=2")])
def test_an_attribute_that_is_not_understood_is_named(attribute, reason):
    with pytest.raises(onnx_rewrite.LoweringError, match=reason):
        lowered_ops(parsed(f"g (float[1, 2, 2] x) => (float[1, 2, 2] y) {{ y = other.batch_dot<{attribute}>(x, x) }}"))


def in_microsoft(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]> {text}')


def test_fused_batch_norm_as_tf2onnx_leaves_it():
    model = fused_batch_norm('is_training = 0, data_format = "NHWC", epsilon = 0.0001, exponential_avg_factor = 1.0')
    model.graph.node[0].output.extend(["reserve1", "reserve2", "reserve3"])
    assert lowered_ops(model) == ["Mul", "Add"]


def test_a_quantised_operator_becomes_the_standard_op_between_dq_and_q():
    model = in_microsoft("""g (uint8[n, 8] a, uint8[n, 8] b) => (uint8[n, 8] y)
        <float s = {0.11}, float t = {0.07}, float u = {0.17}, uint8 z = {120}> {
        y = com.microsoft.QLinearAdd(a, s, z, b, t, z, u, z)
    }""")
    ops = [node.op_type for node in onnx_rewrite.lower(model, opset=13).model.graph.node]
    assert ops == ["DequantizeLinear", "DequantizeLinear", "Add", "QuantizeLinear"]


def test_a_generation_loop_is_kept_where_it_may_be_and_else_refused_with_the_reason():
    model = in_microsoft("g (int32[1, 4] ids) => (int32[1, 8] y) { y = com.microsoft.GreedySearch(ids) }")
    assert onnx_rewrite.lower(model, verify=False).model == model
    with pytest.raises(onnx_rewrite.LoweringError, match="decoding loop"):
        lowered_ops(model)


def test_the_guard_of_a_foreign_ops_rule_knows_that_inputs_are_finite():
    def running_maximum(first):
        model = parsed(
            f"g (float[5] x) => (float[5] y, int64[5] at) {{ t = {first}(x) y, at = mmcv.cummax<dim=0>(t) }}"
        )
        model.opset_import.add(domain="mmcv", version=1)
        return onnx_rewrite.lower(model, "core", verify=False)

    assert "cum_max holds given that float inputs are finite" in running_maximum("Relu").report.notes
    with pytest.raises(onnx_rewrite.LoweringError, match="t may be NaN"):
        running_maximum("Log")
