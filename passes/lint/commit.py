"""For the pre-commit hooks: the models that a commit can break without changing them, and what it leaves out."""

from __future__ import annotations

import os
import subprocess
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from onnx_rewrite.passes.lint.files import SUFFIXES
from onnx_rewrite.passes.lint.findings import Remark, Where, selected
from onnx_rewrite.passes.lint.linting import Linted
from onnx_rewrite.passes.lint.structure import missing_external_data
from onnx_rewrite.passes.settings import FILE_NAMES, Settings
from onnx_rewrite.storage.reading import data_files
from onnx_rewrite.support.errors import ModelError, UsageError
from onnx_rewrite.support.tables import read_toml
from onnx_rewrite.support.text import printable
from onnx_rewrite.targets import built_in_targets


class Commit:
    """What git has staged, or the range of commits that pre-commit names for a push. All paths are absolute."""

    def __init__(self) -> None:
        self._top = Path(_git(Path(), "rev-parse", "--show-toplevel").removesuffix("\n"))
        ends = [os.environ.get(f"PRE_COMMIT_{end}_REF", "") for end in ("FROM", "TO")]
        changes = "...".join(ends) if all(ends) else "--cached"
        # pre-commit passes no deleted file, so git is asked. Without renames, a moved file's old name is listed too.
        self._changed = self._listed("diff", "--name-only", "--no-renames", changes, "--")
        self._tracked = self._listed("ls-files")

    def affected_models(self, settings_for: Callable[[str], Settings], config: str | None) -> Iterator[str]:
        """The models for which another file has changed. pre-commit names the changed ones, unless links."""
        for model in sorted(path for path in self._tracked if path.name.lower().endswith(SUFFIXES)):
            if self._changed and (model.is_symlink() or (model.is_file() and model not in self._changed)):
                name = os.path.relpath(model)
                settings_files = [folder / file for folder in model.parents for file in FILE_NAMES]
                shared = [self._top / ".pre-commit-config.yaml", *([Path(config)] if config else settings_files)]
                if any(map(self._has_changed, [model, *shared])) or self._has_changed_parts(name, settings_for):
                    yield name

    def checked(self, model: str, linted: Linted) -> Linted:
        """With a finding for each data file that the commit lacks. A lacking file of the settings is a UsageError."""
        settings = linted.settings
        if not linted.is_readable or not _holds(self._tracked, Path(model)):
            return linted
        for path in filter(Path.is_file, _named_files(settings)):
            if self._lacks(path) and not self._is_ignored(path):
                raise UsageError(f"{printable(path)} is needed to lint, but is not in the commit; `git add` it")
        if missing_external_data not in selected(["ALL"], [], settings.ignore):
            return linted
        advice = "`git add` it, with --force if git ignores it; if it is kept elsewhere, ignore G003"
        lacking = (path for path in _data_of(model) if self._lacks(path))
        remarks = (
            Remark(Where(), f"its weights are in {path}, which is not in the commit", advice) for path in lacking
        )
        return linted._replace(findings=[*(missing_external_data.finding(model, r) for r in remarks), *linted.findings])

    def _has_changed_parts(self, model: str, settings_for: Callable[[str], Settings]) -> bool:
        try:
            settings = settings_for(model)
        except UsageError:  # they are unchanged, so only the loss of a file that they name can be this commit's fault
            return not all(map(os.path.lexists, self._changed))
        # A rule file may import others.
        if settings.rules and any(path.suffix == ".py" for path in self._changed):
            return True
        return any(map(self._has_changed, [*_named_files(settings), *_data_of(model)]))

    def _has_changed(self, path: Path) -> bool:
        return _holds(self._changed, path) or _holds(self._changed, Path(os.path.realpath(path)))

    def _lacks(self, path: Path) -> bool:
        return _full(path).is_relative_to(self._top) and not _holds(self._tracked, path)

    def _is_ignored(self, path: Path) -> bool:
        return not self._listed("ls-files", "--others", "--exclude-standard", "--", _full(path))

    def _listed(self, command: str, *words: str | Path) -> set[Path]:
        return {_full(self._top / name) for name in _git(self._top, command, "-z", *words).split("\0") if name}


def _git(folder: Path, *words: str | Path) -> str:
    try:
        done = subprocess.run(["git", "--literal-pathspecs", *words], cwd=folder, capture_output=True)
    except OSError as error:
        raise UsageError(f"--pre-commit needs git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(f"git {words[0]} failed: {printable(done.stderr.decode(errors='replace').strip())}")
    return os.fsdecode(done.stdout)


def _full(path: Path) -> Path:
    """macOS may store an accent as a character of its own, where git does not."""
    full = os.path.abspath(path)
    return Path(unicodedata.normalize("NFC", full) if sys.platform == "darwin" else full)


def _holds(listed: Collection[Path], path: Path) -> bool:
    """A submodule, or a link to a folder, is listed in the place of the files in it."""
    return any(place in listed for place in (_full(path), *_full(path).parents))


def _data_of(model: str) -> list[Path]:
    try:
        return data_files(Path(model))
    except ModelError:
        return []


def _named_files(settings: Settings) -> Iterator[Path]:
    """With the files that its targets extend."""
    yield from map(Path, filter(None, [*settings.rules, settings.inputs, settings.baseline]))
    targets = [Path(target) for target in settings.target if not _is_built_in(target)]
    for path in targets:
        yield path
        with suppress(UsageError):
            if isinstance(parent := read_toml(path).get("extends"), str) and not _is_built_in(parent):
                extended = Path(os.path.normpath(path.parent / parent.replace("\\", "/")))
                targets += [] if extended in targets else [extended]


def _is_built_in(target: str | Path) -> bool:
    return isinstance(target, str) and target.strip().lower() in built_in_targets()
