"""A model together with the weights that it left on disk.

The code that writes is imported when it is needed, so that the linter starts sooner.
"""

from __future__ import annotations

import contextlib
import copy
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto
from onnx.helper import tensor_dtype_to_np_dtype
from onnx.numpy_helper import to_array

from onnx_rewrite.storage import formats, reading
from onnx_rewrite.storage.origin import Origin
from onnx_rewrite.storage.spans import CHUNK, Span
from onnx_rewrite.storage.tensors import check_size, described, is_external, tensors_of
from onnx_rewrite.storage.weights import Weights
from onnx_rewrite.support.errors import ModelError

RUN_FROM_MEMORY = 64 << 20  # bytes of weights on disk; a runtime maps more than that from a file


def load(model: ModelProto | bytes | str | os.PathLike[str]) -> Stored:
    """A private copy of a model, of its bytes, or of the file at a path. Raises ModelError on anything unusable."""
    if isinstance(model, ModelProto):
        reading.check_proto(model)
        return Stored(copy.deepcopy(model))
    if not isinstance(model, bytes):
        return Stored(*reading.read_file(Path(model)))
    try:
        return Stored(*reading.read_content(Span.of(model)))
    except ModelError as error:
        raise type(error)(f"cannot load a model from the given bytes: {error}") from None


@dataclass(frozen=True)
class Stored:
    """In `proto`, a file's large tensors are stubs, marked as external data. They can be copied, moved and renamed."""

    proto: ModelProto = field(repr=False)
    _weights: Weights = field(default_factory=Weights, repr=False)

    def with_proto(self, proto: ModelProto) -> Stored:
        """Another model, whose tensors may be copies of this one's stubs."""
        return Stored(proto, self._weights)

    def edited(self, proto: ModelProto) -> Stored:
        """The same for a model that has been in a user's hands, and so is checked again."""
        reading.check_proto(proto)
        return self.with_proto(proto)

    def as_edit_of(self, original: Stored) -> Stored:
        """This model, loaded from an edited copy of `original`: it is saved like that, and spares that one's files."""
        stubs = {location: replace(data, external=True) for location, data in self._weights.stubs.items()}
        origin = Origin(original.origin.model, original.origin.data | self.origin.data)
        return Stored(self.proto, replace(original._weights, stubs=stubs, origin=origin))

    @property
    def origin(self) -> Origin:
        return self._weights.origin

    def array(self, tensor: TensorProto) -> np.ndarray[Any, Any]:
        """The values of a stub, read now, or of an ordinary tensor."""
        if weight := self._weights.behind(tensor):
            dtype = tensor_dtype_to_np_dtype(tensor.data_type)
            if dtype.isbuiltin == 1:  # not packed, so read in place
                data = np.empty(weight.span.size, np.uint8)
                for index, chunk in enumerate(weight.span.chunks()):
                    data[index * CHUNK : (index + 1) * CHUNK] = np.frombuffer(chunk, np.uint8)
                return data.view(dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(tuple(tensor.dims))
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=weight.span.read())
        check_size(tensor)
        try:
            return to_array(tensor)
        except (ValueError, TypeError) as error:
            raise ModelError(f"cannot read {described(tensor)}: {error}") from None

    def filled(self) -> ModelProto:
        """The model with all its weights in memory: `proto` itself where it has no stubs."""
        if not self._weights.stubs or not any(map(is_external, tensors_of(self.proto))):
            return self.proto
        model = copy.deepcopy(self.proto)
        for tensor in tensors_of(model):
            if weight := self._weights.behind(tensor):
                weight.restore(tensor, weight.span.read())
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, and its external data beside it, all or nothing."""
        from onnx_rewrite.storage import writing
        from onnx_rewrite.storage.layout import Layout

        path, layout = Path(path), Layout(self.proto, self._weights)
        self.origin.check_output(path)
        with writing.writing_to(path):
            form = formats.text_form(path)
            if not form and not writing.is_stream(path):
                writing.save_models({path: layout})
            elif (pieces := layout.pieces_if_fit()) is None:
                raise ValueError("a model over 2 GiB needs external data; name a file that ends in .onnx")
            else:
                contents = [Span.of(formats.as_text(self.filled(), form))] if form else pieces
                writing.save_single(contents, path, layout.sources)

    @staticmethod
    def save_parts(parts: Mapping[Path, Stored]) -> None:
        """Write the parts of one model into one folder, all or none. No part may replace the model."""
        from onnx_rewrite.storage import writing
        from onnx_rewrite.storage.layout import Layout

        for path, part in parts.items():
            part.origin.check_output(path, in_place=False)
        writing.save_models({path: Layout(part.proto, part._weights) for path, part in parts.items()})

    def save_temporary(self, path: Path) -> None:
        """The files that `save` would write, into a folder that nothing else uses, without waiting for the disk."""
        from onnx_rewrite.storage import writing
        from onnx_rewrite.storage.layout import Layout

        layout, data = Layout(self.proto, self._weights), path.with_name(f"{path.name}.data")
        with writing.writing_to(path):
            layout.plan(path, data.name)
            if layout.has_new_data:
                with data.open("wb") as file:
                    layout.write_data(file)
            with path.open("wb") as file:
                writing.write(layout.pieces(data.name), file)

    @contextlib.contextmanager
    def runnable(self) -> Iterator[bytes | str]:
        """The model as a runtime takes it: its bytes, or the path of a file that lasts as long as the block."""
        from onnx_rewrite.storage import writing
        from onnx_rewrite.storage.layout import Layout

        layout = Layout(self.proto, self._weights)
        if layout.bytes_on_disk <= RUN_FROM_MEMORY and (pieces := layout.pieces_if_fit()):
            yield b"".join(piece.read() for piece in pieces)
            return
        layout.move_large_out()
        with contextlib.ExitStack() as stack:
            with writing.writing_to(Path(tempfile.gettempdir(), "a temporary copy of the model")):
                folder = stack.enter_context(writing.temporary_folder())
                with Path(folder, "data").open("wb") as data, Path(folder, "model.onnx").open("wb") as model:
                    layout.write_data(data)
                    writing.write(layout.pieces("data"), model)
            yield model.name
