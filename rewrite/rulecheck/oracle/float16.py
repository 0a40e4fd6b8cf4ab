"""An example as a target that computes in float16 sees it: the model may say float32, but every value is rounded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper, shape_inference

from onnx_rewrite.backends.reference.registry import is_real
from onnx_rewrite.ir.types import FLOAT32, DType
from onnx_rewrite.ir.walk import copied, nodes, scopes
from onnx_rewrite.rulecheck.generators import Example

if TYPE_CHECKING:
    from onnx_rewrite.backends.reference.interpreter import Hook, Step

FLOAT16 = np.dtype(np.float16)
_WIDE = (TensorProto.FLOAT, TensorProto.DOUBLE)
#: Inputs that a toolchain reads when it compiles the node, and so never rounds.
_SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "QuantizeLinear": (1,), "DequantizeLinear": (1,)}


def rounding(inner: Hook) -> Hook:
    """An evaluator hook that rounds each node's floats to float16 and keeps their dtypes."""

    def hook(step: Step, inputs: list[Any], exact: bool) -> list[Any]:
        settings = _SETTINGS.get(step.op, ())
        results = inner(step, [x if i in settings else _rounded(x) for i, x in enumerate(inputs)], exact)
        return [_rounded(result) for result in results]

    return hook


def _rounded(value: Any) -> Any:
    return value.astype(FLOAT16).astype(value.dtype) if is_real(value) else value


def recast(value: Any, old: DType, new: DType) -> Any:
    """An input or a result, with each tensor of one dtype cast to another."""
    if isinstance(value, list):
        return [recast(item, old, new) for item in value]
    return value.astype(new) if isinstance(value, np.ndarray) and value.dtype == old else value


def fits_float16(example: Example) -> bool:
    """Whether it has no wider floats, so that such a target has the same inputs and constants."""
    constants = (numpy_helper.to_array(tensor) for tensor in example.model.graph.initializer)
    outputs = (value.type.tensor_type.elem_type for value in example.model.graph.output)
    dtypes = {x.dtype for x in (*example.feeds.values(), *constants) if is_real(x)}
    return dtypes <= {FLOAT16} and not any(code in _WIDE for code in outputs)


def has_float16_values(example: Example) -> bool:
    """Whether such a target keeps its float32 values as they are. A rule has to deal with a mask's constant itself."""
    constants = (numpy_helper.to_array(tensor) for tensor in example.model.graph.initializer)
    kept = (x for x in constants if x.ndim or not is_real(x) or not x < np.finfo(FLOAT16).min)
    floats = [x for x in (*example.feeds.values(), *kept) if is_real(x)]
    with np.errstate(over="ignore"):
        return all(x.dtype == FLOAT32 and np.array_equal(x, _rounded(x)) for x in floats)


def is_same_arithmetic(plain: ModelProto | None, for_target: ModelProto) -> bool:
    """Whether the result for such a target computes just as the plain one does, and so need not be judged again."""
    return plain is not None and not _holds_wider_floats(plain) and _retyped(for_target, FLOAT32, FLOAT16) == plain


def _holds_wider_floats(model: ModelProto) -> bool:
    attributes = [attribute for node in nodes(model) for attribute in node.attribute]
    codes = [a.i if a.name in ("to", "dtype") else a.t.data_type for a in attributes]
    codes += [tensor.data_type for graph in _graphs(model) for tensor in graph.initializer]
    return any(code in _WIDE for code in codes)


def declared_in_float32(example: Example) -> Example:
    """The same values in a float32 model, which is what such a target is mostly given; or else the example itself."""
    model = _retyped(example.model, FLOAT16, FLOAT32)
    try:
        shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except shape_inference.InferenceError:  # An attribute names float16, or the op reads its bits.
        return example
    return Example(model, {name: recast(value, FLOAT16, FLOAT32) for name, value in example.feeds.items()})


def _retyped(model: ModelProto, old: DType, new: DType) -> ModelProto:
    """The model with its declarations and constants of one dtype in another."""
    model, (old_code, new_code) = copied(model), map(helper.np_dtype_to_tensor_dtype, (old, new))
    for graph in _graphs(model):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == old_code:
                value.type.tensor_type.elem_type = new_code
        for tensor in (*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)):
            if tensor.data_type == old_code:
                with np.errstate(over="ignore"):
                    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(new), tensor.name))
    return model


def _graphs(model: ModelProto) -> list[GraphProto]:
    return [scope for scope in scopes(model) if isinstance(scope, GraphProto)]
