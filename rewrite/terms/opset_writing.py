"""Writes a call of the pinned opset in an older one. What no single old node can express is left to the rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnx_rewrite.ir import attributes, sizes
from onnx_rewrite.ir.schemas import PINNED_OPSET, Schema, newest_opset, paired, schema_of
from onnx_rewrite.ir.types import FLOAT32, INT64, dtype_of, is_float
from onnx_rewrite.terms.dim import same_size, size_of
from onnx_rewrite.terms.form import FLATTENING_OPS, GRID_MODES, MOVED_TO_INPUT, OLD_HAMMING, Form, NeedsOpset
from onnx_rewrite.terms.shape_values import sizes_in
from onnx_rewrite.terms.signals import NotApplicable, require
from onnx_rewrite.terms.term import Call, constant

Adapter = Callable[[Form], None]
_ADAPTERS: dict[str, list[tuple[int, Adapter]]] = {}
#: Attribute values that came later than their attribute, with their first opset.
_LATE_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{(op, "reduction", kind): 18 for op in ("ScatterND", "ScatterElements") for kind in ("max", "min")},
    **{(op, "reduction", "mean"): 29 for op in ("ScatterND", "ScatterElements")},
}


def before(opset: int, *ops: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        for name in ops:
            _ADAPTERS.setdefault(name, []).append((opset, adapter))
        return adapter

    return register


def write(call: Call, opset: int) -> Form:
    """The call as one node of the opset. Raises NotApplicable where there is none: NeedsOpset if a later one has it."""
    try:
        return _written(call, opset)
    except NotApplicable as refusal:
        for later in range(opset + 1, newest_opset() + 1):
            if schema_of(call.op, later) is not schema_of(call.op, later - 1) and _can_write(call, later):
                raise NeedsOpset(str(refusal), later) from None
        raise


def _can_write(call: Call, opset: int) -> bool:
    try:
        _written(call, opset)
    except NotApplicable:
        return False
    return True


def _written(call: Call, opset: int) -> Form:
    form = Form(call.op, list(call.inputs), dict(call.attributes), [output.type for output in call.outputs], opset)
    if (pinned := schema_of(call.op)) is None:
        return form
    for first, adapter in _ADAPTERS.get(call.op, ()):
        if opset < first:
            adapter(form)
    old = schema_of(form.op, opset)
    if old is None or old.deprecated:
        raise NotApplicable(call.op)
    if old is not pinned:
        if opset < 11:
            _count_axes_from_the_front(form)
        _move_inputs(form, old)
        _drop_new_attributes(form, old, pinned)
    _check_operands(form, old)
    return form


def _count_axes_from_the_front(form: Form) -> None:
    axis, position = form.attributes.get("axis"), MOVED_TO_INPUT.get(form.op, {}).get("axes")
    if axis is not None and axis < 0 and form.op not in ("OneHot", "LpNormalization"):
        form.attributes["axis"] = axis + form.input(0).rank
    if position and (axes := form.input(position)) is not None and axes.constant:
        added = axes.value.size if form.op == "Unsqueeze" else 0
        rank = form.input(0).rank + added if (axes.value < 0).any() else 0
        counted = np.where(axes.value < 0, axes.value + rank, axes.value)
        form.set_input(position, constant(np.sort(counted) if form.op == "Squeeze" else counted, INT64))


def _move_inputs(form: Form, old: Schema) -> None:
    for name, position in MOVED_TO_INPUT.get(form.op, {}).items():
        if name in old.kinds and (term := form.input(position)) is not None:
            require(term.constant, f"{form.op} with its {name} known only at run time")
            value = term.value.ravel().tolist()
            if old.kinds[name] == onnx.AttributeProto.FLOAT:
                require(_is_float32(value[0]), f"{form.op}'s {name} {value[0]}")
                value = float(value[0])
            if value != [] or name in old.required:
                form.attributes[name] = value[0] if old.kinds[name] == onnx.AttributeProto.INT else value
            form.set_input(position, None)


def _is_float32(number: float) -> bool:
    with np.errstate(over="ignore"):
        return float(np.float32(number)) == number or bool(np.isnan(number))


def _drop_new_attributes(form: Form, old: Schema, pinned: Schema) -> None:
    for name, value in list(form.attributes.items()):
        if name not in old.kinds:
            neutral = attributes.key(value) == attributes.key(pinned.defaults.get(name))
            require(neutral or (name == "dilations" and set(value) <= {1}), f"{form.op} with {name}={value}")
            del form.attributes[name]
        elif isinstance(value, str):
            require(_LATE_VALUES.get((form.op, name, value), 0) <= form.opset, f"{form.op} with {name}={value}")


def _check_operands(form: Form, schema: Schema) -> None:
    inputs, outputs = list(paired(schema.inputs, form.inputs)), list(paired(schema.outputs, form.outputs))
    require(len(inputs) == len(form.inputs), f"{form.op} with {len(form.inputs)} inputs")
    require(len(outputs) == len(form.outputs), f"{form.op} with {len(form.outputs)} outputs")
    for position, formal in enumerate(schema.inputs):
        if not (formal.optional or formal.variadic or form.input(position) is not None):
            raise NotApplicable(f"{form.op} without {formal.name}")
    bound: dict[str, Any] = {}
    for formal, type_ in [*((f, term.type) for f, term in inputs if term is not None), *outputs]:
        if (name := type_.schema_name) is not None:
            if name not in formal.types:
                raise NotApplicable(f"{form.op} on {type_._replace(shape=None)}")
            if formal.variable and bound.setdefault(formal.variable, type_.dtype) != type_.dtype:
                raise NotApplicable(f"{form.op} on mixed dtypes")


@before(PINNED_OPSET + 1, "Conv", "ConvTranspose", "ConvInteger")
def explicit_kernel_shape(form: Form) -> None:
    """The attribute is optional, but many converters do not look at the weights for it."""
    kernel = (form.input(1).type.shape or ())[2:]
    if kernel and all(isinstance(size, int) for size in kernel):
        form.attributes.setdefault("kernel_shape", list(kernel))


@before(PINNED_OPSET + 1, *(op for op in MOVED_TO_INPUT if op.startswith("Reduce")))
def empty_axes(form: Form) -> None:
    axes = form.input(1)
    if axes is not None and axes.type.count:
        form.attributes["noop_with_empty_axes"] = 0
    elif axes is not None and axes.type.count == 0:
        form.set_input(1, None)


@before(PINNED_OPSET + 1, "Reshape")
def harmless_zeros(form: Form) -> None:
    """Without `allowzero` a 0 copies the input's dimension, which is the same where that is the size asked for."""
    new, old = sizes_in(form.input(1)), form.input(0).type.shape or ()
    if new and all(sizes.differ(size, 0) or old[axis : axis + 1] == (size,) for axis, size in enumerate(new)):
        form.attributes["allowzero"] = 0


