"""The kinds of model that the public functions take, and the way back to each.

No other package is imported to recognise its objects: whoever holds one has imported it already.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from typing import Any

from google.protobuf.message import EncodeError
from onnx import ModelProto

from onnx_rewrite import storage
from onnx_rewrite.passes import surgeon
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import ModelError

_BYTES = (bytes, bytearray, memoryview, io.BytesIO)


def check_kind(model: object) -> None:
    if not (
        isinstance(model, (ModelProto, str, os.PathLike, *_BYTES))
        or surgeon.is_graph(model)
        or _is_program(model)
        or _is_ir(model)
    ):
        hint = "; export it with torch.onnx.export first" if _is_a(model, "torch.nn", "Module") else ""
        raise ModelError(
            "expected the path of a model, an onnx.ModelProto, bytes, an ONNXProgram, an onnx_ir.Model or "
            f"an onnx-graphsurgeon Graph, not {type(model).__name__}{hint}"
        )


def load(model: Any) -> Stored:
    """A private copy of a model of any kind. Raises ModelError on anything unusable."""
    check_kind(model)
    if _is_program(model) or _is_ir(model):
        from onnx_rewrite.storage.ir_models import load_ir

        return load_ir(model.model if _is_program(model) else model)
    if isinstance(model, _BYTES):
        return storage.load(model.getvalue() if isinstance(model, io.BytesIO) else bytes(model))
    return storage.load(surgeon.from_graph(model) if surgeon.is_graph(model) else model)


def to_kind_of(model: Any) -> Callable[[ModelProto], Any]:
    """What turns a ModelProto into a model of the same kind. For a path, it stays a ModelProto."""
    if _is_program(model):
        kind, exported = type(model), model.exported_program
        return lambda proto: kind(_to_ir(proto), exported)
    if _is_ir(model):
        return _to_ir
    if isinstance(model, _BYTES):
        return _to_bytes
    return surgeon.to_graph if surgeon.is_graph(model) else _as_it_is


def _is_a(model: object, module: str, kind: str) -> bool:
    return isinstance(model, getattr(sys.modules.get(module), kind, ()))


def _is_program(model: object) -> bool:
    return _is_a(model, "torch.onnx", "ONNXProgram")


def _is_ir(model: object) -> bool:
    return _is_a(model, "onnx_ir", "Model")


def _as_it_is(proto: ModelProto) -> ModelProto:
    return proto


def _to_ir(proto: ModelProto) -> Any:
    import onnx_ir

    return onnx_ir.serde.deserialize_model(proto)


def _to_bytes(proto: ModelProto) -> bytes:
    try:
        return proto.SerializeToString()
    except (EncodeError, ValueError):
        raise ModelError("the result is over the 2 GiB that bytes can hold; write it with `save`") from None
