"""What `lower` did, as data and as a few lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onnx_rewrite.ir.model import ops_in
from onnx_rewrite.passes.changes import dequantized_op
from onnx_rewrite.passes.lower.growth import Growth
from onnx_rewrite.passes.lower.surgeon import PassEdits
from onnx_rewrite.planning.blockers import Blocker
from onnx_rewrite.planning.plan import Plan
from onnx_rewrite.support.records import plain
from onnx_rewrite.support.shell import command_line
from onnx_rewrite.support.text import counted, listed, printable
from onnx_rewrite.terms.rule import Rule

if TYPE_CHECKING:
    from onnx_rewrite.verification import Verification


@dataclass(frozen=True)
class Rewritten:
    """Nodes of one op that went the same way: by these rules, the outermost first, or else as `action` says."""

    op: str
    nodes: tuple[str, ...]
    rules: tuple[str, ...]
    action: str

    def __str__(self) -> str:
        how = f"by {listed(self.rules, 5)}" if self.rules else self.action
        return f"{len(self.nodes):,} {printable(self.op)} {how}"


@dataclass(frozen=True)
class ToolchainReport:
    """How the result fared on a backend, and what had to be learnt for that."""

    #: The backend and its version.
    name: str
    runs: int
    #: None for a command, which only accepts a model.
    verification: Verification | None
    #: The target that was started from, and the ops on which its limits were lifted.
    profile: str | None
    freed: tuple[str, ...]
    #: The lines that were added to that target, as TOML.
    learnt: str

    def __str__(self) -> str:
        start = f", starting from the target {printable(self.profile)}" if self.profile else ""
        lines = [f"{counted(self.runs, 'run')} on {self.name}{start}{'; learnt:' if self.learnt else ''}"]
        lines += [f"  {line}" for line in self.learnt.splitlines() if line]
        if self.freed:
            lines.append(f"note: the target's limits on {listed(self.freed, 8)} were lifted: no route worked")
        lines.append(str(self.verification or f"accepted by {self.name}, which gives no outputs to compare"))
        return "\n".join(lines)


@dataclass(frozen=True)
class Report:
    rewritten: tuple[Rewritten, ...]
    #: The domains and error bounds that the rules used have declared, and whatever else the result rests on.
    notes: tuple[str, ...]
    #: Nodes with no route that were left as they are.
    kept: tuple[Blocker, ...]
    #: The result's ops that the target may or may not take.
    unknown_ops: tuple[str, ...]
    #: The user's `rewrites` rules that matched nothing.
    unused_rules: tuple[str, ...]
    #: The user's `decomposes` rules that were not needed, each with the op of the model that the target accepts.
    unneeded_rules: Mapping[str, str]
    #: The default-domain opset, before and after.
    opsets: tuple[int, int]
    #: The quantised nodes that now compute in floats, by op.
    dequantized: Mapping[str, int]
    #: None where nothing was rewritten, or a large model was not to be verified.
    growth: Growth | None = None
    #: None where verification was switched off.
    verification: Verification | None = None
    #: None without a backend.
    toolchain: ToolchainReport | None = None
    #: What each of the user's own passes did.
    passes: tuple[PassEdits, ...] = ()
    #: A sentence for each denied op that the model does not have.
    unmatched_denials: tuple[str, ...] = ()

    @property
    def caveats(self) -> tuple[str, ...]:
        unknown = f"it is not known whether the target takes {listed(self.unknown_ops, 8)}; use --deny if it does not"
        return (*self.notes, unknown) if self.unknown_ops else self.notes

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, with None for a number that is not finite."""
        return {"status": "lowered", **plain(self), "caveats": list(self.caveats)}

    def _lines(self) -> Iterator[str]:
        yield from self.opening()
        count = sum(len(group.nodes) for group in self.rewritten)
        yield f"rewrote {counted(count, 'node')}" if count else "no node needed rewriting"
        yield from (f"  {group}" for group in self.rewritten if group.rules)
        actions: dict[str, list[Rewritten]] = {}
        for group in self.rewritten:
            if not group.rules:
                actions.setdefault(group.action, []).append(group)
        for action, groups in actions.items():
            yield f"  {sum(len(g.nodes) for g in groups):,} {action}: {listed([g.op for g in groups], 6)}"
        yield from self.remarks()
        yield from self.evidence()

    def opening(self) -> Iterator[str]:
        if self.dequantized:
            lost = listed([f"{count:,} {op}" for op, count in self.dequantized.items()], 4)
            size = f"; weights {self.growth.weights}" if self.growth else ""
            yield f"warning: quantisation is lost at {lost}, which the target cannot run in integers{size}"
        yield from map(str, self.passes)

    def remarks(self) -> Iterator[str]:
        if self.opsets[0] != self.opsets[1]:
            yield f"opset {self.opsets[0]} -> {self.opsets[1]}"
        if self.growth is not None:
            yield str(self.growth)
        yield from (f"note: {caveat}" for caveat in self.caveats)
        kept: dict[str, list[Blocker]] = {}
        for blocker in self.kept:
            kept.setdefault(blocker.op, []).append(blocker)
        for op, nodes in kept.items():
            where = listed([node.location for node in nodes])
            form = "" if nodes[0].refused == op else f"the target refuses {printable(nodes[0].refused)}; "
            yield f"warning: kept {len(nodes):,} {printable(op)} ({where}): {form}{printable(nodes[0].why)}"
        if self.unused_rules:
            yield f"note: {listed(self.unused_rules)} did not fire; `onnx-rewrite rules why` shows the nearest miss"
        for rule, op in self.unneeded_rules.items():
            denial = command_line("--deny", op)
            yield f"note: {printable(rule)} was not used, as the target accepts {printable(op)}; {denial} forces it"
        yield from (f"note: {sentence}" for sentence in self.unmatched_denials)

    def evidence(self) -> Iterator[str]:
        on_backend = self.toolchain and self.toolchain.verification
        if self.verification is None and on_backend is None:
            yield "not checked: verification was switched off"
        elif self.verification not in (None, on_backend):
            yield str(self.verification)
        if self.toolchain is not None:
            yield str(self.toolchain)


