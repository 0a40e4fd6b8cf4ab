"""The order of the checks, and what may be claimed after them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.ir.facts import Facts
from onnx_rewrite.ir.types import DType
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.compare import has_values
from onnx_rewrite.runtime.inputs import Inputs, Sample, Sampler, read_inputs, run_given
from onnx_rewrite.runtime.loops import with_bounded_loops
from onnx_rewrite.runtime.run import REFERENCE, Engine, KnownFault, Runners, brief
from onnx_rewrite.runtime.simulation import Reference, Simulator
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.progress import Progress, silent
from onnx_rewrite.support.text import listed
from onnx_rewrite.verification.comparison import Comparison, Conditions
from onnx_rewrite.verification.interface import interface_differences
from onnx_rewrite.verification.quantized import differences_between_quantizers
from onnx_rewrite.verification.results import Difference, Status, Verification
from onnx_rewrite.verification.sites import Site, SiteResults, check_sites
from onnx_rewrite.verification.taps import Taps
from onnx_rewrite.verification.tolerance import Tolerance
from onnx_rewrite.verification.whole import WholeCheck

#: Rounding errors add up along a model, so it gets this many times the tolerance of one site.
_WHOLE_SLACK = 3


def verify(
    before: Stored,
    after: Stored,
    *,
    inputs: Inputs | None = None,
    input_ranges: Mapping[str, Sequence[float]] | None = None,
    sites: Sequence[Site] | None = None,
    compute_dtype: DType | None = None,
    is_converted: bool = False,
    references: Mapping[str, Reference] | None = None,
    backend: Engine | None = None,
    for_runtime: bool = False,
    precision: str = "float64",
    measures: bool = False,
    progress: Progress = silent,
) -> Verification:
    """Compare two models, and each of the `sites` by itself. A difference is reported, not raised.

    Args:
        sites: all the places where the models differ, if those are known.
        input_ranges: made-up inputs stay within these, and reach their ends.
        compute_dtype: the float type that the target computes in, which is then simulated.
        is_converted: `after` has tensors of that type where `before` has wider ones.
        references: what custom ops mean, by their names.
        backend: runs `after` in place of ONNX Runtime.
        for_runtime: `after` must run on ONNX Runtime if `before` does, even where only a kernel is missing.
        precision: the float type that `after` is computed in, for the tolerance alone.
        measures: gather the figures of each output.
    """
    has_sites, sites = sites is not None, sites or ()
    if differences := tuple(interface_differences(before.proto, after.proto)):
        return Verification("differs", sites_unchecked=len(sites), differences=differences)
    facts = {name: Facts(low, high, nan=False) for name, (low, high) in (input_ranges or {}).items()}
    conditions = Conditions(Simulator(references), compute_dtype, backend is not None, for_runtime, is_converted)
    # Declared errors are taken to add up as independent ones do.
    bound = _WHOLE_SLACK * math.hypot(*(site.error_bound for site in sites))
    tolerance = Tolerance(_WHOLE_SLACK, bound, is_whole=True, pooled=True, precision=precision)
    if backend is not None:
        tolerance = replace(tolerance, flips=1.0, overflow_may_differ=True)
    with np.errstate(all="ignore"):
        given = None if inputs is None else read_inputs(inputs, before.proto, after.proto)
        if given is None:
            before, after = with_bounded_loops(before, after)
        progress("running the original")
        original = conditions.simulator.runners(before)
        result = Runners(after, backend) if backend else conditions.simulator.runners(after)
        whole = WholeCheck(original, result, tolerance, conditions, sites, facts)
        try:
            whole.run(given, progress, measures)
        except BackendError as error:
            if given and not original.only and original.runtime.loads() and not error.unsupported:
                raise UsageError(f"the original does not take the given inputs: {brief(error)}") from error
            verification, kept = _without_original(original, result, error, given, facts)
        else:
            comparison, kept = whole.comparison, whole.kept
            is_noisy = comparison.noise or comparison.inconclusive
            if not sites and not backend and not comparison.differences and is_noisy:
                progress("comparing layer by layer")
                comparison.differences += differences_between_quantizers(kept, after, tolerance)
            verification = _summary(whole, original, result, has_sites)
        return _with_sites(verification, check_sites(sites, before, Taps(kept), conditions, progress))


def _summary(whole: WholeCheck, original: Runners, result: Runners, has_sites: bool) -> Verification:
    comparison, untaken = whole.comparison, whole.branches.untaken()
    ran_on = [(result.reference if result.fallback_cause else result.runtime).backend.name]
    confirmed = comparison.confirmed
    if comparison.simulated_dtype is not None:
        confirmed = confirmed & comparison.simulated
        if comparison.simulated:
            ran_on.append(f"a simulation of {comparison.simulated_dtype}")
    status: Status = "not checked"
    # The sites in a branch are checked whether or not a sample takes it.
    if comparison.names and confirmed.issuperset(comparison.names) and (has_sites or not untaken):
        status = "verified"
    elif comparison.confirmed or comparison.random.values:
        status = "partly checked"
    notes = [*_evidence_notes(comparison), *_backend_notes(original, result), *whole.notes]
    if untaken and not comparison.differences:
        notes.append(f"no sample took {listed(untaken)}")
    return Verification(
        status,
        comparison.max_abs_error,
        comparison.max_rel_error,
        comparison.samples,
        notes=tuple(notes),
        differences=tuple(comparison.differences),
        outputs=tuple(whole.outputs),
        ran_on=tuple(ran_on),
    )


def _without_original(
    original: Runners, result: Runners, cause: BackendError, given: list[Feeds] | None, facts: Mapping[str, Facts]
) -> tuple[Verification, list[Sample]]:
    """What can still be checked is that the result runs. Its samples then serve the sites."""
    foreign = graphs.foreign_ops(original.model.proto)
    if original.load():
        reason = f"no inputs were found that the original takes ({brief(cause)}); give some with --inputs"
    elif foreign and not isinstance(cause, KnownFault):
        reason = f"the original cannot run, as no backend has {listed(foreign)}"
    else:
        reason = f"the original cannot run ({brief(cause)})"
    notes, differences, samples = [f"the outputs were not compared: {reason}"], [], []
    is_standard = not graphs.foreign_ops(result.model.proto)
    # An original with no foreign op may be invalid itself, and the result is not to blame for that.
    if (
        foreign
        and is_standard
        and not result.only
        and (refusal := result.runtime.load_error())
        and not refusal.unsupported
    ):
        differences.append(Difference("the result", f"is not a valid model: {brief(refusal)}"))
    else:
        try:
            sampler = Sampler(result.model, original.model, facts=facts)
            samples = list(itertools.islice(run_given(result, given) if given else sampler.stream(result), 3))
            blank = "" if any(has_values(sample.outputs) for sample in samples) else ", but gave no finite value"
            notes.append(f"the result loads and runs on {samples[0].runner.backend.name}{blank}")
        except BackendError as error:
            outcome = "loads, but did not run" if result.load() else "cannot run either"
            notes.append(f"the result {outcome}" + (f": {brief(error)}" if is_standard else ""))
    status: Status = "partly checked" if samples else "not checked"
    return Verification(status, notes=tuple(notes), differences=tuple(differences)), samples


def _with_sites(verification: Verification, found: SiteResults) -> Verification:
    differences, status = (*found.differences, *verification.differences), verification.status
    if differences:
        status = "differs"
    elif found.checked and status == "not checked":
        status = "partly checked"
    return replace(
        verification,
        status=status,
        sites_checked=found.checked,
        sites_unchecked=sum(map(len, found.unchecked.values())),
        notes=(*verification.notes, *found.notes()),
        differences=differences,
        routes=tuple(found.routes.values()),
        hints=tuple(found.hints()),
    )


def _evidence_notes(whole: Comparison) -> Iterator[str]:
    if whole.overruled_runtime:
        yield (
            "the result gives the original's values in float64, but not those on ONNX Runtime, which has known faults "
            "in masked Attention and in 8-bit products"
        )
    if whole.differences:
        return
    if not whole.samples:
        yield "no made-up sample lay within the domains of the rules; try --inputs"
        return
    left = [name for name in whole.names if name not in whole.confirmed]
    if random := [name for name in left if name in whole.random.values]:
        yield f"only shapes and dtypes were compared for {listed(random)}, whose values are random"
    if inconclusive := [name for name in left if name in whole.inconclusive]:
        yield f"no evidence for {listed(inconclusive)}: rounding noise is as large as the values"
    if flat := [name for name in left if name in whole.at_floor and name not in inconclusive]:
        yield f"no evidence for {listed(flat)}: no sample moved it from zero or its floor; try --inputs"
    if blank := [name for name in left if name not in (*random, *inconclusive, *flat)]:
        yield f"no evidence for {listed(blank)}: NaN, infinite or empty in both models on every sample; try --inputs"
    if whole.simulated_dtype is not None and (rest := sorted(whole.confirmed - whole.simulated)):
        yield f"no evidence for {listed(rest)} in {whole.simulated_dtype}: {whole.not_simulated}"
    if whole.noise:
        share = f"{100 * whole.noise:.2g}% of their spread"
        yield f"judged against the original's own noise: a nudge in the last bits moves its outputs by {share}"


def _backend_notes(original: Runners, result: Runners) -> Iterator[str]:
    if result.fallback_cause:
        yield f"the result ran on {REFERENCE.name}, since {brief(result.fallback_cause)}"
    elif isinstance(original.fallback_cause, KnownFault):
        yield f"the original ran on {REFERENCE.name}, since {original.fallback_cause}"
    elif original.fallback_cause:
        yield f"the original ran on {REFERENCE.name}, since ONNX Runtime cannot run it"
