"""What mmcv, mmdeploy, TensorRT's plugins and qonnx leave, as whole models and against known values."""

import numpy as np
import onnx
import pytest

import onnx_rewrite
from onnx_rewrite.backends import onnxruntime


def parsed(text):
    domains = '"" : 13, "mmdeploy" : 1, "mmcv" : 1, "TRT" : 1, "onnx.brevitas" : 1'
    return onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{domains}]> {text}")


def outputs(text, **feeds):
    result = onnx_rewrite.lower(parsed(text), target="onnxruntime")
    assert not [node.op_type for node in result.model.graph.node if node.domain]
    assert result.report.verification.status == "verified"
    return [y.tolist() for y in onnxruntime.session(result.model)({n: np.float32(x) for n, x in feeds.items()})]


#: The first two have an intersection over union of exactly 0.5.
BOXES = [[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]]


def test_efficient_nms_counts_a_tie_with_either_threshold():
    count, boxes, scores, classes = outputs(
        """g (float[n, 3, 4] b, float[n, 3, 2] x)
            => (int32[n, 1] count, float[n, 3, 4] boxes, float[n, 3] scores, int32[n, 3] classes) {
            s = Relu(x)
            count, boxes, scores, classes = TRT.EfficientNMS_TRT<
                background_class = [-1], box_coding = 0, iou_threshold = 0.5, max_output_boxes = 3,
                plugin_version = "1", score_activation = 0, score_threshold = 0.25>(b, s)
        }""",
        b=BOXES, x=[[[0, 0.75], [0, 0.5], [0.25, 0]]],
    )  # fmt: skip
    assert (count, scores, classes) == ([[2]], [[0.75, 0.25, 0]], [[1, 0, 0]])
    assert boxes == [[[0, 0, 2, 2], [5, 5, 6, 6], [0, 0, 0, 0]]]


def test_batched_nms_counts_a_tie_with_neither():
    found, classes = outputs(
        """g (float[1, 3, 1, 4] b, float[1, 3, 2] s) => (float[1, 3, 5] found, int32[1, 3] classes) {
            found, classes = mmdeploy.TRTBatchedNMS<
                num_classes = 2, background_label_id = -1, iou_threshold = 0.5, score_threshold = 0.25, topk = 5000,
                keep_topk = 3, is_normalized = 0, clip_boxes = 0, return_index = 0>(b, s)
        }""",
        b=np.expand_dims(BOXES, 2), s=[[[0, 0.75], [0, 0.5], [0.25, 0]]],
    )  # fmt: skip
    assert (found, classes) == ([[[0, 0, 2, 2, 0.75], [0, 0, 2, 1, 0.5], [0, 0, 0, 0, 0]]], [[1, 1, -1]])


def test_a_nearest_point_is_reflected_before_it_is_rounded():
    text = """g (float[1, 1, 1, 4] x, float[1, 1, 2, 2] grid) => (float[1, 1, 1, 2] y) {
        y = mmdeploy.grid_sampler<interpolation_mode = 1, padding_mode = 2, align_corners = 0>(x, grid)
    }"""
    assert outputs(text, x=[[[[10, 11, 12, 13]]]], grid=[[[[-1.5, 0], [1.5, 0]]]]) == [[[[[10, 12]]]]]


def test_a_box_of_no_image_does_not_stop_verification():
    text = """g (float[2, 1, 4, 4] x, float[n, 5] rois) => (float[n, 1, 1, 1] y) {
        y = mmcv.MMCVRoiAlign<
            output_height = 1, output_width = 1, spatial_scale = 1.0, sampling_ratio = 2, mode = "max", aligned = 1
        >(x, rois)
    }"""
    assert outputs(text, x=np.arange(32).reshape(2, 1, 4, 4), rois=[[1, 0, 0, 4, 4]]) == [[[[[28.5]]]]]


def test_cummax_names_the_last_of_equal_values():
    text = "g (float[5] x) => (float[5] y, int64[5] at) { t = Relu(x)  y, at = mmcv.cummax<dim = 0>(t) }"
    assert outputs(text, x=[1, 3, 2, 3, 0]) == [[1, 3, 3, 3, 3], [0, 1, 1, 3, 3]]


QUANT = """g (float[1, 4] x) => (float[1, 4] y) <float scale = {0.5}, float zero = {0}, float bits = {3}> {
    y = onnx.brevitas.Quant<signed = 1, narrow = 1, rounding_mode = "ROUND">(x, scale, zero, bits)
}"""


def test_quant_clips_and_rounds_to_even():
    assert outputs(QUANT, x=[[-9, 0.25, 0.75, 9]]) == [[[-1.5, 0, 1, 1.5]]]


def test_quant_stays_a_quantiser_on_a_target_that_quantises():
    nodes = onnx_rewrite.lower(parsed(QUANT), target="tidl-11.0").model.graph.node
    assert [node.op_type for node in nodes] == ["Clip", "QuantizeLinear", "DequantizeLinear"]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("mmdeploy.NMSRotated(x, x)", "rotated boxes"),
        ("mmdeploy.grid_sampler<interpolation_mode = -1, padding_mode = 0, align_corners = 0>(x, x)", "from 0 to 2"),
        (
            "mmcv.MMCVModulatedDeformConv2d<stride = [1, 1], padding = [0, 0], dilation = [1, 1], groups = 2,"
            " deform_groups = 2>(x, x, x, x)",
            "kernels disagree",
        ),
    ],
)
def test_a_refusal_says_why(node, reason):
    with pytest.raises(onnx_rewrite.LoweringError, match=reason):
        onnx_rewrite.lower(parsed(f"g (float[2, 2, 2, 2] x) => (float[2, 2, 2, 2] y) {{ y = {node} }}"), target="core")
