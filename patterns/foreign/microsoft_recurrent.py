"""The LSTM that ONNX Runtime's dynamic quantiser writes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from onnx_rewrite import Term, decomposes, op, require
from onnx_rewrite.dsl import attributes_as, inputs_as
from onnx_rewrite.patterns.foreign.microsoft import plus
from onnx_rewrite.patterns.foreign.microsoft_quantized import dynamic_quantize_matmul
from onnx_rewrite.patterns.helpers.cells import CellFormulas, activations_of
from onnx_rewrite.patterns.helpers.loops import backwards, repeat, stack, zeros


@dataclass(frozen=True, eq=False)
class _LstmInputs:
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
class _LstmAttributes:
    hidden_size: int
    direction: str = "forward"
    input_forget: int = 0
    clip: float | None = None
    activations: list[str] | None = None
    activation_alpha: list[float] | None = None
    activation_beta: list[float] | None = None


_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@decomposes("com.microsoft::DynamicQuantizeLSTM")
@inputs_as(_LstmInputs)
@attributes_as(_LstmAttributes)
def dynamic_quantize_lstm(inputs: _LstmInputs, *, attributes: _LstmAttributes) -> tuple[Term, ...]:
    """An LSTM in a Loop, with DynamicQuantizeMatMul of all of x, and of each step's h"""
    require(inputs.lengths is None, "it has sequence_lens, and the scale of its state would depend on ended sequences")
    require(inputs.r_zero is not None, "it lacks its scales or zero points")
    require(attributes.direction in _IS_REVERSED, f"its direction is none of {', '.join(_IS_REVERSED)}")
    ways = [_one_way(inputs, attributes, index) for index in range(len(_IS_REVERSED[attributes.direction]))]
    h, c, y = zip(*ways)
    return stack(y, 1), stack(h), stack(c)


def _one_way(inputs: _LstmInputs, attributes: _LstmAttributes, index: int) -> tuple[Term, Term, Term]:
    """The last h and c, and every h."""

    def own(x: Term | None) -> Any:
        return None if x is None else op.Gather(x, index)

    def in_order_of_travel(x: Term) -> Term:
        return backwards(x) if _IS_REVERSED[attributes.direction][index] else x

    def product(x: Term, *weights: Term) -> Any:
        return dynamic_quantize_matmul(x, *map(own, weights))

    activations = activations_of({"op_type": "LSTM", **asdict(attributes)}, index + 1)[index]
    cell = CellFormulas(own(inputs.r), attributes.hidden_size, activations, attributes.clip)
    projected = in_order_of_travel(product(inputs.x, inputs.w, inputs.w_scale, inputs.w_zero))
    bias = None if (both := own(inputs.bias)) is None else cell.gates(both, 0, 4) + cell.gates(both, 4, 4)
    empty = zeros([inputs.x.shape[1], attributes.hidden_size], inputs.x)

    def step(t: Term, h: Term, c: Term) -> list[Term]:
        # The sum has the kernel's order: another last bit may change a code of h, and all later steps with it.
        z = plus(op.Gather(projected, t), product(h, inputs.r, inputs.r_scale, inputs.r_zero), bias)
        h, c = cell.gated(z, c, input_forget=attributes.input_forget, peepholes=own(inputs.peepholes))
        return [h, c, h]

    h, c, y = repeat(inputs.x.shape[0], step, *(empty if x is None else own(x) for x in (inputs.h, inputs.c)))
    return h, c, in_order_of_travel(y)
