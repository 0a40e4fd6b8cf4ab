"""How many planted mistakes does `rules check` catch?

    python benchmarks/mutation.py [FILE.py] [-k TEXT] [--sample N] [--minutes N] [--seed N] [--jobs N] [--deep]

Each mutant is one small change to the function of one rule, tested as `rules check` tests it. One that
passes is compared with the unchanged rule on every example that was drawn. It is set apart as equivalent only if the
changed expression ran and the mutant always gave the same model, or else the same bits. That is evidence, not proof,
so the score is also given with "same bits" counted against the checker. A change that never ran is a survivor.
"""

from __future__ import annotations

import argparse
import functools
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from mutants import Mutant, Probe, mutants_of, planted
from onnx import ModelProto

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.backends.reference import Evaluator
from onnx_rewrite.backends.reference.interpreter import Hook
from onnx_rewrite.passes.rules.catalogue import mentioning
from onnx_rewrite.passes.rules.check import in_processes, rules_of
from onnx_rewrite.planning.single import apply_rule
from onnx_rewrite.rulecheck.checker import DEEP, FEWEST_EXAMPLES, QUICK, sources_of
from onnx_rewrite.rulecheck.oracle import float16
from onnx_rewrite.rulecheck.oracle.probes import bounded
from onnx_rewrite.rulecheck.proofs import prove
from onnx_rewrite.rulecheck.search import Effort, search
from onnx_rewrite.rulecheck.trial import ExampleSource, RuleTrial, TrialRunner
from onnx_rewrite.runtime.compare import tensors
from onnx_rewrite.support.clock import OutOfTime, TimeLimit, interrupted_after, time_limits
from onnx_rewrite.terms.rule import Rule
from onnx_rewrite.terms.signals import NotApplicable

CAUGHT = ("counterexample", "refuted", "untested", "crashed")
EQUIVALENT = ("same model", "same bits")
SURVIVED = ("within tolerance", "never ran")
#: The unchanged rule fails in the same way, or the mutant cannot be planted.
VOID = "void"


class MutantResult(NamedTuple):
    failure: str | None = None
    #: The counterexample, as a function that tries it on the rule as it is then.
    again: Callable[[], RuleTrial] | None = None
    fired: Sequence[RuleTrial] = ()


class Recording(TrialRunner):
    """Keeps each trial on which the rule agreed, those for a target that computes in float16 too."""

    def __init__(self, rule: Rule, source: ExampleSource, limit: TimeLimit, agreed: list[RuleTrial]) -> None:
        super().__init__(rule, source, limit, rule.is_built_in)
        self._agreed = agreed

    def _judged(self, trial: RuleTrial) -> RuleTrial:
        if (judged := super()._judged(trial)).outcome == "agrees":
            self._agreed.append(judged)
        return judged


def tested(rule: Rule, effort: Effort, seed: int) -> MutantResult:
    agreed: list[RuleTrial] = []
    for source, share in sources_of(rule, effort):
        with time_limits() as limit:
            tally = search(Recording(rule, source, limit, agreed), source, share, seed)
        if tally.failures:
            again = Recording(rule, source, interrupted_after, [])
            return MutantResult("counterexample", functools.partial(again, tally.failures[0]))
        if tally.agreed < FEWEST_EXAMPLES:
            return MutantResult("untested")
    if prove(rule).status == "refuted":
        return MutantResult("refuted")
    return MutantResult(fired=agreed)


@functools.cache
def passes(rule: Rule, effort: Effort, seed: int) -> bool:
    return tested(rule, effort, seed).failure is None


def fate(rule: Rule, mutant: Mutant, effort: Effort, seed: int) -> str:
    probe = Probe()
    try:
        with planted(rule, mutant, probe):
            failure, again, trials = tested(rule, effort, seed)
    except LookupError:
        return VOID
    except OutOfTime:
        return "crashed"
    if failure:
        is_new = again().outcome != "differs" if again else passes(rule, effort, seed)
        return failure if is_new else VOID
    if not probe.reached:
        return "never ran"
    return compared(rule, trials)


