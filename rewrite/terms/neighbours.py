"""What a pattern looks up around a term: where its other roots may be, and how many values `*xs` may stand for."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from onnx_rewrite.terms.pattern import MOST_REPEATS, Pattern, spellings
from onnx_rewrite.terms.term import Call, Term

#: A root is sought among this many values, the nearest first. It keeps matching linear in the size of the graph.
_MOST_CANDIDATES = 64


class Readers:
    """For each term, the calls that read it, by their op."""

    def __init__(self) -> None:
        self._calls: dict[tuple[Term | None, str], dict[Call, None]] = {}

    def add(self, call: Call) -> None:
        for term in call.inputs:
            self._calls.setdefault((term, call.op), {})[call] = None

    def discard(self, call: Call) -> None:
        for term in call.inputs:
            self._calls.get((term, call.op), {}).pop(call, None)

    def behind(self, values: Sequence[Any], pattern: Pattern) -> list[Term]:
        """What the pattern's ops compute from the terms among these values, the latest first."""
        terms = [value for value in values if isinstance(value, Term)]
        level = [term for term in terms if not term.constant] or terms
        ops = sorted(frozenset().union(*map(spellings, pattern.ops)))
        found: dict[Call, None] = {}
        for _ in range(pattern.depth + 1):  # a sum or product may be grouped more deeply than in the pattern
            readers = (call for term in level for op in ops for call in reversed(self._calls.get((term, op), {})))
            calls = list(itertools.islice(readers, _MOST_CANDIDATES))
            level = [term for call in calls if call not in found for term in call.outputs]
            found |= dict.fromkeys(calls)
        root_ops = frozenset().union(*map(spellings, pattern.root_ops))
        latest = sorted((call for call in found if call.op in root_ops), key=lambda call: -call.serial)
        return [term for call in latest for term in reversed(call.outputs)]


def counts_at(pattern: Pattern, term: Term) -> Iterable[int]:
    """The numbers of values that `*xs` may stand for in a match at the term, the largest first."""
    doubled = pattern.with_count(2 * pattern.count)
    usual, wider = _widest(pattern), _widest(doubled or pattern)
    growing = [op for op in usual if wider.get(op, 0) > usual[op]]
    if len(pattern.roots) > 1 or not growing:
        return range(MOST_REPEATS, 0, -1)
    op, counts, level = growing[0], set(), {term.call}
    for _ in range(pattern.depth + 1):
        calls = [call for call in level if call is not None]
        extra = (len(call.inputs) - usual[op] for call in calls if call.op == op)
        counts |= {pattern.count + more * pattern.count // (wider[op] - usual[op]) for more in extra}
        level = {inner.call for call in calls for inner in call.inputs if inner is not None}
    return sorted(counts, reverse=True)


def _widest(pattern: Pattern) -> dict[str, int]:
    """For each op, the most inputs that it has in the pattern."""
    return {call.op: len(call.inputs) for call in sorted(pattern.calls, key=lambda call: len(call.inputs))}
