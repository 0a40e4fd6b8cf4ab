"""Limits at a model's ends: inputs of rank 0, and integers that would not survive in a converted input or output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx

from onnx_rewrite.ir import types, walk
from onnx_rewrite.ir.types import DType, Type
from onnx_rewrite.planning.blockers import Blocker
from onnx_rewrite.planning.sweep import RewriteContext
from onnx_rewrite.targets import Target
from onnx_rewrite.terms.application import applying, computed_in
from onnx_rewrite.terms.conditions import require_exact
from onnx_rewrite.terms.signals import NotApplicable
from onnx_rewrite.terms.term import Term


class ConvertedEnd(NamedTuple):
    name: str
    #: The value inside the model, which still has the old dtype.
    inner: str
    old: DType
    new: DType


class CheckedEnds(NamedTuple):
    unfit: list[Blocker]
    #: What was taken for granted to show that the others fit.
    basis: set[str]


def check_ends(context: RewriteContext, ends: Sequence[ConvertedEnd]) -> CheckedEnds:
    checked = CheckedEnds([], set())
    for name, inner, old, new in (end for end in ends if end.old.kind in "iu"):
        term = Term(Type(old))
        term.name = name
        try:
            with applying(application := context.planner.application()):
                # Whoever feeds an input sees its dtype, but not the narrower arithmetic behind it.
                is_narrowed = computed_in(new) != new or (application.quantizes and new.kind == "f")
                if is_narrowed or name not in context.model.graph.inputs:
                    term.known = context.premises.of(inner)
                    require_exact(term, new)
                    checked.basis.update(application.basis)
        except NotApplicable as reason:
            why = str(reason)
            checked.unfit.append(Blocker(name, "--convert-io", (), f"{old.name} as {new.name}", (why,), why))
    return checked


def refused_scalars(proto: onnx.ModelProto, target: Target) -> list[str]:
    """The inputs of rank 0 that are read and have no default, if the target takes none."""
    if target.scalar_inputs:
        return []
    graph = proto.graph
    read = {name for node in walk.nested(graph.node) for name in node.input} | {value.name for value in graph.output}
    fed = read - {tensor.name for tensor in graph.initializer}
    declared = {value.name: types.from_proto(value.type) for value in graph.input if value.name in fed}
    return [name for name, type_ in declared.items() if type_.shape == () and not type_.containers]


def scalar_blockers(proto: onnx.ModelProto, target: Target) -> list[Blocker]:
    why = "only --convert-io may give it the shape [1]"
    return [Blocker(name, "input", (), "an input of rank 0", (why,), why) for name in refused_scalars(proto, target)]
