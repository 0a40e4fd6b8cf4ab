"""ONNX Runtime with the rounding and the fault that the JSON file $PLANTED describes. See planted_faults.py."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

Plant = dict[str, Any]


class Chain:
    """Appends nodes to a node, and hands its output's name on to the last of them."""

    def __init__(self, nodes: list[onnx.NodeProto], name: str) -> None:
        self.nodes, self.name = nodes, name

    def then(self, op: str, *operands: Any, **attributes: Any) -> None:
        source = f"{self.name}.{len(self.nodes)}"
        last = next(node for node in reversed(self.nodes) if self.name in node.output)
        last.output[list(last.output).index(self.name)] = source
        names = [f"{source}.{index}" for index in range(len(operands))]
        for name, operand in zip(names, operands):
            self.nodes.append(
                helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(operand)))
            )
        self.nodes.append(helper.make_node(op, [source, *names], [self.name], **attributes))


def run(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    return run_with(model, feeds, json.loads(Path(os.environ["PLANTED"]).read_text()))


def run_with(model: onnx.ModelProto, feeds: dict[str, Any], plant: Plant) -> list[Any]:
    floats = set(plant["floats"])
    for graph in list(graphs(model.graph))[::-1]:
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            outputs, is_faulty = list(node.output), is_the_one(node, graph, plant)
            nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
            for index, name in enumerate(outputs):
                if name in floats:
                    chain = Chain(nodes, name)
                    if is_faulty and index == 0:
                        spoil(chain, plant)
                    add_noise(chain, node.op_type, plant["noise"])
        del graph.node[:]
        graph.node.extend(nodes)
        if plant["noise"] == "float16":
            round_weights(graph)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return list(session.run(None, feeds))


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def is_the_one(node: onnx.NodeProto, graph: onnx.GraphProto, plant: Plant) -> bool:
    """A fault of fusion needs the node's reader beside it, and the tensor between them hidden."""
    if [node.name, node.op_type, node.output[0]] != plant.get("node"):
        return False
    is_fused = any(other.output[0] == plant["reader"] for other in graph.node)
    return plant["kind"] != "fusion" or (is_fused and all(value.name != node.output[0] for value in graph.output))


def spoil(chain: Chain, plant: Plant) -> None:
    kind, shape, size = plant["kind"], plant["shape"], np.float32(plant["size"])
    axis = next((axis for axis in [*range(1, len(shape)), 0] if shape[axis : axis + 1] > [1]), 0)
    if kind == "refusal":
        raise NotImplementedError("this layer is not supported")
    if kind == "crash":
        os.abort()
    if kind == "scale":
        chain.then("Mul", np.float32(1 + plant["amount"]))
    elif kind == "offset":
        chain.then("Add", size * np.float32(plant["amount"]))
    elif kind == "saturation":
        chain.then("Min", size)
    elif kind == "channels":
        chain.then("Gather", np.array([1, 0, *range(2, shape[axis])]), axis=axis)
    elif kind == "border":
        chain.then("Mul", np.array([1] * (shape[-1] - 1) + [0], np.float32))
    elif kind == "layout":
        chain.then("Transpose", perm=list(range(len(shape)))[::-1])
        chain.then("Reshape", np.array(shape))
    elif kind == "fusion":
        chain.then("Mul", np.linspace(0.5, 1.5, shape[-1], dtype=np.float32))


def add_noise(chain: Chain, op: str, noise: str) -> None:
    if noise == "float16":
        chain.then("Cast", to=TensorProto.FLOAT16)
        chain.then("Cast", to=TensorProto.FLOAT)
    elif op in ("Conv", "MatMul", "Gemm", "Mul"):
        chain.then("Mul", np.float32(1.000002))


def round_weights(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.raw_data and tensor.dims:
            bits = np.frombuffer(tensor.raw_data, np.uint32)
            tensor.raw_data = ((bits + 0x1000) & 0xFFFFE000).tobytes()  # to float16's ten bits
