"""Find what would stop a model from deploying, with the cause and the fix.

onnx-rewrite lint model.onnx --target core
onnx-rewrite lint model.onnx --target core --diff
onnx-rewrite lint models/ --fix
onnx-rewrite lint models/ --baseline known.json --update-baseline
onnx-rewrite lint --explain S001

Flags go on top of the settings in onnx-rewrite.toml or pyproject.toml.
Exit status: 0 no error; 1 an error, or with --strict a warning; 2 a file that holds no model, or bad usage.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from onnx_rewrite.cli.options import add_plan_flags, given_settings, names
from onnx_rewrite.support.collector import keep_until_exit, rare_collections
from onnx_rewrite.support.errors import Error, LoweringError, UsageError, VerificationError
from onnx_rewrite.support.text import printable

if TYPE_CHECKING:
    from onnx_rewrite.passes.lint.baseline import Baseline
    from onnx_rewrite.passes.lint.linting import Linted
    from onnx_rewrite.passes.settings import Settings

#: A fix can uncover another finding. Repeating it means that a second run changes nothing.
_MAX_FIX_ROUNDS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="models, or folders that hold some")
    add_plan_flags(parser)
    add("--select", type=names, action="extend", metavar="CODE,CODE", help="run only these checks")
    add("--extend-select", type=names, action="extend", metavar="CODE,CODE", help="run these checks too")
    add("--ignore", type=names, action="extend", metavar="CODE,CODE", help="leave these checks out")
    add("--check-weights", dest="extend_select", action="append_const", const="N004", help="find NaN in weights")
    add(
        "--ignore-node",
        dest="ignore_nodes",
        type=_node_rule,
        action="append",
        metavar="NAME:CODE",
        help="* matches all",
    )
    add("--baseline", metavar="FILE.json", help="report only the findings that are not in this file")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--update-baseline", action="store_true", help="write the findings to the baseline")
    mode("--diff", action="store_true", help="also print what --fix would do, and write nothing")
    mode("--fix", action="store_true", help="apply, in place, the fixes that are verified and lose nothing")
    add("--unsafe-fixes", action="store_true", help="with --fix, also approximate, dequantising and unverified ones")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--verbose", action="store_true", help="print each message apart, and why each rule did not apply")
    add("--pre-commit", action="store_true", help="for the hooks: also lint the models that the commit affects")
    add("--format", choices=["text", "json", "sarif", "github"], default="text")
    add("--explain", nargs="?", const="", metavar="CODE", help="print a check's page, or with no code list them all")


def _node_rule(text: str) -> tuple[str, list[str]]:
    pattern, colon, codes = text.rpartition(":")  # a name may have colons of its own
    return (pattern, names(codes)) if colon else (text, ["ALL"])


def run(arguments: argparse.Namespace) -> int:
    is_own_process = "onnx" not in sys.modules
    with rare_collections():  # scanning the objects that imports make, now and at exit, is a tenth of a whole run
        from onnx_rewrite.cli import lint_text
        from onnx_rewrite.passes.lint.findings import all_checks

        all_checks()
        if is_own_process:
            keep_until_exit()
    if arguments.explain is not None:
        print(lint_text.explained(arguments.explain))
        return 0
    _check_usage(arguments)
    batch = _Batch(arguments)
    results = batch.results()
    if arguments.format != "text":
        from onnx_rewrite.cli.lint_formats import FORMATS

        print(FORMATS[arguments.format](results), end="")
    elif results or not batch.errors.status:
        print(lint_text.as_text(results, arguments), end="")
    return max([batch.errors.status, *map(_status, results.values())])


def _check_usage(arguments: argparse.Namespace) -> None:
    from onnx_rewrite.passes.lint.findings import selected
    from onnx_rewrite.support.tables import at

    if not arguments.files and not arguments.pre_commit:
        raise UsageError("name the models to lint, or a folder, as in `onnx-rewrite lint .`")
    if arguments.diff and arguments.format != "text":
        raise UsageError("--diff is text; leave out --format")
    selected(arguments.select or (), arguments.extend_select or (), arguments.ignore or ())
    for _, codes in arguments.ignore_nodes or ():
        with at("--ignore-node takes checks after the last colon, as in /head/*:ALL"):
            selected([], [], codes)


class _Batch:
    """The models of one command."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        from onnx_rewrite.passes.lint.files import models_in
        from onnx_rewrite.passes.lint.findings import checks_named
        from onnx_rewrite.passes.settings import Finder

        self._arguments, self._given, self.errors = arguments, given_settings(arguments), _ErrorLog()
        self._finder = Finder(arguments.config, arguments.isolated, checks_named)
        self._baselines: dict[str, Baseline] = {}
        self._commit, named = None, list(arguments.files)
        if arguments.pre_commit:
            from onnx_rewrite.passes.lint.commit import Commit

            self._commit = Commit()
            named += self._commit.affected_models(self._settings_for, arguments.config)
        files: dict[str, str] = {}
        for name in named:
            with self.errors.catching(None):
                files |= {key: f for f in models_in(name, self._finder) if (key := os.path.abspath(f)) not in files}
        self._files = list(files.values())

    def results(self) -> dict[str, Linted]:
        arguments, results = self._arguments, {}
        for file in self._files:
            with self.errors.catching(file if len(self._files) > 1 else None):
                results[file] = self._linted(file)
                if arguments.diff:
                    from onnx_rewrite.passes.lint.fixing import previewed

                    results[file] = previewed(Path(file), results[file])
                for _ in range(_MAX_FIX_ROUNDS if arguments.fix else 0):
                    if not any(map(results[file].applies, results[file].findings)):
                        break
                    results[file] = _fix(file, results[file]) or self._linted(file)
        if not arguments.pre_commit:  # a commit need not touch the model that has the input
            _check_names_were_used(arguments, results, self.errors)
        for baseline in self._baselines.values() if arguments.update_baseline else ():
            baseline.save(searched=list(filter(os.path.isdir, arguments.files)))
            _print_to_stderr(f"wrote {printable(baseline.name)}")
        return results

    def _settings_for(self, file: str) -> Settings:
        return self._finder.settings_for(Path(file)).updated(self._given)

    def _linted(self, file: str) -> Linted:
        from onnx_rewrite.passes.lint.linting import findings_for

        settings, given = self._settings_for(file), self._given
        baseline = self._baseline(settings)
        is_alone = len(self._files) == 1 and self._commit is None
        insisting = {*given.get("input_shapes", ()), *given.get("input_ranges", ())} if is_alone else ()
        linted = findings_for(file, settings, insisting)
        if baseline is not None:
            if self._arguments.update_baseline:
                baseline.accept(file, linted)
            linted = baseline.applied(file, linted)
        return (linted if self._commit is None else self._commit.checked(file, linted)).with_steps()

    def _baseline(self, settings: Settings) -> Baseline | None:
        if settings.baseline is None:
            if self._arguments.update_baseline:
                raise UsageError("--update-baseline needs --baseline FILE, or `baseline` in the settings")
            return None
        from onnx_rewrite.passes.lint.baseline import Baseline

        if (key := os.path.realpath(settings.baseline)) not in self._baselines:
            self._baselines[key] = Baseline(Path(settings.baseline), self._arguments.update_baseline)
        return self._baselines[key]


