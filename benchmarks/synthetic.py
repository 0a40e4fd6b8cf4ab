"""Large made-up models, for the benchmarks of speed and memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

WIDTH = 8
BLOCK_NODES = 10


def _value(name: str, width: int = WIDTH) -> onnx.ValueInfoProto:
    return make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, width])


def _model(nodes: Sequence[onnx.NodeProto], width: int = WIDTH, **constants: Any) -> onnx.ModelProto:
    graph = make_graph(nodes, "synthetic", [_value("x", width)], [_value(nodes[-1].output[0], width)])
    model = make_model(graph, opset_imports=[make_opsetid("", 18)], ir_version=8)
    for name, value in {"last": np.array([-1]), **constants}.items():
        model.graph.initializer.append(from_array(value, name))
    return model


def chain(count: int, width: int = WIDTH, own_weights: bool = False) -> onnx.ModelProto:
    """Residual blocks one after the other. Each has a ReduceL2, and an Identity that `simplify` removes."""
    nodes, x = [], "x"
    for block in range(count // BLOCK_NODES):
        a, b, c, d, e, f, g, h, i, y = (f"{letter}{block}" for letter in "abcdefghiy")
        weights = f"w{block if own_weights else 0}"
        nodes += [
            make_node("ReduceL2", [x, "last"], [a]),
            make_node("Div", [x, a], [b]),
            make_node("MatMul", [b, weights], [c]),
            make_node("Tanh", [c], [d]),
            make_node("Identity", [d], [e]),
            make_node("Sigmoid", [c], [f]),
            make_node("Mul", [e, f], [g]),
            make_node("Softmax", [g], [h]),
            make_node("Sub", [h, g], [i]),
            make_node("Add", [b, i], [y]),
        ]
        x = y
    model, random = _model(nodes, width), np.random.default_rng(0)
    for block in range(count // BLOCK_NODES if own_weights else 1):
        model.graph.initializer.append(from_array(random.random((width, width), np.float32), f"w{block}"))
    return model


def fan(count: int) -> onnx.ModelProto:
    """One value with many readers, and one node with as many inputs."""
    nodes = []
    for branch in range(count // 2):
        nodes.append(make_node("LeakyRelu", ["x"], [f"a{branch}"], alpha=1 / (branch + 2)))
        nodes.append(make_node("ReduceL2", [f"a{branch}", "last"], [f"b{branch}"]))
    return _model([*nodes, make_node("Sum", ["x", *(node.output[0] for node in nodes[1::2])], ["y"])])


def branches(count: int) -> onnx.ModelProto:
    """A chain of Ifs, each with a ReduceL2 in one branch."""
    nodes = [make_node("ReduceSum", ["x"], ["sum"], keepdims=0), make_node("Cast", ["sum"], ["flag"], to=9)]
    x = "x"
    for step in range(count // 4):
        n, a, b, y = (f"{letter}{step}" for letter in "naby")
        then = make_graph([make_node("ReduceL2", [x, "last"], [n]), make_node("Div", [x, n], [a])], a, [], [_value(a)])
        otherwise = make_graph([make_node("Neg", [x], [b])], b, [], [_value(b)])
        nodes.append(make_node("If", ["flag"], [y], then_branch=then, else_branch=otherwise))
        x = y
    return _model(nodes)
