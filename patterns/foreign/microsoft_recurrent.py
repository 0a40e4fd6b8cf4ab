"""The LSTM that ONNX Runtime's dynamic quantiser writes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import attributes_as, inputs_as
from onnx_rewrite.patterns.helpers.cells import CellFormulas, activations_of
from onnx_rewrite.patterns.helpers.loops import backwards, repeat, stack, zeros


@dataclass(frozen=True, eq=False)
class _Inputs:
    """Those of LSTM, with W and R transposed; then the scales and zero points of those two."""

    x: Term
    w: Term
    r: Term
    bias: Term | None = None
    lengths: Term | None = None
    h: Term | None = None
    c: Term | None = None
    peepholes: Term | None = None
    w_scale: Any = None
    w_zero: Any = None
    r_scale: Any = None
    r_zero: Any = None


@dataclass(frozen=True)
class _Attributes:
    hidden_size: int
    direction: str = "forward"
    input_forget: int = 0
    clip: float | None = None
    activations: list[str] | None = None
    activation_alpha: list[float] | None = None
    activation_beta: list[float] | None = None


_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@decomposes("com.microsoft::DynamicQuantizeLSTM")
@inputs_as(_Inputs)
@attributes_as(_Attributes)
def dynamic_quantize_lstm(inputs: _Inputs, *, attributes: _Attributes) -> tuple[Term, ...]:
    """An LSTM in a Loop, whose products take all of x, and each step's h, as DynamicQuantizeLinear rounds them"""
    require(inputs.lengths is None, "it has sequence_lens, and the scale of its state would depend on ended sequences")
    require(inputs.r_zero is not None, "it lacks its scales or zero points")
    require(attributes.direction in _IS_REVERSED, f"its direction is none of {', '.join(_IS_REVERSED)}")
    ways = [_one_way(inputs, attributes, index) for index in range(len(_IS_REVERSED[attributes.direction]))]
    h, c, y = zip(*ways)
    return stack(y, 1), stack(h), stack(c)


def _rounded(x: Term) -> Term:
    return op.DequantizeLinear(*op.DynamicQuantizeLinear(x))


def _one_way(inputs: _Inputs, attributes: _Attributes, index: int) -> tuple[Term, Term, Term]:
    """The last h and c, and every h."""

    def own(x: Term | None) -> Any:
        return None if x is None else op.Gather(x, index)

    def in_order_of_travel(x: Term) -> Term:
        return backwards(x) if _IS_REVERSED[attributes.direction][index] else x

    w = op.DequantizeLinear(own(inputs.w), own(inputs.w_scale), own(inputs.w_zero))
    r = op.DequantizeLinear(own(inputs.r), own(inputs.r_scale), own(inputs.r_zero))
    activations = activations_of({"op_type": "LSTM", **asdict(attributes)}, index + 1)[index]
    cell = CellFormulas(r, attributes.hidden_size, activations, attributes.clip)
    projected = in_order_of_travel(_rounded(inputs.x) @ w)
    if inputs.bias is not None:
        projected = projected + (cell.gates(own(inputs.bias), 0, 4) + cell.gates(own(inputs.bias), 4, 4))
    empty = zeros([inputs.x.shape[1], attributes.hidden_size], inputs.x)
    peepholes = own(inputs.peepholes)

    def step(t: Term, h: Term, c: Term) -> list[Term]:
        h, c = cell.lstm(
            op.Gather(projected, t), _rounded(h), c, input_forget=attributes.input_forget, peepholes=peepholes
        )
        return [h, c, h]

    h, c, y = repeat(inputs.x.shape[0], step, *(empty if x is None else own(x) for x in (inputs.h, inputs.c)))
    return h, c, in_order_of_travel(y)
