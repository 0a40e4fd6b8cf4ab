"""`lint --fix`: lowers a file in place. Without `unsafe_fixes`, only with rewrites that are safe and verified."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from onnx_rewrite.passes.changes import changes_of
from onnx_rewrite.passes.lint.findings import selected
from onnx_rewrite.passes.lint.linting import Linted
from onnx_rewrite.passes.lint.safety import unsafe_ops
from onnx_rewrite.passes.lint.subject import Subject
from onnx_rewrite.passes.lower import Result
from onnx_rewrite.passes.lower.from_settings import lower_with
from onnx_rewrite.passes.settings import Settings
from onnx_rewrite.storage import load
from onnx_rewrite.storage.formats import text_form
from onnx_rewrite.support.errors import LoweringError
from onnx_rewrite.support.text import decoded, printable
from onnx_rewrite.targets import Target
from onnx_rewrite.targets.names import spelt


class UnsafeFix(Exception):
    """No part of a model's fix is safe. The text is the reason."""


def fix(path: Path, linted: Linted) -> str:
    """Say what was done. Raises LoweringError, VerificationError or UnsafeFix, and then the file is unchanged."""
    if not linted.can_run or linted.is_blocked:
        raise LoweringError("some of its nodes have no route" if linted.can_run else "some of its nodes cannot run")
    settings = linted.settings
    result = lower_with(path, settings) if settings.unsafe_fixes else _lowered_safely(path, settings)
    before = set(os.listdir(path.parent))
    result.save(path)
    added = sorted(name for name in set(os.listdir(path.parent)) - before if name.endswith(".data"))
    notes = [f"its weights are now in {printable(name)}; commit that too" for name in added]
    return "\n".join([str(result.report), *notes])


def previewed(path: Path, linted: Linted) -> Linted:
    """With the changes that `fix` would make. No model is run, so it may yet turn out that they cannot be verified."""
    if not linted.can_run or linted.is_blocked or not any(map(linted.applies, linted.findings)):
        return linted
    settings = linted.settings
    try:
        subject = Subject(load(path), settings) if settings.unsafe_fixes else _safe(path, settings)[0]
    except UnsafeFix as reason:
        return linted.with_unsafe_fixes(str(reason))
    return linted._replace(changes=changes_of(subject.joint.plan.edits if subject.joint else ()))


def _lowered_safely(path: Path, settings: Settings) -> Result:
    subject, kept = _safe(path, settings)
    result = lower_with(path, subject.settings)
    verification = result.report.verification
    assert verification is not None
    if verification.status != "verified":
        raise UnsafeFix("; ".join([f"the result is {verification.status}", *map(printable, verification.notes[:1])]))
    unknown_ops = tuple(op for op in result.report.unknown_ops if op not in kept)  # the kept ones are refused
    result.report = replace(result.report, unknown_ops=unknown_ops)
    return result


def _has_comments(path: Path) -> bool:
    if text_form(path) in (None, "json"):
        return False
    tokens = re.finditer(r'"(?:[^"\\]++|\\.)*+"|#', decoded(path.read_bytes(), errors="replace"))
    return any(token[0] == "#" for token in tokens)


def _safe(path: Path, settings: Settings) -> tuple[Subject, dict[str, str]]:
    """The model with settings whose whole plan is safe, and the ops that stay for that, each with the reason."""
    if _has_comments(path):
        raise UnsafeFix("the file's comments would be lost")
    subject, kept = Subject(load(path), settings), dict[str, str]()
    targets = [request.target for request in subject.requests]
    if not targets:
        return subject, kept
    while True:
        subject = Subject(subject.stored, settings._replace(target=[_keeping(t, kept) for t in targets], deny=()))
        assert subject.joint is not None
        plan = subject.joint.plan
        unsafe = unsafe_ops(plan.edits, kept)
        if unsafe.keys() <= kept.keys():
            break
        kept = unsafe | kept
    # A limit on every op, such as a dtype or the opset, can force an unsafe rewrite all the same.
    if unsafe or (kept and (plan.blockers or not _has_fixable_finding(subject))):
        raise UnsafeFix(next(iter((unsafe or kept).values())))
    return subject, kept


def _keeping(target: Target, ops: Collection[str]) -> Target:
    """A target that leaves nodes of these ops alone, and avoids making more."""
    names = [spelt(op) for op in ops]
    return Target(target.name, extends=target, unknown=names, lift=names) if ops else target


def _has_fixable_finding(subject: Subject) -> bool:
    checks = selected(subject.settings.select, subject.settings.extend_select, subject.settings.ignore)
    return any(remark.fixable for check in checks for remark in check.search(subject))
