"""Rounding noise: how far a model's outputs move when its values move in their last bits.

`Nudges` draws the moves. `Noise` applies them to the inputs and weights of a whole model; bisect applies them to every
node of a piece.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
import onnx
from onnx import TensorProto

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.ir import walk
from onnx_rewrite.ir.extract import declaration
from onnx_rewrite.ir.schemas import is_classical_ml
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.compare import Array, is_rounded
from onnx_rewrite.runtime.run import Runner
from onnx_rewrite.storage import Stored

#: The bits after the point that a nudge leaves alone. The wide types get fewer than they have, so that a nudge is well
#: above what reordered arithmetic does to a value, and yet below the tolerance of its type.
KEPT_BITS = {"float64": 47, "float32": 18, "float16": 10, "bfloat16": 7}
_FLOAT_TYPES: dict[int, str] = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in KEPT_BITS}
_RUNS = 16
_MOST_WEIGHTS = 4_000_000


class Nudges:
    """The random moves of one run. Runs 2k and 2k + 1 move opposite ways, so a value near a step crosses it in one."""

    def __init__(self, run: int, one_way: bool = False) -> None:
        """With `one_way`, all values of a run move in the same direction."""
        self.rng, self._sign, self._one_way = np.random.default_rng(run // 2), (-1) ** run, one_way

    def draw(self, shape: int | tuple[int, ...]) -> Array:
        """Signed amounts, each of a size between 0.5 and 1."""
        signs = 1 if self._one_way else self.rng.choice([-1, 1], shape)
        return np.asarray(self._sign * signs * self.rng.uniform(0.5, 1, shape))


def is_multiple_of_half(values: Array) -> Array:
    """Such values were never rounded, and a tie between them must stay a tie, so they are not nudged."""
    return np.asarray(values * 2 == np.round(values * 2))


class Noise:
    """Runs a model with its inputs and weights nudged."""

    def __init__(self, original: Runner, least: float = 0.0, precision: str = "float64") -> None:
        """A nudge moves a value by a few roundings of its type or of `precision`, and by no less than `least`."""
        self._original = original
        coarsest = min(KEPT_BITS[name] for name in (precision, *_working_types(original.model.proto)))
        self._least = max(least, 2.0**-coarsest)
        self._weights = _weights(original.model)
        self._nudged = Runner(_as_inputs(original.model, self._weights), original.backend)

    def outputs(self, feeds: Feeds, has_ties: bool = True) -> Iterator[list[Any]]:
        """The outputs of one nudged run after another, without the runs that fail.

        With `has_ties`, round numbers among the feeds stay as they are. Those among the weights always do.
        """
        for run in range(_RUNS):
            nudges = Nudges(run)
            nudged = {
                name: self._nudge(value, nudges, has_ties or name not in feeds)
                for name, value in (self._weights | feeds).items()
            }
            try:
                yield self._with_nudged_attributes(nudges)(nudged)
            except BackendError:  # some kernels take only constant weights
                with suppress(BackendError):
                    yield self._original({name: nudged[name] for name in feeds})

    def _with_nudged_attributes(self, nudges: Nudges) -> Runner:
        """The ops of `ai.onnx.ml` hold their weights in attributes, so each run needs a model of its own."""
        model = self._nudged.model
        if not any(_summed_attributes(model.proto)):
            return self._nudged
        for attribute in _summed_attributes(proto := walk.copied(model.proto)):
            attribute.floats[:] = self._nudge(np.array(attribute.floats, np.float32), nudges, True).tolist()
        return Runner(model.with_proto(proto), self._nudged.backend)

    def _nudge(self, value: Any, nudges: Nudges, has_ties: bool) -> Any:
        if isinstance(value, list):
            return [self._nudge(item, nudges, has_ties) for item in value]
        if not isinstance(value, np.ndarray) or not is_rounded(value.dtype):
            return value
        step = max(self._least, 2.0 ** -KEPT_BITS[value.dtype.name])
        exact = value.astype(np.float64)
        moved = exact * (1 + step * nudges.draw(value.shape))
        is_power_of_two = np.abs(np.frexp(exact)[0]) == 0.5
        return np.where(has_ties & (is_multiple_of_half(exact) | is_power_of_two), exact, moved).astype(value.dtype)


def _working_types(model: onnx.ModelProto) -> set[str]:
    """The float types that the model rounds to on its way."""
    types = set()
    for node in walk.nodes(model):
        if node.op_type == "Cast":
            types.add(graphs.attribute(node, "to"))
        elif node.op_type in ("LayerNormalization", "RMSNormalization", "GroupNormalization"):
            types.add(graphs.attribute(node, "stash_type", TensorProto.FLOAT))
    return {_FLOAT_TYPES[dtype] for dtype in types & _FLOAT_TYPES.keys()}


def _summed_attributes(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    nodes = (node for node in walk.nodes(model) if is_classical_ml(walk.op_of(node)))
    return (a for node in nodes for a in node.attribute if a.name.endswith(("coefficients", "_weights")))


def _weights(model: Stored) -> dict[str, Array]:
    """The main graph's float constants, the smallest first, as far as a bounded copy allows."""
    graph = model.proto.graph
    exact = graphs.exact_operands(model.proto)
    found, room = {}, _MOST_WEIGHTS
    for name, tensor in sorted(graphs.constants(graph).items(), key=lambda item: math.prod(item[1].dims)):
        if tensor.data_type in _FLOAT_TYPES and name not in exact and (room := room - math.prod(tensor.dims)) >= 0:
            found[name] = model.array(tensor)
    return found


def _as_inputs(model: Stored, weights: dict[str, Array]) -> Stored:
    """The model with these constants as inputs, so that one session serves every nudge."""
    source, proto = model.proto.graph, walk.copied(model.proto)
    graph = proto.graph
    del graph.node[:], graph.initializer[:], graph.input[:]
    graph.node.extend(node for node in source.node if node.op_type != "Constant" or node.output[0] not in weights)
    graph.initializer.extend(tensor for tensor in source.initializer if tensor.name not in weights)
    graph.input.extend(value for value in source.input if value.name not in weights)
    graph.input.extend(declaration(name, array) for name, array in weights.items())
    return model.with_proto(proto)
