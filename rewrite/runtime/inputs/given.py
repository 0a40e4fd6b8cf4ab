"""The user's own inputs, read and checked against the models."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnx_rewrite.backends import Feeds
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.compare import Array, is_rounded, is_text
from onnx_rewrite.runtime.inputs.files import read_samples
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import counted, listed, printable, suggestion

_Path = str | os.PathLike[str]
_Sample = Mapping[str, Any] | tuple[Any, ...]
Inputs = _Sample | Sequence[_Sample] | _Path | Sequence[_Path]


def read_inputs(inputs: Inputs, before: onnx.ModelProto, after: onnx.ModelProto) -> list[Feeds]:
    items: Any = [inputs] if isinstance(inputs, Mapping | str | os.PathLike) else inputs
    if isinstance(items, Sequence) and items and all(isinstance(item, str | os.PathLike) for item in items):
        items = read_samples(list(map(os.fspath, items)), graphs.required_inputs(before.graph))
        items = [sample for stack in items for sample in _unstacked(stack, before)]
    elif isinstance(items, tuple) and not all(isinstance(item, Mapping) for item in items):
        items = [items]
    if not isinstance(items, Sequence) or not items or not all(isinstance(item, Mapping | tuple) for item in items):
        raise UsageError(
            "inputs must be a dict of arrays by input name, a tuple of arrays in the inputs' order, "
            "a list of such samples, or paths of files"
        )
    return [_checked(_named(item, before) if isinstance(item, tuple) else item, before, after) for item in items]


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def _named(arguments: tuple[Any, ...], model: onnx.ModelProto) -> Mapping[str, Any]:
    """A module's arguments by input name. An exporter makes inputs of their tensors, and constants of the rest."""
    inputs = graphs.required_inputs(model.graph)
    names = [value.name for value in inputs]
    if len(arguments) == len(names) and not all(value.type.HasField("tensor_type") for value in inputs):
        return dict(zip(names, arguments))
    leaves = list(_leaves(arguments))
    if len(leaves) > len(names):
        leaves = [(key, value) for key, value in leaves if _is_array(value)]
    by_name = {key: value for key, value in leaves if key in names}
    if len(leaves) != len(names):
        given, taken = counted(len(leaves), "array"), counted(len(names), "input")
        raise UsageError(f"the given tuple holds {given}, but the model has {taken}: {listed(names, 8) or 'none'}")
    if len(by_name) < sum(key in names for key, _ in leaves):  # a key that occurs twice names no input
        by_name = {}
    others = (value for key, value in leaves if key not in by_name)
    return {name: by_name[name] if name in by_name else next(others) for name in names}


def _leaves(value: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    """What nested dicts, tuples and lists hold, each with its key in a dict. A list of numbers is one array."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(item, name)
    elif isinstance(value, tuple | list):
        inner = [leaf for item in value for leaf in _leaves(item)]
        is_numbers = isinstance(value, list) and inner and not any(_is_array(item) for _, item in inner)
        yield from [(key, value)] if is_numbers else inner
    elif value is not None:
        yield key, value


def _unstacked(stack: Feeds, model: onnx.ModelProto) -> list[Feeds]:
    """Arrays that all have one axis more than their inputs hold a sample at each place along the first."""
    dims = {value.name: graphs.dims_of(value.type) for value in model.graph.input}
    for name, array in stack.items():
        if (declared := dims.get(name)) is None or not np.ndim(array) or not _fits(array.shape[1:], declared):
            return [stack]
    counts = {len(array) for array in stack.values()}
    if len(counts) != 1 or 0 in counts:
        return [stack]
    return [{name: array[index, ...] for name, array in stack.items()} for index in range(counts.pop())]


def _checked(sample: Mapping[str, Any], before: onnx.ModelProto, after: onnx.ModelProto) -> Feeds:
    declared = {value.name: value.type for value in graphs.feedable_inputs(before)}
    for name in sample:
        if name not in declared:
            hint = suggestion(str(name), declared) or f"; its inputs are {listed(list(declared), 8) or 'none'}"
            raise UsageError(f"the model has no input named {printable(name)}{hint}")
    if missing := [value.name for value in graphs.required_inputs(before.graph) if value.name not in sample]:
        raise UsageError(f"the given inputs lack {listed(missing, 8)}")
    feeds = {name: _converted(name, value, declared[name]) for name, value in sample.items()}
    for whose, model in (("the model", before), ("the result", after)):
        for value in model.graph.input:
            array, dims = feeds.get(value.name), graphs.dims_of(value.type)
            if array is not None and dims is not None and not _fits(array.shape, dims):
                shapes = f"has shape {list(array.shape)}, but {whose} takes {graphs.shape_text(dims)}"
                raise UsageError(printable(f"the given input {value.name} {shapes}"))
    return feeds


def _fits(shape: Sequence[int], dims: Sequence[int | str]) -> bool:
    return len(shape) == len(dims) and all(isinstance(dim, str) or dim == size for size, dim in zip(shape, dims))


def _converted(name: str, value: Any, kind: onnx.TypeProto) -> Any:
    if kind.HasField("optional_type"):
        return None if value is None else _converted(name, value, kind.optional_type.elem_type)
    if kind.HasField("sequence_type") and (isinstance(value, list | tuple) or np.ndim(value)):
        return [_converted(name, item, kind.sequence_type.elem_type) for item in value]
    if kind.tensor_type.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return value
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
    try:
        array = _as_array(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"the given input {printable(name)} is not an array: {printable(error)}") from error
    if (converted := _cast(array, dtype)) is None:
        wanted = "strings" if dtype.kind == "O" else dtype
        raise UsageError(f"the given input {printable(name)} holds {array.dtype} values that are not {wanted}")
    return converted


def _as_array(value: Any) -> Array:
    """A PyTorch tensor may need gradients, be on a GPU, or have a float dtype that NumPy lacks."""
    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy(force=True)
    return np.asarray(value)


def _cast(array: Array, dtype: np.dtype[Any]) -> Array | None:
    """The array as `dtype`, where that changes its values by rounding at most."""
    if array.dtype == dtype:
        return array
    if dtype.kind == "O":
        return array.astype(str).astype(object) if is_text(array) else None
    if array.dtype.kind not in "biuf":
        return None
    cast = array.astype(dtype)
    kept = np.isfinite(cast) == np.isfinite(array) if is_rounded(dtype) else cast == array
    return cast if kept.all() else None
