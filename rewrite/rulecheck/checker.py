"""The whole check of one rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onnx_rewrite.rulecheck import proofs
from onnx_rewrite.rulecheck.matches import Matches
from onnx_rewrite.rulecheck.nodes import node_sources
from onnx_rewrite.rulecheck.patterns import PatternExamples
from onnx_rewrite.rulecheck.printing import counterexample
from onnx_rewrite.rulecheck.result import CheckResult
from onnx_rewrite.rulecheck.search import Effort, Tally, search
from onnx_rewrite.rulecheck.shrinking import shrink, single_elements
from onnx_rewrite.rulecheck.trial import ExampleSource, RuleTrial, TrialRunner
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.clock import OutOfTime, time_limits
from onnx_rewrite.support.errors import RuleError
from onnx_rewrite.support.text import counted, listed
from onnx_rewrite.terms.rule import Decomposition, Rewrite, Rule

#: The built-in rules are checked on every commit, all of them; a user's few rules can each have twice as long.
QUICK, USERS, DEEP = Effort(examples=60, work=1200), Effort(examples=120, work=2400), Effort(examples=360, work=7200)
#: A rule that was judged on fewer examples is untested.
FEWEST_EXAMPLES = 15


def check(
    rule: Rule,
    *,
    deep: bool = False,
    seed: int = 0,
    prove: bool = True,
    float16: bool = False,
    model: Stored | None = None,
) -> CheckResult:
    """A built-in rule, or any with `float16`, is also tested as on a target that computes in float16."""
    if isinstance(rule, Decomposition) and rule.refusal:
        return CheckResult(rule.name, "no route", rule.refusal)
    try:
        matches = None if model is None else Matches(rule, model)
    except RuleError as error:
        return CheckResult(rule.name, "wrong", "counterexample in the model", str(error))
    results, float16 = [], float16 or rule.is_built_in
    from_model, untried = 0, set[str]()
    for source, effort in sources_of(rule, DEEP if deep else QUICK if rule.is_built_in else USERS):
        try:
            with time_limits() as limit:
                attempt = TrialRunner(rule, source, limit, float16)
                tally, found = _searched(rule, source, attempt, effort, seed, deep)
                drawn, tapes = tally.agreed, list(tally.judged)
                if matches is not None and found is None:
                    found = _first_failure(matches.trials(source, attempt, seed), tally)
                results.append(_result(rule, source, tally, found, seed))
        except OutOfTime:
            return CheckResult(rule.name, "crashed", f"on an example of {source.name}, its function does not end")
        if results[-1].failed:
            return results[-1]
        from_model += tally.agreed - drawn
        untried |= source.alternatives().difference(*map(source.alternatives, tapes))
    if warning := next((result for result in results if result.warns), None):
        return warning
    examples = sum(result.examples for result in results)
    summary = counted(examples, "example") + ("" if model is None else f", {from_model or 'none'} from the model")
    if untried:
        summary += f"; none has the {listed(sorted(untried))}"
    if _has_untestable_domain(rule):
        summary += "; its domain has no `holds`, so it was tested outside it too"
    result = CheckResult(rule.name, "passed", summary, examples=examples)
    return _with_proof(rule, result) if prove else result


def sources_of(rule: Rule, effort: Effort) -> list[tuple[ExampleSource, Effort]]:
    """Where the rule's examples come from, each source with its share of the effort."""
    assert isinstance(rule, Rewrite | Decomposition)
    sources: Sequence[ExampleSource]
    if isinstance(rule, Rewrite):
        sources = [PatternExamples(rule, left) for left in rule.examples or [rule.left]]
    else:
        sources = node_sources(rule)
    share = Effort(max(effort.examples // len(sources), effort.examples // 4), effort.work // len(sources))
    return [(source, share) for source in sources]


def _has_untestable_domain(rule: Rule) -> bool:
    """Whether it has a domain in words alone, so that nothing says which examples count."""
    return rule.domain is not None and rule.domain.holds is None


def _searched(
    rule: Rule, source: ExampleSource, attempt: TrialRunner, effort: Effort, seed: int, deep: bool
) -> tuple[Tally, RuleTrial | None]:
    """What the drawn examples gave, and the first counterexample, shrunk."""
    # Without a test for the domain a difference may be no failure, so the search goes on and nothing is stored.
    if with_hypothesis := deep and not _has_untestable_domain(rule):
        from onnx_rewrite.rulecheck.deep import deep_search

        tally = deep_search(rule, attempt, source, effort, seed)
    else:
        tally = search(attempt, source, effort, seed, stop_at_failure=not _has_untestable_domain(rule))
    if not tally.failures:
        return tally, None
    tape = tally.failures[0] if with_hypothesis else shrink(tally.failures[0], attempt.fails)
    elements = map(attempt.on, single_elements(source.draw(tape)))
    return tally, next((trial for trial in elements if trial.outcome == "differs"), attempt(tape))


def _first_failure(trials: Iterable[RuleTrial], tally: Tally) -> RuleTrial | None:
    """Count trials that have no tape, up to the first counterexample."""
    for trial in trials:
        tally.add(b"", replace(trial, example=None, rewritten=None))  # Real weights are too large to keep.
        if trial.outcome == "differs":
            return trial
    return None


def _result(rule: Rule, source: ExampleSource, tally: Tally, found: RuleTrial | None, seed: int) -> CheckResult:
    if found is None:
        if tally.agreed < FEWEST_EXAMPLES:
            return _too_few(rule, source, tally)
        return CheckResult(rule.name, "passed", "", examples=tally.agreed)
    detail = counterexample(found, source)
    if _has_untestable_domain(rule) and tally.agreed >= FEWEST_EXAMPLES:
        share = f"{len(tally.failures)} of {counted(len(tally.judged), 'example')}"
        summary = f"it differs on {share}, and only a domain with `holds` can say that those are outside it"
        return CheckResult(rule.name, "unconfirmed", summary, detail, tally.agreed)
    where = f"at seed {seed}" if tally.failures[0] else "in the model"
    return CheckResult(rule.name, "wrong", f"counterexample {where}", detail, tally.agreed)


def _too_few(rule: Rule, source: ExampleSource, tally: Tally) -> CheckResult:
    if tally.no_oracle.total() >= FEWEST_EXAMPLES:
        summary = f"nothing can say what {source.name} should give"
        if "::" in source.name and not rule.reference:
            summary += "; give it `reference=`, a NumPy function"
        return CheckResult(rule.name, "no oracle", summary, _commonest(tally.no_oracle, 1), tally.agreed)
    summary = f"it applied to {tally.agreed} of {counted(tally.drawn, 'example')} of {source.name}"
    return CheckResult(
        rule.name, "untested", summary, _commonest(tally.not_applicable + tally.no_oracle, 3), tally.agreed
    )


def _commonest(reasons: Counter[str], most: int) -> str:
    return "\n".join(f"{counted(count, 'time')}: {reason}" for reason, count in reasons.most_common(most))


def _with_proof(rule: Rule, result: CheckResult) -> CheckResult:
    proof = proofs.prove(rule)
    if proof.status == "refuted":
        detail = proof.counterexample or proof.detail
        return CheckResult(rule.name, "wrong", "refuted by a counterexample", detail, result.examples, proof.status)
    found = f"proved {proof.detail}" if proof.status == "proved" else f"tested only: {proof.detail}"
    return replace(result, summary=f"{result.summary}; {found}", proof=proof.status)
