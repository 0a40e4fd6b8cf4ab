"""The backend of `lower --backend`: it remembers its runs, keeps to a budget, and judges whole models."""

from __future__ import annotations

import functools
import hashlib
import time
from dataclasses import replace
from typing import Any, NamedTuple

from onnx import TensorProto

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.ir.facts import Facts
from onnx_rewrite.passes.bisect.devices import BackendDevice, Job
from onnx_rewrite.passes.lower.lowering import Lowered
from onnx_rewrite.passes.lower.meanings import references_of
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.compare import tensors
from onnx_rewrite.runtime.inputs import Sampler, read_inputs
from onnx_rewrite.runtime.loops import with_bounded_loops
from onnx_rewrite.runtime.run import Engine, Runners, brief
from onnx_rewrite.runtime.simulation import Simulator
from onnx_rewrite.runtime.under_test import BackendUnderTest
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.progress import silent
from onnx_rewrite.support.text import counted, listed
from onnx_rewrite.verification import Verification
from onnx_rewrite.verification.comparison import Conditions
from onnx_rewrite.verification.diagnosis import apparent_precision
from onnx_rewrite.verification.tolerance import Tolerance
from onnx_rewrite.verification.whole import WholeCheck

#: The budget, unless the user gives a number of runs.
RUNS, MINUTES = 200, 15
#: Multiples of one node's tolerance. In float32 that makes 3e-4, as toolchains approximate functions such as Exp.
_SLACK, _SLACK_IN_16_BITS = 30, 3
#: Outputs of more bytes than this are not remembered.
_MOST_REMEMBERED = 4 << 20


class BudgetSpent(Exception):
    """Its text is the budget."""


class FailedRun(NamedTuple):
    """How a model fails on the backend, and on which inputs."""

    message: str
    feeds: Feeds
    #: False where it ran, and gave other outputs.
    is_refusal: bool


class Toolchain(BackendDevice):
    def __init__(self, backend: BackendUnderTest, may_shorten_timeout: bool, max_runs: int | None) -> None:
        super().__init__(backend, may_shorten_timeout)
        self.max_runs = max_runs or RUNS
        self._start, self._seconds = time.monotonic(), float("inf") if max_runs else 60 * MINUTES
        self._answers: dict[bytes, list[Any] | BackendError] = {}

    @property
    def is_half_spent(self) -> bool:
        return 2 * self.runs >= self.max_runs or 2 * (time.monotonic() - self._start) > self._seconds

    def run(self, job: Job) -> list[Any]:
        """Raises BackendError or BudgetSpent."""
        key = _digest(job.model, job.feeds)
        if (answer := self._answers.get(key)) is None:
            if self.runs >= self.max_runs:
                raise BudgetSpent(counted(self.max_runs, "run"))
            if time.monotonic() - self._start > self._seconds:
                raise BudgetSpent(f"{MINUTES} minutes")
            try:
                answer = super().run(job)
            except BackendError as error:
                answer = error.with_traceback(None)
            if isinstance(answer, BackendError) or sum(x.nbytes for x in tensors(answer)) <= _MOST_REMEMBERED:
                self._answers[key] = answer
        if isinstance(answer, BackendError):
            raise answer
        return list(answer)

    def check(self, lowered: Lowered) -> Verification | FailedRun:
        """Run the whole model, and compare it with the original on ONNX Runtime, in this backend's precision."""
        before, after, request = lowered.planned.original, lowered.model, lowered.planned.plan.request
        given = None if (inputs := lowered.planned.inputs) is None else read_inputs(inputs, before.proto, after.proto)
        if given is None:
            before, after = with_bounded_loops(before, after)
        facts = {name: Facts(low, high, nan=False) for name, (low, high) in request.input_ranges.items()}
        conditions = Conditions(Simulator(references_of([before], request.library)), on_backend=True)
        original = conditions.simulator.runners(before)
        try:
            if self.gives_outputs:
                return self._compare(original, after, conditions, given, facts)
            return self._submit(
                after, given[0] if given else Sampler(before, after, facts=facts).draw(original)[0].feeds
            )
        except BackendError as error:
            advice = "" if given else "; give inputs that it takes with --inputs"
            cause = f"the original does not run, so there is nothing to compare with: {brief(error)}{advice}"
            raise UsageError(cause) from error

    def _submit(self, model: Stored, feeds: Feeds) -> Verification | FailedRun:
        try:
            self.run(Job(model, feeds, {}, ""))
        except BackendError as error:
            return FailedRun(brief(error, 400), feeds, is_refusal=True)
        return Verification("not checked")

    def _compare(
        self,
        original: Runners,
        model: Stored,
        conditions: Conditions,
        given: list[Feeds] | None,
        facts: dict[str, Facts],
    ) -> Verification | FailedRun:
        fed, got = list[Feeds](), list[Any]()
        refusals: list[BackendError] = []

        def run(model: Stored, feeds: Feeds) -> list[Any]:
            fed[:] = [feeds]
            try:
                got[:] = self.run(Job(model, feeds, {}, ""))
            except BackendError as error:
                refusals.append(error)
                raise
            return list(got)

        result = Runners(model, Engine(self.name, lambda model: functools.partial(run, model)))
        whole = WholeCheck(original, result, self._tolerance(model), conditions, (), facts)
        whole.run(given, silent, measures=False)
        comparison = whole.comparison
        if refusals:
            return FailedRun(brief(refusals[0], 400), fed[0], is_refusal=True)
        if comparison.differences:
            shown = None if self.compute_dtype else apparent_precision(got)
            if shown and shown != apparent_precision(original.run(fed[0])):
                self.compute_dtype = shown
                return self._compare(original, model, conditions, given, facts)
            return FailedRun(f"on {self.name}, {comparison.differences[0]}", fed[0], is_refusal=False)
        if not comparison.confirmed and not comparison.random.values:
            raise UsageError(f"{self.name} runs the model, but its outputs are no evidence; give other --inputs")
        notes = [f"{self.compute_dtype} rounding was allowed"] if self.compute_dtype else []
        if comparison.noise:
            notes.append(
                f"rounding alone moves the original's outputs by {100 * comparison.noise:.2g}% of their spread"
            )
        if unconfirmed := [name for name in comparison.names if name not in comparison.confirmed]:
            notes.append(f"no evidence for {listed(unconfirmed)}: random, empty, or as small as the rounding")
        if untaken := whole.branches.untaken():
            notes.append(f"no sample took {listed(untaken)}")
        errors = comparison.max_abs_error, comparison.max_rel_error
        found = Verification("verified", *errors, comparison.samples, notes=tuple(notes), ran_on=(self.name,))
        return replace(found, status="partly checked") if unconfirmed or untaken else found

    def _tolerance(self, model: Stored) -> Tolerance:
        kinds = {graphs.tensor_type(value.type).tensor_type.elem_type for value in model.proto.graph.output}
        is_coarse = self.compute_dtype in ("float16", "bfloat16") or kinds & {TensorProto.FLOAT16, TensorProto.BFLOAT16}
        return Tolerance(
            _SLACK_IN_16_BITS if is_coarse else _SLACK,
            is_whole=True,
            pooled=True,
            flips=1.0,
            precision=self.compute_dtype or "float32",
            overflow_may_differ=True,
        )


def _digest(model: Stored, feeds: Feeds) -> bytes:
    digest = hashlib.sha256(model.proto.SerializeToString())
    for name in sorted(feeds):
        for array in tensors(feeds[name]):
            digest.update(repr((name, array.dtype, array.shape)).encode())
            digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.digest()
