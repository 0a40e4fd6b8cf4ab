"""Checks rules: one in this process, for tests, or many in several processes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

from onnx_rewrite import patterns
from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.rules.catalogue import mentioning
from onnx_rewrite.rulecheck import CheckResult, check
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.terms.loading import load_rules
from onnx_rewrite.terms.rule import Rule

T = TypeVar("T")
R = TypeVar("R")


def check_rule(
    rule: Rule, *, deep: bool = False, seed: int = 0, prove: bool = True, float16: bool = False, model: Any = None
) -> None:
    """Raise AssertionError, with the counterexample or the reason, unless the rule passes its checks.

    With `float16`, the rule is also tested as on a target that computes in float16. With a `model`, it is also tested
    on its matches there.
    """
    __tracebackhide__ = True
    if not isinstance(rule, Rule):
        raise UsageError(f"{rule!r} is not a rule; decorate it with @decomposes or @rewrites")
    result = check(
        rule, deep=deep, seed=seed, prove=prove, float16=float16, model=None if model is None else load(model)
    )
    if result.failed or result.warns:
        raise AssertionError(str(result))


def rules_of(file: str | None) -> Sequence[Rule]:
    """The rules of a user's file, of a file of the built-in library, or else all the built-in ones."""
    if file is None:
        return patterns.built_in_rules()
    path, library = Path(file).resolve(), Path(patterns.__file__).resolve().parent
    if not (path.is_relative_to(library) and path.is_file()):
        return load_rules(file)
    parts = path.relative_to(library).with_suffix("").parts
    return load_rules(importlib.import_module(".".join([patterns.__name__, *parts])))


def finding_for(rule: Rule) -> str:
    """The outcome of the rule's quick check and of its proof, as text."""
    return check(rule).finding


def check_all(
    file: str | None, text: str, *, deep: bool, seed: int, prove: bool, jobs: int, model: str | None = None
) -> Iterator[CheckResult]:
    rules = rules_of(file)
    if model is not None:
        load(model)  # A bad file is refused at once.
    chosen = [rules.index(rule) for rule in mentioning(text, rules)]
    work = functools.partial(_check_numbered, file, model, deep=deep, seed=seed, prove=prove)
    for index, result in zip(chosen, in_processes(work, chosen, jobs)):
        yield result or CheckResult(rules[index].name, "crashed", "the process that checked it ended abruptly")


def _check_numbered(
    file: str | None, model: str | None, index: int, *, deep: bool, seed: int, prove: bool
) -> CheckResult:
    """A rule cannot be pickled, so the worker loads the file again."""
    return check(rules_of(file)[index], deep=deep, seed=seed, prove=prove, model=None if model is None else load(model))


def in_processes(work: Callable[[T], R], items: Sequence[T], jobs: int) -> Iterator[R | None]:
    """The result for each item in order, and None for one that kills its process, as ONNX Runtime can."""
    done, alone = 0, False
    while done < len(items):
        batch = items[done : done + 1] if alone else items[done:]
        pool = ProcessPoolExecutor(min(jobs, len(batch)))
        try:
            # Not `pool.map`, which cancels futures while a broken pool is failing them, and so prints a traceback.
            for future in [pool.submit(work, item) for item in batch]:
                result = future.result()
                done += 1
                yield result
            alone = False
        except BrokenProcessPool:  # Any running item may be the cause, so the first is tried again by itself.
            if alone:
                done += 1
                yield None
            alone = not alone
        finally:
            pool.shutdown(cancel_futures=True)
