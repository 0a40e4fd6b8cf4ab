"""Findings, and the checks that make them. A check is one function, whose docstring is what `--explain` prints."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable, suggestion
from onnx_rewrite.terms.reader import Where as Where

if TYPE_CHECKING:
    from onnx_rewrite.passes.lint.subject import Subject

Severity = Literal["error", "warning"]
#: The first letter of a code, with the module that holds its checks and their title.
FAMILIES = {
    "G": ("structure", "Structure"),
    "S": ("shapes", "Shapes"),
    "T": ("target", "What the target refuses"),
    "N": ("numbers", "Numbers"),
    "Q": ("quantization", "Quantisation"),
}


class Finding(NamedTuple):
    """One thing that is wrong with a model. `file`, `node`, `op` and `path` are raw; the rest is safe to print."""

    file: str
    code: str
    name: str
    severity: Severity
    node: str
    op: str
    #: The nodes and attributes that lead to the node's subgraph; empty in the main graph.
    path: tuple[str, ...]
    message: str
    #: Whether `lower`, with the same options, removes it.
    fixable: bool
    #: The fix, or why there is none.
    help: str
    #: For a shape: the values, from an input on, that led to it.
    chain: tuple[str, ...]
    #: Findings of one code that share this are one entry of the text report.
    group: str
    #: Why the fix needs `--unsafe-fixes`; empty if it does not.
    unsafe: str = ""
    #: For a node with no route: why each rule did not apply, and what would help its model.
    reasons: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()

    @property
    def location(self) -> str:
        return " > ".join(map(printable, filter(None, [*self.path, self.node])))


class Remark(NamedTuple):
    """What a check reports. The code, the name and the default severity are added from the check."""

    where: Where
    message: str
    help: str = ""
    fixable: bool = False
    severity: Severity | None = None
    chain: tuple[str, ...] = ()
    #: For remarks that are alike though their messages differ.
    group: str = ""
    reasons: tuple[str, ...] = ()
    #: Finds the next steps. That is slow, so it waits until the finding is known to be reported.
    steps: Callable[[], Iterable[str]] | None = None


Search = Callable[["Subject"], Iterable[Remark]]


class Check(NamedTuple):
    code: str
    severity: Severity
    search: Search
    on_request: bool

    @property
    def name(self) -> str:
        return self.search.__name__.replace("_", "-")

    @property
    def explanation(self) -> str:
        return "\n".join(line.removeprefix("    ") for line in (self.search.__doc__ or "").strip().splitlines())

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]

    def finding(self, file: str, remark: Remark) -> Finding:
        message, advice = _escaped(remark.message), _escaped(remark.help)
        chain, reasons = (tuple(map(_escaped, texts)) for texts in (remark.chain, remark.reasons))
        head = file, self.code, self.name, remark.severity or self.severity, *remark.where
        return Finding(*head, message, remark.fixable, advice, chain, remark.group or message, reasons=reasons)


def _escaped(text: str) -> str:
    return text if text.isprintable() else printable(text)


_CHECKS: dict[str, Check] = {}


def check(code: str, severity: Severity, on_request: bool = False) -> Callable[[Search], Check]:
    """Make a function the check for a code. A code is never renumbered, nor reused."""

    def register(search: Search) -> Check:
        assert code not in _CHECKS, f"{code} is taken"
        _CHECKS[code] = Check(code, severity, search, on_request)
        return _CHECKS[code]

    return register


@functools.cache
def all_checks() -> tuple[Check, ...]:
    for module, _ in FAMILIES.values():
        importlib.import_module(f"{__package__}.{module}")
    return tuple(_CHECKS[code] for family in FAMILIES for code in sorted(_CHECKS) if code.startswith(family))


def checks_named(word: str) -> list[Check]:
    """The checks that a code, a code prefix, a name or ALL selects."""
    start, name = word.strip().upper(), word.strip().lower().replace("_", "-")
    found = [c for c in all_checks() if start == "ALL" or c.name == name or (start and c.code.startswith(start))]
    if not found:
        hint = suggestion(word, [spelling for c in all_checks() for spelling in (c.code, c.name)])
        raise UsageError(f"there is no check {printable(word)}{hint or '; `onnx-rewrite lint --explain` lists them'}")
    return found


def selected(select: Iterable[str], extend_select: Iterable[str], ignore: Iterable[str]) -> list[Check]:
    """The checks to run. The most specific word that names a check decides, and `ignore` wins a tie."""

    def breadth(check: Check, words: Iterable[str]) -> float:
        """How many checks the most specific of the words that name this one stands for."""
        return min((len(named) for named in map(checks_named, words) if check in named), default=math.inf)

    select, extend_select, ignore = list(select), list(extend_select), list(ignore)
    chosen = []
    for check in all_checks():
        by_default = math.inf if select or check.on_request else len(all_checks()) + 1
        if min(by_default, breadth(check, select + extend_select)) < breadth(check, ignore):
            chosen.append(check)
    return chosen
