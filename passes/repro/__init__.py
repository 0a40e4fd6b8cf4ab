"""`repro`: the same graph with none of the trained values, to share with whoever is to fix a fault."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.options import Rules, request_for
from onnx_rewrite.passes.outline import Outline
from onnx_rewrite.passes.repro import scrubbing
from onnx_rewrite.passes.repro.health import Health, calibrate
from onnx_rewrite.passes.repro.neighbourhood import around
from onnx_rewrite.passes.repro.replacing import KeptConstant, Replacer, Tuning
from onnx_rewrite.planning.pinning import Shapes
from onnx_rewrite.runtime.graphs import foreign_ops
from onnx_rewrite.storage import Stored
from onnx_rewrite.storage.origin import Origin
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.progress import status_line
from onnx_rewrite.support.text import counted, listed, printable
from onnx_rewrite.verification import Inputs

__all__ = ["Reproducer", "repro"]


@dataclass(frozen=True)
class ReproReport:
    nodes: int
    #: How many tensors and attributes were replaced, and how many values they hold.
    replaced: int
    replaced_values: int
    #: All that stays but the integer and text attributes of standard ops, under the original's names.
    kept: tuple[KeptConstant, ...]
    #: The old name for each new one; empty where the names stay.
    names: dict[str, str]
    #: The non-standard ops, whose names always stay, since a runtime finds their kernels by them.
    foreign_ops: tuple[str, ...]
    #: None where the models were not run.
    health: Health | None

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, every_kept: bool = False) -> Iterator[str]:
        places = f"{self.replaced:,} tensors and attributes" if self.replaced != 1 else "1 tensor or attribute"
        yield f"{counted(self.nodes, 'node')}; replaced {counted(self.replaced_values, 'value')} in {places}"
        hint = " (--list-kept shows each)" if self.kept and not every_kept else ""
        yield f"kept {counted(len(self.kept), 'constant')}{hint}"
        by_reason: dict[str, list[KeptConstant]] = {}
        for kept in self.kept:
            by_reason.setdefault(kept.reason, []).append(kept)
        for reason, group in by_reason.items():
            if every_kept:
                yield from (printable(f"  {reason}: {kept.name} = {kept.text}") for kept in group)
            else:
                yield f"  {len(group):,} {reason}: {listed(list(dict.fromkeys(kept.text for kept in group)), 6)}"
        names = "names are numbered" if self.names else "names stay (--anonymize numbers them)"
        yield f"doc strings and metadata are removed; {names}"
        if self.names and self.foreign_ops:
            yield f"non-standard ops keep their own and their attributes' names: {listed(self.foreign_ops, 8)}"
        if self.health is None:
            yield "not run: verification was switched off"
        else:
            yield self.health.text if self.health.is_healthy else f"warning: {self.health.text}"


class Reproducer:
    def __init__(self, stored: Stored, report: ReproReport, origin: Origin) -> None:
        self._stored, self._origin = stored, origin
        self.report = report

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        return self._stored.filled()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with any edits made to `model`: as one file, unless it is over 2 GiB."""
        self._origin.check_output(Path(path), in_place=False)
        (load(self.model) if "model" in vars(self) else self._stored).save(path)

    def __repr__(self) -> str:
        return str(self.report)


def repro(
    model: Any,
    at: str | None = None,
    *,
    radius: int = 2,
    anonymize: bool = False,
    seed: int = 0,
    input_shapes: Shapes | None = None,
    rules: Rules = (),
    verify: bool = True,
    inputs: Inputs | None = None,
) -> Reproducer:
    """Replace every trained value by a random one, and remove doc strings and metadata.

    Args:
        model: as for `lower`. It is never modified.
        at: a node's name or output, to keep only the nodes around it.
        radius: how many steps before and after `at` are kept.
        anonymize: number the values, nodes, dimensions and local functions.
        seed: the same seed gives the same reproducer.
        input_shapes: shapes to fix, by input name.
        rules: your own rules, by which ops that no backend has are run.
        verify: run the reproducer, and scale its weights until its outputs are finite and vary.
        inputs: samples to run on. None makes some up. Nothing of them is written.
    """
    for name, number in (("radius", radius), ("seed", seed)):
        if type(number) is not int or number < 0:
            raise UsageError(f"the {name} must be a whole number from 0 up, not {printable(repr(number))}")
    if at is not None and inputs is not None:
        raise UsageError("the part around a node has inputs of its own, so --inputs cannot go with --at")
    original = load(model)
    with status_line() as progress:
        request = replace(request_for(original.proto, rules=rules), progress=progress)
        outline = Outline(original, replace(request, input_shapes=input_shapes or {}))
        if input_shapes:
            outline.declare_sizes()
        if at is not None:
            original = around(outline, at, radius)
        scrubbing.strip(original.proto)
        progress("reading the weights")
        replacer = Replacer(original, seed, anonymize)
        if verify:
            result, health = calibrate(original, replacer.model, request, inputs)
        else:
            result, health = replacer.model(Tuning()), None
    names = scrubbing.anonymize(result.proto) if anonymize else {}
    counts = len(result.proto.graph.node), replacer.replaced, replacer.replaced_values
    report = ReproReport(*counts, tuple(replacer.kept), names, tuple(sorted(foreign_ops(result.proto))), health)
    return Reproducer(result, report, original.origin)
