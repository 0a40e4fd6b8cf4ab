"""A stand-in for a vendor's toolchain, with two planted faults. Yours would convert the model and run it on a board."""

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node


def run(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    compiled = onnx.ModelProto()
    compiled.CopyFrom(model)
    del compiled.graph.node[:]
    for node in model.graph.node:
        if node.op_type == "GlobalAveragePool":
            raise RuntimeError(f"E1004: cannot map layer {node.output[0]}")
        if node.op_type == "Exp":  # its lookup table ends at 1
            end, clipped = f"{node.output[0]}.end", f"{node.output[0]}.clipped"
            compiled.graph.node.append(make_node("Constant", [], [end], value_float=1.0))
            compiled.graph.node.append(make_node("Min", [node.input[0], end], [clipped]))
            node = make_node("Exp", [clipped], node.output)
        compiled.graph.node.append(node)
    return list(onnxruntime.InferenceSession(compiled.SerializeToString()).run(None, feeds))
