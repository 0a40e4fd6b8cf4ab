"""`lower --backend`: lower, run the result on the toolchain, learn a line of its target from what fails, and repeat."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx_rewrite.ir import walk
from onnx_rewrite.passes.bisect import wording
from onnx_rewrite.passes.bisect.bisector import Bisector
from onnx_rewrite.passes.bisect.cures import Cure, CureSearch, broad_cures, folding, has_effect
from onnx_rewrite.passes.bisect.devices import seconds_for
from onnx_rewrite.passes.bisect.faults import LocatedFault
from onnx_rewrite.passes.lower.dry_run import DryRun
from onnx_rewrite.passes.lower.guesses import Guess, first_guess, no_limits, with_arithmetic_of
from onnx_rewrite.passes.lower.hints import dynamic_inputs
from onnx_rewrite.passes.lower.lowering import Lowered, Lowering
from onnx_rewrite.passes.lower.report import ToolchainReport
from onnx_rewrite.passes.lower.toolchain import BudgetSpent, FailedRun, Toolchain
from onnx_rewrite.passes.options import TargetSource
from onnx_rewrite.planning.ends import refused_scalars
from onnx_rewrite.planning.refusal import causes_of
from onnx_rewrite.runtime import graphs
from onnx_rewrite.runtime.run import Runners
from onnx_rewrite.runtime.under_test import BackendSource, check_options, opened
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import LoweringError, UsageError, VerificationError
from onnx_rewrite.support.text import counted, listed, printable
from onnx_rewrite.verification import Verification

#: A guess is given up after so many cures in a row that did not work on their pieces.
_MOST_UNTESTED = 5
#: Or after so many culprits with no cure. One proves nothing: it may be due to how its piece was cut.
_MOST_INCURABLE = 4
#: The opsets to try where not even a Relu runs, each with the IR version of its time.
_OLDER_VERSIONS = {23: 11, 21: 10, 19: 9, 17: 8, 13: 7, 11: 6, 9: 4}
_FIX_SHAPES = "fixed input shapes may help: --input-shape"


def lower_on_backend(
    lowering: Lowering,
    target: TargetSource,
    backend: BackendSource,
    python: str | None,
    timeout: float | None,
    max_runs: int | None,
) -> tuple[Lowered, Guess]:
    """A model that is right on the backend, and the target that gives it. Raises LoweringError if none is found."""
    check_options(backend, python, timeout, None)
    if max_runs is not None and (type(max_runs) is not int or max_runs < 1):
        raise UsageError(f"the number of runs must be a whole number from 1 up, not {max_runs!r}")
    with opened(backend, python, timeout or seconds_for(lowering.original, 180)) as runtime, np.errstate(all="ignore"):
        profile = first_guess(target, backend if isinstance(backend, str) else "", getattr(runtime, "version", ""))
        bare = no_limits(lowering.original)
        if profile is not None and not runtime.gives_outputs:
            bare = with_arithmetic_of(profile.parent, bare)
        return _Loop(lowering, Toolchain(runtime, timeout is None, max_runs)).run(bare, profile)


class _Step(NamedTuple):
    """A better guess, the original lowered for it, and the cure that it added."""

    guess: Guess
    lowered: Lowered
    cure: Cure


class _SearchEnded(Exception):
    """Ends a bisection early, with a cure or without."""

    def __init__(self, step: _Step | None) -> None:
        self.step = step


class _Loop:
    def __init__(self, lowering: Lowering, toolchain: Toolchain) -> None:
        self._lowering, self._toolchain = lowering, toolchain
        #: The cures that were seen to work. They hold whatever the guess.
        self._tested = Cure()
        #: The last guess that was run, how its model failed, and the culprits that had no cure.
        self._last: Guess | None = None
        self._failure = ""
        self._incurable: list[str] = []
        #: Why guesses were dropped, and which flags might help.
        self._remarks: list[str] = []
        #: The first plan with blockers. Its hints take trials, so they wait until the loop has failed.
        self._blocked: DryRun | None = None

    def run(self, bare: Guess, profile: Guess | None) -> tuple[Lowered, Guess]:
        """The model as it is; then from the profile; then, in case the profile is at fault, from nothing."""
        try:
            found = self._from(bare, as_it_is := self._lowered(bare, explains=True), may_learn=False)
            if found is None and profile is not None:
                found = self._from_profile(profile)
            if found is None:
                guess = bare.cured(self._tested)
                found = self._from(guess, as_it_is if guess == bare else self._lowered(guess, explains=True))
        except BudgetSpent as budget:
            raise self._error(f"the budget of {budget} is spent (--max-runs gives more)") from None
        if found is None:
            raise self._error(f"no cure was found in {counted(self._toolchain.runs, 'run')}")
        return self._lowering.measured(found[0]), found[1]

    def _from_profile(self, profile: Guess) -> tuple[Lowered, Guess] | None:
        """Where it refuses nodes that have no route, or an input of rank 0, the toolchain is asked."""
        planned = None
        with suppress(UsageError):  # `_lowered` reports it
            planned = self._with(profile).planned(on_copy=True)
        if planned is None or not planned.plan.blockers:
            return self._from(profile, self._lowered(profile, explains=True, planned=planned))
        if profile.target.static_shapes and dynamic_inputs(planned.plan.context.reader.input_types):
            self._remarks.append(_FIX_SHAPES)  # now, as the budget may end before a search finds that out
        lifted, scalars = profile, refused_scalars(planned.original.proto, profile.target)
        if self._toolchain.gives_outputs:
            lifted = lifted.freeing(stuck.blocker.op for stuck in planned.plan.stuck if not stuck.may_stay)
            lifted = lifted.cured(Cure(limits={"scalar_inputs": True})) if scalars else lifted
        lowered = self._lowered(lifted, explains=True)
        blames_ends = not planned.converts_io and (planned.refused_ends or scalars)
        if blames_ends and (lowered is None or isinstance(self._check(lowered), FailedRun)):
            self._check_converted(profile)
        return self._from(lifted, lowered)

    def _check_converted(self, profile: Guess) -> None:
        """A long search is spared where the profile blames the inputs or outputs, and the toolchain bears it out."""
        lowering = replace(self._with(profile), convert_io=True)
        try:
            lowered = lowering.written(lowering.planned(on_copy=True), measures=False)
        except (LoweringError, VerificationError, UsageError):
            return
        if not isinstance(self._check(lowered), FailedRun):
            runs, changes = counted(self._toolchain.runs, "run"), listed(lowered.planned.conversions)
            cause = f"in {runs}, it was right only with --convert-io ({changes})"
            raise LoweringError(f"the model is not right on {self._toolchain.name}: {cause}")

    def _from(self, guess: Guess, lowered: Lowered | None, may_learn: bool = True) -> tuple[Lowered, Guess] | None:
        """Go round until the model is right, or nothing more can be learnt."""
        if lowered is None:
            return None
        start, cures, self._incurable = guess, list[Cure](), []
        while isinstance(outcome := self._check(lowered), FailedRun):
            self._last, self._failure = guess, outcome.message
            # A profile may be the cause itself, so it gets less patience once half of the budget is spent.
            most = 1 if guess.source and self._toolchain.is_half_spent else _MOST_UNTESTED
            is_lost = len(cures) >= most and not any(cure.is_tested for cure in cures[-most:])
            if not may_learn or is_lost or not (step := self._next(guess, lowered, outcome)):
                return None
            guess, lowered, cure = step
            cures.append(cure)
            self._tested |= cure if cure.is_tested else Cure()
        with suppress(BudgetSpent):
            # A cure that was taken on trial may have been a detour, which a later one has made needless.
            for doubtful in [cure for cure in cures[:-1] if not cure.is_tested]:
                others = [cure for cure in cures if cure is not doubtful]
                shorter = functools.reduce(Guess.cured, others, replace(guess, cure=start.cure))
                if (again := self._lowered(shorter)) and not isinstance(found := self._check(again), FailedRun):
                    guess, lowered, outcome, cures = shorter, again, found, others
        return self._verified(lowered, guess, outcome)

    def _check(self, lowered: Lowered) -> Verification | FailedRun:
        self._show("the whole model")
        return self._toolchain.check(lowered)

    def _next(self, guess: Guess, lowered: Lowered, failure: FailedRun) -> _Step | None:
        """The lowered model is searched, not the original, since a route may be at fault."""
        model = lowered.model
        opset, ir_version = _versions_of(model)
        if failure.is_refusal and not self._toolchain.runs_anything(opset, ir_version):
            if not (step := self._first_usable(self._older_versions(model), guess, model)):
                self._remarks.append(f"not even a lone Relu or Add runs at opset {opset} and IR version {ir_version}")
            return step
        if not Runners(model).load():  # so it cannot be bisected either
            return self._first_usable([Cure(deny=tuple(graphs.foreign_ops(model.proto)))], guess, model)
        # Most toolchains refuse a piece that has no input, so each constant node would cost runs, and prove nothing.
        fold = replace(folding(model), is_tested=False)
        may_fold = failure.is_refusal and has_effect(fold, model, lowered.planned.plan.request)
        if may_fold and (step := self._first_usable([fold], guess, model)):
            return step
        return self._search(guess, lowered, failure) or self._without_culprit(guess, lowered)

    def _search(self, guess: Guess, lowered: Lowered, failure: FailedRun) -> _Step | None:
        """It ends at the first culprit that has a cure, or after too many that have none."""
        model, toolchain = lowered.model, self._toolchain
        #: Culprits that seem to fail only because they were cut out. They are the last resort.
        doubtful: list[CureSearch] = []

        def cure(fault: LocatedFault) -> None:
            search = CureSearch(fault, lowered.planned.plan.request)
            if search.is_due_to_the_cut():
                doubtful.append(search)
                return
            step = self._without_route(fault, guess, lowered) or self._first_usable(search.cures(), guess, model)
            if step is None:
                culprit = fault.culprit()
                self._incurable.append("; ".join([wording.title(culprit), *wording.details([culprit])]))
            if step is not None or len(self._incurable) >= _MOST_INCURABLE:
                raise _SearchEnded(step)

        # A gross fault is sought first, so that no runs go on nodes that are only slightly off.
        is_enough = failure.is_refusal or toolchain.compute_dtype
        for precision in [toolchain.compute_dtype or "float16"] if is_enough else ["float16", "float32"]:
            with closing(Bisector(model, model, toolchain, precision, False, self._show, cure)) as bisector:
                try:
                    bisector.run(failure.feeds)
                except _SearchEnded as ended:
                    return ended.step
                if step := self._first_usable((c for search in doubtful for c in search.cures()), guess, model):
                    return step
                doubtful.clear()
        return None

    def _without_culprit(self, guess: Guess, lowered: Lowered) -> _Step | None:
        """A broad cure that makes the whole model right; or else, on trial, one that gives other nodes to search."""
        failing, request, on_trial = lowered.model, lowered.planned.plan.request, None
        for cure in broad_cures(failing):
            if has_effect(cure, failing, request) and (step := self._first_usable([cure], guess, failing)):
                if not isinstance(self._check(step.lowered), FailedRun):
                    return step
                if _ops_of(step.lowered.model) != _ops_of(failing):
                    on_trial = on_trial or step._replace(cure=replace(cure, is_tested=False))
        return on_trial

    def _older_versions(self, model: Stored) -> Iterator[Cure]:
        opset, ir_version = _versions_of(model)
        for older, its_ir in _OLDER_VERSIONS.items():
            versions = min(opset, older), min(ir_version, its_ir)
            if self._toolchain.runs_anything(*versions):
                limits = {"opset": {"max": older}} if older < opset else {}
                yield Cure(limits=limits | {"max_ir_version": versions[1]})

    def _first_usable(self, cures: Iterable[Cure], guess: Guess, failing: Stored) -> _Step | None:
        """The first cure with which the original can be lowered, and to another model than the one that failed."""
        for cure in cures:
            if cure.pins_shapes:  # that changes what the model takes, which is the user's choice
                if not self._lowering.request.input_shapes:
                    self._remarks.append(_FIX_SHAPES)
                continue
            is_about_ends = not cure.limits.keys().isdisjoint(["dtypes", "scalar_inputs"])
            lowered = self._lowered(guess.cured(cure), explains=is_about_ends)
            if lowered and lowered.model.proto != failing.proto:
                return _Step(guess.cured(cure), lowered, cure)
        return None

    def _without_route(self, fault: LocatedFault, guess: Guess, lowered: Lowered) -> _Step | None:
        """Where a route that only the profile asked for is at fault, the toolchain may well take the op itself."""
        plan, made = lowered.planned.plan, {name for node in fault.nodes for name in node.outputs}
        origins = {plan.context.origins.get(name, name) for name in made}
        ops = {edit.before[-1].op for edit in plan.edits if edit.rules and edit.before[-1].outputs[0] in origins}
        freed = guess.freeing(ops)
        if freed == guess or not self._toolchain.gives_outputs:
            return None
        again = self._lowered(freed)
        return _Step(freed, again, Cure()) if again and again.model.proto != lowered.model.proto else None

    def _lowered(self, guess: Guess, explains: bool = False, planned: DryRun | None = None) -> Lowered | None:
        self._show("lowering")
        try:
            lowering = self._with(guess)
            planned = planned or lowering.planned(on_copy=True)
            if not planned.plan.blockers:
                return lowering.written(planned, measures=False)
        except (LoweringError, VerificationError, UsageError) as error:
            if isinstance(error, UsageError) and not self._toolchain.runs:
                raise  # later it is a guess that contradicts the options, as with --opset
            self._remarks += [f"with {guess.parent.name}: {error}"] if explains else []
            return None
        if explains:
            refused = listed([cause.refused for cause in causes_of(planned.blockers)])
            self._remarks.append(f"there is no route for {refused}")
            self._blocked = self._blocked or planned
        return None

    def _with(self, guess: Guess) -> Lowering:
        """The ops that the user denies stay denied."""
        request = self._lowering.request
        return replace(self._lowering, request=replace(request, target=guess.target.denying(request.target.deny)))

    def _verified(self, lowered: Lowered, guess: Guess, outcome: Verification) -> tuple[Lowered, Guess] | None:
        """The backend saw a few samples. Each rewritten site must also hold on hard values."""
        toolchain = self._toolchain
        report = ToolchainReport(
            toolchain.name,
            toolchain.runs,
            outcome if toolchain.gives_outputs else None,
            guess.parent.name if guess.source else None,
            guess.freed,
            guess.cure.to_toml(),
        )
        lowered = lowered._replace(report=replace(lowered.report, toolchain=report))
        if toolchain.gives_outputs and lowered.model.proto == self._lowering.original.proto:
            return lowered._replace(report=replace(lowered.report, verification=outcome)), guess
        try:
            return self._lowering.verified(lowered), guess
        except VerificationError as error:
            self._last, self._failure = guess, ""
            self._remarks.append(f"lowered for {guess.parent.name}, it passes on {toolchain.name}, but {error}")
            return None

    def _show(self, status: str) -> None:
        toolchain = self._toolchain
        self._lowering.request.progress(
            f"{toolchain.name}, {toolchain.runs} of {toolchain.max_runs} runs used: {status}"
        )

    def _error(self, cause: str) -> LoweringError:
        lines = [f"the model is not right on {self._toolchain.name}: {cause}"]
        if self._last is not None and (learnt := self._last.cure.to_toml()):
            lines += ["", "learnt so far:", textwrap.indent(learnt.rstrip(), "  ")]
        if self._failure:
            findings = [*self._failure.splitlines(), *dict.fromkeys(self._incurable)]
            lines += ["", "what still fails:", *(f"  {printable(finding)}" for finding in findings)]
        if remarks := [*self._remarks, *(self._blocked.hints if self._blocked else ())]:
            lines += ["", *dict.fromkeys(remarks)]
        return LoweringError("\n".join(lines))


def _versions_of(model: Stored) -> tuple[int, int]:
    return walk.opset_of(model.proto) or 13, model.proto.ir_version


def _ops_of(model: Stored) -> list[str]:
    return [node.op_type for node in model.proto.graph.node if node.op_type != "Constant"]
