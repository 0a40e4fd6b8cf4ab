"""Reads an `onnx_ir.Model`, whose weights may be in PyTorch's memory, in data files, or not computed yet.

They are taken one at a time, so the model is never in memory twice. Only a caller who holds such a model gets here.
"""

from __future__ import annotations

import copy
from pathlib import Path

import onnx_ir as ir

from onnx_rewrite.storage.external import DataFiles
from onnx_rewrite.storage.origin import Origin
from onnx_rewrite.storage.reading import check_proto
from onnx_rewrite.storage.stored import Stored
from onnx_rewrite.storage.weights import Weights
from onnx_rewrite.support.errors import Error, ModelError
from onnx_rewrite.support.text import printable


def load_ir(model: ir.Model) -> Stored:
    """A private copy: training the module further, or editing the model, does not change it."""
    stubs = _Stubs()
    try:
        model = model.clone()  # shares the tensors
    except RuntimeError as error:
        hint = "if its nodes are out of order, call `graph.sort()` first"
        raise ModelError(f"a node of the onnx_ir model reads a value that no earlier one gives; {hint}") from error
    try:
        for graph in (model.graph, *model.functions.values()):
            stubs.put_into(graph)
        proto = ir.serde.serialize_model(model)
    except (Error, MemoryError):
        raise
    except Exception as error:  # a lazy tensor runs its owner's code
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"cannot read the onnx_ir model: {printable(cause)}") from error
    check_proto(proto)
    data = {path: status for folder in stubs.folders.values() for path, status in folder.files.items()}
    stubs.weights.origin = Origin(data=data)
    return Stored(proto, stubs.weights)


class _Stubs:
    def __init__(self) -> None:
        self.weights = Weights()
        self.folders: dict[Path, DataFiles] = {}

    def put_into(self, graph: ir.Graph | ir.Function) -> None:
        for name, value in graph.initializers.items() if isinstance(graph, ir.Graph) else ():
            if value.const_value is None:
                raise ModelError(f"the initializer {printable(name)} has no value")
            value.const_value = self._stub(value.const_value, name)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.is_ref():
                    continue
                if attribute.type == ir.AttributeType.TENSOR:
                    stub = self._stub(attribute.value, attribute.value.name)
                    node.attributes[name] = ir.AttrTensor(name, stub, attribute.doc_string)
                elif attribute.type == ir.AttributeType.GRAPH:
                    self.put_into(attribute.value)

    def _stub(self, tensor: ir.TensorProtocol, name: str | None) -> ir.TensorProtocol:
        proto = ir.serde.serialize_tensor(tensor)
        if name:
            proto.name = name
        if isinstance(tensor, ir.ExternalTensor):
            if not tensor.valid():
                raise ModelError(f"the data file of {printable(name)} was overwritten; load the model again")
            folder = Path(tensor.base_dir)
            self.weights.attach(proto, self.folders.setdefault(folder, DataFiles(folder)))
        else:
            self.weights.spooled(proto)
        stub = ir.serde.TensorProtoTensor(copy.deepcopy(proto))  # a message keeps the memory of a cleared field
        stub.metadata_props.clear()  # they are in the message, and would be written twice
        return stub
