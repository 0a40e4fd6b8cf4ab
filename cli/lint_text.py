"""Findings as text for people. Names from a model are escaped."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from onnx_rewrite.passes.lint.findings import FAMILIES, Finding, checks_named
from onnx_rewrite.support.shell import command_line
from onnx_rewrite.support.text import counted, listed, printable

if TYPE_CHECKING:
    from onnx_rewrite.passes.changes import Change
    from onnx_rewrite.passes.lint.linting import Linted

Results = Mapping[str, "Linted"]
_STYLES = {"error": "1;31", "warning": "1;33", "strong": "1", "faint": "2", "good": "32", "bad": "31"}
_LONGEST_LINE, _MOST_DETAILS = 1000, 3
#: A word, or a list in brackets, or the gap between two.
_TOKEN = re.compile(r"\[[^][]*]|[^ =,[]+|.")


def inert(text: str) -> str:
    """CI runners obey `::command` at the start of a line, and `##[command]` or `##vso[command]` anywhere."""
    return re.sub(r"(?m)^(\s*)::", r"\1\\x3a:", re.sub(r"##(?=(vso)?\[)", r"#\\x23", text))


def explained(word: str) -> str:
    """The pages of the checks that the word stands for; with no word, the list of all as a Markdown table."""
    if word:
        return "\n\n".join(f"{c.code} {c.name} ({c.severity})\n\n{c.explanation}" for c in checks_named(word))
    rows = ["| Code | Name | Severity | Finds |", "| --- | --- | --- | --- |"]
    for letter, (_, title) in FAMILIES.items():
        rows.append(f"| **{letter}** | **{title}** | | |")
        for check in checks_named(letter):
            severity = f"{check.severity}, on request" if check.on_request else check.severity
            rows.append(f"| {check.code} | {check.name} | {severity} | {check.summary} |")
    return "\n".join(rows)


def grouped(findings: Sequence[Finding], verbose: bool = False) -> list[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        likeness = (finding.message, finding.help, finding.reasons) if verbose else finding.group
        key = finding.code, finding.severity, finding.fixable, bool(finding.unsafe), likeness
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def headline(group: Sequence[Finding]) -> str:
    """Messages that differ in one word, such as an op or a number, are one with a list in that place."""
    messages = list(dict.fromkeys(finding.message for finding in group))
    words = list(map(_TOKEN.findall, messages))
    columns = [list(dict.fromkeys(column)) for column in zip(*words)]
    if len(set(map(len, words))) == 1 and sum(len(column) > 1 for column in columns) <= 1:
        return shortened("".join(listed(column, 4) for column in columns))
    return f"{shortened(messages[0])} (and {len(messages) - 1:,} like it)"


def details(group: Sequence[Finding], verbose: bool = False) -> Iterator[tuple[str, str]]:
    first = group[0]
    if first.node:
        count = f"{counted(len(group), 'node' if first.op else 'tensor')}: " if len(group) > 1 else ""
        yield "at", shortened(count + listed([finding.location for finding in group]))
    lines = {
        "from": first.chain,
        "fix" if first.fixable else "help": [finding.help for finding in group],
        "unsafe": [finding.unsafe for finding in group],
    }
    for label, texts in lines.items():
        distinct = list(dict.fromkeys(filter(None, texts)))
        yield from ((label, shortened(text)) for text in distinct[:_MOST_DETAILS])
        if len(distinct) > _MOST_DETAILS:
            yield label, f"and {len(distinct) - _MOST_DETAILS:,} more, which --verbose lists"
    yield from (("tried", shortened(reason)) for reason in first.reasons if verbose)
    yield from (("next", shortened(step)) for step in first.steps)


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE // 2]} ... {text[-_LONGEST_LINE // 2 :]}"


def as_text(results: Results, arguments: argparse.Namespace) -> str:
    has_colour = not os.environ.get("NO_COLOR") and (
        bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")
    )

    def styled(style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if has_colour else text

    lines = []
    for file, linted in results.items():
        groups = grouped(linted.findings, arguments.verbose)
        last_with = {group[0].steps: group for group in groups}  # all of a target's blockers have the same steps
        for group in groups:
            first = group[0]
            start = styled("strong", printable(file) + ":"), styled(first.severity, f"{first.severity} {first.code}")
            lines.append(" ".join([*start, headline(group)]))
            for label, text in details(group, arguments.verbose):
                if label != "next" or last_with[first.steps] is group:
                    lines.append(f"    {styled('good' if label in ('fix', 'next') else 'faint', label + ':')} {text}")
    for file, linted in results.items():
        if diff := [styled(style, shortened(line)) for style, line in _diff(linted.changes)]:
            lines += ["", *(styled("strong", f"{mark} {printable(file)}") for mark in ("---", "+++")), *diff]
    if lines:
        lines.append("")
    return inert("\n".join([*lines, *_summary(results, arguments), ""]))


def _diff(changes: Sequence[Change]) -> Iterator[tuple[str, str]]:
    """Each line with its style. A node that only moves to another opset may read the same."""
    for change in changes:
        if not change.is_cleanup and change.before != change.after:
            yield "faint", f"@@ {change.title}, {'as ' * (len(change.nodes) > 1)}at {printable(change.nodes[0])} @@"
            yield from (("bad", f"- {line}") for line in change.before)
            yield from (("good", f"+ {line}") for line in change.after)
    if tidied := sum(len(change.nodes) for change in changes if change.is_cleanup):
        yield "faint", f"@@ then new nodes cancel or merge in {counted(tidied, 'place')} @@"


def _summary(results: Results, arguments: argparse.Namespace) -> Iterator[str]:
    findings = [finding for linted in results.values() for finding in linted.findings]
    accepted, gone = (sum(getattr(linted, key) for linted in results.values()) for key in ("accepted", "gone"))
    if accepted:
        yield f"The baseline accepts {counted(accepted, 'finding')}."
    if gone:
        yield f"--update-baseline would drop {counted(gone, 'finding')} that the models no longer have."
    if not findings:
        yield f"No {'new ' * bool(accepted)}findings in {counted(len(results), 'model')}."
        return
    errors = sum(finding.severity == "error" for finding in findings)
    code = next(finding.code for finding in findings if finding.severity == "error" or not errors)
    counts = f"{counted(errors, 'error')} and {counted(len(findings) - errors, 'warning')}"
    yield f"{counts} in {counted(len(results), 'model')}. `onnx-rewrite lint --explain {code}` says more."
    yield from _fix_summary(results, arguments)


def _fix_summary(results: Results, arguments: argparse.Namespace) -> Iterator[str]:
    waiting, unsafe, ready = 0, 0, Counter[str]()
    for file, linted in results.items():
        for finding in (finding for finding in linted.findings if finding.fixable):
            if not linted.can_run or linted.is_blocked:
                waiting += 1
            elif linted.applies(finding):
                ready[file] += 1
            else:
                unsafe += 1
    if waiting:
        yield f"{waiting:,} can be fixed once the other errors in their model are gone."
    if unsafe:
        yield f"{unsafe:,} can be fixed only with --unsafe-fixes. Keep a copy of the model, or use `lower -o`."
    if ready and not arguments.fix:
        used = [results[file].settings for file in ready]
        inputs = {name for settings in used for name in (*settings.input_shapes, *settings.input_ranges)}
        how = "in place" if any(settings.unsafe_fixes for settings in used) else "in place and verified"
        command = ["onnx-rewrite", "lint", *map(_as_operand, ready), *_flags(arguments, inputs), "--fix"]
        yield f"To fix {ready.total():,} of them, {how}:"
        yield "    " + command_line(*command)


def _as_operand(file: str) -> str:
    return os.path.join(os.curdir, file) if file.startswith("-") else file


def _flags(arguments: argparse.Namespace, inputs: set[str]) -> Iterator[str]:
    """The flags of this run that the fix depends on."""
    shapes = [f"{name}:{','.join(map(str, dims))}" for name, dims in arguments.input_shapes or () if name in inputs]
    ranges = [f"{name}:{low!r},{high!r}" for name, (low, high) in arguments.input_ranges or () if name in inputs]
    values = {"target": arguments.target, "rules": arguments.rules, "pass": arguments.passes, "input-shape": shapes}
    values |= {key: [",".join(getattr(arguments, key) or ())] for key in ("deny", "select", "ignore")}
    values["input-range"] = ranges
    values["ignore-node"] = [f"{pattern}:{','.join(codes)}" for pattern, codes in arguments.ignore_nodes or ()]
    values |= {key: [getattr(arguments, key)] for key in ("opset", "inputs", "config", "baseline")}
    for flag, given in values.items():
        for text in map(str, filter(None, given or ())):
            yield from [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    for key in ("freeze_weights", "exact", "convert_io", "isolated", "unsafe_fixes"):
        if getattr(arguments, key):
            yield "--" + key.replace("_", "-")
