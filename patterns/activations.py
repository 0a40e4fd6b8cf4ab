"""Activations."""

from __future__ import annotations

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.term import Term


@decomposes("Sigmoid")
def sigmoid(x: Term) -> Term:
    """1 / (1 + exp(-x))"""
    return 1 / (1 + op.Exp(x * -1))


@decomposes("HardSigmoid")
def hard_sigmoid(x: Term, *, alpha: float, beta: float) -> Term:
    """clip(alpha · x + beta, 0, 1)"""
    return op.Clip(alpha * x + beta, 0, 1)


@decomposes("HardSwish")
def hard_swish(x: Term) -> Term:
    """x · clip(x / 6 + 1/2, 0, 1)"""
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@decomposes("PRelu")
def prelu(x: Term, slope: Term) -> Term:
    """slope · x where x < 0, else x"""
    return op.Where(x < 0, slope * x, x)


@decomposes("Clip")
def clip(x: Term, low: Term | None = None, high: Term | None = None) -> Term:
    """min(max(x, low), high)"""
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)
