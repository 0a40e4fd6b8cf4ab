"""What may stay as it is. Whatever has no reason to stay here is replaced."""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from onnx_rewrite.ir.types import Array, DType, is_float
from onnx_rewrite.passes.repro.flow import Value
from onnx_rewrite.passes.repro.roles import Roles

#: Masks add a number beyond this, in place of infinity.
HUGE = 1e30
#: The longest list that is taken for sizes or axes: two pads for each of eight axes.
_MOST_SIZES = 16
_FORMULA = "formula"
_WORD = re.compile(rb"[A-Za-z_][A-Za-z0-9_.:]{0,31}|[A-Za-z.,]*->[A-Za-z.]*|[-\d(),\[\] ]{0,32}|1e-\d+")
_ML_STRUCTURE = re.compile("n_.*|.*(ids|modes|roots|leafs)|vectors_per_class|inputdimensions|classlabels_int.*")
_DATA_ATTRIBUTES = {"pool_strings", "pool_int64s", "stopwords", "weights"}
_TEXTS = {"post_transform", "aggregate_function", "kernel_type", "norm", "cast_to", "map_form", "nodes_modes"}


def reason_to_keep(array: Array, value: Value, roles: Roles) -> str | None:
    """For the tensor behind a value."""
    if array.dtype.hasobject or value in roles.scales:
        return None
    if value in roles.zero_points:
        return "zero point" if is_float(array.dtype) and not array.astype(np.float32).any() else None
    is_index = array.dtype in (np.int32, np.int64, np.bool_)
    if value in roles.codes and array.size > 1 and not _counts(array):
        return None
    if (kind := roles.structural.get(value)) and (is_index or (array.size <= _MOST_SIZES and kind != "control")):
        return kind
    if is_index and array.size <= _MOST_SIZES and value in roles.steering:
        return roles.steering[value]
    if array.dtype == np.int64 and array.ndim <= 1 and array.size <= _MOST_SIZES // 2 and value in roles.foreign:
        return "operand of a non-standard op"
    if array.size == 1 and value.readers and (value not in roles.weights or _fills(value)):
        return _FORMULA if array.dtype in (np.int64, np.bool_) or is_well_known(array) else None
    if array.dtype == np.int64 and array.size > 2 and _counts(array):
        return "index"
    return "mask" if _is_plain_mask(array) else None


def keeps_attribute(op: str, name: str, array: Array) -> bool:
    """For an attribute of any op but Constant and ConstantOfShape."""
    if op.startswith("ai.onnx.ml::") and array.ndim:
        is_structure = bool(_ML_STRUCTURE.fullmatch(name)) and name != "nodes_featureids"
        return name in _TEXTS or (is_structure and not is_float(array.dtype))
    is_standard = "::" not in op and onnx.defs.has(op)
    if is_float(array.dtype):
        is_setting = array.size == 1 or name == "scales" or name.startswith("activation_")
        return is_setting and (all(map(_is_typed, array.flat)) or _is_default(op, name, array) or op == "Upsample")
    if is_standard:
        return name not in _DATA_ATTRIBUTES
    if array.dtype.hasobject:
        is_word = all(_WORD.fullmatch(text) for text in array.flat) and array.size <= 6
        return name in _TEXTS or (is_word and not op.startswith("ai.onnx.ml::") and (not array.ndim or "activ" in name))
    return array.dtype == np.int64 and array.size <= _MOST_SIZES


def limits_of(dtype: DType) -> Any:
    info: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return info(dtype)


def is_well_known(scalar: Array) -> bool:
    """Whether it is exactly one of the numbers that formulas are written with."""
    number = abs(scalar.astype(np.complex128).item())
    return not number < HUGE or number in _well_known(scalar.dtype)


@functools.cache
def _well_known(dtype: DType) -> frozenset[float]:
    """The fewer bits a dtype has, the shorter the list, or a trained value would be on it by chance."""
    numbers = [0, 1, 2, 3, 6, 0.5, 255, 0.044715, math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), 1e4, 1e-5, 1e-6]
    sizes = [factor << shift for factor in (1, 3, 5, 7) for shift in range(13)]
    if not is_float(dtype):
        return frozenset([*sizes, 0, 255] if dtype.itemsize > 1 else [0, 1])
    if dtype.itemsize >= 4:
        numbers += [size**power for size in sizes for power in (1, -1, 0.5, -0.5, -0.25)]
        numbers += [10.0**power for power in range(-30, 30)]
        numbers += [
            1.702,
            1 / 255,
            127,
            127.5,
            65504,
            math.pi,
            math.pi / 2,
            2 * math.pi,
            math.e,
            math.log(2),
            math.log(10),
        ]
    if dtype.itemsize < 2:
        numbers = [0, 1]
    with np.errstate(over="ignore"):
        rounded = np.array(numbers).astype(dtype).astype(np.float64).tolist()
    return frozenset([*rounded, float(limits_of(dtype).max)])


def _is_typed(number: np.generic) -> bool:
    """Whether a person could have typed it: it has two digits at most, or is well known."""
    array = np.asarray(number)
    return is_well_known(array) or bool(np.asarray(float(f"{float(array):.2g}")).astype(array.dtype) == array)


def _is_default(op: str, name: str, array: Array) -> bool:
    attribute = onnx.defs.get_schema(op).attributes.get(name) if onnx.defs.has(op) else None
    return attribute is not None and array.size == 1 and bool(attribute.default_value.f == array)


def _fills(value: Value) -> bool:
    return any(step.op == "ConstantOfShape" for step in value.producers)


def _counts(array: Array) -> bool:
    """Whether it runs through whole numbers one by one, as positions do."""
    return array.dtype.kind == "i" and set(np.unique(np.diff(array.ravel()))) in ({1}, {-1})


def _is_plain_mask(array: Array) -> bool:
    """All true or all false, or a triangle such as causal attention has."""
    if array.dtype == np.bool_ and (array.all() or not array.any()):
        return True
    if array.ndim < 2 or min(array.shape[-2:]) < 3:
        return False
    matrix = array.reshape(-1, *array.shape[-2:])
    below, above = matrix[0, -1, 0], matrix[0, 0, -1]
    if below == above or not (is_well_known(np.asarray(below)) and is_well_known(np.asarray(above))):
        return False
    triangles = (np.tri(array.shape[-2], array.shape[-1], diagonal, bool) for diagonal in (0, -1))
    return any((matrix == np.where(triangle, below, above)).all() for triangle in triangles)
