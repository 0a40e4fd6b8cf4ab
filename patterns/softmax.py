"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

from onnx_rewrite import decomposes, op, require
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._precision import cast, widened
from onnx_rewrite.patterns._shapes import along, arange, move_axis


@decomposes("Softmax")
@widened
def softmax(x: Term, *, axis: int) -> Term:
    """e / sum(e), with e = exp(x - max(x))"""
    weights = op.Exp(x - op.ReduceMax(x, [axis]))
    return weights / op.ReduceSum(weights, [axis])


@decomposes("LogSoftmax")
@widened
def log_softmax(x: Term, *, axis: int) -> Term:
    """s - log(sum(exp(s))), with s = x - max(x)"""
    shifted = x - op.ReduceMax(x, [axis])
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), [axis]))


@decomposes("Hardmax")
def hardmax(x: Term, *, axis: int) -> Term:
    """[i = argmax(x)]"""
    return cast(op.ArgMax(x, axis=axis) == along(arange(x.shape[axis]), axis, x.rank), x.dtype)


@decomposes("Softmax")
def softmax_last_axis(x: Term, *, axis: int) -> Term:
    """Softmax along the last axis, between two Transposes"""
    require(axis % x.rank != x.rank - 1, "its axis is the last already")
    return move_axis(op.Softmax(move_axis(x, axis, -1), axis=-1), -1, axis)
