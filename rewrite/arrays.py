"""Between ONNX's tensors and NumPy's arrays.

ONNX's own helpers need ml_dtypes, whose import takes a third of a short run. So the dtypes that NumPy has by itself
are converted here, and a command can put that import off until a model has one of the others.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx

_NAMES = "float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64"
_NATIVE = {code: np.dtype(name) for code, name in enumerate(_NAMES.split(), 1) if name != "-"}
_CODES = {dtype: code for code, dtype in _NATIVE.items()}
_PLAIN_FIELDS = {1: "float_data", 6: "int32_data", 7: "int64_data", 11: "double_data"}


@functools.cache
def dtype_of(code: int) -> np.dtype[Any]:
    """The NumPy dtype for a `TensorProto.DataType`, as in Cast's `to`."""
    return _NATIVE[code] if code in _NATIVE else np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


@functools.cache
def code_of(dtype: np.dtype[Any]) -> int:
    return _CODES[dtype] if dtype in _CODES else int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def to_array(tensor: onnx.TensorProto) -> np.ndarray[Any, Any]:
    code = tensor.data_type
    if code in _NATIVE and tensor.data_location != onnx.TensorProto.EXTERNAL and not tensor.HasField("segment"):
        if tensor.HasField("raw_data"):
            stored = np.frombuffer(tensor.raw_data, _NATIVE[code].newbyteorder("<"))
            return stored.astype(_NATIVE[code], copy=False).view(_NATIVE[code]).reshape(tuple(tensor.dims))
        if code in _PLAIN_FIELDS:
            return np.array(getattr(tensor, _PLAIN_FIELDS[code]), _NATIVE[code]).reshape(tuple(tensor.dims))
    return onnx.numpy_helper.to_array(tensor)


def from_array(array: np.ndarray[Any, Any]) -> onnx.TensorProto:
    if array.dtype not in _CODES:
        return onnx.numpy_helper.from_array(array)
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return onnx.TensorProto(dims=array.shape, data_type=_CODES[array.dtype], raw_data=data)
