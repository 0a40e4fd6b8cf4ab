import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_rewrite


def lstm(steps="time", opset=17, **attributes):
    rng = np.random.default_rng(0)
    weights = {"w": (2, 12, 4), "r": (2, 12, 3), "b": (2, 24)}
    dims = [2, steps, 4] if attributes.get("layout") else [steps, 2, 4]
    graph = helper.make_graph(
        [helper.make_node("LSTM", ["x", *weights], ["y"], hidden_size=3, direction="bidirectional", **attributes)],
        "lstm",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, dims)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * 4)],
        [numpy_helper.from_array(rng.normal(size=shape).astype(np.float32), name) for name, shape in weights.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])


def ops(graph):
    return [node.op_type for node in graph.node]


def test_both_directions_share_one_loop_with_one_product_in_it():
    [loop] = (node for node in onnx_rewrite.lower(lstm(), target="core").model.graph.node if node.op_type == "Loop")
    assert ops(loop.attribute[0].g).count("MatMul") == 1


def test_directions_with_their_own_activations_get_a_loop_each():
    model = lstm(layout=1, activations=["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Relu", "Tanh"])
    assert ops(onnx_rewrite.lower(model, target="core").model.graph).count("Loop") == 2


def test_an_opset_without_layout_keeps_the_op():
    assert ops(onnx_rewrite.lower(lstm(layout=1), opset=13).model.graph) == ["Transpose", "LSTM", "Transpose"]


@pytest.mark.parametrize("opset", [7, 9, 13])
def test_a_known_length_needs_neither_a_loop_nor_another_opset(opset):
    result = onnx_rewrite.lower(lstm(3, opset), deny=["LSTM", "Loop"]).model
    assert result.opset_import[0].version == opset
    assert not {"LSTM", "Loop"} & set(ops(result.graph))
