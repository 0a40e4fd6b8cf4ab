"""The report as one page, with no script and no other file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from onnx_rewrite.passes.bisect import wording
from onnx_rewrite.passes.pages import escaped, page

if TYPE_CHECKING:
    from onnx_rewrite.passes.bisect.results import Bisection, Neighbour, PieceError

_STYLE = """
a { color: var(--bad) }
svg { display: block; margin: auto; max-width: 100%; height: auto; font-size: 12px }
text { fill: var(--soft) } .op { fill: var(--ink); font-weight: 600; font-size: 13px }
.grid { stroke: var(--line) } .edge { stroke: var(--soft); fill: none }
.curve { stroke: var(--curve); stroke-width: 2; fill: none } circle { fill: var(--curve) }
.passed, .failed { stroke-width: 4; stroke-linecap: round; opacity: .8 }
.passed { stroke: var(--good) } .failed, .mark { stroke: var(--bad) } .mark { stroke-dasharray: 3 3 }
.allowed { stroke: var(--soft); stroke-dasharray: 1 3 } text.culprit { fill: var(--bad); font-weight: 600 }
rect { fill: var(--card); stroke: var(--line) } rect.culprit { fill: var(--tint); stroke: var(--bad); stroke-width: 2 }
"""
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 900, 340, 58, 28, 44
#: The chart's errors run between these powers of ten. The lowest row also holds zero, and the highest a failed run.
_LOWEST, _HIGHEST = -8, 2
_BOX_WIDTH, _BOX_HEIGHT, _GAP = 210, 56, 24
_LETTERS = 30
_MOST_GRAPHS = 40


def as_html(found: Bisection) -> str:
    groups = wording.grouped(found.culprits)[:_MOST_GRAPHS]
    parts = [f"<h1>{escaped(wording.headline(found))}</h1>"]
    if groups:
        links = (
            f'<li><a href="#c{n}">{escaped(wording.title(group[0]))}</a></li>' for n, group in enumerate(groups, 1)
        )
        parts.append(f"<ol>{''.join(links)}</ol>")
    parts += [f"<p>Note: {escaped(note)}</p>" for note in found.notes]
    if found.way_out:
        lines = "\n".join(map(escaped, wording.workaround_lines(found.way_out)))
        parts += [f"<h2>{escaped(wording.workaround_title(found).capitalize())}</h2>", f"<pre>{lines}</pre>"]
    parts += [
        "<h2>Error along the model</h2>",
        _svg(_WIDTH, _HEIGHT, "error along the model", _chart(found, [group[0].node for group in groups])),
        '<p class="key">Errors are root mean squares, as shares of the values. '
        '<b style="color: var(--curve)">Line</b>: '
        "the error that has built up in a run of the whole model. Bars: the error of a piece run alone on the right "
        'inputs, <b style="color: var(--good)">within rounding</b> or <b style="color: var(--bad)">beyond it</b>. '
        "Dotted: what rounding may do to that piece. Point at a mark for its figures.</p>",
    ]
    for number, group in enumerate(groups, 1):
        parts.append(f'<h2 id="c{number}">{number}. {escaped(wording.title(group[0]))}</h2>')
        parts.append(f"<p>{'<br>'.join(map(escaped, wording.details(group)))}</p>")
        parts.append(_graph(group[0].neighbours))
    return page("bisect", _STYLE, parts)


def _svg(width: float, height: float, label: str, marks: Iterator[str]) -> str:
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return "\n".join([f'<svg {size} role="img" aria-label="{label}">', *marks, "</svg>"])


def _line(kind: str, x1: float, y1: float, x2: float, y2: float, tip: str = "") -> str:
    title = f"<title>{escaped(tip)}</title>" if tip else ""
    return f'<line class="{kind}" x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}">{title}</line>'


def _label(x: float, y: float, text: str, anchor: str = "middle", kind: str = "") -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escaped(text)}</text>'


def _y(error: float) -> float:
    power = min(_HIGHEST, math.log10(max(error, 10.0**_LOWEST)))
    return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (_HIGHEST - power) / (_HIGHEST - _LOWEST)


def _chart(found: Bisection, numbered: Sequence[str]) -> Iterator[str]:
    depth, floor = found.depth, _y(0)

    def x(place: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - 14) * place / max(1, depth.size)

    for power in range(_LOWEST, _HIGHEST + 1, 2):
        name = {_LOWEST: "exact", 0: "1", _HIGHEST: "no result"}.get(power, f"1e{power}")
        yield _line("grid", x(0), _y(10.0**power), x(depth.size), _y(10.0**power))
        yield _label(_LEFT - 6, _y(10.0**power) + 4, name, "end")
    for place in sorted({round(depth.size * eighth / 8) for eighth in range(9)}):
        yield _label(x(place), floor + 20, f"{place:,}")
    yield _label(x(depth.size / 2), floor + 39, "nodes, from the inputs to the outputs")
    for culprit, place in zip(found.culprits, depth.culprits):
        yield _line("mark", x(place + 0.5), _TOP - 8, x(place + 0.5), floor, culprit.node)
        if culprit.node in numbered:
            yield _label(x(place + 0.5), _TOP - 13, str(numbered.index(culprit.node) + 1), kind="culprit")
    for check in depth.checks:
        left, right = x(check.first + 0.15), x(check.last + 0.85)
        height = _y(check.error if check.outcome in ("passed", "wrong") else math.inf)
        if check.allowed:
            yield _line("allowed", left, _y(check.allowed), right, _y(check.allowed))
        yield _line("passed" if check.outcome == "passed" else "failed", left, height, right, height, _tip(check))
    points = [(x(place + 1), _y(error), f"{name}: {error:.2g}") for place, name, error in depth.accumulated]
    yield f'<polyline class="curve" points="{" ".join(f"{a:.1f},{b:.1f}" for a, b, _ in points)}"/>'
    yield from (f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3.5"><title>{escaped(t)}</title></circle>' for a, b, t in points)


def _tip(check: PieceError) -> str:
    figures = f", error {check.error:.2g} of {check.allowed:.2g} allowed" if check.allowed else ""
    return f"nodes {check.first + 1} to {check.last + 1}: {check.outcome}{figures}"


def _graph(nodes: Sequence[Neighbour]) -> str:
    """In rows, each node just above the first that reads it, or else below the last that it reads."""
    levels: list[int] = []
    for node in nodes:
        levels.append(1 + max((levels[source] for source in node.reads), default=-1))
    for index in reversed(range(len(nodes))):
        below = [level for level, node in zip(levels, nodes) if index in node.reads]
        levels[index] = min(below) - 1 if below else levels[index]
    rows = [[index for index, level in enumerate(levels) if level == row] for row in sorted(set(levels))]
    widest = max(map(len, rows), default=1)
    corners = {
        index: (3 * _GAP + (column + (widest - len(row)) / 2) * (_BOX_WIDTH + _GAP), 2 + number * (_BOX_HEIGHT + _GAP))
        for number, row in enumerate(rows)
        for column, index in enumerate(row)
    }
    width, height = widest * (_BOX_WIDTH + _GAP) + 5 * _GAP, len(rows) * (_BOX_HEIGHT + _GAP)
    return _svg(width, height, "the graph around the culprit", _drawn(nodes, corners))


def _drawn(nodes: Sequence[Neighbour], corners: dict[int, tuple[float, int]]) -> Iterator[str]:
    for index, node in enumerate(nodes):
        x2, y2 = corners[index]
        for x1, y1 in (corners[source] for source in node.reads):
            if y2 - y1 > _BOX_HEIGHT + _GAP:  # around the rows between
                side, y1, end = min(x1, x2) - 3 * _GAP, y1 + _BOX_HEIGHT // 2, y2 + _BOX_HEIGHT // 2
                yield f'<path class="edge" d="M{x1},{y1} C{side},{y1} {side},{end} {x2},{end} m-7,-4 l7,4 l-7,4"/>'
            else:
                a, b, middle = x1 + _BOX_WIDTH / 2, x2 + _BOX_WIDTH / 2, y2 - _GAP / 2
                curve = f"M{a},{y1 + _BOX_HEIGHT} C{a},{middle} {b},{middle - 6} {b},{y2}"
                yield f'<path class="edge" d="{curve} m-4,-6 l4,6 l4,-6"/>'
    for index, node in enumerate(nodes):
        x, y = corners[index]
        box = f'x="{x}" y="{y}" width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="6"'
        style = "culprit" if node.is_culprit else ""
        yield f'<g><title>{escaped(node.label)}</title><rect class="{style}" {box}/>'
        for row, (text, kind) in enumerate(((node.op, "op"), (node.label, ""), (node.gives, ""))):
            short = text if len(text) <= _LETTERS else f"\u2026{text[1 - _LETTERS :]}"
            yield _label(x + _BOX_WIDTH / 2, y + 17 + 15.5 * row, short, kind=kind)
        yield "</g>"
