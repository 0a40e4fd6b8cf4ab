"""Proves a rule for each dtype that it applies to, and says over what."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_rewrite.ir.types import DType, is_float
from onnx_rewrite.rulecheck.proofs.claims import BY_EXHAUSTION, WITH_SPECIAL_VALUES, Claim, Refuted
from onnx_rewrite.rulecheck.proofs.deciding import IN_DOMAIN, IN_RANGE
from onnx_rewrite.rulecheck.proofs.formula import Unprovable
from onnx_rewrite.rulecheck.proofs.input_ranges import ANY_VALUE, INPUT_RANGES, InputRange
from onnx_rewrite.rulecheck.proofs.instances import Instance, decomposed, ops_of
from onnx_rewrite.rulecheck.proofs.matches import matched
from onnx_rewrite.rulecheck.proofs.result import Proof
from onnx_rewrite.rulecheck.proofs.small_nodes import float_choices, small_nodes
from onnx_rewrite.rulecheck.proofs.translation import has_meaning
from onnx_rewrite.support.errors import RuleError
from onnx_rewrite.support.text import counted
from onnx_rewrite.terms.rule import Decomposition, Rewrite, Rule
from onnx_rewrite.terms.term import Term

_DTYPES = [np.dtype(name) for name in ("float32", "float16", "float64", "bool", "int8", "uint8", "int32", "int64")]


@dataclass
class _Progress:
    """How far the proof got for one dtype."""

    instances: list[Instance] = field(default_factory=list)
    assumed: set[str] = field(default_factory=set)
    failure: str | None = None


def proof_of(rule: Rule) -> Proof:
    attempts = {}
    try:
        _check_ops(rule)
        for dtype in _DTYPES:
            attempt = _attempt(rule, dtype)
            if attempt.instances or attempt.failure:
                attempts[dtype] = attempt
            if attempt.failure and is_float(dtype):
                break
    except Refuted as refuted:
        return Proof("refuted", "its two sides differ, in exact arithmetic and in floating point", str(refuted))
    except Unprovable as reason:
        return Proof("tested only", str(reason))
    return _verdict(rule, attempts)


def _check_ops(rule: Rule) -> None:
    ops = ops_of(rule) if isinstance(rule, Decomposition) else rule.pattern.ops  # type: ignore[attr-defined]
    for op in ops:
        if not has_meaning(op):
            raise Unprovable(f"the prover has no meaning for {op}")
        if isinstance(rule, Decomposition) and not small_nodes(op):
            raise Unprovable(f"the prover has no small cases for {op}")


def _attempt(rule: Rule, dtype: DType) -> _Progress:
    if isinstance(rule, Rewrite):
        return _prove_all(rule, matched(rule, dtype), dtype)
    assert isinstance(rule, Decomposition)
    attempt = _prove_all(rule, decomposed(rule, dtype, False), dtype)
    if (
        attempt.instances
        and not attempt.failure
        and is_float(dtype)
        and any(next(float_choices(op)) for op in ops_of(rule))
    ):
        try:
            general = _prove_all(rule, decomposed(rule, dtype, True), dtype)
        except (RuleError, Refuted):  # an attribute may have values that the op does not allow
            return attempt
        covered = {_node(instance) for instance in general.instances}
        if not general.failure and all(_node(instance) in covered for instance in attempt.instances):
            return general
    return attempt


def _node(instance: Instance) -> Any:
    """All but the values of its float attributes."""
    others = [str(value) for value in instance.named.values() if not isinstance(value, (float, Term))]
    return *others, *((x.type, str(x.value)) for x in instance.inputs if x is not None)


def _prove_all(rule: Rule, instances: Iterable[Instance], dtype: DType) -> _Progress:
    attempt, seen = _Progress(), set()
    for instance in instances:
        attempt.instances.append(instance)
        try:
            claim = Claim(rule, instance)
            for goal, sides in claim.goals().items():
                if goal in seen:
                    continue
                seen.add(goal)
                if claim.test(goal, *sides):
                    attempt.assumed.add(BY_EXHAUSTION)
                elif dtype.itemsize == 1 and dtype.kind != "b":
                    raise Unprovable("it has too many 8-bit inputs to try them all")
                elif not attempt.failure:
                    attempt.assumed |= claim.prove(goal)
        except Unprovable as reason:
            attempt.failure = attempt.failure or str(reason)
            # With no proof in sight, the search for a counterexample goes on in one dtype only.
            if dtype != _DTYPES[0]:
                break
    return attempt


def _verdict(rule: Rule, attempts: dict[DType, _Progress]) -> Proof:
    floats = {dtype: attempt for dtype, attempt in attempts.items() if is_float(dtype)}
    failed = {dtype: attempt.failure for dtype, attempt in attempts.items() if attempt.failure}
    proved = {dtype: attempt for dtype, attempt in attempts.items() if not attempt.failure}
    if not proved or failed.keys() & floats.keys():
        dtype, why = next(iter(failed.items()), (None, "it applies to none of the prover's small cases"))
        return Proof("tested only", f"for {dtype}, {why}" if proved.keys() & floats.keys() else why)
    assumed = set().union(*(attempt.assumed for attempt in proved.values()))
    sets = []
    if floats:
        sets.append("over the reals with infinities and NaN" if WITH_SPECIAL_VALUES in assumed else "over the reals")
    if small := [dtype.name for dtype in proved if dtype.itemsize == 1]:
        sets.append(f"for every {_listed(small)}")
    wide = [dtype for dtype in attempts if dtype.kind == "i" and dtype.itemsize > 1]
    if wide and not failed.keys() & wide:
        sets.append("over the integers if nothing overflows")
    if not sets:
        return Proof("tested only", next(f"for {dtype}, {why}" for dtype, why in failed.items()))
    instances = next(iter(proved.values())).instances
    parts = [", ".join(sets), *_scope(instances), *_ranges(proved)]
    if IN_RANGE in assumed:
        parts.append("for inputs that their dtype can hold")
    if rule.domain and (IN_DOMAIN in assumed or BY_EXHAUSTION in assumed):
        parts.append(f"where {rule.domain.text}")
    if failed.keys() & wide:
        parts.append("wider integers are tested only" if set(small) - {"bool"} else "integers are tested only")
    return Proof("proved", "; ".join(parts))


def _ranges(proved: dict[DType, _Progress]) -> Iterator[str]:
    """The ranges that the rule's guards held the proof to."""
    names: dict[InputRange, list[str]] = {}
    for dtype, attempt in proved.items():
        narrowest = max((instance.input_range for instance in attempt.instances), key=INPUT_RANGES.index)
        names.setdefault(narrowest, []).append(dtype.name)
    for input_range, dtypes in names.items():
        if input_range != ANY_VALUE:
            yield (
                f"for {_listed(dtypes)} inputs {input_range.text}"
                if names.keys() - {input_range}
                else f"for inputs {input_range.text}"
            )


def _scope(instances: list[Instance]) -> Iterator[str]:
    operands = [list(instance.operands.values()) for instance in instances]
    shapes = sorted({instance.shape_of(terms[0]) for instance, terms in zip(instances, operands) if terms})
    shown = [str(list(shape)) for shape in shapes]
    shown = shown if len(shown) <= 8 else [*shown[:7], "others"]
    yield f"on {counted(len(instances), 'small node')} with inputs {_listed(shown)}"
    if all(any(term.constant and term.dtype == terms[0].dtype for term in terms) for terms in operands):
        yield "for sample values of its constants"
    for name, value in sorted(instances[0].named.items()):
        if isinstance(value, float):
            values = sorted({v for instance in instances if isinstance(v := instance.named.get(name), float)})
            yield f"for {name} = {', '.join(f'{each:g}' for each in values)}"
        elif isinstance(value, Term) and instances[0].inputs:
            yield f"for any {name}"


def _listed(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else "".join(items)
