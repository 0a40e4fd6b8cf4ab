"""A node as one line, in ONNX's text syntax. `onnx.printer` would spell out every body and weight."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnx_rewrite.ir.types import Array
from onnx_rewrite.support.text import counted, printable

#: Tensors and lists up to this size are written out.
SHORT = 8


def node_text(node: onnx.NodeProto, spelt: Callable[[str], str] = str) -> str:
    """As in `y = ReduceL2<axes = [1]>(x)`. `spelt` gives what is to stand for a value's name."""
    op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    settings = ", ".join(f"{a.name} = {_attribute(onnx.helper.get_attribute_value(a))}" for a in node.attribute)
    inputs, outputs = (", ".join(spelt(name) if name else '""' for name in side) for side in (node.input, node.output))
    return printable(f"{outputs} = {op}{f'<{settings}>' if settings else ''}({inputs})")


def array_text(array: Array) -> str:
    return " ".join(np.array2string(array, separator=", ", threshold=48, formatter={"all": str}).split())


def _attribute(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join([*map(_attribute, value[:SHORT]), *['...'] * (len(value) > SHORT)])}]"
    if isinstance(value, bytes):
        return json.dumps(value.decode(errors="replace"), ensure_ascii=False)
    if isinstance(value, onnx.TensorProto):
        is_short = math.prod(value.dims) <= SHORT and value.data_location != value.EXTERNAL
        elements = array_text(onnx.numpy_helper.to_array(value).ravel())[1:-1] if is_short else "..."
        return f"{value.DataType.Name(value.data_type).lower()}{value.dims or ''} {{{elements}}}"
    if isinstance(value, onnx.GraphProto):
        return f"{{{counted(len(value.node), 'node')}}}"
    return str(np.float32(value)) if isinstance(value, float) else str(value) if isinstance(value, int) else "..."
