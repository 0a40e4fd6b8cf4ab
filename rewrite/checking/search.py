"""Draws examples until enough have been judged. How many are drawn depends on the seed alone, never on the clock."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from onnx_rewrite.checking.trial import Trial

#: Examples that do not count are cheap, so this many may be drawn for each one that is wanted.
_PATIENCE = 12
_CHANGED_SHARES = (0.1, 0.25, 0.5)
#: A zero makes the simplest choice, which is the one that a narrow rule most often asks for.
_ZERO_SHARES = (0, 0.4, 0.7)


@dataclass
class Tally:
    agreed: int = 0
    drawn: int = 0
    asides: Counter[str] = field(default_factory=Counter)
    unjudged: Counter[str] = field(default_factory=Counter)
    #: The tapes on which the rule is wrong.
    failures: list[bytes] = field(default_factory=list)


def search(
    attempt: Callable[[bytes], Trial], length: int, quota: int, seed: str, stop_at_failure: bool = True
) -> Tally:
    """Where few fresh examples count, most are drawn as variations of those that did."""
    chance, tally = random.Random(seed), Tally()
    counted: list[bytes] = []
    fresh = hits = 0
    while len(counted) < quota and tally.drawn < _PATIENCE * quota:
        tape = chance.randbytes(length)
        if fresh >= 20 and 4 * hits < fresh and (share := chance.choice(_ZERO_SHARES)):
            tape = bytes(0 if chance.random() < share else byte for byte in tape)
        varied = bool(counted) and fresh >= 20 and chance.random() > max(0.3, 2 * hits / fresh)
        if varied:
            share = chance.choice(_CHANGED_SHARES)
            tape = bytes(new if chance.random() < share else old for old, new in zip(chance.choice(counted), tape))
        trial = attempt(tape)
        tally.drawn += 1
        fresh += not varied
        if trial.outcome in ("aside", "no oracle"):
            (tally.asides if trial.outcome == "aside" else tally.unjudged)[trial.reason] += 1
            continue
        counted.append(tape)
        hits += not varied
        if trial.outcome == "agrees":
            tally.agreed += 1
        else:
            tally.failures.append(tape)
            if stop_at_failure:
                break
    return tally
