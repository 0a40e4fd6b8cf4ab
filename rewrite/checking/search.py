"""The property test: Hypothesis draws tapes, round by round, until enough examples have been judged or one is wrong.

How many are drawn depends on the seed alone, never on the clock.
"""

from __future__ import annotations

import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from hypothesis import Phase, Verbosity, configuration, find, settings
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from onnx_rewrite.checking.trial import Trial
from onnx_rewrite.generators.tape import tapes

_ROUND = settings(max_examples=40, database=None, deadline=None, phases=[Phase.generate], verbosity=Verbosity.quiet)
#: Examples that do not count are cheap, so this many may be drawn for each one that is needed.
_PATIENCE = 15


class Budget(NamedTuple):
    """At least `examples` are judged, and more until they add up to `work`, so that a short rule gets many."""

    examples: int
    work: int


@dataclass
class Tally:
    #: The tapes that were judged, and those of them on which the rule is wrong.
    judged: list[bytes] = field(default_factory=list)
    failures: list[bytes] = field(default_factory=list)
    asides: Counter[str] = field(default_factory=Counter)
    unjudged: Counter[str] = field(default_factory=Counter)
    drawn: int = 0
    work: int = 0

    @property
    def agreed(self) -> int:
        return len(self.judged) - len(self.failures)

    def add(self, tape: bytes, trial: Trial) -> None:
        self.drawn += 1
        self.work += trial.work
        if trial.outcome in ("aside", "no oracle"):
            (self.asides if trial.outcome == "aside" else self.unjudged)[trial.reason] += 1
            return
        self.judged.append(tape)
        self.failures += [tape] * (trial.outcome == "differs")


def search(
    attempt: Callable[[bytes], Trial], length: int, budget: Budget, seed: str, stop_at_failure: bool = True
) -> Tally:
    tally, chance = Tally(), random.Random(seed)
    seen: set[bytes] = set()

    def is_done() -> bool:
        enough = len(tally.judged) >= budget.examples and tally.work >= budget.work
        hopeless = not tally.judged and tally.unjudged.total() >= budget.examples
        failed = stop_at_failure and bool(tally.failures)
        return enough or hopeless or failed or tally.drawn >= _PATIENCE * max(budget.examples, 40)

    def ends_search(tape: bytes) -> bool:
        if tape not in seen:
            seen.add(tape)
            tally.add(tape, attempt(tape))
        return is_done()

    with _no_files():
        for strategy in _rounds(tally, length):
            with suppress(NoSuchExample):
                find(strategy, ends_search, settings=_ROUND, random=chance)
                break
    return tally


def _rounds(tally: Tally, length: int) -> Iterator[SearchStrategy[bytes]]:
    """Fresh tapes; and for a rule that applies to few of those, simpler ones, and variations of those that counted."""
    fresh = hits = 0
    while True:
        drawn, judged = tally.drawn, len(tally.judged)
        yield tapes(length)
        fresh, hits = fresh + tally.drawn - drawn, hits + len(tally.judged) - judged
        if 4 * hits < fresh:
            yield _variations([bytes(length)], length, 0.25, 0.7)  # Zeros make the simplest choices.
        if 3 * hits < fresh and tally.judged:
            yield from [_variations(list(tally.judged), length, 0.1, 0.55)] * (2 if 8 * hits > fresh else 3)


def _variations(parents: Sequence[bytes], length: int, least: float, most: float) -> SearchStrategy[bytes]:
    """One of the parents, with a share of its bytes, between `least` and `most`, drawn anew."""

    def varied(data: bytes) -> bytes:
        parent = np.frombuffer(parents[int.from_bytes(data[:3]) % len(parents)], np.uint8)
        new, lots = np.frombuffer(data[4:], np.uint8).reshape(2, length)
        return np.where(lots < 256 * least + data[3] * (most - least), new, parent).tobytes()

    return tapes(4 + 2 * length).map(varied)


@contextmanager
def _no_files() -> Iterator[None]:
    """Even without a database, Hypothesis keeps caches, by default in the working directory."""
    home = configuration.storage_directory(intent_to_write=False)
    with tempfile.TemporaryDirectory() as scratch:
        configuration.set_hypothesis_home_dir(scratch)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(getattr(home, "path", str(home)))
