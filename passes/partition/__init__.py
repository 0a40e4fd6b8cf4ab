"""Which nodes run on the device. `split` cuts there; `lower` and `targets fit` ask whether that would help."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx_rewrite.ir import traits, walk
from onnx_rewrite.ir.facts import MASK
from onnx_rewrite.ir.index import reached
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.passes.outline import Outline
from onnx_rewrite.passes.partition.mincut import source_side
from onnx_rewrite.passes.partition.refusals import Refusals, plan_part, plan_whole, refusals
from onnx_rewrite.planning.plan import Plan, Request
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.budget import Budget
from onnx_rewrite.support.errors import LoweringError, ModelError, UsageError
from onnx_rewrite.support.text import counted, listed, printable, suggestion
from onnx_rewrite.targets import Target

#: What a toolchain merges into the layer before it, where its other operands are constant.
_PART_OF_A_LAYER = {"Add", "BatchNormalization", "Relu", "QuantizeLinear", "DequantizeLinear"}
#: Tensors are compared as if each dynamic dimension of the inputs had this size.
_NOMINAL_SIZE = 64
#: The cost of cutting at a value that the target cannot output: more than any tensor's bytes.
_UNSUPPORTED_COST = 1 << 60


class Placement(NamedTuple):
    #: The nodes that the host runs first, and those of the device. The host runs the others last.
    before: set[int]
    device: set[int]
    #: The nodes that are on the host because the target refuses them, each with what is refused.
    refused: dict[int, str]


def crossing(outline: Outline, device: Collection[int]) -> list[str]:
    """The values that the device makes, and the host reads or gives out."""
    host = outline.behind(outline.graph.outputs).difference(device)
    wanted = {*outline.graph.outputs, *(name for index in host for name in outline.reads[index])}
    return [name for index in sorted(device) for name in outline.nodes[index].outputs if name in wanted]


def up_to(outline: Outline, tensors: Sequence[str]) -> set[int]:
    """The nodes that compute these tensors. A Q is separated from its DQ only where its output is named."""
    for name in tensors:
        if name in outline.constants or name in outline.graph.inputs:
            kind = "a constant" if name in outline.constants else "an input"
            raise UsageError(f"{printable(name)} is {kind}, so a cut there leaves the device nothing")
        if name not in outline.producer:
            raise UsageError(f"the main graph has no tensor {printable(name)}{_hint(outline, name)}")

    def needs(index: int) -> list[int]:
        is_named = any(name in named for name in outline.nodes[index].outputs)
        return outline.before(index) + ([] if is_named or index in outline.constant_nodes else outline.paired(index))

    named = set(tensors)
    return reached(map(outline.producer.__getitem__, tensors), needs) - outline.constant_nodes


def _hint(outline: Outline, name: str) -> str:
    if outputs := [output for node in outline.nodes if node.name == name for output in node.outputs]:
        return f"; the node of that name gives {listed(outputs)}"
    if any(name in node.outputs for graph in outline.graph.walk() for node in graph.nodes):
        return "; it is inside a subgraph, which cannot be cut"
    return suggestion(name, outline.producer)


def share_on_device(stored: Stored, request: Request, planned: Plan | None, budget: Budget) -> str | None:
    """How much `split` keeps on the device, as in "3 of 4 layers". None where it fails, or keeps none of the layers."""
    if request.passes or request.exact:  # `split` has neither
        request, planned = replace(request, passes=(), exact=False), None
    try:
        outline = Outline(stored.with_proto(walk.copied(stored.proto)) if request.input_shapes else stored, request)
        if request.input_shapes:
            outline.declare_sizes()
        request = replace(request, whole=stored)
        planned = planned or plan_whole(outline, request, budget)
        before, device, _ = for_target(outline, request, planned, budget=budget)
        outline.require_ranks([*crossing(outline, before), *crossing(outline, device)])
    except (LoweringError, ModelError, UsageError):
        return None
    live = outline.behind(outline.graph.outputs) - outline.constant_nodes
    layers = {index for index in live if _is_heavy(outline, index)}
    counts, noun = (layers, "layer") if layers else (live, "node")
    return (
        f"{len(counts & device):,} of {counted(len(counts), noun)}" if counts & device and not budget.is_spent else None
    )


def for_target(
    outline: Outline, request: Request, planned: Plan, rewrite: bool = True, tail_on_host: bool = False,
    budget: Budget | None = None,
) -> Placement:  # fmt: skip
    """`planned` is the plan for the whole model."""
    live, found = outline.behind(outline.graph.outputs), refusals(outline, planned)
    if not rewrite:
        found = Refusals({index: outline.nodes[index].op for index in found.rewritable} | found.blocked)
    live -= outline.constant_nodes
    nominal = _with_nominal_sizes(outline, request)
    whole = _Placer(outline, nominal, request.target, live)
    while True:
        before = whole.before_the_device(found)
        rest = _Placer(outline, nominal, request.target, live - before) if before else whole
        if not (device := rest.place(found, tail_on_host)):
            break
        # A route may have relied on a neighbour that is now on the other side.
        more = refusals(outline, plan_part(outline.part(device, crossing(outline, device)), request, budget)).blocked
        if not more:
            refused = {index: outline.nodes[index].op for index in found.rewritable & live} | found.blocked
            return Placement(before, device, {index: refused[index] for index in sorted(refused.keys() - device)})
        found.blocked |= more
    first = [f"{outline.nodes[index].label} ({what})" for index, what in sorted(found.blocked.items())]
    if not first:
        raise UsageError("the model has no node that could run on a device")
    raise LoweringError(
        f"nothing is left for the device: every node comes after one that {printable(request.target.name)} refuses, "
        f"starting with {listed(first)}"
    )


class _Placer:
    def __init__(self, outline: Outline, nominal: Outline, target: Target, live: set[int]) -> None:
        self.outline, self._nominal, self.target, self.live = outline, nominal, target, live
        self._heavy = {index for index in live if _is_heavy(outline, index)}

    def before_the_device(self, refused: Refusals) -> set[int]:
        """The refused nodes at the model's start, and more up to a narrow place, if that frees most of its layers."""
        later = self._with_descendants(self._heavy)
        freed = self._heavy - self._with_descendants(refused.blocked.keys() & later)
        if len(freed) <= 2 * len(self._heavy - self._with_descendants(refused.blocked)):
            return set()
        before = self._with_ancestors(refused.blocked.keys() & self._with_ancestors(freed))
        if self.target.compute_dtype == "float16" or self.target.quantizes:
            # Such a device cannot be fed a mask's constant, so it has to make the mask itself.
            later |= self._with_descendants(list(filter(self._makes_mask, self.live)))
        if before & later:
            return set()
        later |= self.live - self._with_ancestors(self._with_descendants(before) - later)
        return self.live - later - source_side(self._edges(before, later), "host", "device")

    def place(self, refused: Refusals, tail_on_host: bool) -> set[int]:
        host = self._with_descendants(refused.blocked.keys() & self.live)
        if tail_on_host and (layers := [index for index in self._heavy if not self._is_decoding(index)]):
            last = self._with_ancestors(reached(layers, self._merged_into))
            return last - host
        device = self._with_ancestors(self._heavy - host)
        # A refused node is rewritten only to keep heavy work on the device; the host runs the others as they are.
        unchanged = host | self._with_descendants((refused.rewritable & self.live) - device)
        host = unchanged if self.live - unchanged else host
        device |= self._with_ancestors(self.live - self._with_ancestors(host))
        on_host = source_side(self._edges(device, host), "host", "device")
        return {index for index in self.live - host if index not in on_host} or self.live - host

    def _merged_into(self, index: int) -> list[int]:
        outline = self.outline
        readers = (reader for reader in outline.after(index) if outline.nodes[reader].op in _PART_OF_A_LAYER)
        return [reader for reader in readers if len(set(outline.reads[reader]) - outline.constants) == 1]

    def _is_decoding(self, index: int) -> bool:
        """Whether it only weighs the bins of a Softmax by constants, as a detector does to get a box's sides."""
        outline = self.outline
        while len(operands := set(outline.reads[index]) - outline.constants) == 1:
            if (source := outline.producer.get(operands.pop())) is None:
                break
            if (op := outline.nodes[index := source].op) not in traits.MOVING | traits.QDQ:
                return op == "Softmax"
        return False

    def _makes_mask(self, index: int) -> bool:
        constants = (
            self.outline.scope[name] for name in self.outline.constants.intersection(self.outline.reads[index])
        )
        return index not in self._heavy and any(
            t.constant and is_float(t.dtype) and t.facts.low <= MASK for t in constants
        )

    def _with_descendants(self, nodes: Collection[int]) -> set[int]:
        return reached(nodes, lambda index: self.outline.after(index) + self._paired(index)) & self.live

    def _with_ancestors(self, nodes: Collection[int]) -> set[int]:
        return reached(nodes, lambda index: self.outline.before(index) + self._paired(index)) & self.live

    def _paired(self, index: int) -> list[int]:
        return [other for other in self.outline.paired(index) if other in self.live]

    def _edges(self, device: set[int], host: set[int]) -> Iterator[tuple[Hashable, Hashable, int | None]]:
        """The flow network between an earlier and a later side, which are called the device and the host.

        Edges lead from the host towards the inputs, and only a value's edge can be cut.
        """

        def vertex(index: int | None) -> Hashable:
            return "device" if index not in self.live or index in device else "host" if index in host else index

        outline, outputs = self.outline, set(self.outline.graph.outputs)
        values = set(outputs)
        for index in self.live - device:
            yield from ((vertex(index), vertex(other), None) for other in self._paired(index))
            for name in outline.reads[index]:
                if name not in outline.constants:
                    values.add(name)
                    yield vertex(index), (name,), None
                    yield vertex(outline.producer.get(name)), vertex(index), None
        for name in values - outline.constants:
            yield (name,), vertex(outline.producer.get(name)), self._cost(name)
            if name in outputs:
                yield "host", (name,), None

    def _cost(self, name: str) -> int:
        type_ = self.outline.type_of(name)
        if type_.dtype is None or type_.shape is None or type_.containers or self.target.value_refusal(type_):
            return _UNSUPPORTED_COST
        shape = self._nominal.type_of(name).shape or type_.shape
        return type_.dtype.itemsize * math.prod(size if isinstance(size, int) else _NOMINAL_SIZE for size in shape)


def _is_heavy(outline: Outline, index: int) -> bool:
    functions = outline.model.functions
    nodes = list(walk.nested([outline.nodes[index].proto]))
    nodes += [node for key in walk.called(nodes, functions) for node in walk.nested(functions[key].node)]
    return any(traits.is_layer(node.op_type) for node in nodes if walk.callee(node) not in functions)


def _with_nominal_sizes(outline: Outline, request: Request) -> Outline:
    shapes = {
        name: [size if isinstance(size, int) else _NOMINAL_SIZE for size in type_.shape]
        for name in outline.graph.inputs
        if (type_ := outline.type_of(name)).shape and type_.count is None and not type_.containers
    }
    return Outline(outline.stored, replace(request, input_shapes=shapes)) if shapes else outline
