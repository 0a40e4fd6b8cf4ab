"""Keeps each outcome on disk as a line of JSON, so that a probe can be stopped and resumed."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onnx_rewrite.passes.probe.trials import Outcome, Trial
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.shell import words_of
from onnx_rewrite.support.text import printable

if TYPE_CHECKING:
    from onnx_rewrite.backends.process import Backend


def identity(backend: Backend, python: str | None) -> str:
    """Changes with the backend and its version. A function or a command has none, so its files stand for it."""
    if backend.version:
        return str(backend)
    kind, _, text = backend.name.partition(":")
    words = words_of(text) if kind == "command" else [backend.name.rpartition(":")[0]]
    files = [shutil.which(os.path.expanduser(words[0])) or "", *(word.rpartition("=")[2] for word in words)]
    stamps = [(os.path.getsize(file), os.path.getmtime(file)) for file in files if os.path.isfile(file)]
    digest = hashlib.sha256(repr((backend.name, python, stamps)).encode()).hexdigest()
    return f"{os.path.basename(backend.label)} {digest[:12]}"


class Journal:
    """Outcomes by a trial's key. Lines of other backends are left alone, and so are hangs under a shorter timeout."""

    def __init__(self, path: Path | None = None, backend: str = "", timeout: float = 0) -> None:
        self._path, self._backend, self._timeout = path, backend, timeout
        self._outcomes: dict[str, Outcome] = {}
        self._unwritten: list[str] = []
        self._has_passed = False
        try:
            lines = path.read_bytes().splitlines() if path and path.exists() else []
        except OSError as error:
            raise UsageError(f"cannot read {printable(path)}: {error.strerror}") from None
        if lines and not lines[0].startswith(b'{"backend": '):
            raise UsageError(f"{printable(path)} is not a journal of runs; name another file with --journal")
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # a line that was cut short
                run = json.loads(line)
                if run["backend"] == backend and run.get("hung_after", timeout) >= timeout:
                    self._outcomes[run["key"]] = Outcome(run["passed"], run["wrong"], run["message"])
        # After a line that was cut short, the next must start anew.
        self._unwritten += ["\n"] if lines and not lines[-1].endswith(b"}") else []

    def get(self, trial: Trial) -> Outcome | None:
        return self._outcomes.get(trial.key)

    def add(self, trial: Trial, outcome: Outcome, hung: bool = False) -> None:
        """Nothing is written until a model passes: a backend without its licence says nothing about models."""
        self._outcomes[trial.key] = outcome
        run = {"backend": self._backend, "key": trial.key, "op": trial.op, **outcome._asdict()}
        self._unwritten.append(json.dumps(run | ({"hung_after": self._timeout} if hung else {})) + "\n")
        self._has_passed = self._has_passed or any(known.passed for known in self._outcomes.values())
        if self._path and self._has_passed:
            try:
                with self._path.open("a", encoding="utf-8") as file:
                    file.writelines(self._unwritten)
            except OSError as error:
                raise UsageError(f"cannot write {printable(self._path)}: {error.strerror}") from None
            self._unwritten.clear()