def report_of(plan: Plan, conversions: Iterable[str]) -> Report:
    groups: dict[tuple[str, tuple[Rule, ...], str], list[str]] = {}
    for edit in (edit for edit in plan.edits if not edit.is_cleanup):
        node = edit.before[-1]
        groups.setdefault((node.op, tuple(edit.rules), "" if edit.rules else edit.summary), []).append(node.label)
    used: dict[Rule, set[str]] = {}
    for edit in plan.edits:
        for rule, basis in edit.rules.items():
            used.setdefault(rule, set()).update(basis)
    own = [rule for rule in plan.request.library.rewrites if not rule.is_built_in]
    return Report(
        tuple(
            Rewritten(op, tuple(nodes), tuple(r.name for r in rules), how) for (op, rules, how), nodes in groups.items()
        ),
        (*conversions, *_notes(plan, used)),
        tuple(plan.kept),
        unknown_ops(plan),
        tuple(rule.name for rule in own if rule not in used),
        _unneeded_rules(plan, used),
        (plan.context.model.opset, plan.opset),
        dict(Counter(filter(None, map(dequantized_op, plan.edits)))),
    )


def _unneeded_rules(plan: Plan, used: Collection[Rule]) -> dict[str, str]:
    library, model = plan.request.library, plan.context.model
    if all(rule.is_built_in for rule in library.rules):
        return {}
    staying = {node.op for graph in model.graph.walk() for node in graph.nodes} - {kept.op for kept in plan.kept}
    return {
        rule.name: op
        for op in sorted(staying & ops_in(model.stored.proto))
        for rule in library.decompositions(op)
        if not (rule.is_built_in or rule.refusal or rule.same_op or rule in used)
    }


def _notes(plan: Plan, rules: Mapping[Rule, set[str]]) -> Iterator[str]:
    for rule in rules:
        if rule.error:
            yield f"{rule.name} is an approximation, within {rule.error:.2g}"
        if rule.domain is not None:
            yield f"{rule.name} holds where {rule.domain.text}"
    bases = [*((rule.name, basis) for rule, basis in rules.items()), ("--convert-io", plan.ends.basis)]
    for premise in sorted({premise for _, basis in bases for premise in basis}):
        resting = [name for name, basis in bases if premise in basis]
        yield f"{listed(resting, 5)} {'holds' if len(resting) == 1 else 'hold'} given that {premise}"
    if plan.unshared:
        yield f"each reader of {listed(plan.unshared)} now has a copy of its own"
    if plan.renaming is not None and plan.request.target.plain_names:
        yield "the inner tensors and the nodes now have plain names"
    elif plan.renaming is not None:
        yield f"renamed {listed(plan.renaming.unfit)}, whose copies would have had the names of other tensors"


def unknown_ops(plan: Plan) -> tuple[str, ...]:
    is_unknown, model = plan.request.target.is_unknown, plan.context.model
    graphs = model.graph.walk() if any(map(is_unknown, model.ops)) else ()
    return tuple(sorted(filter(is_unknown, {node.op for graph in graphs for node in graph.nodes})))
