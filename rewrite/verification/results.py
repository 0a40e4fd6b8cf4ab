"""What verification found, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from onnx_rewrite.support.records import plain
from onnx_rewrite.support.text import counted, printable

Status = Literal["verified", "accepted", "partly checked", "not checked", "differs"]

_MOST_LINES = 4
_MOST_OUTPUTS = 24


@dataclass(frozen=True)
class Difference:
    """One way in which the result departs from the original."""

    where: str
    what: str

    def __str__(self) -> str:
        return printable(f"{self.where}: {self.what}")


@dataclass(frozen=True)
class Places:
    """How many values, and the index of the first."""

    count: int = 0
    first: tuple[int, ...] = ()


@dataclass(frozen=True)
class Metrics:
    """One output, at its worst over the samples. A figure is None where no numbers could be compared."""

    name: str
    max_abs_error: float | None = None
    #: As a share of the output's largest value.
    max_rel_error: float | None = None
    cosine: float | None = None
    #: Where only one side is NaN, and where only one is infinite.
    nans: Places = Places()
    infinities: Places = Places()
    agrees: bool = True
    #: The likely kind of mismatch, if a simple one explains it.
    kind: str = ""

    def remarks(self) -> list[str]:
        odd = (("NaN", self.nans), ("infinity", self.infinities))
        places = [
            f"{what} differs in {counted(at.count, 'place')}, first at {list(at.first)}" for what, at in odd if at.count
        ]
        return [f"likely {self.kind}", *places] if self.kind else places


@dataclass(frozen=True)
class RouteEvidence:
    """For the sites of one op and the same rules that were checked alone and agreed."""

    op: str
    rules: tuple[str, ...]
    sites: int = 0
    samples: int = 0
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0


@dataclass(frozen=True)
class Verification:
    """The status is "verified" only where both whole models ran and every output agreed on real values."""

    status: Status
    #: Over the whole models' outputs; the relative error is a share of the output's largest value.
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    #: How many sets of inputs both whole models ran on.
    samples: int = 0
    sites_checked: int = 0
    sites_unchecked: int = 0
    notes: tuple[str, ...] = ()
    differences: tuple[Difference, ...] = ()
    #: The figures for each output. `lower` does not gather them.
    outputs: tuple[Metrics, ...] = ()
    #: Where the whole result was run: a backend, and a simulation of the target's arithmetic if there was one.
    ran_on: tuple[str, ...] = ()
    routes: tuple[RouteEvidence, ...] = ()
    #: What may be done about the differences.
    hints: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.differences:
            details = [str(difference) for difference in self.differences]
            if len(details) >= _MOST_LINES:
                details[_MOST_LINES - 2 :] = [f"and {len(details) - _MOST_LINES + 2:,} more"]
        else:
            details = [printable(note) for note in self.notes]
            if len(details) >= _MOST_LINES:
                details[_MOST_LINES - 2 :] = ["; ".join(details[_MOST_LINES - 2 :])]
        if self.differences and self.outputs:
            details += map(printable, self.notes)
        return "\n  ".join([self._summary(), *self._table(), *details, *map(printable, self.hints)])

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, with None for a number that is not finite."""
        return dict(plain(self))

    def _table(self) -> list[str]:
        if not self.outputs:
            return []
        shown = sorted(self.outputs, key=lambda output: output.agrees)[:_MOST_OUTPUTS]
        width = max(len(printable(output.name)) for output in shown)
        rows = [f"{'output':<{width}}  abs. error  rel. error     cosine"]
        for output in shown:
            figures = zip(
                (output.max_abs_error, output.max_rel_error, output.cosine), (".2e", ".2e", ".6f"), (10, 10, 9)
            )
            cells = [("-" if x is None else format(x, form)).rjust(size) for x, form, size in figures]
            remarks = "; ".join(output.remarks() if output.agrees else ["differs", *output.remarks()])
            rows.append(printable("  ".join([printable(output.name).ljust(max(width, 6)), *cells, remarks]).rstrip()))
        if hidden := len(self.outputs) - len(shown):
            rows.append(f"and {counted(hidden, 'more output')}")
        return rows

    def _summary(self) -> str:
        facts = []
        if self.samples:
            error = f"largest error {self.max_abs_error:.2g} (relative {self.max_rel_error:.2g})"
            where = f" on {' and '.join(self.ran_on)}" if self.ran_on else ""
            facts.append(f"{counted(self.samples, 'sample')}{where}, {error}")
        if sites := self.sites_checked + self.sites_unchecked:
            facts.append(f"{self.sites_checked:,} of {counted(sites, 'rewritten site')} checked alone")
        return f"{self.status}: {'; '.join(facts)}" if facts else self.status
