"""Every place in a model that holds values, as an array to read and to overwrite."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from onnx_rewrite.ir.types import Array
from onnx_rewrite.ir.walk import FunctionKey
from onnx_rewrite.passes.repro.dataflow import Dataflow, Operation, Wire
from onnx_rewrite.storage import Stored
from onnx_rewrite.storage.weights import Weights

_PLAIN = {"f": np.float32, "floats": np.float32, "i": np.int64, "ints": np.int64, "s": object, "strings": object}
_Holder = onnx.TensorProto | onnx.AttributeProto


@dataclass(eq=False)
class Slot:
    #: What reports call it.
    name: str
    #: A tensor, or an attribute with the name of its field.
    holder: _Holder
    field: str = ""
    #: The value that it defines, or else the op and attribute that it is read as.
    wire: Wire | None = None
    op: str = ""
    attribute: str = ""
    #: Whether the tensor's own name is that of the value.
    is_named: bool = False
    #: For the indices of a sparse tensor: the dense shape.
    dense: tuple[int, ...] | None = None

    def read(self, stored: Stored) -> Array:
        if isinstance(self.holder, onnx.AttributeProto):
            held = getattr(self.holder, self.field)
            return np.array(held if len(self.field) == 1 else list(held), _PLAIN[self.field])
        if self.holder.data_type == onnx.TensorProto.STRING:  # not all of them are text
            return np.array(list(self.holder.string_data), object).reshape(tuple(self.holder.dims))
        return stored.array(self.holder)

    def write(self, array: Array, weights: Weights) -> None:
        """Nothing of the old tensor stays but an initializer's name, whatever fields it had."""
        if isinstance(self.holder, onnx.TensorProto):
            name = self.holder.name
            self.holder.CopyFrom(weights.spooled(onnx.numpy_helper.from_array(array)))
            if self.is_named:
                self.holder.name = name
        elif len(self.field) == 1:
            setattr(self.holder, self.field, array.item())
        else:
            getattr(self.holder, self.field)[:] = array.tolist()


def slots_of(flow: Dataflow) -> Iterator[Slot]:
    """In an order that depends on the graph alone."""
    for tensor, wire in flow.initializers.values():
        yield from _in_tensor(tensor, functools.partial(Slot, wire.name, wire=wire, is_named=True))
    references: dict[tuple[FunctionKey | None, str], tuple[Operation, str]] = {}
    for node, operation in flow.nodes.values():
        for attribute in node.attribute:
            if attribute.ref_attr_name:
                references.setdefault((operation.owner, attribute.ref_attr_name), (operation, attribute.name))

    def first_use(operation: Operation, name: str) -> tuple[Operation, str]:
        """A call's attribute means what it does where the function uses it."""
        while operation.callee is not None and (operation.callee, name) in references:
            operation, name = references[operation.callee, name]
        return operation, name

    holders = [
        (operation, node.name or "".join(node.output[:1]), node.attribute) for node, operation in flow.nodes.values()
    ]
    for function in flow.model.functions:
        key = function.domain, function.name, function.overload
        call = Operation(f"{function.domain}::{function.name}", [], [], callee=key)
        holders.append((call, function.name, function.attribute_proto))
    for operation, label, attributes in holders:
        for attribute in attributes:
            user, name = first_use(operation, attribute.name)
            if user.op in ("Constant", "ConstantOfShape") and user.outputs:
                make = functools.partial(Slot, user.outputs[0].name, wire=user.outputs[0])
            else:
                make = functools.partial(Slot, f"{label}.{attribute.name}", op=user.op, attribute=name)
            yield from _in_attribute(attribute, make)


def _in_attribute(attribute: onnx.AttributeProto, make: Callable[..., Slot]) -> Iterator[Slot]:
    """By the fields that are set, whatever its type says."""
    for field, held in attribute.ListFields():
        if field.name in _PLAIN:
            yield make(attribute, field.name)
        elif field.name in ("t", "sparse_tensor", "tensors", "sparse_tensors"):
            for tensor in held if field.name.endswith("s") else [held]:
                yield from _in_tensor(tensor, make)


def _in_tensor(tensor: onnx.TensorProto | onnx.SparseTensorProto, make: Callable[..., Slot]) -> Iterator[Slot]:
    if isinstance(tensor, onnx.TensorProto):
        yield make(tensor)
    else:
        yield make(tensor.values)
        yield make(tensor.indices, dense=tuple(tensor.dims), is_named=False)
