"""Decides once what becomes of each slot, and then writes as many random models as are asked for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnx_rewrite.ir.types import Array, is_float
from onnx_rewrite.ir.walk import copied
from onnx_rewrite.passes.repro.attributes import is_setting
from onnx_rewrite.passes.repro.dataflow import Dataflow, Wire
from onnx_rewrite.passes.repro.drawing import distribution_of, drawn, index_bounds, usual_zero_point
from onnx_rewrite.passes.repro.keeping import MOST_SIZES, reason_to_keep
from onnx_rewrite.passes.repro.roles import ValueRoles
from onnx_rewrite.passes.repro.slots import Slot, slots_of
from onnx_rewrite.storage import Stored
from onnx_rewrite.storage.weights import Weights


class Tuning(NamedTuple):
    #: The factor on floating-point weights.
    gain: float = 1.0
    #: The share of their range, from its low end, that new indices are drawn from.
    index_range: float = 1.0


#: Makes a slot's new values.
Draw = Callable[[Tuning], Array]
#: Tables of categories, whose entries have to differ.
_KEYS = ("keys_", "cats_", "pool_", "classlabels_", "int64_vocabulary")
_SHOWN = 8


@dataclass(frozen=True)
class KeptConstant:
    """Values that the reproducer shares with the original."""

    name: str
    #: "shape", "axes", "index", "control", "formula", "mask", "zero point", "attribute", ...
    reason: str
    #: The values, or their dtype and shape where they are many.
    text: str


class Replacer:
    def __init__(self, original: Stored, seed: int, anonymize: bool) -> None:
        self._proto, self._seed, self._anonymize = original.proto, seed, anonymize
        self._labels: dict[Hashable, int] = {}
        self._scales: dict[Hashable, Draw] = {}
        self.kept: list[KeptConstant] = []
        self.replaced = self.replaced_values = 0
        flow = Dataflow(original.proto)
        self._roles = ValueRoles(flow)
        self._draws: list[Draw | None] = []
        scales: dict[Wire, tuple[int, Array]] = {}
        for number, slot in enumerate(slots_of(flow)):
            array = slot.read(original)
            self._draws.append(self._decide(slot, array, number))
            if slot.wire is not None and slot.wire in self._roles.scales:
                scales[slot.wire] = number, array
        for operands in self._roles.bias_scales():
            if all(wire in scales for wire in operands) and len(set(operands)) == 3:
                self._make_product(*(scales[wire] for wire in operands))

    def model(self, tuning: Tuning) -> Stored:
        """It knows nothing of the original's weights on disk, so a tensor that was overlooked could not be saved."""
        proto, weights = copied(self._proto), Weights()
        for slot, draw in zip(list(slots_of(Dataflow(proto))), self._draws, strict=True):
            if draw is not None:
                slot.write(draw(tuning), weights)
        return Stored(proto, weights)

    def _decide(self, slot: Slot, array: Array, number: int) -> Draw | None:
        if not array.size:
            return None if slot.field else lambda tuning: array
        if reason := self._reason_to_keep(slot, array):
            if reason != "attribute" or _is_worth_listing(slot, array):
                self.kept.append(KeptConstant(slot.name, reason, _text(array)))
            return None if slot.field else lambda tuning: array
        self.replaced += 1
        self.replaced_values += array.size
        return self._draw_for(slot, array, [self._seed, number])

    def _reason_to_keep(self, slot: Slot, array: Array) -> str | None:
        if slot.dense is not None:
            return self._roles.structure.get(slot.wire) if slot.wire and math.prod(slot.dense) <= MOST_SIZES else None
        if slot.wire is None:
            return "attribute" if is_setting(slot, array, self._roles, self._anonymize) else None
        if slot.wire in self._roles.zero_points and (array == usual_zero_point(array, array.dtype)).all():
            return "zero point"
        return reason_to_keep(array, slot.wire, self._roles)

    def _draw_for(self, slot: Slot, array: Array, seed: list[int]) -> Draw:
        """None of these holds on to the old values."""
        dtype, shape, roles = array.dtype, array.shape, self._roles
        if slot.dense is not None:
            return functools.partial(_sparse_indices, slot.dense, shape, seed)
        if dtype.hasobject or (slot.attribute.startswith(_KEYS) and not is_float(dtype)):
            numbers = np.array([self._labels.setdefault(item, len(self._labels)) for item in array.flat])
            labels = np.array([b"s%d" % number for number in numbers], object) if dtype.hasobject else numbers
            return lambda tuning: labels.astype(dtype).reshape(shape)
        if slot.wire in roles.zero_points:
            zero = usual_zero_point(array, dtype)
            return lambda tuning: np.full(shape, zero).astype(dtype)
        if slot.wire in roles.indices and array.size > 1 and _is_whole(array):
            if dtype == np.bool_:
                return functools.partial(_random_mask, int(array.sum()), shape, seed)
            return functools.partial(_random_indices, *index_bounds(array), dtype, shape, seed)
        distribution = distribution_of(array)
        is_weight = slot.wire is not None and sum(size > 1 for size in shape) > 1 and is_float(dtype)
        has_gain = slot.wire in roles.weight_scales if slot.wire in roles.scales else is_weight

        def random(tuning: Tuning) -> Array:
            return drawn(distribution, dtype, shape, np.random.default_rng(seed), tuning.gain if has_gain else 1)

        if slot.wire in roles.scales:  # a Q and its DQ may each have a copy, and the copies have to agree
            return self._scales.setdefault((dtype, array.tobytes(), shape), random)
        # In attributes, NaN separates sets, and the last of an SVM's parameters is a polynomial's degree.
        fixed = np.where(array != array, np.nan, 0) if slot.attribute and is_float(dtype) else None
        if slot.attribute == "kernel_params" and array.size == 3:
            fixed = np.array([0, 0, np.rint(array[2])])
        return random if fixed is None else lambda tuning: np.where(fixed == 0, random(tuning), fixed).astype(dtype)

    def _make_product(self, bias: tuple[int, Array], data: tuple[int, Array], weight: tuple[int, Array]) -> None:
        (number, old), first, second = bias, self._draws[data[0]], self._draws[weight[0]]
        fits = data[1].size == 1 and weight[1].size == old.size
        if first and second and fits and np.allclose(old.ravel(), (data[1] * weight[1]).ravel(), 1e-2, 0):
            shape = old.shape
            self._draws[number] = lambda tuning: np.reshape(first(tuning) * second(tuning), shape)