@before(13, *FLATTENING_OPS)
def last_axis_only(form: Form) -> None:
    x, axis = form.input(0), form.attributes["axis"]
    last = axis == -1 or all(size == 1 for size in x.type.shape[axis:][1:]) if x.type.shape else axis == -1
    require(last, f"{form.op} over an inner axis alone")


@before(8, "Max", "Min", "Sum", "Mean")
def no_broadcasting(form: Form) -> None:
    shapes = {term.type.shape for term in form.inputs if term is not None}
    require(len(shapes) == 1 and None not in shapes, f"{form.op} with broadcasting")


@before(9, "Scan")
def batch_axis_required(form: Form) -> None:
    raise NotApplicable("Scan without a batch axis")


@before(11, "Clip")
def ordered_bounds(form: Form) -> None:
    low, high = form.input(1), form.input(2)
    if low is not None and high is not None and low.constant and high.constant:
        require(not (low.value > high.value).any(), "Clip with its minimum above its maximum")


@before(11, "Gemm")
def bias_required(form: Form) -> None:
    if form.input(2) is None:
        form.set_input(2, constant([0], form.input(0).dtype))


@before(29, "Gemm")
def matrices_only(form: Form) -> None:
    shape = form.input(0).type.shape
    require(shape is None or len(shape) == 2, "Gemm on other than a matrix")


@before(28, "Mod")
def floored_mod_of_integers(form: Form) -> None:
    require(form.attributes["fmod"] or not is_float(form.input(0).dtype), "Mod of floats with fmod=0")


@before(11, "Gather")
def no_negative_indices(form: Form) -> None:
    indices = form.input(1)
    if indices.constant and (indices.value < 0).any():
        size = form.input(0).shape[form.attributes["axis"]]
        require(isinstance(size, int), "Gather with negative indices")
        form.set_input(1, constant(indices.value % size, indices.dtype))


@before(11, "OneHot")
def negative_indices_were_off(form: Form) -> None:
    indices = form.input(0)
    is_natural = indices.dtype.kind == "u" or (indices.constant and (indices.value >= 0).all())
    require(is_natural, "OneHot with indices that may be negative")


@before(10, "Slice")
def unit_steps(form: Form) -> None:
    if (steps := form.input(4)) is not None:
        require(steps.constant and (steps.value == 1).all(), "Slice with steps")
        form.set_input(4, None)


@before(18, "Pad")
def pads_for_every_axis(form: Form) -> None:
    if (axes := form.input(3)) is not None:
        require(axes.constant and form.input(1).constant, "Pad with axes")
        widths = np.zeros((2, form.input(0).rank), INT64)
        widths[:, axes.value] = form.input(1).value.reshape(2, -1)
        form.set_input(1, constant(widths.ravel()))
        form.set_input(3, None)


@before(18, "Split")
def explicit_parts(form: Form) -> None:
    if form.attributes.pop("num_outputs", None):
        parts = [(part.shape or (None,) * form.input(0).rank)[form.attributes["axis"]] for part in form.outputs]
        if all(isinstance(part, int) for part in parts):
            form.set_input(1, constant(parts, INT64))
        else:
            require(len(set(parts)) == 1, "Split into parts that may be uneven")


