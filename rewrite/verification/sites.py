"""Each rewritten place checked by itself, since a deep net's output can hide a wrong layer."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import ROUND_UP, Context
from typing import Any

import numpy as np
import onnx

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.ir import walk
from onnx_rewrite.ir.facts import HUGE, Facts
from onnx_rewrite.ir.types import dtype_of
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.compare import is_rounded, tensors
from onnx_rewrite.runtime.inputs import Sample, Sampler, run_given
from onnx_rewrite.runtime.inputs.values import HARD_DISTRIBUTIONS
from onnx_rewrite.runtime.loops import with_bounded_loops
from onnx_rewrite.runtime.run import Runners
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.progress import Progress
from onnx_rewrite.support.text import counted, listed
from onnx_rewrite.verification.comparison import Comparison, Conditions
from onnx_rewrite.verification.results import Difference, RouteEvidence
from onnx_rewrite.verification.taps import Taps
from onnx_rewrite.verification.tolerance import Tolerance

#: Up to this many sites, all are checked. Beyond it each form gets its share, and at least one up to the hard limit.
_ALL_UP_TO = 256
_MOST_SITES = 2_048
#: Hard values go this far: a square overflows float16, and a product overflows int32.
_LARGEST_FLOAT, _LARGEST_INTEGER = 1_500, 1 << 18
#: The ops with which a model keeps NaN and infinity out.
_GUARDS = frozenset({"Where", "IsNaN", "IsInf"})


@dataclass(frozen=True)
class Site:
    """One rewritten place."""

    node: str
    op: str
    rules: tuple[str, ...]
    #: The original nodes and their replacement, as two small models with the same inputs and outputs. Inputs carry
    #: the names of the original model's tensors; large constants may be stubs of the original model.
    models: Callable[[], tuple[onnx.ModelProto, onnx.ModelProto]]
    #: False inside If, Loop and Scan bodies and functions, where real values cannot be tapped.
    in_main_graph: bool
    #: Sites with an equal form are the same node on the same types, rewritten by the same route.
    form: Hashable
    #: What approximate rules declare: |error| <= error_bound * max(1, |value|).
    error_bound: float = 0.0
    #: False where the inputs depend on each other, so that only the model's own values can be used.
    takes_any_inputs: bool = True
    #: What is known of its inputs, by name. One that is not named is a finite float, or keeps the values that reach it.
    facts: Callable[[], Mapping[str, Facts]] = dict
    #: The domain of a user's rule, in words, and its test on the site's inputs where that can be run.
    domain: str = ""
    holds: Callable[[Feeds], bool] | None = None
    #: The first of the rules that is the user's own, if any is.
    own_rule: str = ""

    def __str__(self) -> str:
        return f"{self.op} node {self.node}" + (f" (by {listed(self.rules)})" if self.rules else "")


@dataclass
class SiteResults:
    checked: int = 0
    differences: list[Difference] = field(default_factory=list)
    #: The ops of the sites that were not checked, by the reason.
    unchecked: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    #: The forms that have had hard values, each with the rough size of those values.
    stressed: set[Hashable] = field(default_factory=set)
    routes: dict[tuple[str, tuple[str, ...]], RouteEvidence] = field(default_factory=dict)
    #: For each of the user's rules that differs, the error bound that would allow it.
    least_bounds: dict[str, float] = field(default_factory=dict)

    def add_evidence(self, site: Site, found: Comparison) -> None:
        key = site.op, site.rules
        known = self.routes.get(key, RouteEvidence(*key))
        errors = max(known.max_abs_error, found.max_abs_error), max(known.max_rel_error, found.max_rel_error)
        self.routes[key] = RouteEvidence(*key, known.sites + 1, known.samples + found.samples, *errors)

    def hints(self) -> Iterator[str]:
        for rule, bound in self.least_bounds.items():
            if 0 < bound < math.inf:
                declared = float(Context(prec=2, rounding=ROUND_UP).create_decimal_from_float(bound))
                measured = f"is off by up to {bound:.3g} times max(1, |value|)"
                yield f"{rule} {measured}; if it is meant to approximate, give it error={declared:g}"

    def notes(self) -> Iterator[str]:
        for reason, ops in self.unchecked.items():
            yield f"{counted(len(ops), 'site')} ({listed(list(dict.fromkeys(ops)))}) not checked alone: {reason}"


#: Sites, each with the tensors to tap for it, or None where its inputs must be made up.
_Batch = list[tuple[Site, list[str] | None]]


def check_sites(
    sites: Sequence[Site], original: Stored, taps: Taps, conditions: Conditions, progress: Progress
) -> SiteResults:
    results = SiteResults()
    chosen, skipped = _choose(sites)
    done = 0
    for batch in _batches(chosen, taps):
        names = [name for _, inputs in batch for name in inputs or ()]
        tapped = taps.read(names) if any(inputs is not None for _, inputs in batch) else []
        for site, inputs in batch:
            progress(f"checking site {(done := done + 1):,} of {len(chosen):,}")
            runs = [] if inputs is None else zip(taps.samples, tapped)
            real = [
                replace(sample, feeds={name: _without_nan(run[name]) for name in inputs or ()}) for sample, run in runs
            ]
            _check(site, original, real, conditions, results)
        del tapped, runs, real
    forms = {site.form for site in chosen}
    for site in skipped:
        alike = site.form in forms
        results.unchecked["others of the same form stand for them" if alike else "there are too many"].append(site.op)
    return results


def outside_domain(sites: Sequence[Site], sample: Sample) -> Site | None:
    """The first site whose rule's domain the sample leaves, of those where that can be told."""
    taps = Taps([sample])
    tested = [(site, names) for site in sites if site.holds and (names := _tappable(site, taps)) is not None]
    for values in taps.read([name for _, names in tested for name in names]):
        return next((site for site, _ in tested if site.holds and not site.holds(values)), None)
    return None


