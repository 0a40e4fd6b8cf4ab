"""What a model does with each of its values: builds shapes from it, quantises by it, or computes with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import onnx

from onnx_rewrite.passes.repro.flow import Flow, Step, Value, downstream, sources

#: The operands that say how data is arranged, by what they are called in reports.
_STRUCTURE: dict[str, dict[str, tuple[int, ...]]] = {
    "shape": {
        **dict.fromkeys(["Reshape", "Expand", "Tile", "CenterCropPad", "AffineGrid", "Split", "SplitToSequence"], (1,)),
        **dict.fromkeys(["ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"], (0,)),
        **dict.fromkeys(["TopK", "OneHot", "Upsample", "Trilu"], (1,)),
        **dict.fromkeys(["Col2Im", "DFT"], (1, 2)),
        "NonMaxSuppression": (2,),
        "MaxUnpool": (2,),
        "STFT": (1, 3),
        "Resize": (1, 2, 3),
        "Range": (0, 1, 2),
        "MelWeightMatrix": (0, 1, 2, 3, 4),
        "Pad": (1, 3),
        "Slice": (1, 2, 3, 4),
        **dict.fromkeys(["RNN", "GRU", "LSTM"], (4,)),
        "ReverseSequence": (1,),
    },
    "axes": dict.fromkeys(["Squeeze", "Unsqueeze", "CumSum", "CumProd", "Reduce"], (1,)),
    "index": {
        **dict.fromkeys(["Gather", "GatherElements", "GatherND", "Compress", "SequenceAt", "SequenceErase"], (1,)),
        **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND", "MaxUnpool"], (1,)),
        **dict.fromkeys(["SequenceInsert", "RoiAlign"], (2,)),
    },
    "control": {"If": (0,), "Loop": (0, 1), "Dropout": (2,)},
}
_SCALES = {"QuantizeLinear": (1,), "DequantizeLinear": (1,), "QLinearConv": (1, 4, 6), "QLinearMatMul": (1, 4, 6)}
_ZERO_POINTS = {op: tuple(position + 1 for position in positions) for op, positions in _SCALES.items()}
_ZERO_POINTS |= {"MatMulInteger": (2, 3), "ConvInteger": (2, 3)}
#: These read numbers that are written in a formula. What any other op reads is taken for a weight.
_FORMULA = "Add Sub Mul Div Pow Mod Clip Max Min Sum Mean Where Pad Dropout Sqrt Reciprocal Neg Log Exp BitShift"
_FORMULA += " Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor Not NonMaxSuppression Loop Scan"
_FORMULA_OPS = {*_FORMULA.split(), "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
#: The result of these holds values of their first input.
_VIEWS = {"Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Tile"}
_VIEWS |= {"Slice", "Gather", "Split", "Trilu", "Concat"}
#: Sizes are computed with these.
_SIZE_OPS = _VIEWS | _FORMULA_OPS - {"Loop", "Scan"}
_SIZE_OPS |= {"Floor", "Ceil", "Round", "Abs", "Range", "ConstantOfShape", "ScatterND", "ScatterElements", "GatherND"}
_SIZE_OPS |= {"ReduceProd", "ReduceSum", "ReduceMax", "ReduceMin", "CumSum"}
_SHAPE_READERS = ("Shape", "Size")


class Roles:
    def __init__(self, flow: Flow) -> None:
        self._steps = flow.steps
        #: The values that the inputs' contents, and not just their shapes, have a part in.
        self.data = downstream(flow.inputs, _SHAPE_READERS)
        self._computed = downstream(flow.inputs, ())
        #: Operands that arrange data, and what they are computed from; each with its kind.
        self.structural = self._structural(lambda step: not self.data.intersection(step.outputs))
        #: The same, where the computation takes in data too.
        self.steering = self._structural(lambda step: True)
        self.scales = self._viewed_as(lambda step, position: position in _SCALES.get(_name(step), ()))
        self.zero_points = self._viewed_as(lambda step, position: position in _ZERO_POINTS.get(_name(step), ()))
        self.weight_scales = self._viewed_as(self._scales_a_weight)
        self.weights = self._viewed_as(_is_weight)
        #: Indices into a stored table, as a palettised weight has.
        self.codes = self._viewed_as(self._is_code)
        self.foreign = self._viewed_as(lambda step, position: "::" in step.op or not onnx.defs.has(step.op))

    def bias_scales(self) -> Iterator[tuple[Value, Value, Value]]:
        """The scale of each quantised bias, with those of the input and the weight, whose product it has to be."""
        for step in self._steps:
            if step.op in ("Conv", "ConvTranspose", "Gemm") and len(operands := list(sources(step))) == 3:
                makers = [maker for value in operands for maker in value.producers]
                scales = [maker.input(1) for maker in makers if _name(maker) == "DequantizeLinear"]
                if len(scales) == 3 and scales[0] and scales[1] and scales[2]:
                    yield scales[2], scales[0], scales[1]

    def _structural_operands(self) -> Iterator[tuple[Value, str]]:
        for step in self._steps:
            op = "Reduce" if step.op.startswith("Reduce") else step.op
            for kind, operands in _STRUCTURE.items():
                yield from ((value, kind) for position in operands.get(op, ()) if (value := step.input(position)))

    def _structural(self, passes: Callable[[Step], bool]) -> dict[Value, str]:
        kinds = dict(self._structural_operands())
        pending = list(kinds)
        while pending:
            value = pending.pop()
            for step in value.producers:
                fresh = [v for v in sources(step) if v not in kinds] if step.op in _SIZE_OPS and passes(step) else []
                kinds |= dict.fromkeys(fresh, kinds[value])
                pending += fresh
        return kinds

    def _viewed_as(self, reads: Callable[[Step, int], bool]) -> set[Value]:
        """The operands that are read in this way, and the values that they are views of."""
        found = {v for step in self._steps for position, v in enumerate(step.inputs) if v and reads(step, position)}
        pending = list(found)
        while pending:
            fresh = {value for step in pending.pop().producers for value in _viewed(step) if value not in found}
            found |= fresh
            pending += fresh
        return found

    def _scales_a_weight(self, step: Step, position: int) -> bool:
        return position in _SCALES.get(_name(step), ()) and position != 6 and step.inputs[position - 1] not in self.data

    def _is_code(self, step: Step, position: int) -> bool:
        return step.op in ("Gather", "GatherElements") and position == 1 and step.inputs[0] not in self._computed


def _name(step: Step) -> str:
    return step.op.removeprefix("com.microsoft::")


def _viewed(step: Step) -> Iterable[Value]:
    return filter(None, step.inputs[: None if step.op == "Concat" else 1] if step.op in _VIEWS else ())


def _is_weight(step: Step, position: int) -> bool:
    return step.op not in _FORMULA_OPS and step.op not in _VIEWS and step.op not in _SHAPE_READERS
