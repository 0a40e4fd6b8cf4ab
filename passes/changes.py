"""A plan's edits for people: like ones together, each kind with one site before and after."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import onnx

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.printing import SHORT, array_text, node_text
from onnx_rewrite.ir.traits import CASTS, is_layer, reads_codes, writes_codes
from onnx_rewrite.support.text import counted, listed, printable
from onnx_rewrite.terms.term import Term

if TYPE_CHECKING:
    from onnx_rewrite.planning.sweep import Edit

_MOST_LINES, _LONGEST_PREFIX = 40, 20


class Change(NamedTuple):
    """Edits that turn the same ops into the same ops by the same rules. Only `op` and `nodes` are not escaped."""

    op: str
    #: The nodes that were replaced, each behind the path to its subgraph.
    nodes: tuple[str, ...]
    #: The outermost first. Where there are none, `action` says what was done.
    rules: tuple[str, ...]
    action: str
    #: The rules' error bound, and what they take for granted.
    conditions: tuple[str, ...]
    #: The first site, with a line for each node.
    before: tuple[str, ...]
    after: tuple[str, ...]
    #: Whether it only tidies up nodes that earlier changes made.
    is_cleanup: bool

    @property
    def title(self) -> str:
        how = f"by {listed(self.rules, 5)}" if self.rules else self.action
        return f"{len(self.nodes):,} {printable(self.op)} {how}"


def changes_of(edits: Iterable[Edit]) -> list[Change]:
    """In the order of the edits. It reads short constants, so call it before the model's file is replaced."""
    kinds: dict[Hashable, list[Edit]] = {}
    for edit in edits:
        ops = (tuple([node.op for node in side]) for side in (edit.before, edit.after))
        kinds.setdefault((*ops, *edit.rules.items(), edit.summary, edit.is_cleanup), []).append(edit)
    return list(map(_change, kinds.values()))


def conditions_of(edit: Edit) -> list[str]:
    """Phrases that can follow "holds"."""
    found = [f"within {error:.2g}"] if (error := sum(rule.error for rule in edit.rules)) else []
    found += [f"where {rule.domain.text}" for rule in edit.rules if rule.domain]
    return found + [f"given that {premise}" for premise in sorted(set().union(*edit.rules.values()))]


def dequantized_op(edit: Edit) -> str | None:
    """The quantised op whose work the edit leaves to plain floats, if there is one."""
    # Nodes that are removed as unread, or merged with equal ones, take nothing with them.
    if not edit.after and all(term.name is not None for term in edit.others.values()):
        return None
    old, new = ([node.op for node in side] for side in (edit.before, edit.after))
    # A Cast turns the integers into plain floats, unless the op itself stays, or a product in integers does its work.
    if CASTS.intersection(new).difference(old) and not any(is_layer(op) and reads_codes(op) for op in new):
        new = [op for op in new if op in old]
    lost = [role for role in (reads_codes, writes_codes) if not any(map(role, new))]
    return next((op for op in reversed(old) if any(role(op) for role in lost)), None)


def _change(edits: Sequence[Edit]) -> Change:
    first = edits[0]
    root, removed = first.before[-1], first.place.graph.removed
    # A node that a pattern covered stays if it has another reader.
    gone = [node for node in first.before if node is root or not removed.isdisjoint(node.outputs)]
    values = {name: _literal(term) or term.name or f"{term.type} {{...}}" for name, term in first.others.items()}
    others = [printable(f"{name} = {value}") for name, value in values.items()]
    return Change(
        root.op,
        tuple(" > ".join([*edit.place.path, edit.before[-1].label]) for edit in edits),
        tuple(rule.name for rule in first.rules),
        "" if first.rules else first.summary,
        tuple(map(printable, conditions_of(first))),
        _lines(gone, first),
        (*_lines(first.after, first), *others),
        first.is_cleanup,
    )


def _lines(nodes: Sequence[Node], edit: Edit) -> tuple[str, ...]:
    """Short constants are written in place. New values are named after the old node, whose name may be long."""
    label, results = edit.before[-1].label, {name for node in nodes for name in node.outputs}
    prefix = re.compile(f"^{re.escape(label)}(?=/)")

    def spelt(name: str) -> str:
        try:
            literal = "" if name in results else _literal(edit.place.scope[name])
        except KeyError:
            literal = ""
        return literal or (prefix.sub("...", name) if len(label) > _LONGEST_PREFIX else name)

    def lines(some: Sequence[Node]) -> Iterable[str]:
        return (node_text(node.write(onnx.NodeProto()), spelt) for node in some)

    if len(nodes) <= _MOST_LINES:
        return tuple(lines(nodes))
    half = _MOST_LINES // 2
    return (*lines(nodes[:half]), f"# and {counted(len(nodes) - 2 * half, 'more node')}", *lines(nodes[-half:]))


def _literal(term: Term) -> str:
    is_stored = term.constant and (term.call is None or term.name is None)
    return array_text(term.value) if is_stored and (term.type.count or 0) <= SHORT else ""
