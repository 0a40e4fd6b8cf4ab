"""One step of an RNN, a GRU and an LSTM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_rewrite import Term, op, require
from onnx_rewrite.patterns.helpers.shapes import part

#: Each activation's parameters, with their defaults.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "ScaledTanh": {"alpha": None, "beta": None},
}
_NAMES = {name.lower(): name for name in _PARAMETERS}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


class Activation(NamedTuple):
    name: str
    parameters: dict[str, Any]

    def __call__(self, x: Term) -> Term:
        if self.name == "Affine":
            return x * self.parameters["alpha"] + self.parameters["beta"]
        if self.name == "ScaledTanh":
            return op.Tanh(x * self.parameters["beta"]) * self.parameters["alpha"]
        return op[self.name](x, **self.parameters)


def activations_of(attributes: dict[str, Any], directions: int) -> list[list[Activation]]:
    """Those of each direction. The alphas and betas go, in order, to the activations that take one."""
    usual = _USUAL[attributes["op_type"]]
    names = attributes.get("activations") or usual * directions
    require(len(names) >= len(usual) * directions, "it names too few activations")
    given = {key: iter(attributes.get(f"activation_{key}") or ()) for key in ("alpha", "beta")}
    found = []
    for name in (_NAMES.get(name.lower(), name) for name in names):
        require(name in _PARAMETERS, f"ONNX defines no activation {name!r}")
        parameters = {key: next(given[key], default) for key, default in _PARAMETERS[name].items()}
        require(None not in parameters.values(), f"its activation {name} needs an alpha and a beta")
        found.append(Activation(name, parameters))
    return [found[index * len(usual) :][: len(usual)] for index in range(directions)]


def as_attributes(activations: Sequence[Activation]) -> dict[str, Any]:
    """The attributes that ask for these activations."""
    alphas, betas = ([a.parameters[key] for a in activations if key in a.parameters] for key in ("alpha", "beta"))
    names = [activation.name for activation in activations]
    return {
        "activations": None if names in _USUAL.values() else names,
        "activation_alpha": alphas or None,
        "activation_beta": betas or None,
    }


@dataclass(frozen=True, eq=False)
class CellFormulas:
    """Each step maps x, the input already multiplied by W and with its biases, and the state to the next state."""

    #: R transposed, so that it multiplies from the right.
    r: Term
    hidden: Any
    activations: Sequence[Activation]
    clip: float | None

    def gates(self, x: Term, first: int, count: int = 1) -> Term:
        """The columns of one gate, or of several in a row."""
        return part(x, x.rank - 1, first * self.hidden, (first + count) * self.hidden)

    def activated(self, which: int, x: Term) -> Term:
        return self.activations[which](x if self.clip is None else op.Clip(x, -self.clip, self.clip))

    def rnn(self, x: Term, h: Term) -> list[Term]:
        return [self.activated(0, x + h @ self.r)]

    def gru(self, x: Term, h: Term, *, linear_before_reset: int, inner_bias: Term | None) -> list[Term]:
        """With `linear_before_reset`, the reset gate scales R's last bias too, so x cannot hold that one."""
        both = self.activated(0, self.gates(x, 0, 2) + h @ self.gates(self.r, 0, 2))
        update, reset, r = self.gates(both, 0), self.gates(both, 1), self.gates(self.r, 2)
        if linear_before_reset:
            recalled = reset * (h @ r if inner_bias is None else h @ r + inner_bias)
        else:
            recalled = (reset * h) @ r
        return [(1 - update) * self.activated(1, self.gates(x, 2) + recalled) + update * h]

    def lstm(self, x: Term, h: Term, c: Term, *, input_forget: int, peepholes: Term | None) -> list[Term]:
        return self.gated(x + h @ self.r, c, input_forget=input_forget, peepholes=peepholes)

    def gated(self, z: Term, c: Term, *, input_forget: int, peepholes: Term | None) -> list[Term]:
        """An LSTM's step behind its products. The gates lie in the order input, output, forget, cell."""
        together = self.activated(0, self.gates(z, 0, 3))

        def gate(index: int, seen: Term) -> Term:
            if peepholes is None:
                return self.gates(together, index)
            return self.activated(0, self.gates(z, index) + self.gates(peepholes, index) * seen)

        admitted = gate(0, c)
        c = (1 - admitted if input_forget else gate(2, c)) * c + admitted * self.activated(1, self.gates(z, 3))
        return [gate(1, c) * self.activations[2](c), c]
