"""From a failing tape to a simple one that still fails. A lower byte is a simpler choice.

Hypothesis's own shrinker would also delete and reorder bytes, which takes thousands of runs and gains nothing.
"""

from __future__ import annotations

from collections.abc import Callable


def shrink(tape: bytes, fails: Callable[[bytes], bool]) -> bytes:
    for width in (32, 8, 1, 1):
        for start in range(0, len(tape), width):
            part = tape[start : start + width]
            for level in [0] if width > 1 else [0, part[0] // 4, part[0] // 2, part[0] * 3 // 4]:
                simpler = tape[:start] + bytes([level] * len(part)) + tape[start + width :]
                if simpler != tape and fails(simpler):
                    tape = simpler
                    break
    return tape
