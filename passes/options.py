"""Checks the arguments that shape a plan, and gathers them into a request."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx

from onnx_rewrite.ir.model import ops_in
from onnx_rewrite.ir.schemas import standard_ops
from onnx_rewrite.passes.settings_format import checked_range
from onnx_rewrite.patterns import built_in_rules
from onnx_rewrite.patterns.neural import overflows
from onnx_rewrite.patterns.optimization import bridges, siblings, simplifications, transformers
from onnx_rewrite.patterns.quantized import codes, quantized_weights
from onnx_rewrite.planning.cleanup import CleanupRules
from onnx_rewrite.planning.pinning import Shapes, check_input_names
from onnx_rewrite.planning.plan import Request
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable, suggestion
from onnx_rewrite.targets import Target, load_target, op_names
from onnx_rewrite.targets.common import common_target
from onnx_rewrite.terms.library import Library
from onnx_rewrite.terms.loading import RuleSource, load_rules, rewrites_in
from onnx_rewrite.terms.premises import Ranges
from onnx_rewrite.terms.rule import Rule

TargetSource = Target | str | os.PathLike[str] | None
Targets = TargetSource | Sequence[TargetSource]
Rules = RuleSource | Iterable[RuleSource]


def request_for(
    model: onnx.ModelProto,
    target: Targets = None,
    deny: str | Iterable[str] = (),
    opset: int | None = None,
    input_shapes: Shapes | None = None,
    rules: Rules = (),
    freeze_weights: bool = False,
    exact: bool = False,
    input_ranges: Ranges | None = None,
) -> Request:
    if opset is not None and type(opset) is not int:
        raise UsageError(f"the opset must be a whole number, not {opset!r}")
    library = Library([*load_rules(rules), *built_in_rules()])
    names = [name for name in deny.split(",") if name.strip()] if isinstance(deny, str) else list(deny)
    known = () if standard_ops().issuperset(names) else (*library.ops, *ops_in(model))
    denied = op_names(names, {op.rpartition("::")[2] for op in known})
    chains = [simplifications.reshape_chain, simplifications.cast_chain, simplifications.idle_cast]
    return Request(
        library,
        load_target(next(targets_to_try(target))).denying(denied).maybe_taking(_function_ops(model, library)),
        opset,
        input_shapes or {},
        freeze_weights,
        exact,
        checked_ranges(input_ranges or {}, [value.name for value in model.graph.input]),
        cleanup=CleanupRules(
            [*chains, *rewrites_in(bridges)],
            [*simplifications.PAIRS, *bridges.CODES_IN_FLOATS],
            rewrites_in(quantized_weights),
            rewrites_in(codes),
            rewrites_in(overflows),
            fusions=[*rewrites_in(siblings), *rewrites_in(transformers)],
        ),
    )


def _function_ops(model: onnx.ModelProto, library: Library) -> list[str]:
    """The local functions that the user's rules may call: the model's own, and those that rules define."""
    has_patterns = any(not rule.is_built_in for rule in library.rewrites)
    own = [f"{function.domain}::{function.name}" for function in model.functions] if has_patterns else []
    return [*own, *(op for rule in library.local_functions for op in rule.ops)]


def targets_to_try(target: Targets) -> Iterator[TargetSource]:
    """One target for all the given ones; then, if some can leave a node to the CPU, one for the others alone."""
    sources: Sequence[Any] = target if isinstance(target, list | tuple) else [target]
    if len(sources) <= 1:
        yield next(iter(sources), None)
        return
    targets = [load_target(source) for source in sources]
    yield common_target(targets)
    if 0 < len(strict := [each for each in targets if not each.falls_back]) < len(targets):
        yield common_target(strict)


def checked_ranges(ranges: Ranges, inputs: list[str]) -> Ranges:
    check_input_names(ranges, inputs)
    return {name: checked_range(ends) for name, ends in ranges.items()}


def rule_named(name: str, rules: Rules = ()) -> Rule:
    """One of the user's rules, or else a built-in one."""
    by_name = {rule.name: rule for rule in (*built_in_rules(), *load_rules(rules))}
    if name not in by_name:
        raise UsageError(f"there is no rule {printable(name)}{suggestion(name, by_name)}")
    return by_name[name]
