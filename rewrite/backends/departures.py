"""The known faults of ONNX Runtime: where it departs from the standard, or ends the process.

Those of ONNX's reference evaluator are not listed, because the `reference` package corrects them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, parser

from onnx_rewrite.backends import Feeds, onnxruntime
from onnx_rewrite.ir.walk import nodes, op_of

Attributes = Mapping[str, Any]
_Faults = list[tuple[Callable[[Attributes], bool], str]]


def _same_and_dilated(given: Attributes) -> Any:
    return given.get("auto_pad", b"").startswith(b"SAME") and max(given.get("dilations", [1])) > 1


def _keeps_ratio_on_negative_axes(given: Attributes) -> Any:
    return given.get("keep_aspect_ratio_policy", b"stretch") != b"stretch" and min(given.get("axes", [0])) < 0


def _crops(given: Attributes) -> Any:
    return given.get("coordinate_transformation_mode") == b"tf_crop_and_resize"


_POOL: _Faults = [(_same_and_dilated, "it leaves dilations out of SAME padding")]

#: For each op: a test of a node's attributes, and what ONNX Runtime does where it holds.
_BY_ATTRIBUTES: dict[str, _Faults] = {
    "AveragePool": _POOL,
    "LpPool": _POOL,
    "MaxPool": _POOL,
    "MeanVarianceNormalization": [(lambda _: True, "it gives NaN where the variance is 0")],
    "Col2Im": [(lambda given: len(given.get("dilations", [])) > 2, "it misplaces dilated blocks beyond two axes")],
    "Resize": [
        (_keeps_ratio_on_negative_axes, "it ignores negative axes where it keeps the aspect ratio"),
        (_crops, "it ignores the region of interest along an axis that keeps its size"),
    ],
}


#: The positions of the two factors of each integer product.
_FACTORS = {"MatMulInteger": (0, 1), "ConvInteger": (0, 1), "QLinearMatMul": (0, 3), "QLinearConv": (0, 3)}


def known(model: ModelProto, feeds: Feeds) -> str | None:
    """Why ONNX Runtime's result for this model and these inputs may be wrong, if a reason is known."""
    return Departures(model).on(feeds)


def may_err_unseen(model: ModelProto) -> bool:
    """Whether a fault may depend on values that the model computes, which `known` sees only in a lone node."""
    return may_saturate(model) or any(map(_is_masked_attention, nodes(model)))


def _is_masked_attention(node: NodeProto) -> bool:
    return op_of(node) == "Attention" and any(node.input[3:4])


def may_saturate(model: ModelProto) -> bool:
    return any(node.op_type in _FACTORS for node in nodes(model)) and _adds_in_16_bits()


