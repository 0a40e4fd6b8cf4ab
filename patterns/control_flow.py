"""Branches and loops whose course is known."""

from __future__ import annotations

from onnx_rewrite import decomposes, require
from onnx_rewrite.dsl.term import Body, Term


@decomposes("If")
def decided_if(condition: Term, *, then_branch: Body, else_branch: Body) -> tuple[Term, ...]:
    """The branch that a known condition takes."""
    require(condition.value is not None, "its condition is known only at run time")
    return then_branch() if condition.value.all() else else_branch()
