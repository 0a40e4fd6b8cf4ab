"""Runs a model as no backend here does: in a device's arithmetic, with ideal kernels, or with custom ops in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from onnx_rewrite.backends import BackendError, Feeds, Session, reference
from onnx_rewrite.ir import walk
from onnx_rewrite.ir.facts import MASK, limits_of, of_array
from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.traits import CASTS, MOVING, QDQ, QUANTIZING
from onnx_rewrite.ir.types import DType, is_integer
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.compare import Array, is_rounded, tensors
from onnx_rewrite.runtime.run import Engine, Runners
from onnx_rewrite.runtime.stepping import Schedule, Sessions, Stepper
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.text import printable

#: The meaning of a custom op: its outputs, from a node and its inputs, with None for those that are omitted.
Reference = Callable[[Node, list[Any]], Any]

#: They only copy values, so it is enough to round what they give: a few rows of a table, or perhaps a mask.
_COPYING = MOVING | {"ConstantOfShape"}
#: The ops whose constants are not rounded: those, and the ops that take scales, which only a converter reads.
_UNROUNDED = _COPYING | QDQ | {"Resize", "Upsample"}
#: An infinity that they give may be exact, and then is no overflow.
_WITH_POLES = frozenset({"Div", "Reciprocal", "Log", "Atanh", "ReduceLogSum", "ConstantOfShape"})


class Simulator:
    """Makes the simulations of one verification, which share their sessions and the custom ops' references."""

    def __init__(self, references: Mapping[str, Reference] | None = None) -> None:
        self.references = references or {}
        self.sessions: Sessions = {}
        self._engine = Engine("ONNX Runtime with the rules' references", lambda model: Simulation(model, self).plain)

    def runners(self, model: Stored) -> Runners:
        """The model on the usual backends, or with the references where those lack one of its ops."""
        runners = Runners(model)
        has_custom_op = self.references and any(walk.op_of(n) in self.references for n in walk.nodes(model.proto))
        return Runners(model, self._engine) if has_custom_op and not runners.load() else runners


