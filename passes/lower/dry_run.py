"""All that `lower` does before it writes anything. `lint` reads the same dry run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from onnx_rewrite.ir.facts import Facts
from onnx_rewrite.ir.types import DType
from onnx_rewrite.ir.walk import copied
from onnx_rewrite.passes.fuse import fuse
from onnx_rewrite.passes.lower import surgeon
from onnx_rewrite.passes.lower.hints import hints_for
from onnx_rewrite.passes.lower.interface import ConvertedIO, converted_io, refused_ends, with_vectors
from onnx_rewrite.passes.lower.ir_version import inlining_if_needed
from onnx_rewrite.passes.simplify import simplify
from onnx_rewrite.planning.blockers import Blocker
from onnx_rewrite.planning.plan import Pass, Plan, Request, plan
from onnx_rewrite.planning.refusal import at_own_nodes
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.budget import Budget
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import listed, printable, suggestion

if TYPE_CHECKING:
    from onnx_rewrite.verification import Inputs

#: Names of built-in passes, or functions over an onnx-graphsurgeon Graph.
Passes = Iterable[str | Callable[[Any], Any]]
_BUILT_IN_PASSES: dict[str, Pass] = {"simplify": simplify, "fuse": fuse}


@dataclass
class DryRun:
    #: The model that the result must agree with. It has the converted inputs and outputs already.
    original: Stored
    plan: Plan
    #: The inputs and outputs whose dtype the target lacks, each with that dtype and its stand-in.
    refused_ends: dict[str, tuple[DType, DType]]
    converts_io: bool
    #: The inputs of rank 0 that now have the shape [1].
    vectors: list[str]
    #: The outputs that were maps, each with the labels that its columns now stand for.
    unzipped: dict[str, list[Any]]
    #: The user's samples, as `original` takes them.
    inputs: Inputs | None
    #: What each of the user's functions did, before the plan began.
    pass_edits: list[surgeon.PassEdits]

    @property
    def converted_ends(self) -> dict[str, tuple[DType, DType]]:
        return self.refused_ends if self.converts_io else {}

    @property
    def conversions(self) -> list[str]:
        """What --convert-io has changed, in words."""
        dtypes = [f"{printable(name)} is now {new}, not {old}" for name, (old, new) in self.converted_ends.items()]
        maps = [
            f"{printable(name)} is now a tensor, not maps; its columns are for {listed(labels)}"
            for name, labels in self.unzipped.items()
        ]
        return [*maps, *dtypes, *(f"{printable(name)} now has the shape [1], not []" for name in self.vectors)]

    @cached_property
    def blockers(self) -> list[Blocker]:
        """The plan's, at the user's own nodes. A Cast that --convert-io put in stands for its input or output."""
        inputs, ends = self.plan.context.model.graph.inputs, self.plan.request.converted_ends
        casts = {end.inner if end.name in inputs else end.name: end.name for end in ends}
        return [
            replace(blocker, node=name, op="input" if name in inputs else "output")
            if (name := casts.get(blocker.origin))
            else blocker
            for blocker in at_own_nodes(self.plan.blockers, self.plan.edits)
        ]

    @cached_property
    def hints(self) -> list[str]:
        """The next steps for blocked nodes. Each was tried, or says that it was not."""
        return hints_for(self.plan)


def _observed(model: Stored, inputs: Inputs) -> dict[str, Facts]:
    from onnx_rewrite.verification import observe

    return observe(model, inputs)


def dry_run(
    original: Stored,
    request: Request,
    passes: Passes,
    convert_io: bool,
    inputs: Inputs | None = None,
    on_copy: bool = False,
    budget: Budget | None = None,
) -> DryRun:
    """With `on_copy`, writing the plan leaves `original` as it is."""
    request = replace(request, target=inlining_if_needed(request.target, original.proto))
    io = converted_io(original, request) if convert_io else ConvertedIO(original, request, {}, [], {})
    if io.vectors and inputs is not None:
        inputs = with_vectors(inputs, original.proto, io.vectors)
    ends = io.ends if convert_io else refused_ends(original.proto, request.target)
    original, request = io.model, io.request
    stored = original.with_proto(copied(original.proto)) if on_copy else original
    built_in: list[Pass] = [simplify] if request.target.simplify else []
    pass_edits = []
    for item in [passes] if isinstance(passes, str) or callable(passes) else passes:
        if callable(item):
            stored, edits = surgeon.run_function(item, stored)
            pass_edits.append(edits)
        elif item in _BUILT_IN_PASSES:
            built_in.append(_BUILT_IN_PASSES[item])
        else:
            raise UsageError(f"there is no pass {printable(item)}{suggestion(str(item), _BUILT_IN_PASSES)}")
    if inputs is not None:
        request = replace(request, observe=cache(lambda: _observed(original, inputs)))
    planned = plan(stored, replace(request, passes=list(dict.fromkeys(built_in))), budget)
    return DryRun(original, planned, ends, convert_io, io.vectors, io.unzipped, inputs, pass_edits)
