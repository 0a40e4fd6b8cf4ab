"""Lower an onnx-graphsurgeon Graph, with a clean-up of one's own that is verified along with the rest."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

import onnx_rewrite

x, y = (gs.Variable(name, np.float32, ["batch", 8]) for name in "xy")
graph = gs.Graph(inputs=[x], outputs=[y], opset=13, ir_version=7)
(copy,) = graph.layer(op="Identity", inputs=[x], outputs=["copy"])
(norm,) = graph.layer(op="ReduceL2", inputs=[copy], outputs=["norm"], attrs={"axes": [1]})
graph.layer(op="Div", inputs=[copy, norm], outputs=[y])


def skip_copies(graph: gs.Graph) -> None:
    copies = {node.outputs[0].name: node.inputs[0] for node in graph.nodes if node.op == "Identity"}
    for node in graph.nodes:
        node.inputs = [copies.get(tensor.name, tensor) for tensor in node.inputs]
    graph.cleanup()


result = onnx_rewrite.lower(graph, deny=["ReduceL2"], passes=[skip_copies])
print(result.report)

lowered = result.model  # a Graph came in, so this is one too
lowered.name = "normalize"
onnx.save(gs.export_onnx(lowered), "normalize.onnx")
