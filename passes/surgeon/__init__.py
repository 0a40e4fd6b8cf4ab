"""Converts between ONNX and onnx-graphsurgeon's `Graph`, without losing what a `Graph` has no field for."""

from __future__ import annotations

import sys
from typing import Any

import onnx

from onnx_rewrite.ir.model import Model as Model
from onnx_rewrite.storage import Stored as Stored
from onnx_rewrite.support.errors import Error as Error
from onnx_rewrite.support.errors import ModelError
from onnx_rewrite.support.errors import UsageError as UsageError
from onnx_rewrite.support.text import printable


def is_graph(model: object) -> bool:
    module = sys.modules.get("onnx_graphsurgeon")
    return module is not None and isinstance(model, module.Graph)


def to_graph(model: onnx.ModelProto) -> Any:
    from onnx_rewrite.passes.surgeon.importing import import_model

    return import_model(model)


def from_graph(graph: Any) -> onnx.ModelProto:
    """The Graph is not modified."""
    from onnx_rewrite.passes.surgeon.exporting import export_model

    try:
        return export_model(graph)
    except (TypeError, ValueError, KeyError, AssertionError) as error:  # how onnx refuses a dtype or an attribute
        raise ModelError(f"the Graph cannot be exported to ONNX: {printable(error)}") from error
