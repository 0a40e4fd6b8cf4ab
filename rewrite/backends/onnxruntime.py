"""ONNX Runtime on the CPU, running the graph as it is written."""

from __future__ import annotations

import ctypes
import os
import re
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, defs, helper, numpy_helper

from onnx_rewrite.backends import BackendError, Feeds, Session
from onnx_rewrite.ir.walk import DEFAULT_DOMAINS, copied, nodes, opset_of
from onnx_rewrite.support.text import printable

if TYPE_CHECKING:
    from onnx_rewrite.storage import Stored

_SMALL_BYTES = 1 << 18  # Below this, starting a thread pool costs more than it saves.
_UNSUPPORTED = re.compile(
    "NOT_IMPLEMENTED|not a registered function/op|No Op registered|Unsupported model IR|only \\*guarantees\\* support"
    "|is under development|not supported|[Uu]nsupported|is deprecated"
)
_NOT_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e|u?int[24]\))")


def session(model: Stored | ModelProto) -> Session:
    """Load the model, with graph optimisations off."""
    proto = model if isinstance(model, ModelProto) else model.proto
    if exact := _at_full_accuracy(proto):
        return session(exact if isinstance(model, ModelProto) else model.with_proto(exact))
    versions = _versions_to_run_at(proto)
    if isinstance(model, ModelProto):
        return _start(_stamped(model, *versions) if versions else model)
    if versions:
        return _start(_stamped(model.filled(), *versions))
    with model.runnable() as source:
        return _start(source)


def _at_full_accuracy(model: ModelProto) -> ModelProto | None:
    """A copy in which no MatMulNBits lets the kernel round its activations to 16 or 8 bits, if one does."""

    def levels(model: ModelProto) -> list[AttributeProto]:
        products = (node for node in nodes(model) if node.op_type == "MatMulNBits")
        return [a for node in products for a in node.attribute if a.name == "accuracy_level" and a.i > 1]

    if not any(entry.domain == "com.microsoft" for entry in model.opset_import) or not levels(model):
        return None
    for level in levels(model := copied(model)):
        level.i = 1
    return model


@cache
def _runtime() -> Any:
    """The module, imported with its telemetry off. Only the environment can say that before the import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def _start(source: ModelProto | bytes | str | os.PathLike[str]) -> Session:
    runtime = _runtime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        if isinstance(source, ModelProto):
            source = source.SerializeToString()
        if isinstance(source, bytes) and len(source) < _SMALL_BYTES:
            options.intra_op_num_threads = 1
            options.enable_cpu_mem_arena = False
        loaded = runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        raise _failure("load", error) from error
    names = {value.name for value in [*loaded.get_inputs(), *loaded.get_overridable_initializers()]}
    raw_outputs = any(_NOT_NUMPY.match(value.type) for value in loaded.get_outputs())

    def run(feeds: Feeds) -> list[Any]:
        try:
            given = {name: _feed(value, raw_outputs) for name, value in feeds.items() if name in names}
            if raw_outputs:
                return [_fetch(value) for value in loaded.run_with_ort_values(None, given)]
            return list(loaded.run(None, given))
        except Exception as error:
            raise _failure("run", error) from error

    return run


def _failure(step: str, error: Exception) -> BackendError:
    """The runtime's exceptions share no base class, and tell their kind only in their text."""
    text = " ".join(str(error).split())
    reason = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    message = f"ONNX Runtime cannot {step} the model: {printable(reason)}"
    return BackendError(message, unsupported=bool(_UNSUPPORTED.search(text)))


def _feed(value: Any, wrap: bool) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array, wrapper = np.asarray(value, order="C"), _runtime().OrtValue
    if array.dtype.isbuiltin != 2:  # 2 marks the dtypes that NumPy itself does not define.
        return wrapper.ortvalue_from_numpy(array) if wrap else array
    tensor = numpy_helper.from_array(array)
    wrapped = wrapper.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    if array.size:
        ctypes.memmove(wrapped.data_ptr(), tensor.raw_data, wrapped.tensor_size_in_bytes())
    return wrapped


def _fetch(value: Any) -> Any:
    if not _NOT_NUMPY.match(value.data_type()):
        return value.numpy()
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data))


def _versions_to_run_at(model: ModelProto) -> tuple[int, int] | None:
    """An older opset and IR version that the runtime knows and that mean the same, where the model needs them."""
    opset, (newest, newest_ir) = opset_of(model), _newest_versions()
    if opset <= newest:
        return (opset, newest_ir) if model.ir_version > newest_ir else None
    used = {node.op_type for node in nodes(model) if node.domain in DEFAULT_DOMAINS}
    if opset <= defs.onnx_opset_version() and all(_same_meaning(op, newest, opset) for op in used):
        return newest, min(model.ir_version, newest_ir)
    return None


@cache
def _same_meaning(op: str, older: int, newer: int) -> bool:
    """Whether the schemas differ in dtypes at most; the runtime itself refuses a dtype that the older one lacks."""

    def meaning(version: int) -> object:
        schema = defs.get_schema(op, version)
        defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
        return schema.doc, defaults, [value.name for value in [*schema.inputs, *schema.outputs]]

    return defs.has(op, older) and meaning(older) == meaning(newer)


@cache
def _newest_versions() -> tuple[int, int]:
    """The newest opset and IR version that the installed runtime loads. It has no call that says."""
    import onnx

    def loads(opset: int, ir_version: int) -> bool:
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in "xy")
        graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y])
        try:
            _start(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version))
        except BackendError:
            return False
        return True

    ir_version = next((version for version in range(onnx.IR_VERSION, 7, -1) if loads(13, version)), 7)
    return next((opset for opset in range(defs.onnx_opset_version(), 13, -1) if loads(opset, 7)), 13), ir_version


def _stamped(model: ModelProto, opset: int, ir_version: int) -> ModelProto:
    model = copied(model)
    model.ir_version = ir_version
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for entry in imports:
            if entry.domain in DEFAULT_DOMAINS:
                entry.version = min(entry.version, opset)
    return model
