"""Finds the next step for a model with blockers, by trying it: flags that open routes, or `split`."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from onnx_rewrite.ir.facts import Facts
from onnx_rewrite.ir.sizes import Size, is_unknown
from onnx_rewrite.ir.traits import INDEXING
from onnx_rewrite.ir.types import Shape, Type, is_float, is_integer
from onnx_rewrite.passes.lower.interface import converted_io, refused_ends, refused_maps
from onnx_rewrite.planning.blockers import Blocker
from onnx_rewrite.planning.ends import refused_scalars
from onnx_rewrite.planning.plan import Plan, Request, plan
from onnx_rewrite.planning.refusal import at_own_nodes, causes_of
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.budget import Budget
from onnx_rewrite.support.errors import ModelError, UsageError
from onnx_rewrite.support.shell import command_line
from onnx_rewrite.support.text import counted, listed
from onnx_rewrite.targets import Target
from onnx_rewrite.terms.premises import range_flag

#: The trials of flags, of wider ranges and of `split` may each take as many steps again as the plan did, as far as its
#: budget allows, and this many more.
RESERVE_FOR_HINTS = 20_000
_MOST_INPUTS_TRIED, _MOST_POWER = 4, 31
_MODEST = Facts(-1.0, 1.0, nan=False)


class _Flags(NamedTuple):
    """What is added to the user's own flags."""

    #: The inputs that stay within ±2 to the `power`.
    bounded: tuple[str, ...] = ()
    power: int = 0
    #: What each dynamic size of the inputs is fixed to; 0 leaves them dynamic.
    size: int = 0
    convert_io: bool = False
    freeze_weights: bool = False
    #: Stands for --inputs: on real ones, tensors are of a modest size where intervals have long since given up.
    modest: bool = False


class _Outcome(NamedTuple):
    blockers: list[Blocker]
    #: Whether some rule asked for the facts of a value.
    reads_facts: bool

    @classmethod
    def of(cls, planned: Plan) -> _Outcome:
        return cls(at_own_nodes(planned.blockers, planned.edits), planned.context.premises.were_asked)


def hints_for(failed: Plan, may_convert_io: bool = True) -> list[str]:
    return list(_Trials(failed).hints(may_convert_io))


def dynamic_inputs(types: Mapping[str, Type]) -> dict[str, Shape]:
    return {name: t.shape for name, t in types.items() if t.shape is not None and t.count is None and not t.containers}


