"""Reads `lower`'s plan for one target as a verdict on each node that cannot stay as it is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.types import UNKNOWN
from onnx_rewrite.passes.changes import conditions_of
from onnx_rewrite.passes.lint.findings import Where
from onnx_rewrite.passes.lower.dry_run import dry_run
from onnx_rewrite.passes.settings import Settings
from onnx_rewrite.planning.blockers import Blocker, kind_of
from onnx_rewrite.planning.plan import Request
from onnx_rewrite.planning.refusal import at_own_nodes, causes_of
from onnx_rewrite.planning.sweep import Edit
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.progress import status_line
from onnx_rewrite.support.text import listed
from onnx_rewrite.targets.precision import overflowing_constant
from onnx_rewrite.terms.reader import TypedModel, Visit
from onnx_rewrite.terms.rule import Rewrite

#: What an edit without rules did, as advice.
_ACTIONS = {
    "folded": "make it a constant",
    "inlined": "inline the function",
    "merged with an equal node": "merge it with an equal node",
    "removed as unread": "remove it, as nothing reads it",
    "set apart by a barrier": "set it apart from its neighbours, by a node that changes no value",
    "written anew": "write it in a form that the target takes",
}


class NodeVerdict(NamedTuple):
    where: Where
    #: What the target refuses, as a noun phrase; empty where the node changes for another reason.
    refused: str
    fate: Literal["rewritten", "blocked", "kept"]
    #: The route, or why there is none.
    how: str
    is_foreign: bool = False
    #: Whether what is refused is a constant that overflows the target's arithmetic.
    overflows: bool = False
    #: Whether the target may run the node and be wrong, so that its fallback is no help.
    may_be_wrong: bool = False
    reasons: tuple[str, ...] = ()

    @property
    def cause(self) -> str:
        """Equal for like refusals."""
        return kind_of(self.refused)


class Verdicts:
    def __init__(self, stored: Stored, request: Request, settings: Settings, typed: TypedModel) -> None:
        with status_line() as progress:
            self._dry_run = dry_run(
                stored, replace(request, progress=progress), settings.passes, settings.convert_io, settings.inputs
            )
        self.plan = self._dry_run.plan
        self.target = self.plan.request.target
        blocked = list(self._stuck(self._dry_run.blockers, "blocked"))
        # A node whose rewrite ends in a blocked node has no fix.
        places = {verdict.where for verdict in blocked}
        found = [verdict for verdict in self._rewritten() if verdict.where not in places]
        found += [*self._stuck(at_own_nodes(self.plan.kept, self.plan.edits), "kept"), *blocked]
        visits = {visit.where: visit for visit in typed.visits} if found else {}
        #: Nodes may share a name, so this is no mapping.
        self.all = [self._with_cause(verdict, visits.get(verdict.where)) for verdict in found]
        self.by_place = {verdict.where: verdict for verdict in self.all}

    def steps(self) -> list[str]:
        """What to do about blocked nodes. Finding that out takes more plans."""
        return [hint.strip() for hint in self._dry_run.hints]

    def _with_cause(self, verdict: NodeVerdict, visit: Visit | None) -> NodeVerdict:
        """A node that a route made has no visit."""
        target = self.target
        if visit is None or not verdict.refused or not target.has_limits(visit.op):
            return verdict
        form, dtype = visit.form(), target.compute_dtype
        is_imprecise = verdict.refused == target.precision_refusal(form)
        return verdict._replace(
            overflows=is_imprecise and dtype is not None and overflowing_constant(form, dtype) is not None,
            may_be_wrong=is_imprecise or target.may_compute_wrongly(form),
        )

    def _stuck(self, blockers: list[Blocker], fate: Literal["blocked", "kept"]) -> Iterator[NodeVerdict]:
        for cause in causes_of(blockers):
            why = f"no route: {cause.why}" if cause.why else "no route"
            if fate == "kept" and kind_of(cause.refused) == "on a dynamic shape":
                why += "; --input-shape fixes the sizes of an input"
            for blocker in cause.blockers:
                where = Where(blocker.node, blocker.op, blocker.path)
                is_foreign = blocker.refused.startswith(blocker.op) and self._is_foreign(blocker.op)
                yield NodeVerdict(where, blocker.refused, fate, why, is_foreign, reasons=blocker.reasons)

    def _is_foreign(self, op: str) -> bool:
        """Whether the op is outside the standard, and the target says nothing of it."""
        return self.plan.request.opset is None and self.target.tolerates(op, self.plan.context.model.opset)

    def _rewritten(self) -> Iterator[NodeVerdict]:
        """Later edits work on the nodes that earlier ones made, and those are not the user's."""
        made: set[tuple[int, str]] = set()
        for edit in self.plan.edits:
            graph, how = id(edit.place.graph), _route(edit)
            first = list(edit.rules)[:1]
            is_own = any(isinstance(rule, Rewrite) and not rule.is_built_in for rule in first)
            for node in edit.before:
                if any((graph, name) in made for name in node.outputs):
                    continue
                refused, is_foreign = self._refusal(node, edit), self._is_foreign(node.op)
                if edit.action == "inlined" and not self.target.functions:
                    refused, is_foreign = f"{node.op} (a call to a local function)", False
                elif edit.action == "inlined" and is_foreign:
                    continue
                if refused or (is_own and node is edit.before[-1]):
                    where = Where(node.label, node.op, edit.place.path)
                    yield NodeVerdict(where, refused, "rewritten", how, is_foreign)
            if edit.rules:
                made.update((graph, name) for node in edit.after for name in node.outputs if name)

    def _refusal(self, node: Node, edit: Edit) -> str:
        scope, opset = edit.place.scope, self.plan.opset
        if not self.target.lists(node.op, node.opset):
            return node.op
        try:
            inputs = scope.inputs_of(node)
        except KeyError:
            return ""
        outputs = [scope.terms[name].type if name in scope.terms else UNKNOWN for name in node.outputs if name]
        if UNKNOWN in outputs and edit.action != "inlined":
            outputs = [term.type for term in scope.read(node, inputs)]
        if self.target.has_limits(node.op) and (refused := self.target.refusal(scope.form_of(node, inputs, outputs))):
            return refused
        is_translated = opset != node.opset and edit.rules and not isinstance(next(iter(edit.rules)), Rewrite)
        return f"{node.op} (opset {opset} cannot express it)" if is_translated and opset < node.opset else ""


def _route(edit: Edit) -> str:
    if not edit.rules:
        return _ACTIONS.get(edit.summary, edit.summary)
    ops = sorted({node.op for node in edit.after} - {"Constant"})
    caveats = conditions_of(edit)
    action = f"rewrite it as {listed(ops, 6)}" if ops else "make it a constant" if _folds(edit) else "remove it"
    route = f"{action} (rule{'s' * (len(edit.rules) > 1)} {listed([rule.name for rule in edit.rules], 4)})"
    return f"{route}; this holds {' and '.join(caveats)}" if caveats else route


def _folds(edit: Edit) -> bool:
    return bool(edit.after) or any(term.name is None for term in edit.others.values())
