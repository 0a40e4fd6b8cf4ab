"""The options that `lint` and `lower` share, and the search for the file that holds them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable

if TYPE_CHECKING:
    from onnx_rewrite.passes.settings_format import CodeValidator, Contents

#: In one folder, the first of these that has settings wins.
FILE_NAMES = ("onnx-rewrite.toml", ".onnx-rewrite.toml", "pyproject.toml")


class Settings(NamedTuple):
    """The options for one model. The fields are the keys of a settings file."""

    target: Sequence[Any] = ()
    deny: Sequence[str] = ()
    opset: int | None = None
    input_shapes: Mapping[str, Sequence[int]] = {}
    input_ranges: Mapping[str, Sequence[float]] = {}
    rules: Sequence[Any] = ()
    passes: Sequence[str] = ()
    inputs: Any = None
    freeze_weights: bool = False
    exact: bool = False
    convert_io: bool = False
    select: Sequence[str] = ()
    extend_select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    #: The checks to leave out, by pattern of node names.
    ignore_nodes: Mapping[str, Sequence[str]] = {}
    baseline: str | os.PathLike[str] | None = None
    strict: bool = False
    unsafe_fixes: bool = False

    def updated(self, given: Mapping[str, Any]) -> Settings:
        """Some lists add up, shapes and ranges are replaced input by input, and the rest is replaced."""
        merged = dict(given)
        for key in given.keys() & {"deny", "rules", "ignore", "extend_select"}:
            merged[key] = [*getattr(self, key), *given[key]]
        for key in given.keys() & {"input_shapes", "input_ranges"}:
            merged[key] = {**getattr(self, key), **given[key]}
        if more := given.get("ignore_nodes"):
            merged["ignore_nodes"] = joined = dict(self.ignore_nodes)
            for pattern, codes in more.items() if isinstance(more, Mapping) else more:
                joined[pattern] = [*joined.get(pattern, ()), *codes]
        if "select" in given:  # a new selection starts afresh
            merged |= {key: given.get(key, ()) for key in ("ignore", "extend_select")}
        return self._replace(**merged)

    def for_inputs(self, names: Sequence[str], insisting: Collection[str] = ()) -> Settings:
        """Drop the shapes and ranges of other models' inputs. A likely typo is kept, so that it is reported."""
        given = {*self.input_shapes, *self.input_ranges}
        unset = {_letters(name) for name in names if name not in given}
        meant = {name for name in given if name in names or name in insisting or _letters(name) in unset}
        return self._replace(
            input_shapes={name: shape for name, shape in self.input_shapes.items() if name in meant},
            input_ranges={name: ends for name, ends in self.input_ranges.items() if name in meant},
        )


def _letters(name: str) -> str:
    """Equal for names that differ only in case, punctuation or the order of letters."""
    return "".join(sorted(filter(str.isalpha, name.lower()))) + "".join(filter(str.isdigit, name))


class SettingsFile:
    """Patterns in it are relative to its folder. Only a `trusted` one may name rules, which are code."""

    def __init__(self, contents: Contents, trusted: bool) -> None:
        self.path, self._contents, self._trusted = contents.path, contents, trusted
        self._folder = Path(os.path.abspath(self.path)).parent

    def excludes(self, model: Path) -> bool:
        return self._matches(model, self._contents.excluded)

    def settings_for(self, model: Path) -> Settings:
        settings = Settings().updated(self._contents.base)
        for patterns, table in self._contents.overrides:
            if self._matches(model, patterns):
                settings = settings.updated(table)
        if settings.rules and not self._trusted:
            raise UsageError(
                f"{printable(self.path)} names rules, which are code, and is not in this folder or above it; "
                "if you trust it, name it with --config"
            )
        return settings

    def _matches(self, model: Path, patterns: Sequence[re.Pattern[str]]) -> bool:
        path = Path(os.path.abspath(model))
        text = path.relative_to(self._folder).as_posix() if path.is_relative_to(self._folder) else path.name
        text = unicodedata.normalize("NFC", text)  # macOS may store an accent as a character of its own
        return any(pattern.fullmatch(text) for pattern in patterns)


class Finder:
    """Finds the settings nearest to a model, or else to the current folder. A `chosen` file serves every model."""

    def __init__(self, chosen: str | None = None, isolated: bool = False, validate_code: CodeValidator = str) -> None:
        self._validate_code = validate_code
        self._isolated = isolated
        self._by_folder: dict[Path, SettingsFile | None] = {}
        self._chosen = None if chosen is None else self._read(Path(chosen), trusted=True)
        if chosen is not None and self._chosen is None:
            raise UsageError(f"{printable(chosen)} has no [tool.onnx-rewrite] table")

    def file_for(self, model: Path) -> SettingsFile | None:
        if self._chosen or self._isolated:
            return self._chosen
        return self._nearest(Path(os.path.abspath(model)).parent) or self._nearest(Path.cwd())

    def excludes(self, model: Path) -> bool:
        return (file := self.file_for(model)) is not None and file.excludes(model)

    def settings_for(self, model: Path) -> Settings:
        return Settings() if (file := self.file_for(model)) is None else file.settings_for(model)

    def _read(self, path: Path, trusted: bool) -> SettingsFile | None:
        from onnx_rewrite.passes.settings_format import read_settings

        contents = read_settings(path, self._validate_code)
        return None if contents is None else SettingsFile(contents, trusted)

    def _nearest(self, folder: Path) -> SettingsFile | None:
        for place in (folder, *folder.parents):
            if place not in self._by_folder:
                trusted = Path.cwd().is_relative_to(place)
                paths = [_short(place / name) for name in FILE_NAMES if os.path.isfile(place / name)]
                files = (self._read(path, trusted) for path in paths)
                self._by_folder[place] = next(filter(None, files), None)
            if self._by_folder[place] or os.path.exists(place / ".git"):  # a repository has no settings from outside
                return self._by_folder[place]
        return None


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