class Departures:
    """The known faults that one model may meet. Its nodes are read once, however many times it is run."""

    def __init__(self, model: ModelProto) -> None:
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._types |= {name: tensor.data_type for name, tensor in self._constants.items()}
        self._outputs = {output.name for output in model.graph.output}
        self._unconditional: str | None = None
        self._products: list[NodeProto] = []
        self._attentions = list(filter(_is_masked_attention, nodes(model)))
        has_division = self._has_sets = False
        for node in nodes(model):
            op = op_of(node)
            has_division |= op == "Div"
            if op == "ai.onnx.ml::TreeEnsemble":
                self._has_sets |= any(attribute.name == "membership_values" for attribute in node.attribute)
            if op in _FACTORS and len(node.input) > _FACTORS[op][1]:
                self._products.append(node)
            elif op in _BY_ATTRIBUTES or node.domain == "com.microsoft":
                self._unconditional = self._unconditional or self._fault_of(node)
        #: The values that may reach a division. The lowest integer is a common bound of a Slice, and harmless there.
        self._dividends: set[str] = set()
        if has_division:
            self._dividends = {x for n in nodes(model) for x in (n.input[:1] if n.op_type == "Slice" else n.input)}
        integers = (t for t in self._constants.values() if t.data_type in (TensorProto.INT32, TensorProto.INT64))
        arrays = {t.name: numpy_helper.to_array(t) for t in integers if t.name in self._dividends and _is_inline(t)}
        self._unconditional = self._unconditional or self._overflowing_division(arrays)

    def on(self, feeds: Feeds) -> str | None:
        """The reason not to trust ONNX Runtime on these inputs, if there is one."""
        floats = (x for x in feeds.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
        if self._has_sets and any(np.modf(x[np.isfinite(x)])[0].any() for x in floats):
            return "in TreeEnsemble, it may cut off a feature's fraction before it looks for it in a set"
        if any(self._has_lowest_row(node, feeds) for node in self._attentions):
            return "in Attention, it gives 0 and not the mean for a row that is all masked with the lowest float"
        return self._unconditional or self._overflowing_division(feeds) or self._saturating_product(feeds)

    def _fault_of(self, node: NodeProto) -> str | None:
        if node.domain == "com.microsoft":
            return self._contrib_fault(node)
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute if not a.ref_attr_name}
        return next((f"in {node.op_type}, {why}" for holds, why in _BY_ATTRIBUTES[node.op_type] if holds(given)), None)

    def _contrib_fault(self, node: NodeProto) -> str | None:
        if node.op_type == "MatMulNBits" and len(node.input) > 4 and node.input[3] and node.input[4]:
            zeros = self._types.get(node.input[3], TensorProto.UINT8)
            return "in MatMulNBits, it ignores packed zero points beside g_idx" if zeros == TensorProto.UINT8 else None
        slides = any(a.name == "sliding_window_cache" and a.i for a in node.attribute)
        if slides and self._outputs.intersection(node.output[1:]):
            return f"in {node.op_type}, it leaves the unused rows of a sliding cache uninitialised"
        return f"it ends the process on such a {node.op_type}" if self._ends_process(node) else None

    def _ends_process(self, node: NodeProto) -> bool:
        if node.op_type == "QLinearWhere":  # where only some of its scales and zero points are constant
            return len({name in self._constants for i, name in enumerate(node.input) if i not in (0, 1, 4)}) > 1
        return node.op_type in ("QLinearSigmoid", "QLinearLeakyRelu") and len(node.input) < 5

    def _has_lowest_row(self, node: NodeProto, feeds: Feeds) -> bool:
        """Only a mask that is an input or a constant is seen. A causal row may have no key but the first."""
        mask, tensor = feeds.get(node.input[3]), self._constants.get(node.input[3])
        if mask is None and tensor is not None and _is_inline(tensor):
            mask = numpy_helper.to_array(tensor)
        if not isinstance(mask, np.ndarray) or mask.dtype not in (np.float16, np.float32) or not mask.ndim:
            return False
        rows = mask[..., :1] if any(a.name == "is_causal" and a.i for a in node.attribute) else mask
        return bool((rows.max(-1, initial=-np.inf) == np.finfo(mask.dtype).min).any())

    def _overflowing_division(self, values: Feeds) -> str | None:
        for name, x in values.items():
            is_signed = name in self._dividends and isinstance(x, np.ndarray) and x.dtype in (np.int32, np.int64)
            if is_signed and (x == np.iinfo(x.dtype).min).any():
                return "it ends the process where Div divides the lowest integer by -1"
        return None

    def _saturating_product(self, feeds: Feeds) -> str | None:
        """Only factors that are inputs or constants are seen, not those that the model computes."""
        for node in self._products:
            factors = [self._extremes(node.input[position], feeds) for position in _FACTORS[node.op_type]]
            largest = {x.dtype.name: int(np.abs(x.astype(np.int16)).max(initial=0)) for x in factors if x is not None}
            if 2 * largest.get("uint8", 0) * largest.get("int8", 0) >= 2**15 and _adds_in_16_bits():
                return f"in {node.op_type}, on this processor, its sums of uint8 times int8 saturate at 16 bits"
        return None

    def _extremes(self, name: str, feeds: Feeds) -> np.ndarray | None:
        """An array with the extremes of an 8-bit input or constant. A weight on disk is taken to fill its range."""
        value, tensor = feeds.get(name), self._constants.get(name)
        if value is None and tensor is not None and tensor.data_type in (TensorProto.INT8, TensorProto.UINT8):
            limits = np.iinfo(helper.tensor_dtype_to_np_dtype(tensor.data_type))
            value = (
                numpy_helper.to_array(tensor)
                if _is_inline(tensor)
                else np.array([limits.min, limits.max], limits.dtype)
            )
        return value if isinstance(value, np.ndarray) and value.dtype in (np.int8, np.uint8) else None


def _is_inline(tensor: TensorProto) -> bool:
    return tensor.data_location != TensorProto.EXTERNAL


@cache
def _adds_in_16_bits() -> bool:
    """Whether ONNX Runtime adds pairs of uint8 times int8 in 16 bits here, as it does on x86 without VNNI."""
    feeds: Feeds = {"a": np.full((16, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    text = '<ir_version: 7, opset_import: ["": 13]> g (uint8[N,N] a, int8[N,N] b) => (y) { y = MatMulInteger(a, b) }'
    return bool((onnxruntime.session(parser.parse_model(text))(feeds)[0] != 16 * 255 * 127).any())
