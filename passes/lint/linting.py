"""Runs the selected checks on one model."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from onnx_rewrite.passes.lint import structure
from onnx_rewrite.passes.lint.findings import Check, Finding, Remark, Where, checks_named, selected
from onnx_rewrite.passes.lint.subject import Subject
from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.settings import Settings
from onnx_rewrite.planning.pinning import check_input_names
from onnx_rewrite.storage import ExternalDataError
from onnx_rewrite.support.errors import ModelError
from onnx_rewrite.support.text import printable

if TYPE_CHECKING:
    from onnx_rewrite.passes.changes import Change

#: The families of checks whose fixes rewrite no node.
_REPAIRS = "GS"


class Linted(NamedTuple):
    findings: list[Finding]
    #: The settings that applied to this model.
    settings: Settings
    is_readable: bool = True
    #: Whether every node can run, whichever checks are selected. If not, no fix could be verified.
    can_run: bool = False
    #: Whether some node has no route, so that `lower` would write nothing.
    is_blocked: bool = False
    #: For each code and group of findings that has next steps, what finds them.
    advisers: Mapping[tuple[str, str], Callable[[], Iterable[str]]] = {}
    #: How many findings the baseline has taken out, and how many of its entries matched none.
    accepted: int = 0
    gone: int = 0
    #: What `--fix` would do, if that was asked for.
    changes: Sequence[Change] = ()

    def applies(self, finding: Finding) -> bool:
        """Whether `--fix` would try this finding's fix."""
        return finding.fixable and (self.settings.unsafe_fixes or not finding.unsafe)

    def with_steps(self) -> Linted:
        """With the next steps of the findings that are left, and without the plans that those came from."""
        findings = [
            f._replace(steps=tuple(map(printable, advise()))) if (advise := self.advisers.get((f.code, f.group))) else f
            for f in self.findings
        ]
        return self._replace(findings=findings, advisers={})

    def with_unsafe_fixes(self, reason: str) -> Linted:
        """For a fix that turned out to be unsafe as a whole."""
        return self._replace(findings=[_marked(finding, finding.unsafe or reason) for finding in self.findings])


def _marked(finding: Finding, reason: str) -> Finding:
    return finding._replace(unsafe=printable(reason)) if finding.fixable else finding


def _ignored_by(ignore_nodes: Mapping[str, Sequence[str]]) -> Callable[[Finding], bool]:
    """Only `*` is special, since the names of nodes hold brackets and slashes."""
    codes = {
        pattern.replace("[", "[[]").replace("?", "[?]"): {check.code for word in words for check in checks_named(word)}
        for pattern, words in ignore_nodes.items()
    }

    def is_ignored(finding: Finding) -> bool:
        patterns = (pattern for pattern in codes if finding.node and finding.code in codes[pattern])
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in (finding.location, str(finding.node)))

    return is_ignored


def findings_for(model: Any, settings: Settings, insisting: Collection[str]) -> Linted:
    """Shapes and ranges for inputs that the model lacks are left out, except those named in `insisting`."""
    checks = selected(settings.select, settings.extend_select, settings.ignore)
    file = os.fspath(model) if isinstance(model, str | os.PathLike) else ""

    def failed(check: Check, error: ModelError, where: Where) -> list[Finding]:
        """No other check can run, so this one counts even if it was not selected."""
        text = str(error).removeprefix(f"cannot load {printable(Path(file))}: ")
        is_ignored = check not in selected(["ALL"], [], settings.ignore)
        return [] if is_ignored else [check.finding(file, Remark(where, text))]

    try:
        stored = load(model)
    except ModelError as error:
        findings = failed(structure.check_for_unreadable(error), error, Where())
        return Linted(findings, settings, is_readable=not findings)
    names = [value.name for value in stored.proto.graph.input]
    settings = settings.for_inputs(names, insisting)
    check_input_names(settings.input_ranges, names)
    try:
        subject = Subject(stored, settings)
        remarks = [(check, remark) for check in checks for remark in check.search(subject)]
        found = [check.finding(file, remark) for check, remark in remarks]
        found = list(filterfalse(_ignored_by(settings.ignore_nodes), found))
        is_blocked = False
        if any(finding.fixable for finding in found):
            from onnx_rewrite.passes.lint.safety import unsafe_ops

            is_blocked = bool(subject.conflict or (subject.joint and subject.joint.plan.blockers))
            unsafe = unsafe_ops(subject.joint.plan.edits if subject.joint else ())
            found = [f if f.code[0] in _REPAIRS else _marked(f, unsafe.get(f.op, "")) for f in found]
        can_run = not subject.faults.found
    except ModelError as error:
        check = structure.missing_external_data if isinstance(error, ExternalDataError) else structure.invalid_graph
        return Linted(failed(check, error, structure.place_of(error, stored.proto.graph)), settings)
    found = list(dict.fromkeys(found)) if len(settings.target) > 1 else found
    found.sort(key=lambda finding: finding.severity != "error")
    advisers = {(check.code, remark.group): remark.steps for check, remark in remarks if remark.steps}
    return Linted(found, settings, True, can_run, is_blocked, advisers)