def _choose(sites: Sequence[Site]) -> tuple[list[Site], list[Site]]:
    """The sites to check and the rest: one of every route first, then of every form, then evenly along each form."""
    if len(sites) <= _ALL_UP_TO:
        return list(sites), []
    by_form = defaultdict(list)
    for index, site in enumerate(sites):
        by_form[site.form].append(index)
    share = max(1, _ALL_UP_TO // len(by_form))
    picks = [group[int(at)] for group in by_form.values() for at in np.linspace(0, len(group) - 1, share)]
    seen: Counter[Hashable] = Counter()
    turn = {}
    for index in dict.fromkeys(picks):
        route = sites[index].op, sites[index].rules
        turn[index] = seen[route]
        seen[route] += 1
    kept = set(sorted(turn, key=turn.__getitem__)[:_MOST_SITES])
    return [s for i, s in enumerate(sites) if i in kept], [s for i, s in enumerate(sites) if i not in kept]


def _tappable(site: Site, taps: Taps) -> list[str] | None:
    if not site.in_main_graph or not taps.samples:
        return None
    names = [value.name for value in graphs.required_inputs(site.models()[0].graph)]
    return names if taps.has(names) else None


def _batches(sites: Sequence[Site], taps: Taps) -> Iterator[_Batch]:
    wanted = [(site, _tappable(site, taps)) for site in sites]
    shares = taps.shares(list(dict.fromkeys(name for _, names in wanted for name in names or ())))
    batch: _Batch = []
    filled = 0.0
    for site, names in wanted:
        share = sum(shares[name] for name in names or ())
        if batch and filled + share > 1:
            yield batch
            batch, filled = [], 0.0
        batch.append((site, names))
        filled += share
    if batch:
        yield batch


def _without_nan(value: Any) -> Any:
    """What an op does with NaN is mostly unspecified, and made-up inputs can cause some upstream."""
    if isinstance(value, np.ndarray) and is_rounded(value.dtype) and (value != value).any():
        return np.where(value != value, np.ones((), value.dtype), value)
    return value


def _check(site: Site, original: Stored, real: list[Sample], conditions: Conditions, results: SiteResults) -> None:
    """`real` has the values that reach the site, as its feeds."""
    if not real and not site.takes_any_inputs:
        results.unchecked["its inputs depend on each other"].append(site.op)
        return
    models = (original.with_proto(_typed(model, real[0].feeds if real else {})) for model in site.models())
    before, after = map(conditions.simulator.runners, with_bounded_loops(*models))
    if not before.load():
        results.unchecked["no backend runs the original op"].append(site.op)
        return
    # A bound holds for the rule that declares it, and the rules around that one may scale its error.
    tolerance = Tolerance(bound=site.error_bound * (4 if len(site.rules) > 1 else 1))
    comparison = Comparison(before, after, tolerance, conditions)
    for sample in _samples(site, before, after, real, comparison, results):
        if site.holds is None or site.holds(sample.feeds):
            comparison.add(sample)
            if not comparison.differences:
                comparison.simulate(sample)
        # A user's rule may be meant to approximate, so all the samples measure by how much.
        if comparison.differences and not (site.own_rule and 0 < comparison.least_bound < math.inf):
            break
        del sample
    if comparison.differences:
        first = comparison.differences[0]
        results.differences.append(Difference(str(site), f"{first.where} {first.what}"))
        if rule := site.own_rule:
            results.least_bounds[rule] = max(comparison.least_bound, results.least_bounds.get(rule, 0))
        results.checked += 1
    elif (comparison.confirmed or comparison.at_floor) and not comparison.random.values:
        results.checked += 1
        results.add_evidence(site, comparison)
    elif not comparison.samples:
        results.unchecked["no inputs were found that the original op takes"].append(site.op)
    elif comparison.random.values:
        results.unchecked["the values are random, so only shapes and dtypes were compared"].append(site.op)
    else:
        results.unchecked["no inputs gave values to compare"].append(site.op)


def _samples(
    site: Site, before: Runners, after: Runners, real: list[Sample], comparison: Comparison, results: SiteResults
) -> Iterator[Sample]:
    """The model's own values; made-up ones where those cannot be had or show nothing; then hard ones."""
    for sample in real:
        with suppress(BackendError):
            yield replace(run_given(before, [sample.feeds])[0], label="its inputs in the model", origin=sample.origin)
    if not site.takes_any_inputs:
        return
    facts, like = _moderated(site, before.model), real[0].feeds if real else None
    key = site.form, site.rules, *(math.frexp(known.magnitude)[1] // 2 for known in facts.values())
    wants_hard = (site.holds or not site.domain) and key not in results.stressed
    if comparison.confirmed and not wants_hard:
        return
    sampler = Sampler(before.model, after.model, tries=80, facts=facts)
    if not comparison.confirmed:
        with suppress(BackendError):
            for sample in sampler.stream(before):
                like = like or sample.feeds
                yield sample
    if wants_hard and like:
        results.stressed.add(key)
        yield from sampler.hard(before, like, HARD_DISTRIBUTIONS, only=facts)


def _moderated(site: Site, model: Stored) -> dict[str, Facts]:
    """The facts of the inputs that may get hard values, cut down to the sizes that models meet."""
    known, found = site.facts(), {}
    for value in graphs.required_inputs(model.proto.graph):
        code = value.type.tensor_type.elem_type
        is_real = bool(code) and is_rounded(dtype_of(code))
        facts = known.get(value.name, Facts(-HUGE, HUGE, nan=False) if is_real else None)
        if facts is None or facts.from_sizes:
            continue
        # What other ops do with NaN is mostly unspecified.
        if not (facts.guarded and site.op in _GUARDS):
            most = _LARGEST_FLOAT if is_real else _LARGEST_INTEGER
            moderate = facts.between(max(facts.low, -most), min(facts.high, most))
            facts = (moderate if moderate.low <= moderate.high else facts)._replace(nan=False, guarded=False)
        found[value.name] = facts
    return found


def _typed(model: onnx.ModelProto, real: Feeds) -> onnx.ModelProto:
    """The model with a type for each input: that of its real value, or else float32."""
    proto = walk.copied(model)
    for value in proto.graph.input:
        if value.type.WhichOneof("value") in (None, "tensor_type") and not value.type.tensor_type.elem_type:
            seen = real.get(value.name)
            kind = value.type.sequence_type.elem_type if isinstance(seen, list) else value.type
            dtype = next((tensor.dtype for tensor in tensors(seen)), np.dtype(np.float32))
            kind.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return proto
