"""Runs a toolchain's converter as a program. What it prints goes to the worker's log."""

from __future__ import annotations

import os
import signal
import subprocess


class Refusal(Exception):
    """The toolchain does not take the model. The text is shown as it is, without the name of this class."""


def convert(name: str, command: list[str], result: str | None = None, env: dict[str, str] | None = None) -> None:
    """Raise unless it succeeds. Some exit with 0 on failure, so a `result` file decides, where one is named."""
    status = subprocess.run(command, env=env).returncode
    succeeded = status == 0 if result is None else os.path.exists(result)
    if not succeeded:
        raise Refusal(f"{name} failed ({ending(status)})" if status else f"{name} wrote no model")


def ending(status: int) -> str:
    """A process's return code in words."""
    if status >= 0xC0000000:  # how Windows reports a crash
        return f"exception 0x{status:X}"
    return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"
