"""The seeded search: tapes are drawn until enough examples have been judged, or the rule is wrong on one.

What is drawn depends on the seed alone, never on the clock, and nothing is written to disk.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx_rewrite.rulecheck.trial import ExampleSource, RuleTrial
from onnx_rewrite.support.collector import rare_collections

_BATCH = 30
#: Examples that the rule does not apply to are cheap, so this many may be drawn for each one that is needed.
_DRAWS_PER_EXAMPLE = 15
#: The bytes that choose empty sizes, the op's version, the dtype and the kind of values. Each advances by an irrational
#: step, which covers their combinations evenly. Left to chance, float16 with huge values would often be missed.
_KIND = 4
_STRATA = {0: 0.4142135624, 1: 0.6180339887, 3: 0.7548776662, _KIND: 0.5698402910}


class Effort(NamedTuple):
    """At least `examples` are judged, and more until their nodes add up to `work`, so that a short rule gets many."""

    examples: int
    work: int


@dataclass
class Tally:
    #: The tapes that were judged, and those of them on which the rule is wrong.
    judged: list[bytes] = field(default_factory=list)
    failures: list[bytes] = field(default_factory=list)
    #: The reasons why the other tapes were not judged.
    not_applicable: Counter[str] = field(default_factory=Counter)
    no_oracle: Counter[str] = field(default_factory=Counter)
    drawn: int = 0
    work: int = 0
    #: The tapes of distinct examples, by the way that each took through the rule.
    paths: dict[Hashable, list[bytes]] = field(default_factory=dict)
    _seen: set[RuleTrial] = field(default_factory=set)

    @property
    def agreed(self) -> int:
        return len(self.judged) - len(self.failures)

    def add(self, tape: bytes, trial: RuleTrial) -> None:
        """An example that was drawn before does not count again."""
        self.drawn += 1
        if trial in self._seen:
            return
        self._seen.add(trial)
        self.work += trial.work
        if trial.example is not None:
            self.paths.setdefault(trial.path, []).append(tape)
        if trial.outcome == "not applicable":
            self.not_applicable[trial.reason] += 1
        elif trial.outcome == "no oracle":
            self.no_oracle[trial.reason] += 1
        else:
            self.judged.append(tape)
            if trial.outcome == "differs":
                self.failures.append(tape)


def search(
    attempt: Callable[[bytes], RuleTrial],
    source: ExampleSource,
    effort: Effort,
    seed: int,
    stop_at_failure: bool = True,
    tally: Tally | None = None,
) -> Tally:
    """The `effort` comes on top of what a given `tally` holds."""
    tally = tally or Tally()
    examples, work = len(tally.judged) + effort.examples, tally.work + effort.work
    most_draws = tally.drawn + _DRAWS_PER_EXAMPLE * max(effort.examples, 40)
    with rare_collections():
        for tape in _tapes(tally, source.tape_length, random.Random(f"{seed} {source.name}")):
            tally.add(tape, attempt(tape))
            enough = len(tally.judged) >= examples and tally.work >= work
            hopeless = not tally.judged and tally.no_oracle.total() >= effort.examples
            failed = stop_at_failure and bool(tally.failures)
            if enough or hopeless or failed or tally.drawn >= most_draws:
                break
    return tally


def _tapes(tally: Tally, length: int, rng: random.Random) -> Iterator[bytes]:
    """New tapes; and for a rule that applies to few of those, simpler ones, and mutations of those it applied to.

    Each path through the rule gets as many mutations, so the few tapes that came far before a refusal get many.
    """
    new, simplest = _stratified(length, rng), bytes(length)

    def mutated(parent: bytes, least: float, most: float) -> bytes:
        shares = [rng.uniform(least, most)] * length
        shares[_KIND] = 0.7  # Or the kinds of values that the first parents lack would stay rare.
        return bytes(other if rng.random() < share else old for old, other, share in zip(parent, next(new), shares))

    drawn = hits = 0
    yield simplest
    while True:
        before = len(tally.judged)
        yield from (next(new) for _ in range(_BATCH))
        drawn, hits = drawn + _BATCH, hits + len(tally.judged) - before
        if 4 * hits < drawn:
            yield from (mutated(simplest, 0.25, 0.7) for _ in range(_BATCH))
        if 3 * hits < drawn and tally.paths:
            paths = list(tally.paths.values())
            yield from (mutated(rng.choice(rng.choice(paths)), 0.03, 0.3) for _ in range(_BATCH))
        if 3 * hits < drawn and tally.judged:
            for _ in range(2 if 8 * hits > drawn else 3):
                parents = list(tally.judged)
                yield from (mutated(rng.choice(parents), 0.03, 0.5) for _ in range(_BATCH))


def _stratified(length: int, rng: random.Random) -> Iterator[bytes]:
    phases = {position: rng.random() for position in _STRATA}
    while True:
        tape = bytearray(rng.randbytes(length))
        for position, step in _STRATA.items():
            phases[position] = (phases[position] + step) % 1
            tape[position] = int(256 * phases[position])
        yield bytes(tape)
