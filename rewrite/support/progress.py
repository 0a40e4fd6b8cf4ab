"""A one-line status for long work, shown only on a terminal."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onnx_rewrite.support.text import printable

Progress = Callable[[str], None]

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def silent(status: str) -> None:
    """The progress of a caller who wants none."""


@contextmanager
def status_line() -> Iterator[Progress]:
    """A function that shows its text on standard error once the work has taken a while. The line is erased after."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield silent
        return
    due, drawn = time.monotonic() + _QUIET_SECONDS, 0

    def draw(text: str) -> None:
        """Spaces erase the last text, since Windows' console takes no escape sequence unless asked to."""
        nonlocal drawn
        print(f"\r{' ' * drawn}\r{text}", end="", file=sys.stderr, flush=True)
        drawn = len(text)

    def show(status: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _REDRAW_SECONDS
            draw(printable(status)[: shutil.get_terminal_size().columns - 1])

    try:
        yield show
    finally:
        if drawn:
            draw("")
