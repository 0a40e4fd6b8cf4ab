"""Stubs, which stand in a model for tensors left on disk, and the data behind them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from functools import cached_property

from onnx import TensorProto

from onnx_rewrite.storage import wire
from onnx_rewrite.storage.errors import DataNotLoaded
from onnx_rewrite.storage.external import DataFiles, Extent
from onnx_rewrite.storage.origin import Origin
from onnx_rewrite.storage.spans import Span, Spool
from onnx_rewrite.storage.tensors import LARGE, byte_size, check_size, described, is_external
from onnx_rewrite.support.errors import ModelError
from onnx_rewrite.support.text import printable

# To ONNX's checker, a location that starts with "#" is external data that is not in a file.
_STUB = "#onnx-rewrite/"
_serials = itertools.count()  # shared by all models, so that one's stub never finds another's data


@dataclass(frozen=True, slots=True)
class StubData:
    """The bytes that a stub stands for, and how the tensor held them."""

    span: Span
    field: str = "raw_data"
    external: bool = False
    states_location: bool = True  # whether the tensor spells out the default data_location

    def restore(self, stub: TensorProto, data: bytes) -> None:
        """Make the stub the tensor that it was, holding `data`."""
        del stub.external_data[-1]
        stub.data_location = TensorProto.DEFAULT
        if not self.states_location:
            stub.ClearField("data_location")
        if self.field == "raw_data":
            stub.raw_data = data
        else:
            stub.MergeFromString(wire.delimited(wire.DATA_FIELDS[self.field], data))


@dataclass
class Weights:
    stubs: dict[str, StubData] = field(default_factory=dict)
    #: The names of the tensors that came from external data, the small ones included, which have no stub.
    external_names: set[str] = field(default_factory=set)
    #: Where those tensors are.
    extents: list[Extent] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)

    def stub(self, tensor: TensorProto, weight: StubData) -> None:
        location = f"{_STUB}{next(_serials)}"
        self.stubs[location] = weight
        tensor.ClearField(weight.field)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)

    def attach(self, tensor: TensorProto, files: DataFiles) -> None:
        """Tie a tensor to the external data that it names: as a stub, unless it is small."""
        self.extents.append(extent := files.extent(tensor))
        self.external_names.add(tensor.name)
        del tensor.external_data[:]
        if extent.size >= LARGE:
            self.stub(tensor, StubData(extent.span, external=True))
        else:
            tensor.raw_data, tensor.data_location = extent.span.read(), TensorProto.DEFAULT

    def spooled(self, tensor: TensorProto) -> TensorProto:
        """The tensor, which becomes a stub if it is large: its bytes go to a temporary file."""
        if tensor.HasField("raw_data") and byte_size(tensor) >= LARGE:
            span = self._spool.add(Span.of(tensor.raw_data))
            self.stub(tensor, StubData(span, states_location=tensor.HasField("data_location")))
        return tensor

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def find(self, tensor: TensorProto) -> StubData | None:
        return self.stubs.get(_location(tensor))

    def behind(self, tensor: TensorProto) -> StubData | None:
        """What a stub stands for, or None for a tensor that holds its own data."""
        if not is_external(tensor):
            return None
        if weight := self.find(tensor):
            check_size(tensor, weight.span.size)
            return weight
        if str(location := _location(tensor)).startswith(_STUB):
            raise ModelError(f"the data of {described(tensor)} belongs to another loaded model")
        raise DataNotLoaded(
            f"the data of {described(tensor)} is in the external file '{printable(location)}', which was not loaded, "
            "and a ModelProto has no folder to find it in; pass the model's path instead"
        )


def _location(tensor: TensorProto) -> str:
    return {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
