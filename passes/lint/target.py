"""What the target refuses. All of it is read from `lower`'s own plan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnx_rewrite.passes.lint.findings import Remark, Severity, Where, check
from onnx_rewrite.passes.lint.subject import Subject
from onnx_rewrite.support.text import listed

if TYPE_CHECKING:
    from onnx_rewrite.passes.lint.verdicts import NodeVerdict, Verdicts

#: How a target marks a form that fails only at times, or that runs and is wrong.
_DOUBTS = {
    ", which the target may refuse": "may refuse",
    ", which the target computes wrongly": "gives wrong numbers for",
    ", which the target may compute wrongly": "may give wrong numbers for",
}


def _verdicts(subject: Subject, kind: str) -> Iterator[tuple[Verdicts, NodeVerdict]]:
    """After a fault no shape is known, so what the plan says there is of no use."""
    if not subject.requests:
        return
    after_fault = {subject.typed.producers[term].where for term in subject.faults.after_fault}
    for verdicts in subject.verdicts:
        for verdict in verdicts.all:
            if _kind(verdicts, verdict) == kind and (verdict.fate == "rewritten" or verdict.where not in after_fault):
                yield verdicts, _as_lowered(subject, verdicts, verdict)


def _as_lowered(subject: Subject, verdicts: Verdicts, verdict: NodeVerdict) -> NodeVerdict:
    """With several targets, the route to show is the one that suits them all."""
    if verdict.fate != "rewritten" or len(subject.requests) == 1 or subject.joint is None:
        return verdict
    joint = subject.joint.by_place.get(verdict.where)
    if joint is not None and joint.fate == "rewritten":
        return verdict._replace(how=joint.how)
    if subject.joint.plan.blockers or not verdicts.target.falls_back:
        return verdict
    return verdict._replace(fate="kept", how="its route does not suit the other targets")


def _kind(verdicts: Verdicts, verdict: NodeVerdict) -> str:
    if verdict.fate == "blocked":
        return "blocked"
    if verdict.is_foreign or not verdict.refused:
        return "foreign" if verdict.is_foreign else "own"
    if verdict.overflows:
        return "overflow"  # a check of numbers reports it
    if verdicts.target.falls_back and not verdict.may_be_wrong:
        return "falls back"
    return "in doubt" if verdict.fate == "kept" else "refused"


def remark(verdict: NodeVerdict, message: str) -> Remark:
    fixable = verdict.fate == "rewritten"
    severity: Severity | None = "warning" if verdict.fate == "kept" else None
    return Remark(verdict.where, message, verdict.how, fixable, severity, reasons=verdict.reasons)


def _refusals(subject: Subject, kind: str, verb: str) -> Iterator[Remark]:
    for verdicts, verdict in _verdicts(subject, kind):
        name, refused = verdicts.target.name, verdict.refused
        doubt = next((mark for mark in _DOUBTS if mark in refused), "")
        sentence = f"{_DOUBTS.get(doubt, verb)} {refused.replace(doubt, '')}"
        steps = verdicts.steps if kind == "blocked" else None
        yield remark(verdict, f"{name} {sentence}")._replace(group=f"{name} {verdict.cause}", steps=steps)


@check("T001", "error")
def refused_node(subject: Subject) -> Iterator[Remark]:
    """The target refuses a node, and there is a route to nodes that it takes.

    The target lacks the op, or this form of it: a rank, a dtype, an attribute's value. The finding names the ops that
    the node becomes and the rules that do it, with their error bound and what they take for granted.

    `--fix` rewrites it, or `--fix --unsafe-fixes` where the finding is marked unsafe.
    `onnx-rewrite rules explain NAME` prints a rule's formula.
    """
    return _refusals(subject, "refused", "refuses")


@check("T002", "error")
def blocked_node(subject: Subject) -> Iterator[Remark]:
    """The target refuses a node, and no rule leads to nodes that it takes.

    The finding gives the cause, and a next step that was tried; `--verbose` says why each rule did not apply. With
    several targets, a route must suit them all. While a node is blocked, `lower` and `--fix` write nothing.

    Take that step, write a rule and pass it with `--rules`, or leave the node to the host with `onnx-rewrite split`.
    """
    yield from _refusals(subject, "blocked", "refuses")
    alone = subject.verdicts
    if len(alone) > 1 and any(v.all for v in alone) and not any(v.plan.blockers for v in alone) and subject.joint:
        name = subject.joint.target.name
        for verdict in (verdict for verdict in subject.joint.all if verdict.fate == "blocked"):
            yield remark(verdict, f"no route for {verdict.refused} suits {name} at once")


@check("T003", "warning")
def cpu_fallback(subject: Subject) -> Iterator[Remark]:
    """The target would hand a node to the CPU.

    The model still runs, but is cut in pieces there, and each cut copies tensors off the accelerator and back.

    `--fix` rewrites the nodes that have a route, and keeps the others. A route marked unsafe needs `--unsafe-fixes`.
    """
    return _refusals(subject, "falls back", "falls back to the CPU for")


@check("T004", "warning")
def non_standard_op(subject: Subject) -> Iterator[Remark]:
    """An op is outside the ONNX standard, and no target says that it is accepted.

    Only the runtime that defines it can load the model. It is an error where the op claims to be standard, by having
    no domain, and no rule knows it: it is then misspelt, or newer than the model's opset.

    `--fix` rewrites it where there is a rule; `--unsafe-fixes` is needed if the result cannot be verified. If the op is
    meant to stay, `allow` it in a target file.
    """
    for _, verdict in _verdicts(subject, "foreign"):
        op = verdict.where.op
        if "::" in op:
            yield remark(verdict, f"{op} is not in the ONNX standard")
        else:
            found = remark(verdict, f"opset {subject.model.opset} has no op {op}")
            yield found if found.fixable else found._replace(severity="error")


@check("T005", "error")
def refused_version(subject: Subject) -> Iterator[Remark]:
    """The model's opset or IR version is not one that the target reads, or not the one asked for.

    `--fix` converts the model, up or down. If a node then needs an unsafe rewrite, it takes `--unsafe-fixes`.
    """
    if subject.conflict:
        yield Remark(Where(), subject.conflict)
    opset, ir_version = subject.model.opset, subject.stored.proto.ir_version
    for verdicts in subject.verdicts:
        target, plan = verdicts.target, verdicts.plan
        low, high = target.min_opset or 1, target.max_opset or opset
        if plan.request.opset not in (None, opset) or not low <= opset <= high:
            wanted = f"at least {low}" if opset < low else f"at most {high}"
            wanted = f"{plan.opset} is asked for" if plan.request.opset else f"{target.name} reads {wanted}"
            advice = f"convert to opset {plan.opset}"
            yield Remark(Where(), f"the opset is {opset}, and {wanted}", advice, not plan.blockers)
        if ir_version > (newest := target.max_ir_version or ir_version):
            message = f"the IR version is {ir_version}, and {target.name} reads at most {newest}"
            advice = f"convert to IR version {plan.context.model.ir_version}"
            yield Remark(Where(), message, advice, not plan.blockers)


@check("T006", "warning")
def own_rule_matches(subject: Subject) -> Iterator[Remark]:
    """One of your own `rewrites` rules matches.

    Such a rule runs on every `lower` that is given it, so the model is not yet as `lower` would leave it.

    `--fix` applies it. A rule with an error bound or a domain needs `--unsafe-fixes` too.
    """
    for _, verdict in _verdicts(subject, "own"):
        yield remark(verdict, f"a rule of yours matches at this {verdict.where.op}")


@check("T007", "warning")
def doubtful_node(subject: Subject) -> Iterator[Remark]:
    """The target may refuse a node or get it wrong, and there is no route around it.

    The target's file marks this form as one that fails only at times, or as one that runs and is wrong. `lower`
    keeps the node.

    Compare the results on the target itself with `onnx-rewrite verify --backend`.
    """
    return _refusals(subject, "in doubt", "may refuse")


@check("T008", "warning", on_request=True)
def support_unknown(subject: Subject) -> Iterator[Remark]:
    """It is not known whether the target takes an op.

    The vendor's documents neither list it nor rule it out. `lower` keeps such a node, and avoids making one.

    Try it on the toolchain, and `--deny` the op if it fails.
    """
    for target in (request.target for request in subject.requests):
        for visit in subject.typed.visits:
            if target.is_unknown(visit.op):
                yield Remark(visit.where, f"it is not known whether {target.name} takes {visit.op}", group=target.name)


@check("T009", "error")
def shared_constant(subject: Subject) -> Iterator[Remark]:
    """A constant has several readers, and the target needs one for each.

    The target's file sets `shared_constants = false`, for a toolchain that edits or renames a constant for one reader
    and so spoils it for the others.

    `--fix` gives each reader a copy, so the file grows by the size of the copies.
    """
    for verdicts in subject.verdicts:
        if names := [name for name in verdicts.plan.unshared if name not in verdicts.plan.context.model.made_names]:
            message = f"{verdicts.target.name} refuses a constant with several readers: {listed(names)}"
            yield Remark(Where(), message, "give each reader a copy", not verdicts.plan.blockers)


@check("T010", "error")
def refused_name(subject: Subject) -> Iterator[Remark]:
    """The name of an inner tensor or a node is one that the target confuses.

    The target's file sets `plain_names = true`, for a toolchain that confuses names. A plain name has up to 16 letters
    and digits and starts with a letter; it neither starts with another name nor is the start of one. Or the file sets
    `numbers_copies = true`, and a constant `k` with several readers stands beside a tensor such as `k_1`.

    `--fix` renames all inner tensors and nodes, or only that constant. Inputs and outputs keep their names.
    """
    for verdicts in subject.verdicts:
        renaming, made = verdicts.plan.renaming, verdicts.plan.context.model.made_names
        if renaming and (names := [name for name in renaming.unfit if name not in made]):
            if verdicts.target.plain_names:
                fault, advice = "refuses names that are not plain", "rename the inner tensors and the nodes"
            else:
                fault, advice = "confuses other tensors with its numbered copies of", "rename the constant"
            yield Remark(
                Where(), f"{verdicts.target.name} {fault}: {listed(names)}", advice, not verdicts.plan.blockers
            )


@check("T011", "warning")
def idle_denial(subject: Subject) -> Iterator[Remark]:
    """A denied op is in the model only under another domain, so nothing is denied.

    PyTorch prints ops as `onnx::Softsign`, but a standard op has no domain. The denial of an op that the model does
    not have at all is not reported.

    Write the op as the finding spells it.
    """
    if subject.settings.deny:
        from onnx_rewrite.passes.denials import unmatched_denials

        found = unmatched_denials(subject.settings.deny, subject.requests[0].target, subject.stored.proto)
        yield from (Remark(Where(), each.message) for each in found if each.is_slip)