def compared(rule: Rule, trials: Sequence[RuleTrial]) -> str:
    """How a mutant's results differ from the rule's. Where the rule declines, its result is the example itself."""
    found = "same model"
    for trial in trials:
        assert trial.example is not None and trial.rewritten is not None
        given = float16.declared_in_float32(trial.example) if trial.in_float16 else trial.example
        unchanged = given.model
        with suppress(NotApplicable):
            unchanged = apply_rule(rule, given.model, given.feeds, float16.FLOAT16 if trial.in_float16 else None)
        if unchanged != trial.rewritten:
            found = "same bits"
            hook = float16.rounding if trial.in_float16 else lambda hook: hook
            if not same_results(unchanged, trial.rewritten, given.feeds, hook):
                return "within tolerance"
    return found


def same_results(a: ModelProto, b: ModelProto, feeds: Feeds, hook: Callable[[Hook], Hook]) -> bool:
    """NaN equals NaN, and the sign of zero is not compared."""
    try:
        with np.errstate(all="ignore"):
            first, second = (tensors(Evaluator(model).run(feeds, hook=hook(bounded()))) for model in (a, b))
    except BackendError:
        return False
    return all(np.all((x == y) | ((x != x) & (y != y))) for x, y in zip(first, second))


def numbered_fate(file: str | None, deep: bool, seed: int, numbers: tuple[int, int]) -> str:
    rule = rules_of(file)[numbers[0]]
    mutant = mutants_of(rule)[numbers[1]]
    found = fate(rule, mutant, QUICK, seed)
    return fate(rule, mutant, DEEP, seed) if deep and found in SURVIVED else found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", metavar="FILE.py", help="by default the built-in rules")
    parser.add_argument("-k", dest="text", default="", help="only rules with this in their name, or op")
    parser.add_argument("--sample", type=int, metavar="N", help="try only this many mutants, chosen at random")
    parser.add_argument("--minutes", type=float, default=np.inf, help="end the sample after this long")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, metavar="N")
    parser.add_argument("--deep", action="store_true", help="try the survivors again on as many examples as --deep")
    arguments = parser.parse_args()

    rules = rules_of(arguments.file)
    wanted = [rules.index(rule) for rule in mentioning(arguments.text, rules) if not getattr(rule, "refusal", None)]
    mutants = {(i, j): mutant for i in wanted for j, mutant in enumerate(mutants_of(rules[i]))}
    chosen = random.Random(arguments.seed).sample(list(mutants), len(mutants))[: arguments.sample]
    deadline = time.monotonic() + 60 * arguments.minutes
    work = functools.partial(numbered_fate, arguments.file, arguments.deep, arguments.seed)
    fates: Counter[str] = Counter()
    for numbers, found in zip(chosen, in_processes(work, chosen, arguments.jobs)):
        fates[found or "crashed"] += 1
        if found in (*SURVIVED, "same bits"):
            print(f"{found}: {rules[numbers[0]].name}, {mutants[numbers]}", flush=True)
        if time.monotonic() > deadline:
            break

    caught, survived = (sum(fates[name] for name in names) for names in (CAUGHT, SURVIVED))
    print(f"\n{fates.total():,} of {len(mutants):,} mutants of {len(wanted):,} rules")
    for title, names in (("caught", CAUGHT), ("equivalent", EQUIVALENT), ("survived", SURVIVED), ("left out", [VOID])):
        print(f"{title}: {', '.join(f'{fates[name]:,} {name}' for name in names)}")
    score, strict = (caught / max(caught + survived + extra, 1) for extra in (0, fates["same bits"]))
    print(f"score: {score:.1%}; {strict:.1%} with 'same bits' as survivors")


if __name__ == "__main__":
    main()
