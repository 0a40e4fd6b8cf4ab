"""From a file, bytes or a ModelProto to a checked model. Of the first two, the large tensors become stubs."""

from __future__ import annotations

import os
import re
import stat
import struct
from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnx_rewrite.storage import formats, wire
from onnx_rewrite.storage.errors import LfsPointer
from onnx_rewrite.storage.external import DataFiles
from onnx_rewrite.storage.origin import Files, Origin
from onnx_rewrite.storage.spans import HeldFile, Span
from onnx_rewrite.storage.tensors import LARGE, TOO_DEEP, check_size, is_external, tensors_of, typed_field
from onnx_rewrite.storage.weights import StubData, Weights
from onnx_rewrite.support.errors import ModelError
from onnx_rewrite.support.text import printable

SMALL_FILE = 16 << 20  # read at once, and so safe even from being overwritten
MAX_MESSAGE = 2**31 - 1
#: An attribute's type field, where it says tensor or graph. A model without one has no tensor in any node.
_TENSOR_IN_NODE = re.compile(rb"\xa0\x01[\x04\x05\x09-\x0c]")


def check_proto(model: ModelProto) -> None:
    _check_header(model)
    for tensor in tensors_of(model, in_nodes=False):
        if not is_external(tensor):
            check_size(tensor)


def read_file(path: Path) -> tuple[ModelProto, Weights]:
    try:
        content, model_file = _opened(path)
        model, weights = read_content(content, formats.text_form(path), data := DataFiles(path.parent))
        weights.origin = Origin(model_file, data.files)
    except ModelError as error:
        raise type(error)(f"cannot load {printable(path)}: {error}") from None
    return model, weights


def read_content(content: Span, form: str | None = None, data: DataFiles | None = None) -> tuple[ModelProto, Weights]:
    """`form` is the text form that it may be in, and `data` finds its external data, if it has a folder."""
    head = content.part(0, 4096).read()
    if head.startswith(formats.LFS_POINTER):
        raise LfsPointer("it is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        model, tensors, weights = _parsed(content, form if formats.is_text(head) else None)
        _check_header(model)
    except ModelError:
        if kind := formats.other_kind(head):
            raise ModelError(f"it is not an ONNX model: it is {kind}") from None
        if head and formats.is_text(head) and not form:
            raise ModelError("it is text; a model as text must be named .onnxtxt, .textproto or .json") from None
        raise
    _check_data(tensors, weights, data)
    return model, weights


def data_files(path: Path) -> list[Path]:
    """The files that a model names as its external data, whether or not they are there."""
    model, weights = read_content(_opened(path)[0], formats.text_form(path))
    entries = (entry for tensor in tensors_of(model) if is_external(tensor) for entry in tensor.external_data)
    locations = {entry.value for entry in entries if entry.key == "location"} - weights.stubs.keys()
    return sorted(path.parent / location for location in locations if isinstance(location, str))


def _opened(path: Path) -> tuple[Span, Files]:
    try:
        if path.is_dir():
            raise ModelError("it is a folder; name the model file in it")
        file = path.open("rb")
        status = os.fstat(file.fileno())
        regular = {path.absolute(): status} if stat.S_ISREG(status.st_mode) else {}
        if regular and status.st_size > SMALL_FILE:
            return HeldFile(file, path).whole(), regular
        with file:
            if not regular and not stat.S_ISFIFO(status.st_mode):
                raise ModelError("it is not a regular file")
            content = Span.of(file.read())
    except (OSError, ValueError) as error:
        raise ModelError(getattr(error, "strerror", None) or str(error)) from None
    if not content.size:
        raise ModelError("the file is empty")
    return content, regular


def _parsed(content: Span, form: str | None) -> tuple[ModelProto, list[TensorProto], Weights]:
    if form:
        content = Span.of(formats.parse_text(content.read(), form).SerializeToString())
    try:
        skeleton, marks = wire.cut(content, LARGE)
    except wire.TooDeep:
        raise ModelError(TOO_DEEP) from None
    except wire.Truncated:
        raise ModelError(f"it is truncated or corrupt: it ends too soon, after {content.size:,} bytes") from None
    except wire.WireError:
        if content.part(0, 1).read() != b"\x08":  # not worth reading whole: a model starts with its IR version
            raise ModelError("it is corrupt, or not an ONNX model") from None
    else:
        model = _decoded(Span.of(skeleton))
        tensors = list(tensors_of(model, in_nodes=model.ir_version < 2 or bool(_TENSOR_IN_NODE.search(skeleton))))
        if (weights := _stubbed(tensors, marks)) is not None:
            return model, tensors, weights
    # Legal encodings that no ONNX writer uses, such as groups or data given twice, are left to protobuf.
    model = _decoded(content)
    return model, list(tensors_of(model)), Weights()


def _decoded(content: Span) -> ModelProto:
    if content.size > MAX_MESSAGE:
        raise ModelError("it is corrupt, or larger than the 2 GiB that protobuf can read")
    try:
        return ModelProto.FromString(content.read())
    except DecodeError as error:
        too_deep = "depth" in str(error).lower()
        raise ModelError(TOO_DEEP if too_deep else "it is corrupt, or not an ONNX model") from None


def _stubbed(tensors: Sequence[TensorProto], marks: wire.Marks) -> Weights | None:
    """Turn the marked tensors into stubs. None where some mark is not simply the data of one tensor."""
    weights = Weights()
    for tensor in tensors if marks.spans else ():
        if tensor.HasField("raw_data"):
            field, mark = "raw_data", tensor.raw_data
        elif (field := typed_field(tensor)) in wire.DATA_FIELDS:
            layout, values = "<8f" if field == "float_data" else "<4d", getattr(tensor, field)
            mark = struct.pack(layout, *values) if len(values) == int(layout[1]) else b""
        else:
            continue
        if mark in marks.spans and not is_external(tensor):
            weights.stub(tensor, StubData(marks.spans[mark], field, states_location=tensor.HasField("data_location")))
    return weights if len(weights.stubs) == len(marks.spans) else None


def _check_data(tensors: Sequence[TensorProto], weights: Weights, files: DataFiles | None) -> None:
    """Check every tensor's size, and tie those with external data to it."""
    for tensor in tensors:
        if not is_external(tensor):
            check_size(tensor)
        elif weight := weights.find(tensor):
            check_size(tensor, weight.span.size)
        elif files is not None:
            weights.attach(tensor, files)


def _check_header(model: ModelProto) -> None:
    if not model.HasField("graph"):
        raise ModelError("the model has no graph: it is empty, incomplete, or not an ONNX model")
    if not model.opset_import and model.ir_version not in (1, 2):
        raise ModelError("the model imports no opset: it is incomplete, or not an ONNX model")
    upgrade = f"onnx {onnx.__version__} knows; upgrade onnx, or export the model at an older version"
    if model.ir_version > onnx.IR_VERSION:
        raise ModelError(f"the model has IR version {model.ir_version}, past the {onnx.IR_VERSION} that {upgrade}")
    newest = {"ai.onnx": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    for opset in (*model.opset_import, *(opset for function in model.functions for opset in function.opset_import)):
        domain = opset.domain or "ai.onnx"
        if domain in newest and opset.version > newest[domain]:
            raise ModelError(f"the model has {domain} opset {opset.version}, past the {newest[domain]} that {upgrade}")
        if domain == "ai.onnx" and opset.version < 1:
            raise ModelError(f"the model has opset {opset.version}, and the first is 1")
