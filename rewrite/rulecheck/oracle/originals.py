"""The three sources of truth about an original: the reference evaluator, a user's function, and ONNX Runtime alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.backends.reference import Evaluator
from onnx_rewrite.backends.reference.registry import Array, is_real
from onnx_rewrite.ir.model import ops_in
from onnx_rewrite.ir.schemas import is_classical_ml
from onnx_rewrite.ir.types import FLOAT32
from onnx_rewrite.ir.walk import copied
from onnx_rewrite.rulecheck.oracle import float16, probes, traits
from onnx_rewrite.rulecheck.oracle.verdict import NoOracle
from onnx_rewrite.runtime.compare import tensors
from onnx_rewrite.runtime.run import runtime_outputs, runtime_session
from onnx_rewrite.support.text import printable

Reference = Callable[[Feeds], list[Array]]


class Original:
    """The original on one example. `own` is what it gives at its own dtypes, and `truth` what it gives in float64.

    These defaults are those of an op about which nothing more is known.
    """

    rounds = True
    mixes = True
    has_ties = False
    regroups = False
    may_be_random = False
    #: The size, besides that of the value, of which a few ulps are always allowed.
    floor = 1.0

    def __init__(self, model: ModelProto, feeds: Feeds) -> None:
        self.model, self.feeds = model, feeds
        self.own = self.run()

    def run(self) -> list[Any]:
        raise NotImplementedError

    def nudged(self, nudge: probes.Nudge) -> list[Any]:
        raise NotImplementedError

    @cached_property
    def truth(self) -> list[Any]:
        return self.own

    def in_float16(self) -> Original:
        """With its float32 results rounded, as the best that a target which computes in float16 can give."""
        if any(x.dtype == FLOAT32 for x in tensors(self.own)):
            self.truth, self.own = self.truth, float16.recast(self.own, FLOAT32, float16.FLOAT16)
        return self

    def second_opinion(self) -> list[Any] | None:
        return None

    def open_choices(self) -> Iterator[list[Any]]:
        """What the original gives where the choices that the standard leaves open go one way, and the other."""
        return iter(())

    def without_infinities(self) -> list[Any]:
        return self.truth


class FromEvaluator(Original):
    floor = 0.0

    def __init__(self, model: ModelProto, feeds: Feeds) -> None:
        self.evaluator = Evaluator(model)
        steps = self.evaluator.graph.all_steps()
        self.rounds = any(map(traits.rounds, steps))
        self.mixes = any(map(traits.mixes, steps))
        self.has_ties = any(step.op in traits.STEPPING or traits.picks_nearest(step) for step in steps)
        self.regroups = any(step.op in traits.POLYNOMIAL for step in steps)
        self.may_be_random = any(map(traits.may_be_random, steps))
        super().__init__(model, feeds)

    def run(self) -> list[Any]:
        return self.evaluator.run(self.feeds, hook=probes.bounded())

    def nudged(self, nudge: probes.Nudge) -> list[Any]:
        return self.evaluator.run(self.feeds, exact=True, hook=nudge)

    @cached_property
    def truth(self) -> list[Any]:
        if not self.rounds:
            return self.own
        with suppress(BackendError):
            return self.evaluator.run(self.feeds, exact=True, hook=probes.bounded())
        return self.own

    def second_opinion(self) -> list[Any] | None:
        return runtime_outputs(self.model, self.feeds)

    def open_choices(self) -> Iterator[list[Any]]:
        graph = self.evaluator.graph
        inner = {step.outputs[0] for step in graph.steps} - set(graph.outputs)
        for upward in (False, True):
            choice = probes.Choice(upward, inner)
            with suppress(BackendError):
                yield self.evaluator.run(self.feeds, hook=choice)
            if choice.reaches_all:
                raise NoOracle(
                    "the original overflows, or has an infinity or a NaN whose reach the standard leaves open"
                )

    def without_infinities(self) -> list[Any]:
        with suppress(BackendError):
            return self.evaluator.run(self.feeds, exact=True, hook=probes.without_infinities)
        return self.truth


class FromFunction(Original):
    """An op that a user's NumPy function describes. The function gets the feeds and the constants, by name."""

    def __init__(self, model: ModelProto, feeds: Feeds, function: Reference) -> None:
        self._function = function
        self._values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | feeds
        super().__init__(model, feeds)

    def _call(self, change: Callable[[Array], Array]) -> list[Any]:
        try:
            results = self._function({name: change(x) if is_real(x) else x for name, x in self._values.items()})
        except Exception as error:
            raise BackendError(f"the reference function raised {type(error).__name__}: {printable(error)}") from error
        return [np.asarray(result) for result in (results if isinstance(results, list | tuple) else [results])]

    def run(self) -> list[Any]:
        """NumPy promotes dtypes by rules of its own, so those that the model declares come first."""
        results = self._call(np.copy)
        for i, output in enumerate(self.model.graph.output[: len(results)]):
            if declared := output.type.tensor_type.elem_type:
                results[i] = results[i].astype(helper.tensor_dtype_to_np_dtype(declared))
        return results[: len(self.model.graph.output)]

    def nudged(self, nudge: probes.Nudge) -> list[Any]:
        return self._call(nudge.moved)[: len(self.own)]

    @cached_property
    def truth(self) -> list[Any]:
        return self._call(lambda x: x.astype(np.float64))[: len(self.own)]


class FromRuntime(Original):
    """An op that only ONNX Runtime has. It has no float64 kernel as a rule, so its own result stands for the truth."""

    def __init__(self, model: ModelProto, feeds: Feeds) -> None:
        self._session = runtime_session(model)
        super().__init__(model, feeds)

    def run(self) -> list[Any]:
        return self._session(self.feeds)

    def nudged(self, nudge: probes.Nudge) -> list[Any]:
        def moved(x: Array) -> Array:
            return nudge.moved(x).astype(x.dtype) if is_real(x) else x

        model = copied(self.model)
        for tensor in model.graph.initializer:
            tensor.CopyFrom(numpy_helper.from_array(moved(numpy_helper.to_array(tensor)), tensor.name))
        run = runtime_session(model) if model.graph.initializer else self._session
        return run({name: moved(x) for name, x in self.feeds.items()})


def consult(model: ModelProto, feeds: Feeds, reference: Reference | None) -> Original:
    """The original, from the best source that runs it. The evaluator comes before ONNX Runtime, as it has float64."""
    try:
        if reference:
            return FromFunction(model, feeds, reference)
        if any(map(is_classical_ml, ops_in(model))):  # exporters write these for ONNX Runtime, not the evaluator
            return FromRuntime(model, feeds)
        try:
            return FromEvaluator(model, feeds)
        except BackendError as error:
            first = error
        try:
            return FromRuntime(model, feeds)
        except BackendError as error:
            raise NoOracle(f"{first}; {error}") from error
    except BackendError as error:
        raise NoOracle(str(error)) from error
