"""The models that `split` gives, and its report."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from onnx_rewrite.ir.types import Type
from onnx_rewrite.passes.lower.report import Report
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.records import plain
from onnx_rewrite.support.text import counted, listed, printable
from onnx_rewrite.verification import Verification

_MOST_LINES = 8


@dataclass(frozen=True)
class SplitReport:
    #: For each part, in the order in which they run: the op of each of its nodes as they are written, but Constant.
    ops: dict[str, tuple[str, ...]]
    #: The device's outputs.
    crossing: dict[str, Type]
    #: The nodes that are on the host because the target refuses them, by what it refuses.
    refused: dict[str, tuple[str, ...]]
    notes: tuple[str, ...]
    #: What `lower` did to the device's part, if anything.
    lowering: Report | None
    #: Device then host against the original; None where verification was switched off.
    verification: Verification | None

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. A type is given in words, and `lowering` as `lower` gives it."""
        crossing = {name: str(type_) for name, type_ in self.crossing.items()}
        lowering = self.lowering and self.lowering.to_dict()
        return {"status": "split", **plain(self), "crossing": crossing, "lowering": lowering}

    def _lines(self) -> Iterator[str]:
        for side, ops in self.ops.items():
            kinds = listed(list(dict.fromkeys(ops)), 6) or "it only passes the outputs on"
            yield f"{side}: {counted(len(ops), 'node')} ({kinds})"
        refused = [f"refused {printable(what)}: {listed(nodes)}" for what, nodes in self.refused.items()]
        yield from _first_few(refused)
        counts = [t.dtype.itemsize * t.count if t.dtype and t.count else 0 for t in self.crossing.values()]
        total = f", {counted(sum(counts), 'byte')}" if all(counts) else ""
        yield f"crossing: {counted(len(self.crossing), 'tensor')}{total}"
        yield from _first_few([printable(f"{name} {type_}") for name, type_ in self.crossing.items()])
        yield from (f"note: {note}" for note in self.notes)
        if self.lowering is not None:
            yield "for the device, " + str(self.lowering).replace("\n", "\n  ")
        yield f"{' then '.join(self.ops)}: {self.verification or 'not checked: verification was switched off'}"


def _first_few(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        yield f"  and {len(lines) - _MOST_LINES:,} more"


class Parts:
    """A part's inputs are the model's own and earlier parts' outputs, by name. The host's outputs are the model's."""

    def __init__(self, stored: dict[str, Stored], report: SplitReport) -> None:
        self._stored, self.report = stored, report

    @functools.cached_property
    def before(self) -> onnx.ModelProto | None:
        """What the host runs before the device, if anything."""
        return self._stored["before"].filled() if "before" in self._stored else None

    @functools.cached_property
    def device(self) -> onnx.ModelProto:
        return self._stored["device"].filled()

    @functools.cached_property
    def host(self) -> onnx.ModelProto:
        return self._stored["host"].filled()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write device.onnx, host.onnx and any before.onnx. None replaces an earlier file until all are complete."""
        folder = Path(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"cannot write to {printable(folder)}: {cause}") from None
        parts = {
            folder / f"{side}.onnx": stored.edited(vars(self)[side]) if side in vars(self) else stored
            for side, stored in self._stored.items()
        }
        Stored.save_parts(parts)

    def __repr__(self) -> str:
        return str(self.report)
