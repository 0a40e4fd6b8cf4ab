"""Checks of quantised models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_rewrite.ir.index import reached
from onnx_rewrite.ir.schemas import paired, schema_of
from onnx_rewrite.ir.traits import MOVING, PRODUCTS, SHAPE_READERS, is_qlinear
from onnx_rewrite.ir.types import Array, is_float
from onnx_rewrite.passes.lint.findings import Remark, check
from onnx_rewrite.passes.lint.subject import Subject
from onnx_rewrite.terms.reader import TypedModel, Visit, value_of
from onnx_rewrite.terms.term import Term

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
#: These commute with quantisation, so converters propagate the scale and zero point through them.
_SCALE_PRESERVING = MOVING | {"MaxPool", "Concat", "Pad", "Dropout"}


@check("Q001", "warning")
def float_island(subject: Subject) -> Iterator[Remark]:
    """Part of a quantised model computes in floats.

    An integer device takes a node that has a DequantizeLinear on each input and a QuantizeLinear after it, give or
    take a bias, a ReLU and changes of layout. Whatever else lies between them runs on the CPU, or is quantised by
    the converter on a grid of its own choosing. A detector's box decoding is the usual case.

    Quantise these nodes too, or cut them off with `onnx-rewrite split` and run them on the host.
    """
    typed = subject.typed
    quantizers = (visit.given for visit in typed.of(_Q) if len(visit.given) > 1)
    if not any(scale.constant and not x.constant for x, scale, *_ in quantizers):
        return  # with weights alone quantised, or with scales found at run time, floats are meant
    for island in _islands(typed):
        first, last = island[0].node.label, island[-1].node.label
        extent = f"the {len(island):,} nodes from {first} to {last}" if len(island) > 1 else first
        for visit in island:
            message = f"this quantised model runs {visit.op} in floats"
            yield Remark(visit.where, message, f"quantise {extent}", group="islands")


def _islands(typed: TypedModel) -> list[list[Visit]]:
    """The connected float nodes that no group of DQ, op and Q covers, where at least one of them computes."""
    dequantized: set[Term] = set()
    weights: set[Term] = set()
    #: Results that are not yet quantised again, each with the node that began its group.
    pending: dict[Term, Visit] = {}
    floating: dict[Visit, None] = {}
    has_integer_ops = any("QLinear" in op for op in typed.model.ops)
    for visit in typed.visits:
        op, floats = visit.plain_op, [term for term in visit.given if _is_float(term)]
        data = [term for term in floats if not term.constant and term not in weights]
        if all(term.constant or term in weights for term in visit.given) and not visit.inner:
            weights.update(visit.outputs)
        elif op == _DQ or (op in _SCALE_PRESERVING and data and dequantized.issuperset(data)):
            dequantized.update(visit.outputs)
        elif op == _Q or op in SHAPE_READERS or not data:
            continue
        elif dequantized.issuperset(data) and not has_integer_ops:
            pending |= dict.fromkeys(visit.outputs, visit)
        elif len(data) == 1 and data[0] in pending and _fuses(visit, pending[data[0]]):
            pending |= dict.fromkeys(visit.outputs, pending[data[0]])
        else:
            floating[visit] = None
    for term, head in pending.items():
        leaves = term in typed.results or any(reader in floating for reader in typed.readers.get(term, ()))
        if leaves and _is_float(term) and head.op not in PRODUCTS:  # a layer can hand over its wide accumulator
            floating[head] = floating[typed.producers[term]] = None
    return [group for group in _connected(typed, floating) if any(visit.op not in _SCALE_PRESERVING for visit in group)]


def _is_float(term: Term) -> bool:
    return term.type.dtype is not None and is_float(term.dtype)


def _fuses(visit: Visit, head: Visit) -> bool:
    return visit.op in _SCALE_PRESERVING or visit.op in ("Relu", "Clip") or (visit.op == "Add" and head.op in PRODUCTS)


def _connected(typed: TypedModel, members: dict[Visit, None]) -> list[list[Visit]]:
    """Members that read one value, or of which one feeds the other, are one group."""

    def neighbours(item: Visit | Term) -> list[Visit | Term]:
        if isinstance(item, Visit):
            return [term for term in (*item.given, *item.outputs) if not term.constant]
        return [
            visit for visit in (typed.producers.get(item), *typed.readers.get(item, ())) if visit and visit in members
        ]

    labels: dict[Visit | Term, Visit] = {}
    for start in members:
        if start not in labels:
            labels |= dict.fromkeys(reached(list[Visit | Term]([start]), neighbours), start)
    groups: dict[Visit, list[Visit]] = {}
    for visit in filter(labels.__contains__, typed.visits):
        groups.setdefault(labels[visit], []).append(visit)
    return list(groups.values())


@check("Q002", "error")
def grids_disagree(subject: Subject) -> Iterator[Remark]:
    """A DequantizeLinear has another scale, zero point or axis than the QuantizeLinear that feeds it.

    The values come back stretched or shifted. Converters that fuse the pair keep one of the two grids, so each
    computes something else.

    Give both nodes the same parameters.
    """
    typed, sources = subject.typed, dict[Term, tuple[Visit, bool]]()
    for visit in typed.of(_Q, _DQ, *MOVING, "MaxPool") if next(typed.of(_DQ), None) else ():
        if visit.plain_op == _Q:
            sources[visit.outputs[0]] = visit, True
        elif visit.given and visit.given[0] in sources:
            source, is_direct = sources[visit.given[0]]
            if visit.plain_op != _DQ:
                sources |= dict.fromkeys(visit.outputs, (source, False))
            elif difference := _difference(source, visit, is_direct):
                message = f"it has {difference} in {source.node.label}, which quantised its input"
                yield Remark(visit.where, message, group="pairs")


def _difference(first: Visit, second: Visit, is_direct: bool) -> str:
    for position, what in ((1, "scale"), (2, "zero point")):
        a, b = (_parameter(visit, position) for visit in (first, second))
        if a is None or b is None or not np.isfinite(a).all() or (max(a.size, b.size) > 1 and not is_direct):
            continue
        if a.size != b.size and min(a.size, b.size) > 1:
            return f"{b.size} values as its {what}, against {a.size}"
        a, b = np.broadcast_arrays(a, b)
        is_half = any(visit.given[1].dtype.itemsize < 4 for visit in (first, second))
        if (unequal := ~np.isclose(a, b, 1e-2 if is_half and position == 1 else 1e-6, 0)).any():
            return f"the {what} {b[unequal][0]:.6g}, against {a[unequal][0]:.6g}"
    shape, scale = second.given[0].type.shape, _parameter(first, 1)
    if is_direct and shape and scale is not None and scale.size > 1 and np.ptp(scale):
        axes = [next((a.i for a in v.node.proto.attribute if a.name == "axis"), 1) for v in (first, second)]
        if (axes[0] - axes[1]) % len(shape):
            return f"the axis {axes[1]}, against {axes[0]}"
    return ""


def _parameter(visit: Visit, position: int) -> Array | None:
    value = np.zeros(1) if visit.input(position) is None else value_of(visit.input(position))
    return None if value is None else value.astype(np.float64).ravel()


@check("Q003", "error")
def bad_scale(subject: Subject) -> Iterator[Remark]:
    """A quantisation scale is zero, infinite or NaN.

    Quantising divides by it. Calibration gives zero for a tensor or channel that never changed, and NaN where the
    float model gave NaN. It is a warning where only some channels of a stored weight have a scale of zero.

    Calibrate on data that exercises the tensor, or give the scale a floor.
    """
    typed = subject.typed
    ops = [op.rpartition("::")[2] for op in typed.model.ops]
    for visit in typed.of(_Q, _DQ, *filter(is_qlinear, ops)):
        for term in _scales(visit):
            if (value := value_of(term)) is None:
                continue
            values = value.astype(np.float64).ravel()
            if (bad := values[(values == 0) | ~np.isfinite(values)]).size:
                share = f" in {bad.size} of {values.size} places" if values.size > 1 else ""
                is_pruned = visit.plain_op == _DQ and visit.given[0].constant and not bad.any() and values.any()
                message = f"the scale `{term.name}` is {bad[0]:g}{share}"
                yield Remark(visit.where, message, severity="warning" if is_pruned else None, group="scales")
                break


def _scales(visit: Visit) -> list[Any]:
    if (schema := schema_of(visit.op, visit.node.opset)) is not None:
        return [term for formal, term in paired(schema.inputs, visit.inputs) if formal.name.endswith("scale")]
    if visit.plain_op in (_Q, _DQ):
        return [visit.input(1)]
    return [term for term in visit.given if _is_float(term)]  # an integer op has no other floats