def _fix(file: str, linted: Linted) -> Linted | None:
    """None if the file was changed; else the findings, with their fixes marked as unsafe."""
    from onnx_rewrite.passes.lint.fixing import UnsafeFix, fix

    try:
        report = fix(Path(file), linted)
    except UnsafeFix as reason:
        return linted.with_unsafe_fixes(str(reason))
    except (LoweringError, VerificationError) as error:
        raise type(error)(f"the file was left as it is: {error}") from None
    _print_to_stderr(f"fixed {printable(file)}: " + report.replace("\n", "\n  "))
    return None


def _check_names_were_used(arguments: argparse.Namespace, results: dict[str, Linted], errors: _ErrorLog) -> None:
    """A shape or range applies to the models that have its input, and at least one must have it."""
    used = {name for r in results.values() for name in (*r.settings.input_shapes, *r.settings.input_ranges)}
    for name, _ in (*(arguments.input_shapes or ()), *(arguments.input_ranges or ())):
        with errors.catching(None):
            if name not in used and results and not errors.status:
                raise UsageError(f"no model has an input {printable(name)}")


def _status(linted: Linted) -> int:
    if not linted.is_readable:
        return 2
    return int(any(finding.severity == "error" or linted.settings.strict for finding in linted.findings))


def _print_to_stderr(text: str) -> None:
    from onnx_rewrite.cli.lint_text import inert

    print(inert(text), file=sys.stderr)


class _ErrorLog:
    """Prints an error about one file and carries on with the others. `status` is the worst exit status so far."""

    def __init__(self) -> None:
        self.status, self._printed = 0, set[str]()

    @contextmanager
    def catching(self, file: str | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, Error) and os.environ.get("ONNX_REWRITE_DEBUG"):
                raise
            self.status = max(self.status, 1 if isinstance(error, LoweringError | VerificationError) else 2)
            text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {printable(error)}"
            if text not in self._printed or self.status == 1:
                self._printed.add(text)
                _print_to_stderr(f"error: {'' if file is None else printable(file) + ': '}{text}")
