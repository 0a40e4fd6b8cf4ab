"""The steps of one judgement: validity, then layout, then values."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, checker, helper, shape_inference

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.backends.reference import Evaluator
from onnx_rewrite.backends.reference.registry import REALS, Array, is_real, limits
from onnx_rewrite.ir.traits import RANDOM
from onnx_rewrite.ir.types import FLOAT32
from onnx_rewrite.rulecheck.oracle import distribution, float16, probes, traits
from onnx_rewrite.rulecheck.oracle.allowance import FACTOR, FINEST_UNIT, Allowance, widen
from onnx_rewrite.rulecheck.oracle.originals import FromEvaluator, FromRuntime, Original, Reference, consult
from onnx_rewrite.rulecheck.oracle.verdict import AGREES, Judgement, NoOracle
from onnx_rewrite.runtime.compare import tensors
from onnx_rewrite.runtime.run import runtime_outputs, runtime_session
from onnx_rewrite.support.text import printable

InDomain = Callable[[Feeds], Any]


def judge(
    original: ModelProto,
    rewritten: ModelProto,
    feeds: Feeds,
    *,
    error_bound: float = 0.0,
    reference: Reference | None = None,
    in_domain: InDomain | None = None,
    in_float16: bool = False,
) -> Judgement:
    """Whether `rewritten` is as good as `original` on these feeds.

    `error_bound` is that of a declared approximation. `reference` computes the original in NumPy, for an op that no
    backend has. `in_domain` gives a bool, or a mask that broadcasts to the outputs, of where the rule must hold.
    With `in_float16`, `rewritten` runs as on a target that computes in float16, and may declare float32 for float16.
    """
    with np.errstate(all="ignore"):
        inside = np.asarray(in_domain(feeds) if in_domain else True, bool)
        if inside.size and not inside.any():
            return Judgement("no oracle", "the inputs are outside the rule's domain")
        if fault := _new_fault(original, rewritten):
            return Judgement("differs", f"the result is not a valid model: {fault}")
        try:
            result = (_InFloat16 if in_float16 else _Replacement)(rewritten, feeds)
            truth = consult(original, feeds, reference)
            return _compare(truth.in_float16() if in_float16 else truth, result, error_bound, inside)
        except (NoOracle, BackendError) as error:
            return Judgement("no oracle", str(error))


class _Replacement:
    """The rewritten model, in the true arithmetic of its dtypes; on ONNX Runtime only where an op needs that."""

    def __init__(self, model: ModelProto, feeds: Feeds) -> None:
        self.model, self._feeds = model, feeds
        self.evaluator: Evaluator | None = None

    def run(self) -> list[Any]:
        try:
            self.evaluator = self.evaluator or Evaluator(self.model)
            return self.evaluator.run(self._feeds, hook=probes.bounded())
        except BackendError as error:
            if not error.unsupported:
                raise
        return runtime_session(self.model)(self._feeds)


class _InFloat16(_Replacement):
    """The rewritten model with every float rounded to float16, so that a Cast to float32 gains nothing."""

    def run(self) -> list[Any]:
        self.evaluator = self.evaluator or Evaluator(self.model)
        wide = {value.name for value in self.model.graph.input if value.type.tensor_type.elem_type == TensorProto.FLOAT}
        feeds = {name: x.astype(FLOAT32) if name in wide else x for name, x in self._feeds.items()}
        results = self.evaluator.run(feeds, hook=float16.rounding(probes.bounded()))
        return [float16.recast(result, FLOAT32, float16.FLOAT16) for result in results]


def _compare(original: Original, rewritten: _Replacement, error_bound: float, inside: Array) -> Judgement:
    names = [printable(output.name) for output in original.model.graph.output]
    try:
        got = rewritten.run()
    except BackendError as error:
        if error.unsupported:
            raise
        return _unless_open(original, inside, Judgement("differs", f"the result does not run: {error}"))
    if len(got) != len(original.own):
        return Judgement("differs", f"the result has {len(got)} outputs, not {len(original.own)}")
    for name, a, b in zip(names, map(_layout, original.own), map(_layout, got), strict=True):
        if a != b:
            return _unless_open(
                original, inside, Judgement("differs", f"{name} should be {a}, but is {b}", name, None, a, b)
            )
    owners = [name for name, value in zip(names, got, strict=True) for _ in tensors([value])]
    if original.may_be_random and _draws(original):
        index = distribution.first_mismatch(original.run, rewritten.run, FACTOR * _precision(original, rewritten)[0])
        return (
            AGREES
            if index is None
            else Judgement("differs", f"{owners[index]} has another distribution", owners[index])
        )
    pairs = list(zip(tensors(got), tensors(original.own), strict=True))
    if all(a.dtype.kind not in "OU" and a.tobytes() == b.tobytes() for a, b in pairs):
        return AGREES
    truths = tensors(original.truth)
    allowances = [Allowance(*pair, truths[i] if len(truths) == len(pairs) else pair[1]) for i, pair in enumerate(pairs)]
    unit, tiny = _precision(original, rewritten)
    for allowance in allowances:
        allowance.excuse(_outside(inside, allowance.truth.shape))
        allowance.allow_size(unit * original.rounds, original.floor, error_bound)
    checks = widen(allowances, original, unit, tiny)
    while failing := [(name, a) for name, a in zip(owners, allowances, strict=True) if a.wrong.any()]:
        if next(checks, "done") == "done":
            return AGREES if _same_bits_on_runtime(original, rewritten) else _difference(*failing[0])
    return AGREES


def _same_bits_on_runtime(original: Original, rewritten: _Replacement) -> bool:
    """Where ONNX Runtime stands for the truth, its own rounding is no fault: it may give the same bits for both.

    That shows nothing for 16-bit floats, which it computes in float32.
    """
    own = tensors(original.own)
    has_halves = any(is_real(x) and x.itemsize < 4 for x in [*own, *original.feeds.values()])
    if not isinstance(original, FromRuntime) or has_halves:
        return False
    got = runtime_outputs(rewritten.model, original.feeds)
    return got is not None and [x.tobytes() for x in tensors(got)] == [x.tobytes() for x in own]


def _unless_open(original: Original, inside: Array, judgement: Judgement) -> Judgement:
    """A result that fails as a whole is wrong only if the original's own shapes are beyond doubt."""
    if not inside.all():
        raise NoOracle("the inputs are outside the rule's domain")
    opinions = [*original.open_choices(), original.truth, original.second_opinion() or original.own]
    if any([x.shape for x in tensors(opinion)] != [x.shape for x in tensors(original.own)] for opinion in opinions):
        raise NoOracle("the oracles disagree on the shape of the original's result")
    return judgement


