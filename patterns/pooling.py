"""Pooling."""

from __future__ import annotations

from onnx_rewrite import decomposes, op
from onnx_rewrite.dsl.term import Term


@decomposes("GlobalAveragePool")
def global_average_pool(x: Term) -> Term:
    """The mean over the spatial axes."""
    return op.ReduceMean(x, list(range(2, x.rank)), noop_with_empty_axes=1)