class _Trials:
    def __init__(self, failed: Plan) -> None:
        self._failed, self._model, self._request = failed, failed.context.model.stored, failed.request
        self._outcomes = {_Flags(): _Outcome.of(failed)}
        own = failed.context.planner.budget
        self._budget = Budget(min(own.spent, max(own.steps - own.spent, 0)) + RESERVE_FOR_HINTS)
        self._types = failed.context.reader.input_types
        self._dynamic = dynamic_inputs(self._types)

    def hints(self, may_convert_io: bool) -> Iterator[str]:
        if (own := self._failed.context.planner.budget).is_spent:
            yield f"The search spent its budget of {own.steps:,} steps, so it may have missed a route."
        if ends := refused_ends(self._model.proto, self._request.target):
            yield f"The target lacks the dtype of {listed([f'{name} ({old})' for name, (old, _) in ends.items()])}."
        scalars = refused_scalars(self._model.proto, self._request.target)
        maps = refused_maps(self._model.proto, self._request.target)
        flags = self._best_flags(may_convert_io and bool(ends or scalars or maps))
        if flags != _Flags():
            yield from self._describe(flags)
        elif self._budget.is_spent:
            yield "The trials of other flags were cut short, so some may still help."
        if (left := self._blocked(flags)) and self._inputs_may_help(flags):
            yield "Not tried, as it takes your data: more nodes may have a route with --inputs FILE.npz"
        # A range may not be true of the user's inputs, so it does not make `split` needless.
        if (left or flags.bounded) and (
            hint := self._split(_Flags(size=flags.size, freeze_weights=flags.freeze_weights))
        ):
            yield hint

    def _best_flags(self, convert_io: bool) -> _Flags:
        """All that could matter at once, since some help only together; then without each that is not needed.

        Each step keeps flags that were tried, so the budget may end it anywhere.
        """
        most = _Flags(convert_io=convert_io, freeze_weights=bool(self._failed.context.model.variables))
        if most != _Flags() or self._dynamic or self._values_may_help():
            most = most._replace(bounded=tuple(self._numeric_inputs()))
        starts = (most._replace(size=size) for size in ((32, 1, 0) if self._dynamic else (0,)))
        flags = next((start for start in starts if self._blocked(start) < self._blocked(_Flags())), _Flags())

        def if_no_worse(other: _Flags) -> _Flags:
            return other if self._blocked(other) <= self._blocked(flags) else flags

        for name in ("bounded", "size", "convert_io", "freeze_weights"):
            flags = if_no_worse(flags._replace(**{name: _Flags._field_defaults[name]}))
        for name in flags.bounded[:_MOST_INPUTS_TRIED]:
            flags = if_no_worse(flags._replace(bounded=tuple(other for other in flags.bounded if other != name)))
        if not flags.bounded:
            return flags
        self._budget = Budget(self._budget.steps)  # trials that fail cost most, and a range of ±1 is of little use
        wider = [flags._replace(power=power) for power in range(1, _MOST_POWER + 1)]
        power = bisect.bisect_left(wider, True, key=lambda each: if_no_worse(each) != each)
        indices = (
            name for node in self._model.proto.graph.node if node.op_type in INDEXING for name in node.input[1:2]
        )
        if power or set(flags.bounded).isdisjoint(indices):
            return flags._replace(power=power)
        # Tokens never stay within ±1, as a mask does.
        return min(_Flags(), flags._replace(bounded=()), key=self._blocked)

    def _numeric_inputs(self) -> Iterator[str]:
        graph = self._failed.context.model.graph
        for name in graph.inputs:
            dtype = self._types[name].dtype
            if name not in graph.initializers and dtype is not None and (is_float(dtype) or is_integer(dtype)):
                yield name

    def _values_may_help(self) -> bool:
        """Whether ranges and modest values help together. If not, one trial has ruled out both."""
        if not self._outcome(_Flags()).reads_facts:
            return False
        both = _Flags(bounded=tuple(self._numeric_inputs()), modest=self._request.observe is dict)
        return self._blocked(both) < self._blocked(_Flags())

    def _inputs_may_help(self, flags: _Flags) -> bool:
        can_matter = self._request.observe is dict and self._outcome(flags).reads_facts
        can_matter = can_matter and (flags != _Flags() or self._values_may_help())
        return can_matter and self._blocked(flags._replace(modest=True)) < self._blocked(flags)

    def _blocked(self, flags: _Flags) -> int:
        return len(self._outcome(flags).blockers)

    def _outcome(self, flags: _Flags) -> _Outcome:
        """Flags count as changing nothing where the model does not take them, or the budget runs out."""
        if flags not in self._outcomes:
            self._outcomes[flags] = self._outcomes[_Flags()]
            with suppress(ModelError, UsageError):
                if not self._budget.is_spent:
                    found = _Outcome.of(plan(*self._with(flags), self._budget))
                    if not (found.blockers and self._budget.is_spent):
                        self._outcomes[flags] = found
        return self._outcomes[flags]

    def _with(self, flags: _Flags) -> tuple[Stored, Request]:
        model, given, end = self._model, self._request, 2.0**flags.power
        shapes = {
            name: [s if isinstance(s, int) else flags.size for s in shape] for name, shape in self._dynamic.items()
        }
        request = replace(
            given,
            input_shapes={**given.input_shapes, **(shapes if flags.size else {})},
            input_ranges={**given.input_ranges, **dict.fromkeys(flags.bounded, (-end, end))},
            freeze_weights=given.freeze_weights or flags.freeze_weights,
        )
        if flags.convert_io:
            model, request, *_ = converted_io(model, request)
        if flags.modest:
            values = [*self._types, *(name for node in model.proto.graph.node for name in node.output)]
            request = replace(request, observe=lambda: dict.fromkeys(values, _MODEST))
        return model, request

    def _describe(self, flags: _Flags) -> Iterator[str]:
        end = 2.0**flags.power
        words = " ".join([*self._words(flags), *(range_flag(name, -end, end) for name in flags.bounded)])
        if left := self._outcome(flags).blockers:
            yield f"Tried: more nodes have a route with {words}"
            yield f"  That leaves {counted(len(left), 'node')}: {'; '.join(c.refused for c in causes_of(left)[:3])}"
        else:
            yield f"Tried: every node has a route with {words}"
        if flags.size:
            yield f"  Put in your own sizes; the trial had {flags.size} for each name."
        if flags.bounded:
            wider = "; a wider one may do too" if self._budget.is_spent else ""
            yield f"  Use it only if your inputs stay within that range{wider}."

    def _words(self, flags: _Flags) -> list[str]:
        switches = {"--convert-io": flags.convert_io, "--freeze-weights": flags.freeze_weights}
        return [
            *(word for word, is_on in switches.items() if is_on),
            *_shape_flags(self._dynamic if flags.size else {}),
        ]

    def _split(self, flags: _Flags) -> str | None:
        from onnx_rewrite.passes.partition import share_on_device

        model, request = self._with(flags)
        # `split` needs a target, and has no --convert-io.
        if (request.target == Target() and request.opset is None) or request.converted_ends:
            return None
        known = self._failed if flags == _Flags() else None
        if (share := share_on_device(model, request, known, Budget(self._budget.steps))) is None:
            return None
        also = f" and {' '.join(self._words(flags))}" if flags != _Flags() else ""
        return f"Tried: the device keeps {share} by `onnx-rewrite split` with this target{also}"


def _shape_flags(shapes: Mapping[str, Shape]) -> list[str]:
    """The flags, with the model's own names where the user must put numbers."""

    def shown(size: Size) -> str:
        return "N" if is_unknown(size) else str(size).strip("'")

    return [command_line("--input-shape", f"{name}:{','.join(map(shown, shape))}") for name, shape in shapes.items()]
