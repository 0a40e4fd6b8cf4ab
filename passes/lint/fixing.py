"""`lint --fix`: lowers a file in place. Without `unsafe_fixes`, only with rewrites that are safe and verified."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from onnx_rewrite.passes.lint.findings import selected
from onnx_rewrite.passes.lint.linting import Linted
from onnx_rewrite.passes.lint.safety import unsafe_ops
from onnx_rewrite.passes.lint.subject import Subject
from onnx_rewrite.passes.lower import Result
from onnx_rewrite.passes.lower.several_targets import lower_with
from onnx_rewrite.passes.settings import Settings
from onnx_rewrite.storage import Stored, load
from onnx_rewrite.storage.formats import text_form
from onnx_rewrite.support.errors import LoweringError
from onnx_rewrite.support.text import decoded, printable
from onnx_rewrite.targets import Target
from onnx_rewrite.targets.common import common_target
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


def _lowered_safely(path: Path, settings: Settings) -> Result:
    if _has_comments(path):
        raise UnsafeFix("the file's comments would be lost")
    safe_settings, kept = _without_unsafe_rewrites(load(path), settings)
    result = lower_with(path, safe_settings)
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


def _without_unsafe_rewrites(stored: Stored, settings: Settings) -> tuple[Settings, dict[str, str]]:
    """Settings whose whole plan is safe, and the ops that they leave as they are for that, each with the reason."""
    targets = [request.target for request in Subject(stored, settings).requests]
    kept: dict[str, str] = {}
    if not targets:
        return settings, kept
    while True:
        subject = _planned(stored, settings, [_keeping(target, kept) for target in targets])
        plan = subject.verdicts[0].plan
        unsafe = unsafe_ops(plan.edits, kept)
        if unsafe.keys() <= kept.keys():
            break
        kept = unsafe | kept
    # A limit on every op, such as a dtype or the opset, can force an unsafe rewrite all the same.
    if unsafe or (kept and (plan.blockers or not _has_fixable_finding(subject))):
        raise UnsafeFix(next(iter((unsafe or kept).values())))
    return subject.settings, kept


def _keeping(target: Target, ops: Collection[str]) -> Target:
    """A target that leaves nodes of these ops alone, and avoids making more."""
    names = [spelt(op) for op in ops]
    return Target(target.name, extends=target, unknown=names, lift=names) if ops else target


def _planned(stored: Stored, settings: Settings, targets: list[Target]) -> Subject:
    """The model with the one target that `lower` would use for all of these."""
    subject = Subject(stored, settings._replace(target=[common_target(targets)], deny=()))
    strict = [target for target in targets if not target.falls_back]
    if 0 < len(strict) < len(targets) and subject.verdicts[0].plan.blockers:
        return _planned(stored, settings, strict)
    return subject


def _has_fixable_finding(subject: Subject) -> bool:
    checks = selected(subject.settings.select, subject.settings.extend_select, subject.settings.ignore)
    return any(remark.fixable for check in checks for remark in check.search(subject))
