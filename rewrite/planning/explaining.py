"""Tries one pattern everywhere in a model, and says where it came nearest to firing."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.planning.rewriting import MATCHED, LoweringResults
from onnx_rewrite.planning.sweep import GraphContext, RewriteContext
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import counted, printable, suggestion
from onnx_rewrite.terms.builder import ONE_OF
from onnx_rewrite.terms.matching import Matcher, Miss
from onnx_rewrite.terms.pattern import FAMILIES, spellings
from onnx_rewrite.terms.rule import Rewrite
from onnx_rewrite.terms.term import Call, Term

_MOST_MISSES = 3
#: A model may have this many nodes in a row that the pattern lacks, and still resemble it. Each costs this much.
_MOST_SKIPPED, _SKIP_COST = 3, 0.25


class NearMiss(NamedTuple):
    node: Node
    root: Term
    miss: Miss


class Explaining(LoweringResults):
    """Keeps for each root why the rule did not fire there."""

    def __init__(self, context: RewriteContext, rule: Rewrite) -> None:
        super().__init__(context, [rule])
        self.rule = rule
        self.misses: list[NearMiss] = []
        self._likeness = functools.cache(self._likeness_of)

    def is_possible(self, rule: Rewrite) -> bool:
        return True

    def rules_at(self, root: Call) -> list[Rewrite]:
        return [rule for rule in self.index[root.op] if not rule.pattern.is_matched_last]

    def fires(self, rule: Rewrite, node: Node, root: Term, place: GraphContext) -> bool:
        self.matcher = Matcher(explains=True)
        root.label = node.outputs[root.index]
        fired = super().fires(rule, node, root, place)
        if not fired and self.matcher.nearest is not None:
            self.misses.append(NearMiss(node, root, self.matcher.nearest))
        return fired

    def nearness(self, found: NearMiss) -> tuple[bool, float, int]:
        """A match stops at its first difference, which may be the same everywhere. So what lies behind counts too."""
        likeness = max(self._likeness(wanted, found.root, 0) for wanted in self.rule.pattern.roots)
        return found.miss.covered == MATCHED, likeness, found.miss.covered

    def _likeness_of(self, wanted: Term | None, term: Term | None, skips: int = _MOST_SKIPPED) -> float:
        """How many of the pattern's ops stand behind the term in the same order, if either side may have more."""
        if wanted is None or term is None or wanted.call is None or term.call is None:
            return 0
        asked, given = wanted.call.inputs, term.call.inputs
        if wanted.call.op == ONE_OF:
            return max(self._likeness(alternative, term, skips) for alternative in asked)
        found = [0.0, *(self._likeness(wanted, inner, skips - 1) - _SKIP_COST for inner in (given if skips else ()))]
        found += [self._likeness(inner, term, skips) - _SKIP_COST for inner in asked]
        if term.call.op in spellings(wanted.call.op):
            places = [given] * len(asked) if wanted.call.op in FAMILIES else [[inner] for inner in given]
            found.append(1 + sum(max(self._likeness(a, b) for b in place) for a, place in zip(asked, places)))
        return max(found)


def explained(context: RewriteContext, rule: Rewrite, at: str | None = None) -> str:
    """Where the rule fires, and the few places where it came nearest: anywhere, or around the node named `at`."""
    nodes = {node.label: node for graph in context.model.graph.walk() for node in graph.nodes}
    if at is not None and at not in nodes:
        raise UsageError(f"the model has no node {printable(at)}{suggestion(at, nodes)}")
    (sweep := Explaining(context, rule)).run()
    fired, misses = [edit for edit in context.edits if edit.rules], sweep.misses
    if at is not None:
        fired = [edit for edit in fired if any(node.label == at for node in edit.before)]
        reach = rule.pattern.depth + _MOST_SKIPPED
        behind = (each for each in misses if not _names_behind(each.root, reach).isdisjoint(nodes[at].outputs))
        misses = [] if fired else [each for each in misses if each.node.label == at] or list(behind)
    lines = [f"{rule.name} fires at {counted(len(fired), 'node')}" if fired else f"{rule.name} does not fire"]
    ranked = itertools.groupby(sorted(misses, key=sweep.nearness, reverse=True), sweep.nearness)
    for rank, (_, group) in enumerate(itertools.islice(ranked, _MOST_MISSES)):
        (node, _, miss), *others = group
        where = f"{printable(node.op)} node {printable(node.label)}" + (f" and {len(others)} more" if others else "")
        lines.append(f"{'next' if rank else 'nearest'} miss, at {where}: {miss.reason}")
    if not fired and not misses:
        place = "the model has" if at is None else f"{printable(at)} leads to"
        lines.append(f"{place} no {' or '.join(rule.pattern.root_ops)}, in which the pattern ends")
    return "\n".join(lines)


def _names_behind(root: Term, depth: int) -> set[str | None]:
    level, names = {root}, set()
    for _ in range(depth):
        level = {inner for term in level if term.call for inner in term.call.inputs if inner is not None}
        names |= {term.name for term in level}
    return names
