"""Two models compared sample by sample: the one procedure behind both the whole-model and the site checks."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from onnx_rewrite.backends import BackendError, conformed, departures
from onnx_rewrite.ir.facts import largest_whole
from onnx_rewrite.ir.index import Index
from onnx_rewrite.ir.traits import SELECTORS, SHAPE_READERS
from onnx_rewrite.ir.types import DType
from onnx_rewrite.ir.walk import nodes, op_of
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.compare import has_values, is_at_floor, is_rounded, layout_mismatch, tensors
from onnx_rewrite.runtime.inputs import Sample
from onnx_rewrite.runtime.noise import Noise
from onnx_rewrite.runtime.run import RUNTIME, KnownFault, Runner, Runners, brief
from onnx_rewrite.runtime.simulation import Simulation, Simulator
from onnx_rewrite.verification.randomness import randomness
from onnx_rewrite.verification.results import Difference
from onnx_rewrite.verification.tolerance import Gap, Tolerance

#: Hard values get this many times the tolerance: they are there to find gross faults.
_HARD_SLACK = 4
#: A simulated device rounds after each node of a route, and so gets this many times the tolerance of its dtype.
_SIMULATED_SLACK = 5
#: A kernel's own rounding, as in a long sum, may account for this many times the tolerance.
_KERNEL_SLACK = 100

_Gaps = dict[str, list[Gap]]


@dataclass(frozen=True)
class Conditions:
    """How the two models are run."""

    simulator: Simulator = field(default_factory=Simulator)
    #: The float type that the target computes in, or None where tensors keep their own.
    compute_dtype: DType | None = None
    #: Whether the result runs on a backend under test, whose outputs may have other dtypes or no scalars.
    on_backend: bool = False
    #: Whether the result is for ONNX Runtime, which then must have its kernels if it has the original's.
    for_runtime: bool = False
    #: Whether the result's tensors have `compute_dtype` itself, so that it never runs more finely than simulated.
    is_converted: bool = False


class Comparison:
    """Gathers the evidence; its attributes are what the samples so far have shown."""

    def __init__(self, before: Runners, after: Runners, tolerance: Tolerance, conditions: Conditions) -> None:
        self._before, self._after, self._tolerance, self._conditions = before, after, tolerance, conditions
        self._noises: dict[tuple[Runner, str], Noise] = {}
        self.names = [value.name for value in before.model.proto.graph.output]
        self.random = randomness(before.model)
        self.differences: list[Difference] = []
        self.samples = 0
        self.max_abs_error = self.max_rel_error = 0.0
        #: The error bound that would have allowed the differences; infinite where none would.
        self.least_bound = 0.0
        #: The outputs that agreed on values where a wrong result would have shown.
        self.confirmed: set[str] = set()
        #: The outputs that agreed, but on values too noisy or too near zero to tell.
        self.inconclusive: set[str] = set()
        #: The outputs that agreed, but on values that had not left their floor.
        self.at_floor: set[str] = set()
        #: The largest noise that a mismatch was put down to, as a share of the output's spread.
        self.noise = 0.0
        #: Whether the result was far from an original in which ONNX Runtime has a known fault, and right in float64.
        self.overruled_runtime = False
        #: The dtype that was simulated, and the outputs that are confirmed in it.
        self.simulated_dtype: DType | None = None
        self.simulated: set[str] = set()
        #: Why the last simulation that gave no evidence gave none.
        self.not_simulated = "rounding noise is as large as the values"

    def add(self, sample: Sample) -> list[Any] | None:
        """Gives the result's outputs, if it ran and the sample counts."""
        dtype = self._conditions.compute_dtype if self._conditions.is_converted else None
        tolerance = _for_sample(self._tolerance if dtype is None else _for_simulation(self._tolerance, dtype), sample)
        got = None
        try:
            got = self._run_result(sample)
        except BackendError as error:
            gaps, differences = _Gaps(), [Difference("the result", f"fails where the original runs: {brief(error)}")]
        else:
            gaps, differences = self._compare(got, sample, tolerance)
        may_be_void = sample.origin == "hard" or (dtype is not None and sample.origin != "given")
        if differences and may_be_void and self._original.overflow(sample.feeds, dtype):
            return None
        if differences and got is not None and self._agrees_in_float64(got, sample, tolerance):
            differences = []
        if differences:
            bounds = [gap.least_bound() for group in gaps.values() for gap in group]
            self.least_bound = max(self.least_bound, *bounds, 0.0 if len(gaps) == len(self.names) else np.inf)
        self.samples += got is not None
        self.differences += [Difference(d.where, f"{d.what} on {sample.label}") for d in differences]
        for name, want in zip(self.names, sample.outputs):
            for gap in gaps.get(name, ()):
                self.max_abs_error = max(self.max_abs_error, gap.absolute)
                self.max_rel_error = max(self.max_rel_error, gap.relative)
            if name not in gaps or differences or not has_values(want):
                continue
            if not all(gap.is_conclusive() for gap in gaps[name]):
                self.inconclusive.add(name)
            elif name not in self.confirmed and is_at_floor(want) and name in self._moved_by_inputs:
                self.at_floor.add(name)
            else:
                self.confirmed.add(name)
                self.noise = max([self.noise, *(gap.noise_share() for gap in gaps[name])])
        return got

    def simulate(self, sample: Sample) -> None:
        """Hold the result, in the target's arithmetic, to what the original's ops give there."""
        if (dtype := self._dtype_to_simulate(sample)) is None:
            return
        self.simulated_dtype, is_whole = dtype, self._tolerance.is_whole
        tolerance = _for_sample(_for_simulation(self._tolerance, dtype), sample)
        where, compute_dtype = f"in {dtype} arithmetic, on {sample.label}", self._conditions.compute_dtype
        got: list[Any] | BackendError
        try:
            got = self._result.rounded(sample.feeds, compute_dtype, clamps_masks=is_whole)
        except BackendError as error:
            got = error
        else:
            gaps, differences = self._compare(got, sample, tolerance, with_noise=False)
            if not differences:
                self._confirm_simulated(gaps, sample)
                return
        overflowing = self._original.overflow(sample.feeds, compute_dtype)
        if overflowing and sample.origin != "given":
            self.not_simulated = f"on made-up inputs the original overflows at {overflowing.label}; try --inputs"
            return
        try:
            held = replace(sample, outputs=self._original.rounded(sample.feeds, compute_dtype, clamps_masks=is_whole))
        except BackendError as error:
            self.not_simulated = f"the original does not run there: {brief(error)}"
            return
        if overflowing and is_whole and self._compare(held.outputs, sample, tolerance)[1]:
            fault = f"overflows {dtype} on {sample.label}, and does so in the original too; the target computes in it"
            self.differences.append(Difference(f"{overflowing.op} node {overflowing.label}", fault))
        elif not isinstance(got, BackendError):
            gaps, differences = self._compare(got, held, tolerance)
            self.differences += [Difference(d.where, f"{d.what} {where}") for d in differences]
            self._confirm_simulated(gaps, held)
        elif got.unsupported:
            self.not_simulated = brief(got)
        else:
            self.differences.append(Difference("the result", f"fails {where}: {brief(got)}"))

    def _dtype_to_simulate(self, sample: Sample) -> DType | None:
        """The coarsest float type in which the target holds a tensor, if ONNX Runtime computes more finely."""
        own = [t.dtype for t in tensors([*sample.feeds.values(), *sample.outputs]) if is_rounded(t.dtype)]
        dtypes = [dtype for dtype in own if dtype.itemsize == 2]
        stated = self._conditions.compute_dtype
        if stated is not None and (stated.itemsize == 2 or any(dtype.itemsize > stated.itemsize for dtype in own)):
            dtypes.append(stated)
        return min(dtypes, key=largest_whole, default=None)

    def _confirm_simulated(self, gaps: _Gaps, sample: Sample) -> None:
        for name, want in zip(self.names, sample.outputs):
            if name in gaps and has_values(want) and not any(gap.is_noisy() for gap in gaps[name]):
                self.simulated.add(name)

    def _compare(
        self, got: Sequence[Any], sample: Sample, tolerance: Tolerance, with_noise: bool = True
    ) -> tuple[_Gaps, list[Difference]]:
        """The gaps of the outputs that can be compared by value, and what is beyond both tolerance and noise."""
        gaps, differences = {}, []
        for name, ours, theirs in zip(self.names, map(tensors, got), map(tensors, sample.outputs), strict=True):
            if mismatch := layout_mismatch(ours, theirs, shapes=name not in self.random.shapes):
                if layout_mismatch(ours, theirs, shapes=False) or not (
                    with_noise and self._has_noisy_shape(name, sample, tolerance)
                ):
                    differences.append(Difference(f"output {name}", mismatch))
                else:
                    self.inconclusive.add(name)
            elif name not in self.random.values:
                gaps[name] = [Gap(a, b, tolerance) for a, b in zip(ours, theirs)]

        def too_large() -> list[tuple[str, Gap]]:
            return [(name, gap) for name, group in gaps.items() for gap in group if not gap.is_acceptable()]

        if with_noise and not differences and (suspects := too_large()):
            for nudged in self._noise(sample.runner, tolerance).outputs(sample.feeds, sample.has_ties):
                for name, output in zip(self.names, nudged):
                    for gap, tensor in zip(gaps.get(name, ()), tensors(output)):
                        if (name, gap) in suspects:
                            gap.add_noise(tensor)
                if not too_large():
                    break
        return gaps, differences + [Difference(f"output {name}", str(gap)) for name, gap in too_large()]

    def _has_noisy_shape(self, name: str, sample: Sample, tolerance: Tolerance) -> bool:
        """Whether the original's own noise changes how many elements, such as detections, this output has."""
        graph, index = self._before.model.proto.graph, self.names.index(name)
        selected = [output for node in graph.node if node.op_type in SELECTORS for output in node.output]
        if not tolerance.pooled or name not in Index.of(graph).downstream(selected):
            return False
        runs = self._noise(sample.runner, tolerance).outputs(sample.feeds, sample.has_ties)
        return any(layout_mismatch(tensors(run[index]), tensors(sample.outputs[index])) for run in runs)

    def _noise(self, runner: Runner, tolerance: Tolerance) -> Noise:
        if (key := (runner, tolerance.precision)) not in self._noises:
            # At a simulated site a nudge must cover a few roundings, for a value near a step to cross it.
            least = tolerance.bound if tolerance.is_whole else tolerance.floor
            self._noises[key] = Noise(runner, least, tolerance.precision)
        return self._noises[key]

    def _agrees_in_float64(self, got: Sequence[Any], sample: Sample, tolerance: Tolerance) -> bool:
        """Whether a mismatch is the kernels' doing: it is slight, and gone where each node is computed in float64.

        Where ONNX Runtime may be far off for the original, it is enough that the result gives the float64 answer.
        """
        loose = replace(tolerance, slack=_KERNEL_SLACK * tolerance.slack)
        is_fine = tolerance.precision == "float64" and all(t.itemsize != 2 for t in tensors(sample.outputs))
        is_slight = is_fine and not self._compare(got, sample, loose, with_noise=False)[1]
        # A vendor's op has no float64 kernel to decide by, and a 16-bit target cannot show a slight mismatch.
        dtype = self._conditions.compute_dtype
        has_vendor_op = any("::" in op_of(n) for n in nodes(self._before.model.proto))
        if is_slight and has_vendor_op and dtype is not None and dtype.itemsize == 2:
            return True
        may_saturate = any(departures.may_saturate(side.model.proto) for side in (self._before, self._after))
        may_err = departures.may_err_unseen(self._before.model.proto)
        if not (is_slight or may_saturate or may_err or sample.origin == "hard"):
            return False
        try:
            ideal = replace(sample, outputs=self._original.ideal(sample.feeds))
            if not self._compare(got, ideal, tolerance)[1]:
                self.overruled_runtime |= may_err and not is_slight
                return True
            is_the_runtimes = (is_slight or may_saturate) and not self._conditions.on_backend
            return is_the_runtimes and not self._compare(self._result.ideal(sample.feeds), ideal, tolerance)[1]
        except BackendError:
            return False

    def _run_result(self, sample: Sample) -> list[Any]:
        try:
            return self._run_at_once(sample)
        except BackendError:
            if sample.origin != "hard" or self._conditions.on_backend:
                raise
            # ONNX Runtime shares buffers by the names of dimensions, so with unequal sizes any model runs only by luck.
            return self._result.plain(sample.feeds)

    def _run_at_once(self, sample: Sample) -> list[Any]:
        if self._conditions.on_backend:
            return list(map(conformed, self._after.runtime(sample.feeds), sample.outputs))
        ran_on_runtime = sample.runner.backend is RUNTIME
        if ran_on_runtime and self._conditions.for_runtime:
            with suppress(KnownFault):
                return self._after.runtime(sample.feeds)
        # Where ONNX Runtime ran the original, it must run the result too, unless it lacks a kernel or is known to err.
        return self._after.run(sample.feeds, also_if=lambda error: not ran_on_runtime and not self._is_newly_ill_typed)

    @cached_property
    def _original(self) -> Simulation:
        return Simulation(self._before.model, self._conditions.simulator)

    @cached_property
    def _result(self) -> Simulation:
        return Simulation(self._after.model, self._conditions.simulator)

    @cached_property
    def _moved_by_inputs(self) -> set[str]:
        graph = self._before.model.proto.graph
        return Index.of(graph).downstream([value.name for value in graphs.required_inputs(graph)], stops=SHAPE_READERS)

    @cached_property
    def _is_newly_ill_typed(self) -> bool:
        """The reference evaluator would run such a result all the same."""
        return not graphs.is_well_typed(self._after.model.proto) and graphs.is_well_typed(self._before.model.proto)


def _for_simulation(tolerance: Tolerance, dtype: DType) -> Tolerance:
    return replace(
        tolerance,
        slack=_SIMULATED_SLACK,
        precision=dtype.name,
        pooled=True,
        flips=1.0,
        overflow_may_differ=True,
        only_finite=True,
        floor=4 / largest_whole(dtype),
        floor_share=0.25,
    )


def _for_sample(tolerance: Tolerance, sample: Sample) -> Tolerance:
    if sample.origin != "hard":
        return tolerance
    return replace(tolerance, slack=_HARD_SLACK * tolerance.slack, only_finite=True, floor_share=np.inf)