def _draws(original: Original) -> bool:
    """Whether the original is random on these feeds: Dropout is so only in training."""
    assert isinstance(original, FromEvaluator)
    found = False

    def hook(step: Any, inputs: list[Any], exact: bool) -> list[Any]:
        nonlocal found
        found |= step.op in RANDOM or (traits.may_be_random(step) and bool(inputs[2]))
        return list(step(inputs, exact))

    original.evaluator.run(original.feeds, hook=hook)
    return found


def _outside(inside: Array, shape: tuple[int, ...]) -> Any:
    with suppress(ValueError):
        return ~np.broadcast_to(inside, shape)
    return not inside.all()


def _layout(value: Any) -> str:
    if isinstance(value, list):
        return f"the sequence [{', '.join(map(_layout, value))}]"
    if value is None:
        return "an empty optional"
    return f"{'string' if value.dtype.kind in 'OU' else value.dtype.name}{list(value.shape)}"


def _precision(original: Original, rewritten: _Replacement) -> tuple[float, float]:
    """The ulp of 1, and the smallest normal number, of the coarsest float dtype that the example is held in."""
    dtypes = {x.dtype for x in tensors([*original.own, *original.feeds.values()]) if is_real(x)}
    dtypes |= REALS & {helper.tensor_dtype_to_np_dtype(t.data_type) for t in original.model.graph.initializer}
    evaluators = [original.evaluator if isinstance(original, FromEvaluator) else None, rewritten.evaluator]
    if not dtypes or not all(e and not any(map(traits.works_in_float32, e.graph.all_steps())) for e in evaluators):
        dtypes.add(np.dtype(np.float32))
    if isinstance(rewritten, _InFloat16) and any(x.dtype == FLOAT32 for x in tensors([*original.feeds.values()])):
        dtypes.add(float16.FLOAT16)
    coarsest = max(map(limits, dtypes), key=lambda info: float(info.eps))
    return max(float(coarsest.eps), FINEST_UNIT), float(coarsest.smallest_normal)


def _difference(name: str, allowance: Allowance) -> Judgement:
    index = tuple(np.argwhere(allowance.wrong)[0].tolist())
    expected, got, allowed = allowance.truth.item(index), allowance.got.item(index), float(allowance.allowed[index])
    if allowance.dtype.kind == "b":
        expected, got = bool(expected), bool(got)
    digits = ".17g" if allowance.dtype == np.float64 else ".9g"
    should, actual = (format(x, digits) if isinstance(x, float) else printable(repr(x)) for x in (expected, got))
    margin = f" within {allowed:.2g}" if allowed and np.isfinite(expected) else ""
    message = f"{name}{list(index) or ''} should be {should}{margin}, but is {actual}"
    return Judgement("differs", message, name, index, expected, got, allowed)


def _new_fault(original: ModelProto, rewritten: ModelProto) -> str | None:
    """What ONNX's checks find wrong with the result, unless they find the same in the original."""
    checks: list[Callable[[bytes], object]] = [
        checker.check_model,
        lambda model: shape_inference.infer_shapes(model, check_type=True, strict_mode=True),
    ]
    data = rewritten.SerializeToString()
    for check in checks:
        fault = _fault(check, data)
        if fault and fault != _fault(check, original.SerializeToString()):
            return fault
    return None


def _fault(check: Callable[[bytes], object], model: bytes) -> str | None:
    try:
        check(model)
    except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
        return printable(" ".join(str(error).split()))
    return None
