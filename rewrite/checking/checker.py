"""The whole check of one rule."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from onnx_rewrite.checking.nodes import node_subjects
from onnx_rewrite.checking.patterns import pattern_subject
from onnx_rewrite.checking.printing import counterexample
from onnx_rewrite.checking.result import Result
from onnx_rewrite.checking.search import Tally, search
from onnx_rewrite.checking.shrinking import shrink
from onnx_rewrite.checking.trial import Subject, Trial, Undrawable, attempt, try_on
from onnx_rewrite.dsl.rule import Decomposition, Rewrite, Rule
from onnx_rewrite.text import counted

QUICK, DEEP = 100, 800
#: A rule that was judged on fewer examples is untested.
FEWEST = 15


def check(rule: Rule, *, deep: bool = False, seed: int = 0, prove: bool = True) -> Result:
    if isinstance(rule, Decomposition) and rule.refusal:
        return Result(rule.name, "no route", rule.refusal)
    subjects = subjects_of(rule)
    quota = (DEEP if deep else QUICK) // min(len(subjects), 2)
    results = [_tested(rule, subject, quota, seed) for subject in subjects]
    if worst := [result for result in results if result.failed] or [result for result in results if result.warns]:
        return worst[0]
    examples = sum(result.examples for result in results)
    result = Result(rule.name, "passed", counted(examples, "example"), examples=examples)
    return _proved(rule, result) if prove else result


def subjects_of(rule: Rule) -> list[Subject]:
    if isinstance(rule, Rewrite):
        return [pattern_subject(rule)]
    assert isinstance(rule, Decomposition)
    return node_subjects(rule)


def _tested(rule: Rule, subject: Subject, quota: int, seed: int) -> Result:
    tally = search(lambda tape: attempt(rule, subject, tape), subject.tape_length, quota, f"{seed} {subject.name}")
    if tally.failures:
        detail = counterexample(_smallest(rule, subject, tally.failures[0]))
        if rule.domain and not rule.domain.holds:
            return Result(rule.name, "unconfirmed", "its domain has no `holds`, and it differs here", detail)
        return Result(rule.name, "wrong", f"counterexample at seed {seed}", detail, tally.agreed)
    if tally.agreed >= FEWEST:
        return Result(rule.name, "passed", "", examples=tally.agreed)
    return _too_few(rule, subject, tally)


def _smallest(rule: Rule, subject: Subject, tape: bytes) -> Trial:
    known: dict[bytes, bool] = {}

    def fails(tape: bytes) -> bool:
        try:
            example = subject.draw(tape)
        except Undrawable:
            return False
        key = b"".join([example.model.SerializeToString(), *(x.tobytes() for x in example.feeds.values())])
        if key not in known:
            known[key] = try_on(rule, subject, example).outcome == "differs"
        return known[key]

    return attempt(rule, subject, shrink(tape, fails))


def _too_few(rule: Rule, subject: Subject, tally: Tally) -> Result:
    summary = f"{tally.agreed} of {counted(tally.drawn, 'example')} of {subject.name} could be judged"
    if tally.unjudged.total() >= FEWEST and not rule.domain:
        return Result(rule.name, "no oracle", summary, _commonest(tally.unjudged), tally.agreed)
    return Result(rule.name, "untested", summary, _commonest(tally.asides + tally.unjudged), tally.agreed)


def _commonest(reasons: Counter[str]) -> str:
    return "\n".join(f"{counted(count, 'time')}: {reason}" for reason, count in reasons.most_common(3))


def _proved(rule: Rule, result: Result) -> Result:
    try:
        from onnx_rewrite.proofs import prove
    except ImportError:
        return result
    proof = prove(rule)
    return replace(result, summary=f"{result.summary}; {proof.status}", proof=proof.status)