@before(12, "Dropout")
def inference_only(form: Form) -> None:
    require(len(form.outputs) == 1, "Dropout with its mask")  # which was unspecified outside training
    if (training := form.input(2)) is not None:
        require(training.constant and not training.value.any(), "Dropout in training mode")
    del form.inputs[1:]
    form.attributes.pop("seed", None)


@before(24, "Cast", "CastLike", "QuantizeLinear")
def options_of_float8(form: Form) -> None:
    if not str(form.outputs[0].dtype).startswith("float8"):
        for name in ("saturate", "round_mode"):
            if name in form.attributes:
                form.attributes[name] = 1 if name == "saturate" else "up"


@before(23, "QuantizeLinear", "DequantizeLinear")
def implied_by_operands(form: Form) -> None:
    scale, given = form.input(1), form.attributes
    if form.opset < 13:
        require(scale.type.count == 1, f"{form.op} per axis")
        given["axis"] = 1
    if given.get("precision") and dtype_of(given["precision"]) == scale.dtype:
        given["precision"] = 0
    if given["output_dtype"] and form.op == "QuantizeLinear" and form.opset < 21:
        if form.input(2) is None:
            form.set_input(2, constant(np.zeros(tuple(map(int, scale.shape))), dtype_of(given["output_dtype"])))
        given["output_dtype"] = 0
    elif given["output_dtype"] and dtype_of(given["output_dtype"]) == scale.dtype:
        given["output_dtype"] = 0


@before(11, "ScatterElements")
def scatter(form: Form) -> None:
    form.op = "Scatter"


@before(PINNED_OPSET + 1, "Resize")
def resize(form: Form) -> None:
    given = form.attributes
    if form.opset >= 13:
        require(given["coordinate_transformation_mode"] != "tf_half_pixel_for_nn", "Resize with tf_half_pixel_for_nn")
    elif form.opset >= 11:
        for position in (1, 2):
            if form.input(position) is None:
                form.set_input(position, constant([], FLOAT32))
    else:
        scales = form.input(2)
        plain = given["coordinate_transformation_mode"] == "asymmetric" and given["mode"] != "cubic"
        grows = scales is not None and scales.constant and (scales.value >= 1).all()
        nearest_fits = given["mode"] != "nearest" or (given["nearest_mode"] == "floor" and grows)
        require(plain and scales is not None and nearest_fits and (grows or form.opset == 10), "this form of Resize")
        form.op, form.inputs = "Resize" if form.opset == 10 else "Upsample", [form.input(0), scales]
        form.attributes = {name: given[name] for name in ("mode", "antialias", "axes") if name in given}


@before(20, "GridSample")
def images_only(form: Form) -> None:
    require(form.input(0).rank == 4, "GridSample on other than two spatial axes")
    old_names = {new: old for old, new in GRID_MODES.items()}
    form.attributes["mode"] = old_names.get(form.attributes["mode"], form.attributes["mode"])


@before(16, "RoiAlign")
def unshifted_pixels(form: Form) -> None:
    require(form.attributes.pop("coordinate_transformation_mode") == "output_half_pixel", "RoiAlign with half_pixel")


@before(24, "Attention")
def whole_mask(form: Form) -> None:
    if (mask := form.input(3)) is not None:
        keys = form.input(1).shape[-2] + (0 if form.input(4) is None else form.input(4).shape[2])
        length = size_of(mask.shape[-1])
        is_whole = same_size(mask.shape[-1], keys) or (
            isinstance(length, sizes.Symbol) and sizes.broadcast(length, size_of(keys)) == length
        )
        require(is_whole, "Attention with a mask that may be shorter than its keys")


@before(11, "Loop")
def state_required(form: Form) -> None:
    require(len(form.inputs) > 2, "Loop that carries no state")


@before(22, "AveragePool", "LpPool", "MaxPool")
def last_window_is_kept(form: Form) -> None:
    """`ceil_mode` did not yet drop a last window that starts in the padding."""
    given, rank = form.attributes, len(form.attributes["kernel_shape"])
    if given["ceil_mode"]:
        strides, dilations = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
        afters = (given.get("pads") or [0] * 2 * rank)[rank:]
        for taps, stride, dilation, after in zip(given["kernel_shape"], strides, dilations, afters):
            fits = after + stride <= (taps - 1) * dilation + 1
            require(fits, f"{form.op} with a window that may start in its padding")


@before(20, "DFT")
def explicit_axis(form: Form) -> None:
    if form.input(2) is None:
        form.set_input(2, constant(form.input(0).rank - 2, INT64))


@before(29, "HammingWindow")
def old_coefficients(form: Form) -> None:
    for name, value in OLD_HAMMING.items():
        require(np.float32(form.attributes.pop(name)) == np.float32(value), "HammingWindow with these coefficients")