class Simulation:
    """One model, run node by node, in its bodies too."""

    def __init__(self, model: Stored, simulator: Simulator) -> None:
        self._schedule, self._references = Schedule(model, enters_bodies=True), simulator.references
        self._stepper = Stepper(self._schedule.model, simulator.sessions)
        self._ideal: dict[Runners, Session] = {}

    def plain(self, feeds: Feeds) -> list[Any]:
        return self._schedule.run(feeds, self._step)

    def ideal(self, feeds: Feeds) -> list[Any]:
        """Each node computed in float64 and rounded once. That removes a kernel's error, and keeps a formula's."""

        def step(node: Node, values: Mapping[str, Any]) -> list[Any]:
            runners, inputs = self._stepper.alone(node, values)
            with suppress(BackendError):
                if runners not in self._ideal:
                    self._ideal[runners] = reference.session(runners.model, correctly_rounded=True)
                return self._ideal[runners](inputs)
            return self._step(node, values)

        return self._schedule.run(feeds, step)

    def rounded(self, feeds: Feeds, dtype: DType | None, clamps_masks: bool = False) -> list[Any]:
        """Each input, weight and node's output rounded to `dtype`, or to its own dtype where that is narrower.

        ONNX Runtime by itself computes float16 in float32, which hides an overflow that a device would meet. With
        `clamps_masks` a mask becomes the lowest finite value, as converters make it, and not minus infinity.
        """
        constants = {name for scope in walk.scopes(self._schedule.model.proto) for name in graphs.constants(scope)}

        def step(node: Node, values: Mapping[str, Any]) -> list[Any]:
            weights = () if node.op in _UNROUNDED else constants.intersection(values)
            outputs = self._step(node, {**values, **{n: _rounded(values[n], dtype, clamps_masks) for n in weights}})
            return [_rounded(output, dtype, clamps_masks and node.op in _COPYING) for output in outputs]

        return self._schedule.run({name: _rounded(value, dtype, clamps_masks) for name, value in feeds.items()}, step)

    def overflow(self, feeds: Feeds, dtype: DType | None) -> Node | None:
        """The first node that reads or gives a value beyond `dtype` or the tensor's own dtype, other than a mask."""
        found: list[tuple[bool, Node]] = []

        def step(node: Node, values: Mapping[str, Any]) -> list[Any]:
            inputs = {name: x if node.op in _UNROUNDED else _rounded(x, dtype, True) for name, x in values.items()}
            outputs = self._step(node, inputs)
            results = [_rounded(output, dtype, node.op in _COPYING) for output in outputs]
            read, given = _infinities(list(values.values())), _infinities(outputs)
            by_kernel = given and not read and node.op not in _WITH_POLES
            by_rounding = _infinities([*inputs.values(), *results]) > read + given
            if by_kernel or by_rounding or _is_undefined(node, inputs, outputs):
                found.append((_adds_a_mask(node, inputs, dtype), node))
            return results

        with suppress(BackendError):
            self._schedule.run(feeds, step)
        # A hidden score that becomes minus infinity is harmless as a rule, so any other node is the likelier cause.
        return min(found, key=lambda each: each[0])[1] if found else None

    def _step(self, node: Node, values: Mapping[str, Any]) -> list[Any]:
        if node.op not in self._references or self._stepper.alone(node, values)[0].load():
            return self._stepper.run(node, values)
        # A copy, since the user's function may write into its inputs.
        inputs = [np.array(values[name]) if name else None for name in node.inputs]
        try:
            results = self._references[node.op](node, inputs)
        except Exception as error:
            fault = f"the reference of {node.op} raised {type(error).__name__}: {error}"
            raise BackendError(printable(fault)) from error
        outputs = [np.asarray(result) for result in (results if isinstance(results, list | tuple) else [results])]
        if any(node.outputs[len(outputs) :]):
            raise BackendError(printable(f"the reference of {node.op} gives too few outputs"))
        # NumPy promotes floats by rules of its own.
        like = next((x.dtype for x in inputs if x is not None and is_rounded(x.dtype)), np.dtype(np.float32))
        return [y.astype(like) if is_rounded(y.dtype) else y for name, y in zip(node.outputs, outputs) if name]


def _rounded(value: Any, dtype: DType | None, clamps_masks: bool) -> Any:
    if isinstance(value, list):
        return [_rounded(item, dtype, clamps_masks) for item in value]
    if dtype is None or not isinstance(value, np.ndarray) or value.dtype == dtype or not is_rounded(value.dtype):
        return value
    result: Array = value.astype(dtype).astype(value.dtype)
    if clamps_masks and value.min(initial=0) <= MASK:
        result[(value <= MASK) & (result < value) & np.isinf(result)] = limits_of(dtype)[0]
    return result


def _infinities(values: list[Any]) -> int:
    return sum(int(np.isinf(tensor).sum()) for tensor in tensors(values) if is_rounded(tensor.dtype))


def _adds_a_mask(node: Node, inputs: Mapping[str, Any], dtype: DType | None) -> bool:
    floats = (x for x in tensors(list(inputs.values())) if is_rounded(x.dtype))
    return node.op == "Add" and dtype is not None and any(x.min(initial=0) == limits_of(dtype)[0] for x in floats)


def _is_undefined(node: Node, inputs: Mapping[str, Any], outputs: list[Any]) -> bool:
    """Whether the node makes an integer of a float that has none, for which ONNX defines no result."""
    if node.op not in CASTS | QUANTIZING or not is_integer(outputs[0].dtype):
        return False
    source = inputs[node.inputs[0]]
    if not is_rounded(source.dtype):
        return False
    facts = of_array(np.trunc(source))
    return not facts.within(*limits_of(outputs[0].dtype)) if node.op in CASTS else facts.nan
