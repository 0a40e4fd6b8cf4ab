"""The baseline: a file of the findings that a team has accepted, so that only new ones fail.

A finding is known by its code, severity and op, and by how many such there are. Messages change with releases and
node names with exports, so the first are not stored, and the second only help to tell which finding is the new one.
"""

from __future__ import annotations

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from onnx_rewrite.passes.lint.findings import Finding, selected
from onnx_rewrite.passes.lint.linting import Linted
from onnx_rewrite.storage.pending import PendingFile
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.tables import at, check_format, exact_text, expect, read_text
from onnx_rewrite.support.text import printable

#: The newest format that can be read.
FORMAT = 1
_MAX_BYTES = 1 << 28
#: A model that cannot be loaded was not checked, so these are never accepted.
_UNREADABLE = ("G001", "G002", "G003")
#: For one model: the places of its findings, by kind. A kind reads "T001 error Softsign".
Accepted = dict[str, list[str]]


class Baseline:
    """With `is_new_allowed`, the file need not exist yet. One that is no baseline is never overwritten."""

    def __init__(self, path: Path, is_new_allowed: bool) -> None:
        self.path = Path(os.path.realpath(path))
        self.name, self._updated = path, set[str]()
        with at(path):
            is_new = not os.path.exists(path) or (path.is_file() and not path.stat().st_size)
            if is_new and not is_new_allowed:
                raise UsageError("it is missing or empty; write it with --update-baseline")
            self._models = {} if is_new else _parsed(read_text(path, _MAX_BYTES))

    def applied(self, model: str, linted: Linted) -> Linted:
        """The findings that are new. Where several of a kind have new names and some must be new, all of them are."""
        accepted, checked = self._models.get(self._key(model), {}), _checked(linted)
        left = {kind: Counter(places) for kind, places in accepted.items() if _code(kind) in checked}
        unnamed = []
        for finding in linted.findings:
            if (places := left.get(_kind(finding))) and places[finding.location]:
                places[finding.location] -= 1
            else:
                unnamed.append(finding)
        spare = Counter({kind: places.total() for kind, places in left.items()})
        spare.subtract(map(_kind, unnamed))
        new = [finding for finding in unnamed if spare[_kind(finding)] < 0]
        return linted._replace(findings=new, accepted=len(linted.findings) - len(new), gone=(+spare).total())

    def accept(self, model: str, linted: Linted) -> None:
        """Replace the model's entries, except those of checks that did not run."""
        key, checked = self._key(model), _checked(linted)
        accepted = {kind: places for kind, places in self._models.get(key, {}).items() if _code(kind) not in checked}
        for finding in linted.findings:
            if finding.code in checked:
                accepted.setdefault(_kind(finding), []).append(finding.location)
        self._models[key] = accepted
        self._updated.add(key)

    def save(self, searched: Sequence[str]) -> None:
        """Models that are no longer in the `searched` folders are dropped."""
        folders = list(map(os.path.realpath, searched))
        models = {}
        for key, accepted in self._models.items():
            path = Path(os.path.normpath(self.path.parent / key))
            if accepted and (
                key in self._updated or os.path.exists(path) or not any(map(path.is_relative_to, folders))
            ):
                models[key] = {kind: sorted(places) for kind, places in accepted.items()}
        text = json.dumps({"format": FORMAT, "models": models}, indent=2, sort_keys=True)
        try:
            with PendingFile(self.path.parent, self.path) as pending:
                pending.file.write(f"{text}\n".encode())
                pending.finish()
                pending.publish(self.path)
        except OSError as error:
            raise UsageError(f"cannot write {printable(self.name)}: {error.strerror}") from None

    def _key(self, model: str) -> str:
        """The model's path from the baseline's folder, spelt the same on every system."""
        path = os.path.join(os.path.realpath(os.path.dirname(model)), os.path.basename(model))
        is_on_same_drive = Path(path).drive.lower() == self.path.drive.lower()
        return _portable(os.path.relpath(path, self.path.parent) if is_on_same_drive else path)


def _portable(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _kind(finding: Finding) -> str:
    return f"{finding.code} {finding.severity} {printable(finding.op)}".rstrip()


def _code(kind: str) -> str:
    return kind.partition(" ")[0]


def _checked(linted: Linted) -> Collection[str]:
    """The codes for which the findings are all that there are."""
    settings = linted.settings
    checks = selected(settings.select, settings.extend_select, settings.ignore) if linted.is_readable else ()
    return {check.code for check in checks}.difference(_UNREADABLE)


def _parsed(text: str) -> dict[str, Accepted]:
    try:
        table: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not valid JSON ({printable(error)}); mend it, or delete it and start anew") from None
    if not isinstance(table, dict) or "format" not in table:
        raise UsageError('it is no baseline: it has no "format"')
    check_format(table["format"], FORMAT, "baselines")
    models: Any = table.get("models")
    expect(isinstance(models, dict), 'a table of "models"', models)
    for model, accepted in models.items():
        with at(exact_text(model)):
            for kind, places in expect(isinstance(accepted, dict), "a table of findings", accepted).items():
                with at(kind):
                    expect(isinstance(places, list) and all(type(p) is str for p in places), "a list of nodes", places)
    return {_portable(model): accepted for model, accepted in models.items()}
