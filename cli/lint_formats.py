"""Findings as JSON, SARIF and GitHub annotations. In each, a name from a model is escaped."""

from __future__ import annotations

import gzip
import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from onnx_rewrite import __version__
from onnx_rewrite.cli.lint_text import Results, details, grouped, headline, inert, shortened
from onnx_rewrite.passes.lint.findings import Finding, all_checks
from onnx_rewrite.support.text import printable

#: GitHub's code scanning shows 5,000 results of a run and 100 places of each, and takes 10 MB once compressed.
_MOST_RESULTS, _MOST_PLACES, _MOST_BYTES = 5000, 100, 9_500_000


def _dumped(data: object) -> str:
    text = json.dumps(data, indent=2, default=printable)  # protobuf gives bytes for a name that is not UTF-8
    return text.replace("##", "#\\u0023").replace("\x7f", "\\u007f") + "\n"


def _json(results: Results) -> str:
    findings = (finding._asdict() for linted in results.values() for finding in linted.findings)
    return _dumped([{key: value for key, value in finding.items() if key != "group"} for finding in findings])


def _paragraph(group: Sequence[Finding]) -> str:
    return "\n".join([headline(group), *(f"{label}: {text}" for label, text in details(group))])


def _relative(file: str) -> Path:
    path = Path(os.path.abspath(file))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _github(results: Results) -> str:
    """One annotation for each group, as GitHub shows only ten of a kind from one step."""

    def escaped(text: str, special: str) -> str:
        return re.sub(special, lambda match: f"%{ord(match[0]):02X}", inert(text))

    lines = []
    for file, linted in results.items():
        place = escaped(printable(_relative(file).as_posix()), "[%:,]")
        for group in grouped(linted.findings):
            first, message = group[0], escaped(f"in {printable(file)}: {_paragraph(group)}", "[%\r\n]")
            lines.append(f"::{first.severity} file={place},title={first.code} {first.name}::{message}\n")
    return "".join(lines)


def _sarif(results: Results) -> str:
    """A result for each entry of the text. If there are too many, the errors come first, and a note counts the rest."""

    def text(words: str) -> dict[str, str]:
        """Braces would be placeholders, and `[text](address)` a link."""
        return {"text": words.replace("{", "{{").replace("}", "}}").replace("](", "] (")}

    def result(group: Sequence[Finding]) -> dict[str, Any]:
        finding = group[0]
        path = _relative(finding.file)
        uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
        # A model has no lines, but code scanning shows no result without one.
        location: dict[str, Any] = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}
        if finding.node:
            location["logicalLocations"] = [
                {"name": shortened(printable(other.node)), "fullyQualifiedName": shortened(other.location)}
                for other in group[:_MOST_PLACES]
            ]
        identity = repr((finding.code, finding.severity, finding.fixable, bool(finding.unsafe), finding.group)).encode()
        return {
            "ruleId": finding.code,
            "ruleIndex": indices[finding.code],
            "level": finding.severity,
            "message": text(_paragraph(group)),
            "locations": [location],
            "partialFingerprints": {"primaryLocationLineHash": hashlib.sha256(identity).hexdigest()[:32]},
            "properties": {"op": printable(finding.op), "fixable": finding.fixable, "unsafe": finding.unsafe},
        }

    indices = {check.code: index for index, check in enumerate(all_checks())}
    rules = [
        {
            "id": check.code,
            "name": check.name,
            "shortDescription": text(check.summary),
            "fullDescription": text(" ".join(check.explanation.split())),
            "help": text(check.explanation),
            "defaultConfiguration": {"level": check.severity, "enabled": not check.on_request},
        }
        for check in all_checks()
    ]
    tool = {"driver": {"name": "onnx-rewrite", "version": __version__, "rules": rules}}
    groups = [group for linted in results.values() for group in grouped(linted.findings)]
    count = min(len(groups), _MOST_RESULTS)
    groups.sort(key=lambda group: group[0].severity != "error")
    while True:
        run: dict[str, Any] = {"tool": tool, "results": list(map(result, groups[:count]))}
        if count < len(groups):
            note = {"message": text(f"{len(groups) - count:,} more results are left out; --format json has them all")}
            run["invocations"] = [{"executionSuccessful": True, "toolExecutionNotifications": [note]}]
        log = _dumped({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
        if len(gzip.compress(log.encode(), compresslevel=6)) <= _MOST_BYTES:
            return log
        count //= 2


FORMATS: dict[str, Callable[[Results], str]] = {"json": _json, "sarif": _sarif, "github": _github}
