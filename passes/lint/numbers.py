"""Checks for numbers that overflow, underflow or are invalid."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from onnx_rewrite.ir import sizes
from onnx_rewrite.ir.traits import PRODUCTS
from onnx_rewrite.ir.types import FLOAT32, Array, DType, is_float
from onnx_rewrite.passes.lint.findings import Remark, check
from onnx_rewrite.passes.lint.subject import Subject
from onnx_rewrite.passes.lint.target import remark
from onnx_rewrite.terms.reader import TypedModel, Visit, value_of
from onnx_rewrite.terms.term import Term

#: Larger constants are weights, of which some are always tiny.
_MAX_SMALL_CONSTANT = 4096
_BATCH_NORMS = ("BatchNormalization", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "BatchNorm")
#: An infinity is a valid operand of these.
_SELECTING = frozenset(
    ["Where", "Min", "Max", "Clip", "Pad", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
)


@check("N001", "error")
def constant_overflows(subject: Subject) -> Iterator[Remark]:
    """A constant is too large for the float that the target computes in.

    float16 ends at 65,504, so a variance of 9e4 becomes infinite on the device. The layer then gives a constant or
    NaN, with no error. The same model is right on the CPU that it was tested on.

    `--fix` folds the constant into ones that fit, where a rule can. Otherwise rescale the layer before export.
    """
    for verdicts in subject.verdicts:
        if (dtype := verdicts.target.compute_dtype) is None:
            continue
        from onnx_rewrite.targets.precision import overflowing_constant

        # A node with no verdict has no such constant: the plan has read its weights.
        for visit in subject.typed.visits:
            verdict = verdicts.by_place.get(visit.where)
            if verdict is None or (verdict.fate == "blocked" and verdict.overflows):
                continue
            if (lost := overflowing_constant(visit.form(), dtype)) is not None:
                message = f"the constant {lost:.6g} overflows {dtype.name}, which {verdicts.target.name} computes in"
                yield remark(verdict, message)._replace(group=visit.op + verdicts.target.name)


@check("N002", "warning")
def constant_vanishes(subject: Subject) -> Iterator[Remark]:
    """An epsilon or a factor is zero in the float that the target computes in.

    float16 rounds everything below 3e-8 to zero. An epsilon of 1e-12 then no longer guards its division, and an
    all-zero input gives NaN. Weights are not judged: a few tiny ones do no harm.

    Export with a larger epsilon; 6.1e-5 is the least that a device without subnormal numbers keeps.
    """
    for dtype, target in subject.narrow_floats.items():
        for visit in subject.typed.visits:
            for what, values in _small_constants(visit):
                with np.errstate(all="ignore"):
                    lost = (values != 0) & (values.astype(dtype) == 0)
                if lost.any() and (what == "divisor" or lost[values != 0].all()) and not _is_covered(visit, dtype):
                    message = f"the {what} {values[lost].flat[0]:.3g} is 0 in {dtype.name}, which {target} computes in"
                    yield Remark(visit.where, message, group=what + target)


def _small_constants(visit: Visit) -> Iterator[tuple[str, Array]]:
    for attribute in visit.node.proto.attribute:
        if attribute.name in ("epsilon", "eps") and attribute.f:
            yield "epsilon", np.array([attribute.f])
    if visit.call is not None and visit.op in ("Add", "Sub", "Sum", "Mul", "Div", "Max", "Clip"):
        for position, term in enumerate(visit.call.inputs):
            if (values := _small_floats(term)) is not None and (visit.op in ("Mul", "Div") or values.size == 1):
                yield "divisor" if (visit.op, position) == ("Div", 1) else "constant", values


def _small_floats(term: Term | None) -> Array | None:
    if term is None or not term.constant or not is_float(term.dtype) or (term.type.count or 0) > _MAX_SMALL_CONSTANT:
        return None
    return None if (values := value_of(term)) is None else values.astype(np.float64)


def _is_covered(visit: Visit, dtype: DType) -> bool:
    """Whether the epsilon is added to a stored variance that does not vanish."""
    variance = _small_floats(visit.input(4)) if visit.op.endswith(_BATCH_NORMS) else None
    with np.errstate(all="ignore"):
        return variance is not None and bool(variance.astype(dtype).all())


@check("N003", "error")
def negative_variance(subject: Subject) -> Iterator[Remark]:
    """A batch normalisation has a negative variance, or a Sqrt a negative constant.

    Its root is NaN, and so is everything after it. Pruning, averaging or quantising the statistics as though they
    were weights does this, and so does swapping the mean and the variance. It is a warning where epsilon covers it.

    Restore the statistics, or estimate them again.
    """
    for visit in subject.typed.of(*_BATCH_NORMS, "Sqrt"):
        term = visit.input(0 if visit.op == "Sqrt" else 4)
        values = _small_floats(term) if visit.op == "Sqrt" else value_of(term)
        if values is not None and (negative := values[values < 0].astype(np.float64)).size:
            given = [a.f for a in visit.node.proto.attribute if a.name in ("epsilon", "eps")]
            what, epsilon = ("constant under the root", 0.0) if visit.op == "Sqrt" else ("variance", [*given, 1e-5][0])
            message = f"the {what} is negative in {negative.size} of {values.size} places, down to {negative.min():.3g}"
            is_covered = negative.min() + epsilon > 0
            yield Remark(visit.where, message, severity="warning" if is_covered else None, group=visit.op)


@check("N004", "error", on_request=True)
def non_finite_weight(subject: Subject) -> Iterator[Remark]:
    """A weight holds NaN or an infinity.

    Training diverged, or a conversion to float16 overflowed. Masks, whose values are 0 and -inf, and infinite bounds
    are not reported. This check reads every weight, so it runs only when selected: `--check-weights`.

    Export an earlier checkpoint.
    """
    typed, seen = subject.typed, set[Term]()
    for visit in typed.visits:
        for term in visit.given:
            is_stored = term.call is None and term.type.dtype is not None and is_float(term.dtype)
            if is_stored and term not in seen and (values := _stored_values(visit, term)) is not None:
                seen.add(term)
                if values.size and not (finite := np.isfinite(values)).all() and not _is_intended(typed, term, values):
                    count, nans = values.size - int(finite.sum()), int(np.isnan(values).sum())
                    message = f"`{term.name}` has {nans:,} NaN and {count - nans:,} infinite of {values.size:,} values"
                    yield Remark(visit.where, message, group="weights")


def _stored_values(visit: Visit, term: Term) -> Array | None:
    """An initializer that is an input too is no constant, but is a weight all the same."""
    model = visit.scope.reader.model
    if term.name in model.variables and term.name in model.graph.initializers:
        return model.stored.array(model.graph.initializers[term.name])
    return value_of(term)


def _is_intended(typed: TypedModel, term: Term, values: Array) -> bool:
    if all(visit.op in _SELECTING for visit in typed.readers[term]):
        return values.size == 1 or not np.isnan(values).any()
    is_weight = any(visit.op in PRODUCTS for visit in typed.readers[term])
    return not is_weight and bool(((values == 0) | (values == -np.inf)).all())


@check("N005", "warning")
def exp_overflows(subject: Subject) -> Iterator[Remark]:
    """An Exp overflows within the known bounds of its input.

    Exp is infinite from 11.1 in float16, and from 88.7 in float32. A detector's box sizes are the usual case. Bounds
    come from a quantisation grid, a bounded activation or `--input-range`, through at most one layer of weights.

    Clip the input, subtract its maximum, or move the Exp to the host with `onnx-rewrite split`.
    """
    for visit in subject.typed.of("Exp", "Sinh", "Cosh"):
        if (limit := _limit(subject, visit)) and not _only_divides(subject.typed, visit):
            found, (largest, dtype) = subject.bounds.of(visit.given[0]), limit
            reach = found.high if visit.op == "Exp" else found.magnitude
            if math.log(largest) + (0 if visit.op == "Exp" else math.log(2)) < reach < math.inf:
                start = f"{visit.op} overflows {dtype} from {math.log(largest):.3g}"
                message = f"{start}, and its input reaches {reach:.4g} within {found.source}"
                yield Remark(visit.where, message, group=start)


def _only_divides(typed: TypedModel, visit: Visit) -> bool:
    """In 1 / (1 + exp(x)), an infinity gives the right result."""
    readers = typed.readers.get(visit.outputs[0], [])
    if len(readers) != 1 or readers[0].op != "Add":
        return False
    total = readers[0].outputs[0]
    last = typed.readers.get(total, [])
    return bool(last) and all(v.op == "Reciprocal" or (v.op == "Div" and v.input(0) is not total) for v in last)


@check("N006", "warning")
def squares_overflow(subject: Subject) -> Iterator[Remark]:
    """A square, or a sum of squares, overflows within the known bounds of its input.

    In float16, 256 squared is infinite already, and so is the sum over 2,048 channels after a ReLU6. A norm of such
    values is then infinite though its true value fits. Bounds are found as for `exp-overflows`.

    Scale the values down first, or `--deny ReduceL2` to get a form that divides by the largest.
    """
    typed = subject.typed
    for visit in typed.of("Mul", "Pow", "ReduceL2", "ReduceSumSquare", "LpNormalization"):
        if (visit.op == "Mul" and visit.input(0) is not visit.input(1)) or not (limit := _limit(subject, visit)):
            continue
        if limit[0] >= _largest(FLOAT32) and not subject.settings.input_ranges:
            continue  # no activation or quantisation bounds a value anywhere near 1e19
        if not (count := _squares_summed(typed, visit)):
            continue
        found = subject.bounds.of(visit.given[0])
        if limit[0] < count * found.magnitude * found.magnitude < math.inf:
            what = f"the sum of {count:,} squares" if count > 1 else "the square"
            reach = f"its input reaches {found.magnitude:.4g} within {found.source}"
            yield Remark(visit.where, f"{what} overflows {limit[1]}: {reach}", group=str(limit[1]))


def _squares_summed(typed: TypedModel, visit: Visit) -> int:
    """How many squares go into one result, at least; 0 where the node squares nothing."""
    from onnx_rewrite.passes.lint.bounds import is_square

    call: Any = visit.call
    if call is None or visit.failure:
        return 0
    shape = visit.given[0].type.shape
    if visit.op == "LpNormalization":
        if call.attributes["p"] != 2:
            return 0
        return max(sizes.least(shape[call.attributes["axis"]]) or 1, 1) if shape else 1
    if visit.op in ("Mul", "Pow"):
        sums = [reader for reader in typed.readers.get(visit.outputs[0], []) if reader.op == "ReduceSum"]
        if not is_square(visit) or not sums:
            return int(is_square(visit))
        visit = sums[0]
    before, after = ([n for n in s or () if isinstance(n, int)] for s in (shape, visit.outputs[0].type.shape))
    return max(math.prod(before) // max(math.prod(after), 1), 1) if visit.outputs[0].type.shape is not None else 1


def _limit(subject: Subject, visit: Visit) -> tuple[float, str] | None:
    """The largest value of the narrowest float that the node is computed in, and that float's name."""
    dtype = visit.given[0].type.dtype if visit.given else None
    if dtype is None or not is_float(dtype) or visit.outputs[0] in subject.faults.after_fault:
        return None
    return min((_largest(each), each.name) for each in (dtype, *subject.narrow_floats))


def _largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)
