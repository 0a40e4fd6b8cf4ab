"""A model's main graph with the type of every value, from which parts can be cut."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import onnx
from google.protobuf.message import Message

from onnx_rewrite.backends import BackendError
from onnx_rewrite.ir import sizes, types
from onnx_rewrite.ir.extract import extract, weights_of, with_outputs
from onnx_rewrite.ir.index import Index
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.schemas import is_repeatable
from onnx_rewrite.ir.types import Type
from onnx_rewrite.planning.pinning import declare_sizes, reader_of
from onnx_rewrite.planning.plan import Request
from onnx_rewrite.runtime.inputs import Sampler
from onnx_rewrite.runtime.loops import with_bounded_loops
from onnx_rewrite.runtime.run import Runners
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import listed
from onnx_rewrite.terms.reader import TypedModel

#: The fields of a model that are not about its graph, and that each part keeps.
_METADATA = {"domain", "model_version", "doc_string", "metadata_props", "configuration"}


class Outline(Index):
    """Nodes are known by their index in `nodes`, where each comes after those that it reads."""

    def __init__(self, stored: Stored, request: Request) -> None:
        self.stored, self.model = stored, Model(stored)
        self.graph = self.model.graph
        super().__init__(self.graph.nodes)
        reader = reader_of(self.model, request.input_shapes, request.freeze_weights, request.library.formula_of)
        self.scope = TypedModel(reader).main
        #: The values that follow from weights alone, and their nodes. Each part computes its own copy of them.
        self.constants = {*self.graph.initializers, *self.graph.sparse}
        self.constant_nodes: set[int] = set()
        for index, (node, reads) in enumerate(zip(self.nodes, self.reads)):
            if is_repeatable(node.op) and not node.bodies and self.constants.issuperset(reads):
                self.constants.update(node.outputs)
                self.constant_nodes.add(index)
        self._observed: dict[str, Type] = {}

    def declare_sizes(self) -> None:
        """Write the input shapes that the request fixed, and what follows from them, into the model."""
        declare_sizes(self.scope)

    def type_of(self, name: str) -> Type:
        return self._observed.get(name) or self.scope[name].type

    def behind(self, names: Iterable[str]) -> set[int]:
        """The nodes that these values need."""
        return set(self.upstream(names))

    def paired(self, index: int) -> list[int]:
        """The other halves of the Q/DQ pairs that a node is in."""
        node = self.nodes[index]
        if node.op.endswith("QuantizeLinear"):
            readers = (reader for name in node.outputs[:1] for reader in self.readers.get(name, ()))
            return [reader for reader in readers if self.nodes[reader].op.endswith("DequantizeLinear")]
        source = self.producer.get(node.inputs[0]) if node.op.endswith("DequantizeLinear") and node.inputs else None
        return [source] if source is not None and self.nodes[source].op.endswith("QuantizeLinear") else []

    def part(self, chosen: Collection[int], outputs: Sequence[str]) -> Stored:
        """A model of these nodes and the constants that they need. What else they read becomes an input."""
        source = self.stored.proto.graph
        constants = self.constants.intersection(self.free(chosen, outputs))
        members = sorted({*chosen, *self.upstream(constants)})
        free = dict.fromkeys(self.free(members, outputs))
        own_inputs = {value.name: value for value in source.input if value.name in free}
        cut = [name for name in free if name not in own_inputs and name not in self.constants]
        self._observe([*cut, *outputs])

        made = {name for index in members for name in self.nodes[index].outputs}
        annotations = [
            note for note in source.quantization_annotation if note.tensor_name in made or note.tensor_name in free
        ]
        parameters = [entry.value for note in annotations for entry in note.quant_parameter_tensor_names]
        proto = extract(
            self.stored.proto,
            (self.nodes[index] for index in members),
            [*map(self._declaration, cut), *own_inputs.values()],
            [own_inputs.get(name) or self._declaration(name) for name in outputs],
            weights_of(source, [*free, *parameters]),
        )
        inner = made.difference(outputs)
        proto.graph.value_info.extend(value for value in source.value_info if value.name in inner)
        proto.graph.quantization_annotation.extend(annotations)
        _copy_metadata(self.stored.proto, proto)
        _copy_metadata(source, proto.graph)
        return self.stored.with_proto(proto)

    def require_ranks(self, crossing: Sequence[str]) -> None:
        """ONNX's checker refuses an input or output without a shape."""
        cut = {name: self.type_of(name) for name in crossing if name not in self.graph.outputs}
        if unranked := [name for name, type_ in cut.items() if type_.shape is None and not type_.containers]:
            raise UsageError(
                f"the model cannot be cut at {listed(unranked)}, whose rank is not known; "
                "declare it in value_info, or cut elsewhere"
            )

    def _declaration(self, name: str) -> onnx.ValueInfoProto:
        declared = self.graph.declared.get(name)
        if declared is not None and name in self.graph.outputs:
            return declared
        value = types.value_info(name, self.type_of(name), sizes.name_of)
        if declared is not None:
            _copy_metadata(declared, value)
        return value

    def _observe(self, names: Sequence[str]) -> None:
        """A model's inputs and outputs need a dtype and a rank. Where inference gives none, a run does."""
        inner = [name for name in names if name in self.producer and name not in self.graph.outputs]
        if not (unknown := [name for name in inner if None in self.type_of(name)[:2] and not self.type_of(name)[2]]):
            return
        probe = with_outputs(self.stored, unknown)
        probe = with_bounded_loops(probe, probe)[0]
        with suppress(BackendError):
            for name, *values in zip(unknown, *(s.outputs for s in Sampler(probe, probe).draw(Runners(probe)))):
                if len(seen := {(value.dtype, value.ndim) for value in values if hasattr(value, "ndim")}) == 1:
                    dtype, rank = seen.pop()
                    self._observed[name] = Type(dtype, tuple(sizes.unknown() for _ in range(rank)))
        if lacking := [name for name in unknown if self.type_of(name).dtype is None]:
            raise UsageError(f"the model cannot be cut at {listed(lacking)}, whose dtype is not known; cut elsewhere")


def _copy_metadata(source: Message, into: Message) -> None:
    fields = {field.name: value for field, value in source.ListFields() if field.name in _METADATA}
    into.MergeFrom(type(into)(**fields))
