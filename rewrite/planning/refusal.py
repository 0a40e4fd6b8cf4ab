"""The message for a model that has blockers: each cause once, at the user's own nodes, and then what to do."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.planning.blockers import Blocker, Weight, kind_of
from onnx_rewrite.planning.sweep import Edit
from onnx_rewrite.support.errors import LoweringError
from onnx_rewrite.support.text import counted, listed, printable

_MOST_CAUSES, _MOST_OPS, _MOST_PLACES = 6, 6, 3
_VERBOSE = "--verbose lists each rule that was tried, and shows how to start one of your own."


class Cause(NamedTuple):
    """Blockers that are refused for the same thing. The one whose reason tells most comes first."""

    blockers: list[Blocker]

    @property
    def refused(self) -> str:
        wordings = list(dict.fromkeys(blocker.refused for blocker in self.blockers))
        kind = kind_of(wordings[0])
        if len(wordings) > 1 and kind.startswith("on "):
            return printable(f"{listed([wording.split()[0] for wording in wordings], _MOST_OPS)} {kind}")
        return printable(wordings[0]) + (", and the like" if len(wordings) > 1 else "")

    @property
    def why(self) -> str:
        """Empty where the refusal of a dtype or a shape says it all."""
        first, is_any_op = self.blockers[0], len({blocker.op for blocker in self.blockers}) > 1
        is_idle = first.weight > (Weight.RISK if is_any_op else Weight.OTHER_CASE)
        return "" if is_idle and kind_of(first.refused).startswith("on ") else printable(first.why)

    @property
    def places(self) -> str:
        """A few nodes. One's op is given where the refusal does not name it, and each such op has a node here."""
        named = self.refused.replace(",", " ").split()
        firsts = {b.op: b for b in reversed(self.blockers) if b.op not in named}
        ordered = sorted(self.blockers, key=lambda b: firsts.get(b.op) is not b)
        places = [b.location + ("" if b.op in named else f" ({printable(b.op)})") for b in ordered]
        return listed(places, max(len(firsts), _MOST_PLACES))


def causes_of(blockers: Iterable[Blocker]) -> list[Cause]:
    kinds: dict[str, list[Blocker]] = {}
    for blocker in blockers:
        kinds.setdefault(kind_of(blocker.refused), []).append(blocker)
    return [Cause(sorted(alike, key=lambda blocker: blocker.weight)) for alike in kinds.values()]


def at_own_nodes(blockers: Sequence[Blocker], edits: Iterable[Edit]) -> list[Blocker]:
    """A blocker at a node that an edit made moves to the user's node that it was made for, once for each cause."""
    sources: dict[tuple[tuple[str, ...], str], Node] = {}
    for edit in edits if blockers else ():
        path, old = edit.place.path, edit.before[-1]
        source = sources.get((path, old.label), old)
        sources |= {(path, new.label): source for new in edit.after if new.label != old.label}
    found, moved = [], set()
    for blocker in blockers:
        if (own := sources.get((blocker.path, blocker.node))) is None:
            found.append(blocker)
        elif (key := (id(own), kind_of(blocker.refused))) not in moved:
            moved.add(key)
            why = f"rewriting this {own.op} takes a {blocker.refused}"
            if blocker.weight <= Weight.RISK:
                why = f"{why}, and {blocker.why}"
            weight = min(blocker.weight, Weight.OTHER_CASE)
            found.append(replace(blocker, node=own.label, op=own.op, why=why, weight=weight))
    return found


def refusal(blockers: Sequence[Blocker], target: str, hints: Sequence[str] = (), first: str = "") -> LoweringError:
    """`first` takes the place of the usual first line."""
    causes = causes_of(blockers)
    first = first or f"{counted(len(blockers), 'node')} with no route to {printable(target)}"

    def message(body: Iterable[str], last: str) -> str:
        return "\n\n".join(filter(None, [first, *body, "\n".join(hints), last]))

    # A rule is the usual cure for an op that we do not know, and the last resort for any other.
    unknown = [blocker for blocker in blockers if "::" in blocker.refused and not blocker.reasons]
    short = message(_briefly(causes), _rule_to_start_from(unknown) or _VERBOSE)
    details = message(map(_in_full, causes), _rule_to_start_from([*unknown, *blockers]))
    return LoweringError(short, blockers, hints, details)


def _title(cause: Cause) -> str:
    return f"refused: {cause.refused} ({counted(len(cause.blockers), 'node')})"


def _briefly(causes: Sequence[Cause]) -> Iterator[str]:
    for cause in causes[:_MOST_CAUSES]:
        yield "\n  ".join([_title(cause), f"at {cause.places}", *([f"why: {cause.why}"] if cause.why else [])])
    if rest := causes[_MOST_CAUSES:]:
        ops = list(dict.fromkeys(blocker.op for cause in rest for blocker in cause.blockers))
        yield f"and {counted(len(rest), 'more cause')}, at {listed(ops, len(ops))}"


def _in_full(cause: Cause) -> str:
    alike: dict[tuple[str, ...], list[str]] = {}
    for blocker in cause.blockers:
        wording = [] if printable(blocker.refused) == cause.refused else [f"refused: {blocker.refused}"]
        alike.setdefault((*wording, *(blocker.reasons or [blocker.why])), []).append(blocker.location)
    lines = [_title(cause)]
    for reasons, places in alike.items():
        lines += [f"  at {', '.join(places)}", *(f"    {printable(reason)}" for reason in reasons)]
    return "\n".join(lines)


def _rule_to_start_from(blockers: Sequence[Blocker]) -> str:
    starter = textwrap.indent(next((blocker.starter for blocker in blockers if blocker.starter), ""), "    ")
    return starter and f"To add a rule, complete this in a file and pass it with --rules:\n\n{starter}"