def _is_whole(array: Array) -> bool:
    if array.dtype.kind == "c":
        return False
    return not is_float(array.dtype) or bool(((array == np.rint(array)) & (np.abs(array) < 2**31)).all())


def _random_indices(
    low: Array, high: Array, dtype: np.dtype[np.generic], shape: tuple[int, ...], seed: list[int], tuning: Tuning
) -> Array:
    top = high if tuning.index_range == 1 else low + ((high - low) * tuning.index_range).astype(np.int64)
    return np.random.default_rng(seed).integers(low, top, shape, endpoint=True).astype(dtype)


def _random_mask(count: int, shape: tuple[int, ...], seed: list[int], tuning: Tuning) -> Array:
    """It selects as many elements as the old one, since that number is a size."""
    return np.random.default_rng(seed).permutation(math.prod(shape)).reshape(shape) < count


def _sparse_indices(dense: tuple[int, ...], shape: tuple[int, ...], seed: list[int], tuning: Tuning) -> Array:
    """Which weights were pruned is learned too."""
    places = np.sort(np.random.default_rng(seed).choice(math.prod(dense), shape[0], replace=False))
    return places if len(shape) == 1 else np.stack(np.unravel_index(places, dense), -1)


def _is_worth_listing(slot: Slot, array: Array) -> bool:
    """Strides, modes and the like of standard ops are the graph itself."""
    return is_float(array.dtype) or "::" in slot.op


def _text(array: Array) -> str:
    if array.size > _SHOWN:
        return f"{array.dtype.name}{list(array.shape)}"
    items = [_item_text(item, array) for item in array.flat]
    return f"[{', '.join(items)}]" if array.ndim else items[0]


def _item_text(item: Any, array: Array) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return f"{float(item):.6g}" if is_float(array.dtype) else str(item)
