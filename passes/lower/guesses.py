"""The targets that `lower --backend` starts from, and the target file that it ends with."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import tomli_w

from onnx_rewrite.ir.schemas import standard_ops
from onnx_rewrite.passes.bisect.cures import Cure
from onnx_rewrite.passes.options import TargetSource
from onnx_rewrite.runtime import graphs
from onnx_rewrite.storage import Stored, spans, writing
from onnx_rewrite.targets import Target, built_in_targets, load_target, to_toml
from onnx_rewrite.targets.names import spelt


@dataclass(frozen=True)
class Guess:
    """What a toolchain is taken to accept: a parent target, less what it was wrong about, plus what was learnt."""

    parent: Target
    #: The built-in name or the file that the parent came from, if any.
    source: str | os.PathLike[str] | None = None
    #: Ops that the parent refuses with no route, or a route that fails, and that are left to the toolchain.
    freed: tuple[str, ...] = ()
    cure: Cure = Cure()  # noqa: RUF009 (immutable)

    @property
    def target(self) -> Target:
        parent, freed = self.parent, list(self.freed)
        return self.cure.on(Target(parent.name, extends=parent, allow=freed, lift=freed) if freed else parent)

    def freeing(self, ops: Iterable[str]) -> Guess:
        return replace(self, freed=tuple(sorted({*self.freed, *map(spelt, ops)})))

    def cured(self, cure: Cure) -> Guess:
        return replace(self, cure=self.cure | cure)

    def save(self, path: str | os.PathLike[str], description: str) -> None:
        """Write it as a target file, which extends its parent where a file can name that."""
        if (parent := self._parent_seen_from(Path(path))) is None:
            text = to_toml(Target(**self.target.to_dict() | {"name": None, "description": description}))
        else:
            freed = {"allow": self.freed, "lift": self.freed} if self.freed else {}
            text = tomli_w.dumps({"description": description, "extends": parent, **freed})
            lines = self.cure.to_toml()
            text += f"\n{lines}" if lines.startswith("[") else lines
        with writing.writing_to(Path(path)):
            writing.save_single([spans.Span.of(text.encode())], Path(path))

    def _parent_seen_from(self, path: Path) -> str | None:
        if isinstance(self.source, str) and self.source.strip().lower() in built_in_targets():
            return self.source
        if self.source is None or not os.path.isfile(self.source) or (path.exists() and path.samefile(self.source)):
            return None
        source = os.path.realpath(self.source)
        try:
            return "./" + Path(os.path.relpath(source, os.path.realpath(path.parent))).as_posix()
        except ValueError:  # it is on another drive
            return Path(source).as_posix()


def first_guess(target: TargetSource, backend: str, version: str) -> Guess | None:
    """The user's target, or else the built-in one for this version of the backend, or for any version."""
    if target is None:
        fitting = [name for name in built_in_targets() if f"{backend}-{version}.".startswith((f"{name}.", f"{name}-"))]
        if (target := max(fitting, key=len, default=None)) is None:
            return None
    return Guess(load_target(target), None if isinstance(target, Target) else target)


def no_limits(model: Stored) -> Guess:
    """It takes the model as it is, with any ops outside the standard."""
    foreign = list(map(spelt, graphs.foreign_ops(model.proto)))
    return Guess(Target("the toolchain", allow=[*standard_ops(), *foreign] if foreign else None))


def with_arithmetic_of(target: Target, guess: Guess) -> Guess:
    """With what the target knows of wrong numbers, which a toolchain that gives no outputs cannot disprove."""
    table = target.to_dict()
    keys = {key: [entry for entry in table.get(key, ()) if entry.get("wrong")] for key in ("require", "refuse")}
    parent = Target(guess.parent.name, extends=guess.parent, compute_dtype=table.get("compute_dtype"), **keys)
    return replace(guess, parent=parent)
