"""What verification found, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from onnx_rewrite.text import counted, printable

Status = Literal["verified", "partly checked", "not checked", "differs"]

_MOST_LINES = 4


@dataclass(frozen=True)
class Difference:
    """One way in which the result departs from the original."""

    where: str
    what: str

    def __str__(self) -> str:
        return printable(f"{self.where}: {self.what}")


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

    def __str__(self) -> str:
        if self.differences:
            details = [str(difference) for difference in self.differences]
            if len(details) >= _MOST_LINES:
                details[_MOST_LINES - 2 :] = [f"and {len(details) - _MOST_LINES + 2:,} more"]
        else:
            details = [printable(note) for note in self.notes]
            if len(details) >= _MOST_LINES:
                details[_MOST_LINES - 2 :] = ["; ".join(details[_MOST_LINES - 2 :])]
        return "\n  ".join([self._summary(), *details])

    def _summary(self) -> str:
        facts = []
        if self.samples:
            error = f"largest error {self.max_abs_error:.2g} (relative {self.max_rel_error:.2g})"
            facts.append(f"{counted(self.samples, 'sample')}, {error}")
        if sites := self.sites_checked + self.sites_unchecked:
            facts.append(f"{self.sites_checked:,} of {counted(sites, 'rewritten site')} checked alone")
        return f"{self.status}: {'; '.join(facts)}" if facts else self.status
