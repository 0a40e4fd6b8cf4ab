"""Operator schemas, in a form that is cheap to ask."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import onnx

from onnx_rewrite.ir import attributes, traits
from onnx_rewrite.ir.attributes import Attributes
from onnx_rewrite.ir.types import DType, tensor_name

#: The opset that rules are written against. Raising it would change the signatures of users' rules.
PINNED_OPSET = 29
#: The oldest opset that nodes are written at. ONNX Runtime has no Add or Mul before it.
OLDEST_WRITTEN = 7

T = TypeVar("T")
_Option = onnx.defs.OpSchema.FormalParameterOption


class Formal(NamedTuple):
    """An input or output. Formals that share a `variable` have one type."""

    name: str
    variable: str | None
    types: frozenset[str]
    optional: bool
    variadic: bool

    def accepts(self, dtype: DType) -> bool:
        return tensor_name(dtype) in self.types


@dataclass(frozen=True, eq=False)
class Schema:
    op: str
    since: int
    deprecated: bool
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    least_inputs: int
    least_outputs: int
    #: Every attribute, with its `AttributeProto.AttributeType`.
    kinds: dict[str, Any]
    defaults: Attributes
    required: frozenset[str]

    def position(self, name: str) -> int | None:
        return next((index for index, formal in enumerate(self.inputs) if formal.name == name), None)


def paired(formals: Sequence[Formal], actuals: Sequence[T]) -> Iterator[tuple[Formal, T]]:
    """Each actual with its formal; those beyond the last formal are left out unless it is variadic."""
    extra = len(actuals) - len(formals) if formals and formals[-1].variadic else 0
    return zip([*formals, *list(formals[-1:]) * extra], actuals)


@functools.cache
def schema_of(op: str, opset: int = PINNED_OPSET) -> Schema | None:
    """The schema of a default-domain op in an opset, or None where the opset has no such op."""
    if not (op.isascii() and op.isidentifier() and onnx.defs.has(op, opset, "")):
        return None
    return _schema(op, onnx.defs.get_schema(op, opset, "").since_version)


@functools.cache
def _schema(op: str, since: int) -> Schema:
    raw = onnx.defs.get_schema(op, since, "")
    variables = {constraint.type_param_str for constraint in raw.type_constraints}

    def formal(parameter: Any) -> Formal:
        variable = parameter.type_str if parameter.type_str in variables and parameter.is_homogeneous else None
        options = parameter.option == _Option.Optional, parameter.option == _Option.Variadic
        return Formal(parameter.name, variable, frozenset(parameter.types), *options)

    named = raw.attributes.items()
    return Schema(
        op,
        since,
        raw.deprecated,
        tuple(map(formal, raw.inputs)),
        tuple(map(formal, raw.outputs)),
        raw.min_input,
        max(raw.min_output, 1),
        {name: int(attribute.type) for name, attribute in named},  # type: ignore[call-overload]
        {name: attributes.from_proto(a.default_value) for name, a in named if a.default_value.type},
        frozenset(name for name, attribute in named if attribute.required),
    )


def formal_inputs(op: str, count: int) -> list[Formal]:
    """What a standard op's schema says of each of its first `count` inputs."""
    return [formal for formal, _ in paired(_pinned(op).inputs, range(count))]


def formal_outputs(op: str, count: int) -> list[Formal]:
    """What a standard op's schema says of each of its first `count` outputs."""
    return [formal for formal, _ in paired(_pinned(op).outputs, range(count))]


def _pinned(op: str) -> Schema:
    if (schema := schema_of(op)) is None:
        raise ValueError(f"ONNX has no op {op}")
    return schema


def is_classical_ml(op: str) -> bool:
    """Whether it is of the standard's second domain, which has trees, linear models and the like."""
    return op.startswith("ai.onnx.ml::")


def is_repeatable(op: str) -> bool:
    """Whether two nodes of this op on the same inputs are sure to agree."""
    return op not in traits.NONDETERMINISTIC and schema_of(op) is not None


@functools.cache
def standard_ops() -> frozenset[str]:
    return frozenset(raw.name for raw in onnx.defs.get_all_schemas() if not raw.domain and schema_of(raw.name))


def newest_opset() -> int:
    return min(onnx.defs.onnx_opset_version(), PINNED_OPSET)
