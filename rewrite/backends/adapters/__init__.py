"""How each backend is called: a module for each, and what we know of it beforehand.

These modules run in the worker, under any Python from 3.8 on, where there may be only NumPy and the toolchain. So they
import each other by relative names, and nothing else of this package.

A module's `start()` imports the toolchain, and returns its version and a `Run`. That refuses a model by raising. It
runs in a temporary folder that holds the model, and may write there. What it prints goes to a log.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable

    #: Takes the model's path, the feeds in the order of its inputs, and the names of its outputs in order.
    Run = Callable[[str, dict[str, Any], list[str]], Any]


class Adapter(NamedTuple):
    #: What `pip install` needs.
    packages: str = ""
    #: Matches the lines of the log that say why a model was refused, where the exception does not.
    error_lines: str | None = None
    #: The float type that it computes in, if that is not the model's.
    compute_dtype: str | None = None
    #: False if it only accepts or refuses a model.
    gives_outputs: bool = True
    #: Whether a feed can override an initializer.
    overrides_initializers: bool = False
    #: Whether it starts no thread before its first model, so that the worker can fork.
    forkable: bool = False


#: Without the advice that it gives for every error.
_MODEL_OPTIMIZER_ERRORS = (
    r"^\[ ERROR \] +(?!-|Unexpected exc|Please contact|Traceback|It can happen|Or because|Run Model)"
)
BUILT_IN = {
    "onnxruntime": Adapter("onnxruntime", overrides_initializers=True),
    "reference": Adapter("onnx", overrides_initializers=True),
    "openvino": Adapter("openvino", _MODEL_OPTIMIZER_ERRORS, forkable=True),
    "opencv": Adapter("opencv-python-headless", forkable=True),
    "tract": Adapter("tract>=0.23", forkable=True),
    "rknn": Adapter("rknn-toolkit2", r"^E (?!.*(Traceback|toolkit2 version|op target: 0))", compute_dtype="float16"),
    "mnn": Adapter("MNN", r"(?i)error|not support|n't support|can't|fail"),
    "ncnn": Adapter("ncnn pnnx", r"(?i)error|not supported|unsupported|not exists|fail|what\(\)"),
    "litert": Adapter("onnx2tf", r"ERROR"),
    "tvm": Adapter("apache-tvm onnx", r"^Error converting operator"),
    "iree": Adapter("iree-base-compiler iree-base-runtime onnx", r"error:|^[\w.]*Error:"),
}
ADAPTERS = {
    **BUILT_IN,
    "function": Adapter(overrides_initializers=True),
    "command": Adapter(error_lines=r"\S", gives_outputs=False, overrides_initializers=True),
}
