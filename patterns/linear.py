"""Linear algebra."""

from __future__ import annotations

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.term import Term
from onnx_rewrite.patterns._shapes import move_axis


@decomposes("Gemm")
def gemm(a: Term, b: Term, c: Term | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Term:
    """alpha · A' B' + beta · C"""
    y = (move_axis(a, -1, -2) if transA else a) @ (op.Transpose(b) if transB else b)
    y = y if alpha == 1 else alpha * y
    return y if c is None or beta == 0 else y + (c if beta == 1 else beta * c)
