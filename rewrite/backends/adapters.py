"""How each runtime is called.

This file runs in the worker, under any Python from 3.8 on, where there may be only NumPy and the runtime. An adapter
imports its runtime, and returns the runtime's version and a function that runs the model in a file.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

    #: Takes the model's path, the feeds, and the names of the outputs in order.
    Run = Callable[[str, dict[str, Any], list[str]], Any]


def onnxruntime() -> tuple[str, Run]:
    """With its default optimisations, as it is deployed."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4

    def run(path: str, feeds: dict[str, Any], outputs: list[str]) -> Any:
        options.intra_op_num_threads = int(_is_small(path))
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(outputs, feeds)

    return onnxruntime.__version__, run


def reference() -> tuple[str, Run]:
    """With this package's corrections, where it is installed."""
    import onnx
    from onnx.reference import ReferenceEvaluator

    def run(path: str, feeds: dict[str, Any], outputs: list[str]) -> Any:
        if importlib.util.find_spec("onnx_rewrite") is None:
            return ReferenceEvaluator(onnx.load(path)).run(None, feeds)
        from onnx_rewrite.backends.reference import session

        return session(onnx.load(path))(feeds)

    return onnx.__version__, run


def openvino() -> tuple[str, Run]:
    # Importing openvino loads its converter, which reports the import unless this package seems to be missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    api = openvino if hasattr(openvino, "Core") else importlib.import_module("openvino.runtime")
    shared_core = functools.lru_cache(None)(api.Core)  # made late, as the worker forks

    def run(path: str, feeds: dict[str, Any], outputs: list[str]) -> Any:
        core = shared_core()
        # The default is bfloat16 or float16 on processors that have them.
        compiled = core.compile_model(core.read_model(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        read = {name for port in compiled.inputs for name in port.get_names()}  # It drops an input that is not read.
        results = compiled.create_infer_request().infer({name: x for name, x in feeds.items() if name in read})
        return [results[port] for port in compiled.outputs]

    return api.get_version().partition("-")[0], run


def opencv() -> tuple[str, Run]:
    import cv2

    only_floats = cv2.__version__.startswith(("3.", "4."))

    def run(path: str, feeds: dict[str, Any], outputs: list[str]) -> Any:
        net = cv2.dnn.readNetFromONNX(path)
        for name, value in feeds.items():
            value = value.astype(np.float32) if only_floats else value
            # The bindings would take an array of rank 3 for an image, and its last axis for the channels.
            net.setInput(cv2.Mat(value, wrap_channels=False) if value.ndim == 3 else value, name)
        return net.forward(outputs)

    return cv2.__version__, run


def tract() -> tuple[str, Run]:
    import tract

    def run(path: str, feeds: dict[str, Any], outputs: list[str]) -> Any:
        model = tract.onnx().load(path)
        inputs = [feeds[model.input_name(index)] for index in range(model.input_count())]
        # The arrays are views of memory that goes with the tensors.
        return [tensor.to_numpy().copy() for tensor in model.into_model().into_runnable().run(inputs)]

    return tract.version(), run


def own(file: str, name: str) -> tuple[str, Run]:
    """A user's function from a ModelProto and feeds to a list of arrays. Its file may import its neighbours."""
    import onnx

    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    spec = importlib.util.spec_from_file_location("onnx_rewrite_backend", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        raise LookupError(f"it has no function {name}")
    return "", lambda path, feeds, outputs: function(onnx.load(path), feeds)


def _is_small(path: str) -> bool:
    """Whether starting a pool of threads would cost more than it saves."""
    return os.path.getsize(path) < 1 << 16 and len(os.listdir(os.path.dirname(path))) == 1
