"""Gathers rules from modules, from the files that users write, and from the packages that offer them."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from onnx_rewrite.support.errors import RuleError, UsageError
from onnx_rewrite.support.plugins import load_offered, offered
from onnx_rewrite.support.text import decoded, printable, suggestion
from onnx_rewrite.terms.imports import own_imports
from onnx_rewrite.terms.rule import Rewrite, Rule
from onnx_rewrite.terms.signals import InvalidRule

RuleSource = Rule | ModuleType | str | os.PathLike[str]


def rules_in(module: ModuleType) -> list[Rule]:
    """A module's rules in the order of their definition, without the built-in ones that it imports."""
    found = [value for value in vars(module).values() if isinstance(value, Rule)]
    return [
        rule for rule in dict.fromkeys(found) if not rule.is_built_in or rule.function.__module__ == module.__name__
    ]


def rewrites_in(module: ModuleType) -> list[Rewrite]:
    return [rule for rule in rules_in(module) if isinstance(rule, Rewrite)]


def load_rules(sources: RuleSource | Iterable[RuleSource]) -> list[Rule]:
    rules: list[Rule] = []
    several: Any = [sources] if isinstance(sources, (Rule, ModuleType, str, os.PathLike)) else sources
    for source in several:
        if isinstance(source, (str, os.PathLike)):
            rules += _from_name(Path(source)) if _is_name(source) else _from_file(Path(source))
        elif isinstance(source, (Rule, ModuleType)):
            rules += [source] if isinstance(source, Rule) else rules_in(source)
        else:
            raise UsageError(f"{source!r} is not a rule; decorate it with @decomposes or @rewrites")
    return list(dict.fromkeys(rules))


def _is_name(source: str | os.PathLike[str]) -> bool:
    """Settings give a name as a path in their folder, which is where a project's own packages are."""
    name = source if isinstance(source, str) else Path(source).name
    return (
        bool(re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", name)) and not name.endswith(".py") and not os.path.isfile(source)
    )


def _from_name(path: Path) -> list[Rule]:
    """What a package offers under this name, or else the module: the one in the folder before an installed one."""
    name = path.name
    found: Any = load_offered("rules", name) if name in offered("rules").names else _imported(name, path.parent)
    if not isinstance(found, Rule | ModuleType | list | tuple):
        raise UsageError(f"{name} must offer a module, a rule or a list of them, not {type(found).__name__}")
    return _some(load_rules(found), name)


def _imported(name: str, folder: Path) -> ModuleType:
    folder = folder.resolve()
    importlib.invalidate_caches()
    is_local = PathFinder.find_spec(name.partition(".")[0], [str(folder)]) is not None
    with _blaming(name), own_imports(ModuleType("__rules__"), folder) if is_local else contextlib.nullcontext():
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):  # the module is there, and one that it imports is not
                raise
    raise UsageError(f"there is no rule file or module {name}{suggestion(name, offered('rules').names)}")


def _from_file(path: Path) -> list[Rule]:
    try:
        source = decoded(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the rule file {printable(path)}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RuleError(f"{path}:{line}: it is not {error.encoding} text; save it as UTF-8") from None
    module = ModuleType("__rules__")
    module.__file__ = str(path)
    with _blaming(str(path)), own_imports(module, path.resolve().parent):
        exec(compile(source, str(path), "exec"), vars(module))
    return _some(rules_in(module), path)


def _some(rules: list[Rule], source: object) -> list[Rule]:
    if not rules:
        raise UsageError(f"{printable(source)} defines no rule; a rule is a function under @decomposes or @rewrites")
    return rules


@contextlib.contextmanager
def _blaming(source: str) -> Iterator[None]:
    """Report a failure at its line in the user's file, or in the first module that was being imported."""
    try:
        yield
    except RuleError:
        raise
    except SyntaxError as error:
        raise RuleError(f"{error.filename or source}:{error.lineno or 1}: {printable(error.msg)}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        file = next((frame.filename for frame in frames if frame.name == "<module>"), source)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        what = error if isinstance(error, InvalidRule) else f"{type(error).__name__}: {error}"
        raise RuleError(f"{file}:{lines[-1] if lines else 1}: {printable(what)}") from error
