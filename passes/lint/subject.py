"""The model that is being linted, with the analyses that checks share. Each is computed on first use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.ir.sizes import name_of, named
from onnx_rewrite.ir.types import DType, Type, from_proto
from onnx_rewrite.passes.lint.faults import Faults
from onnx_rewrite.passes.settings import Settings
from onnx_rewrite.planning.pinning import reader_of, shares_names
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.terms.reader import TypedModel, Visit
from onnx_rewrite.terms.scope import Reader
from onnx_rewrite.terms.term import Call, Term

if TYPE_CHECKING:
    from onnx_rewrite.passes.lint.bounds import Bounds
    from onnx_rewrite.passes.lint.history import History
    from onnx_rewrite.passes.lint.verdicts import Verdicts
    from onnx_rewrite.planning.plan import Request


class Subject:
    def __init__(self, stored: Stored, settings: Settings) -> None:
        self.stored, self.settings = stored, settings
        self.model = self._new_model()

    def _new_model(self) -> Model:
        model = Model(self.stored)
        if self.settings.freeze_weights:
            model.freeze_weights()
        return model

    def _reader(self, model: Model) -> Reader:
        def formula_of(call: Call) -> Sequence[Term | None]:
            return self.requests[0].library.formula_of(call) if self.requests else ()

        return reader_of(model, self.settings.input_shapes, self.settings.freeze_weights, formula_of)

    @cached_property
    def requests(self) -> list[Request]:
        """`lower`'s request for each target. There is none if it could change nothing, so no rule is imported."""
        given = self.settings
        is_plain = all(schema_of(op, self.model.opset) for op in self.model.ops)
        if is_plain and not (given.target or given.deny or given.rules or given.passes) and given.opset is None:
            return []
        from onnx_rewrite.passes.options import request_for

        shared = given.deny, given.opset, given.input_shapes, given.rules, given.freeze_weights, given.exact
        return [
            request_for(self.stored.proto, target, *shared, given.input_ranges) for target in given.target or [None]
        ]

    @cached_property
    def verdicts(self) -> list[Verdicts]:
        return list(map(self._verdicts_on, self.requests))

    @cached_property
    def joint(self) -> Verdicts | None:
        """The plan that `lower` would write: for all the targets at once. None with no target, or with a conflict."""
        if len(self.requests) < 2:
            return next(iter(self.verdicts), None)
        if self.conflict:
            return None
        from onnx_rewrite.passes.options import targets_to_try
        from onnx_rewrite.targets import load_target

        for target in targets_to_try([request.target for request in self.requests]):
            if not (verdicts := self._verdicts_on(replace(self.requests[0], target=load_target(target)))).plan.blockers:
                break
        return verdicts

    @cached_property
    def conflict(self) -> str:
        """Why no model can suit all the targets; empty if one can."""
        if len(self.requests) > 1:
            from onnx_rewrite.targets.common import common_target

            try:
                common_target([request.target for request in self.requests])
            except UsageError as error:
                return str(error)
        return ""

    def _verdicts_on(self, request: Request) -> Verdicts:
        from onnx_rewrite.passes.lint.verdicts import Verdicts

        return Verdicts(self.stored, request, self.settings, self.typed)

    @cached_property
    def narrow_floats(self) -> dict[DType, str]:
        """The dtypes that targets compute in, each with the name of one such target."""
        targets = [request.target for request in self.requests]
        return {target.compute_dtype: target.name for target in targets[::-1] if target.compute_dtype is not None}

    @cached_property
    def typed(self) -> TypedModel:
        return TypedModel(self._reader(self.model))

    @cached_property
    def faults(self) -> Faults:
        return Faults(self.typed)

    @cached_property
    def unpinned(self) -> Subject:
        """The model with its inputs as it declares them, which is what its annotations describe."""
        if not self.settings.input_shapes:
            return self
        other = Subject(self.stored, self.settings._replace(input_shapes={}))
        other.requests = self.requests
        return other

    @cached_property
    def by_name(self) -> Subject:
        """The model as its author meant it, with axes of one name equal. That shows what is declared, not what runs."""
        if not shares_names(types := self.typed.reader.input_types):
            return self
        other, reader = Subject(self.stored, self.settings), Reader(self.model, self.typed.reader.formula_of)
        names = {size: named(name) for type_ in types.values() for size in type_.shape or () if (name := name_of(size))}
        reader.input_types = {name: type_.with_sizes(names) for name, type_ in types.items()}
        other.typed = TypedModel(reader)
        return other

    @cached_property
    def annotations(self) -> list[tuple[Visit, Term, Type]]:
        """Each value that has a declared type, with the node that gives it and that type."""
        found = []
        types: dict[bytes, Type] = {}  # most annotations are repeats
        for visit in self.typed.visits:
            if (declared := visit.scope.graph.declared) and not visit.is_guarded:
                for name, term in zip(visit.node.outputs, visit.outputs):
                    if name in declared:
                        if (key := declared[name].type.SerializeToString()) not in types:
                            types[key] = self.typed.reader.declared_type(declared[name].type)
                        found.append((visit, term, types[key]))
        return found

    @cached_property
    def history(self) -> History:
        from onnx_rewrite.passes.lint.history import History

        return History(self.typed)

    @cached_property
    def sizes_that_work(self) -> dict[str, str]:
        from onnx_rewrite.passes.lint.solving import sizes_that_work

        declared = {value.name: from_proto(value.type) for value in self.stored.proto.graph.input}
        return sizes_that_work(self.faults, declared, lambda: self._reader(self._new_model()))

    @cached_property
    def bounds(self) -> Bounds:
        from onnx_rewrite.passes.lint.bounds import Bounds

        return Bounds(self.typed, self.settings.input_ranges)
