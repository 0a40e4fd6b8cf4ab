"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onnx_rewrite.backends.reference import elementwise
from onnx_rewrite.backends.reference.registry import KERNELS, Array, Kernel

Activation = Callable[[Array], Any]

#: Each function, and how many of alpha and beta it consumes.
_ACTIVATIONS: dict[str, tuple[Kernel, int]] = {
    "relu": (elementwise.relu, 0),
    "tanh": (np.tanh, 0),
    "sigmoid": (elementwise.sigmoid, 0),
    "softsign": (elementwise.softsign, 0),
    "softplus": (elementwise.softplus, 0),
    "leakyrelu": (elementwise.leaky_relu, 1),
    "thresholdedrelu": (elementwise.thresholded_relu, 1),
    "elu": (elementwise.elu, 1),
    "hardsigmoid": (elementwise.hard_sigmoid, 2),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, 2),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), 2),
}


def _activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    function, count = _ACTIVATIONS[name.lower()]
    drawn = {key: next(values, None) for key, values in [("alpha", alphas), ("beta", betas)][:count]}
    return lambda x: function(x, **{key: value for key, value in drawn.items() if value is not None})


class _Cell:
    """One direction's step. Each method maps the projected input and the states to the next states."""

    def __init__(
        self, r: Array, bias: Array, peepholes: Array, functions: Sequence[Activation], clip: float, variant: int
    ) -> None:
        self.r, self.bias, self.peepholes, self.variant = r, bias, peepholes, variant
        self.functions, self.clip = functions, clip

    def gate(self, which: int, x: Array) -> Any:
        return self.functions[which](np.clip(x, -self.clip, self.clip))

    def rnn(self, x: Array, h: Array) -> list[Array]:
        return [self.gate(0, x + h @ self.r.T + self.bias)]

    def gru(self, x: Array, h: Array) -> list[Array]:
        (xz, xr, xh), (hz, hr, hh) = np.split(x, 3, -1), np.split(h @ self.r.T + self.bias, 3, -1)
        update, reset = self.gate(0, xz + hz), self.gate(0, xr + hr)
        recurrence = reset * hh if self.variant else (reset * h) @ np.split(self.r, 3)[2].T + np.split(self.bias, 3)[2]
        return [(1 - update) * self.gate(1, xh + recurrence) + update * h]

    def lstm(self, x: Array, h: Array, c: Array) -> list[Array]:
        def peep(which: int, state: Array) -> Any:
            return np.split(self.peepholes, 3)[which] * state if self.peepholes.size else 0

        i, o, f, candidate = np.split(x + h @ self.r.T + self.bias, 4, -1)
        i = self.gate(0, i + peep(0, c))
        c = (1 - i if self.variant else self.gate(0, f + peep(2, c))) * c + i * self.gate(1, candidate)
        return [self.gate(0, o + peep(1, c)) * self.functions[2](c), c]


def _recurrence(advance: Kernel, usual: list[str], state_count: int) -> Kernel:
    def run(
        x: Any, w: Array, r: Array, bias: Any = None, lengths: Any = None, h: Any = None, c: Any = None, p: Any = None,
        *, direction: str, hidden_size: int = 0, layout: int = 0, clip: float = np.inf, activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (), activation_beta: Sequence[float] = (),
        linear_before_reset: int = 0, input_forget: int = 0,
    ) -> tuple[Array, ...]:  # fmt: skip
        if layout:
            x, h, c = (value if value is None else value.swapaxes(0, 1) for value in (x, h, c))
        (steps, batch, _), (directions, width, hidden) = x.shape, r.shape
        alphas, betas = iter(activation_alpha), iter(activation_beta)
        functions = [_activation(name, alphas, betas) for name in activations or usual * directions]
        bias = np.zeros((directions, 2 * width), x.dtype) if bias is None else bias
        lengths = np.full(batch, steps) if lengths is None else lengths
        finals = [
            np.zeros((directions, batch, hidden), x.dtype) if s is None else s.copy() for s in (h, c)[:state_count]
        ]
        y = np.zeros((steps, directions, batch, hidden), x.dtype)
        for d in range(directions):
            peepholes, variant = np.zeros(0) if p is None else p[d], linear_before_reset or input_forget
            cell = _Cell(r[d], bias[d, width:], peepholes, functions[d * len(usual) :], clip, variant)
            projected = x @ w[d].T + bias[d, :width]
            for t in range(steps)[:: -1 if d or direction == "reverse" else 1]:
                live, states = t < lengths, advance(cell, projected[t], *(final[d] for final in finals))
                y[t, d, live] = states[0][live]
                for final, state in zip(finals, states, strict=True):
                    final[d, live] = state[live]
        for final in finals:  # The standard is silent on an empty sequence; this is what ONNX Runtime gives.
            final[:, lengths == 0] = 0
        return (y.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)) if layout else (y, *finals)

    return run


KERNELS.update(
    RNN=_recurrence(_Cell.rnn, ["Tanh"], 1),
    GRU=_recurrence(_Cell.gru, ["Sigmoid", "Tanh"], 1),
    LSTM=_recurrence(_Cell.lstm, ["Sigmoid", "Tanh", "Tanh"], 2),
)
