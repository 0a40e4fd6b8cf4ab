"""The deep profile: the property as a Hypothesis test, which replays stored failures, draws tapes, and shrinks."""

from __future__ import annotations

import inspect
from pathlib import Path
from urllib.parse import quote

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.database import DirectoryBasedExampleDatabase

from onnx_rewrite.rulecheck.search import Effort, Tally, search
from onnx_rewrite.rulecheck.shrinking import shrink
from onnx_rewrite.rulecheck.trial import ExampleSource, TrialRunner
from onnx_rewrite.terms.rule import Rule

#: In the working directory. It has a database for each rule and op, or a right rule would erase a wrong one's failures.
DATABASES = Path(".hypothesis", "onnx-rewrite")
#: Hypothesis draws this many tapes for each example that is needed.
_DRAWS_PER_EXAMPLE = 2


class _Counterexample(Exception):
    def __init__(self, tape: bytes) -> None:
        self.tape = tape


def deep_search(rule: Rule, attempt: TrialRunner, source: ExampleSource, effort: Effort, seed: int) -> Tally:
    """The first of the tally's failures is shrunk, and stored for the next call."""
    tally = Tally()

    # The order matters: `seed` turns the database off, and `settings` then turns it on.
    @hypothesis.settings(
        max_examples=_DRAWS_PER_EXAMPLE * effort.examples,
        database=_database(rule, source),
        derandomize=False,
        deadline=None,
        phases=[Phase.reuse, Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.seed(seed)
    @hypothesis.given(st.binary(min_size=source.tape_length, max_size=source.tape_length))
    def rule_is_right(tape: bytes) -> None:
        trial = attempt(tape)
        if not tally.failures:
            tally.add(tape, trial)
        if trial.outcome == "differs":
            raise _Counterexample(tape)

    try:
        rule_is_right()
        # Hypothesis does not seek out the few examples that some rules apply to, so the seeded search adds more.
        examples = max(effort.examples - len(tally.judged), effort.examples // 3)
        search(attempt, source, Effort(examples, max(effort.work - tally.work, effort.work // 3)), seed, tally=tally)
        if tally.failures:
            smallest = shrink(tally.failures[0], attempt.fails)
            rule_is_right.hypothesis.fuzz_one_input(smallest)  # type: ignore[attr-defined]  # this stores it
    except _Counterexample as found:
        tally.failures = [found.tape]
    return tally


def _database(rule: Rule, source: ExampleSource) -> DirectoryBasedExampleDatabase:
    file = Path(inspect.unwrap(rule.function).__code__.co_filename).stem
    return DirectoryBasedExampleDatabase(DATABASES.resolve() / quote(f"{file}.{rule.name}.{source.name}", safe=""))
