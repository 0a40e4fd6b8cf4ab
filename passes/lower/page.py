"""What `lower` did as one page: each kind of rewrite before and after, its evidence, and what it rests on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx_rewrite.passes.changes import Change, changes_of
from onnx_rewrite.passes.lower.report import Report
from onnx_rewrite.passes.pages import escaped, page
from onnx_rewrite.planning.plan import Plan
from onnx_rewrite.support.text import counted, listed
from onnx_rewrite.terms.rule import Rule

_STYLE = """
body { max-width: 1100px } a { color: var(--curve) } h2 { border-top: 1px solid var(--line); padding-top: 1em }
table { border-collapse: collapse; width: 100% } th { color: var(--soft); font-weight: 400 }
th, td { text-align: left; vertical-align: top; padding: .3em 1em .3em 0; border-bottom: 1px solid var(--line) }
tr > :last-child { white-space: nowrap }
dl { display: grid; grid-template-columns: 6em minmax(0, 1fr); gap: .3em 1em }
dt { color: var(--soft) } dd { margin: 0 }
pre { font-size: 13px; margin: .4em 0; border-left: 4px solid var(--line) } summary { color: var(--soft) }
pre span { display: block; padding-left: 2em; text-indent: -2em }
.before, .doubt { border-color: var(--bad) } .after, .good { border-color: var(--good) }
"""
_MOST_NODES, _MOST_FORMS = 8, 12


class _Kind(NamedTuple):
    """The changes of one op by the same rules. They differ in the nodes that they make."""

    forms: list[Change]
    title: str
    nodes: list[str]
    conditions: list[str]
    evidence: str


def as_html(report: Report, plan: Plan) -> str:
    alike: dict[tuple[object, ...], list[Change]] = {}
    for change in changes_of(edit for edit in plan.edits if not edit.is_cleanup):
        alike.setdefault((change.op, change.rules, change.action), []).append(change)
    kinds = sorted((_kind(forms, report) for forms in alike.values()), key=lambda kind: not kind.forms[0].rules)
    count, target = sum(len(kind.nodes) for kind in kinds), plan.request.target.name
    is_verified = report.verification is not None and report.verification.status == "verified"
    parts = [
        f"<h1>{counted(count, 'node')} rewritten for {escaped(target)}</h1>",
        _block(report.evidence(), "good" if is_verified else "doubt"),
        *([_block(lines)] if (lines := [*report.opening(), *report.remarks()]) else []),
        *(_overview(kinds) if kinds else ()),
    ]
    rules = {rule.name: rule for edit in plan.edits for rule in edit.rules}
    for number, kind in enumerate(kinds, 1):
        parts += [f'<h2 id="k{number}">{escaped(kind.title)}</h2>', *_section(kind, rules)]
    return page("lower", _STYLE, parts)


def _kind(forms: list[Change], report: Report) -> _Kind:
    nodes = [node for form in forms for node in form.nodes]
    conditions = list(dict.fromkeys(condition for form in forms for condition in form.conditions))
    return _Kind(forms, forms[0]._replace(nodes=tuple(nodes)).title, nodes, conditions, _evidence(forms[0], report))


def _evidence(change: Change, report: Report) -> str:
    if report.verification is None:
        return "not checked"
    if not change.rules:  # the evidence does not tell such edits apart by what they did
        return "counted in the figures at the top"
    found = next((r for r in report.verification.routes if (r.op, r.rules) == (change.op, change.rules)), None)
    if found is None:
        return "not checked alone"
    error = f"largest error {found.max_abs_error:.2g} (relative {found.max_rel_error:.2g})"
    return f"{counted(found.sites, 'site')} agreed alone on {counted(found.samples, 'sample')}, {error}"


def _overview(kinds: Sequence[_Kind]) -> Iterator[str]:
    yield "<table><tr><th>Rewrite</th><th>Evidence</th><th>Rests on</th></tr>"
    for number, kind in enumerate(kinds, 1):
        rests_on = counted(len(kind.conditions), "condition") if kind.conditions else ""
        link = f'<a href="#k{number}">{escaped(kind.title)}</a>'
        yield f"<tr><td>{link}</td><td>{escaped(kind.evidence)}</td><td>{rests_on}</td></tr>"
    yield "</table>"
    yield '<p class="key">Each site is shown as its rules left it. New nodes that cancel were removed afterwards.</p>'


def _section(kind: _Kind, rules: Mapping[str, Rule]) -> Iterator[str]:
    facts = {
        "At": [escaped(listed(kind.nodes, _MOST_NODES))],
        "Rules": [_formula(rules[name]) for name in kind.forms[0].rules],
        "Evidence": [escaped(kind.evidence)],
        "Holds": list(map(escaped, kind.conditions)) or ["with no stated condition or approximation"],
    }
    rows = (f"<dt>{name}</dt><dd>{'<br>'.join(lines)}</dd>" for name, lines in facts.items() if lines)
    yield f"<dl>{''.join(rows)}</dl>"
    first, *others = kind.forms
    yield _site(first)
    if others:
        shown = "".join(map(_site, others[:_MOST_FORMS]))
        cut = f", of which {_MOST_FORMS} are shown" if len(others) > _MOST_FORMS else ""
        yield f"<details><summary>{counted(len(others), 'other form')}{cut}</summary>{shown}</details>"


def _formula(rule: Rule) -> str:
    name = f"<b>{escaped(rule.name)}</b>{'' if rule.is_built_in else ' (yours)'}"
    return f"{name}: {escaped(rule.formula)}" if rule.formula else name


def _site(change: Change) -> str:
    before, after = [f"- {line}" for line in change.before], [f"+ {line}" for line in change.after]
    return _block(before, "before") + (_block(after, "after") if after else "")


def _block(texts: Iterable[str], style: str = "") -> str:
    lines = (f"<span>{escaped(line)}</span>" for text in texts for line in text.split("\n"))
    return f'<pre class="{style}">{"".join(lines)}</pre>'
