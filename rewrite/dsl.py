"""What rules need beyond the everyday names in `onnx_rewrite`. docs/writing-rules.md describes each name.

The built-in rules import nothing else of the engine, so a user's rule can do whatever they do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx_rewrite.ir import sizes, traits
from onnx_rewrite.ir.schemas import formal_inputs, formal_outputs, is_repeatable
from onnx_rewrite.ir.types import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, dtype_of, is_float, is_integer
from onnx_rewrite.terms.application import computed_in, has_float32, is_quantized, longest_axis
from onnx_rewrite.terms.builder import op
from onnx_rewrite.terms.conditions import (
    require_exact,
    require_finite,
    require_no_nan,
    require_unquantized,
    require_within,
)
from onnx_rewrite.terms.dim import Dim, larger, never_negative, same_size, smaller
from onnx_rewrite.terms.folding import FREE_ELEMENTS, MOST_ELEMENTS
from onnx_rewrite.terms.literals import as_term
from onnx_rewrite.terms.precision import cast, is_half
from onnx_rewrite.terms.records import attributes_as, inputs_as
from onnx_rewrite.terms.shape_values import sizes_in
from onnx_rewrite.terms.signals import NotApplicable, require
from onnx_rewrite.terms.term import Body, Call, Term, Trace, constant
from onnx_rewrite.terms.unrolling import MOST_STEPS, unrolled

__all__ = [  # noqa: RUF022
    # Dtypes
    "Array", "DType", "BOOL", "FLOAT32", "FLOAT64", "INT64", "cast", "dtype_of", "is_float", "is_half", "is_integer",
    # Dimensions
    "dims_in", "larger", "never_negative", "same_size", "smaller",
    # Constants
    "FREE_ELEMENTS", "as_term", "constant", "require_storable",
    # Conditions on values, and on how the target computes
    "computed_in", "has_float32", "is_quantized", "longest_axis",
    "require_exact", "require_finite", "require_no_nan", "require_unquantized", "require_within",
    # Ops
    "attributes_as", "formal_inputs", "formal_outputs", "inputs_as", "is_repeatable", "traits",
    # Bodies, and the ops behind a term
    "MOST_STEPS", "Body", "Call", "Trace", "unrolled",
    "NotApplicable",
]  # fmt: skip


def dims_in(vector: Term, what: str, signed: bool = False) -> list[Any]:
    """The elements of a short integer tensor, constant or not, as dimensions. Unless `signed`, none is negative."""
    if (known := sizes_in(vector)) is None:
        raise NotApplicable(f"the number of its {what} must be known")

    def element(index: int, size: sizes.Symbol) -> Dim:
        flat = cast(vector if vector.rank == 1 else op.Reshape(vector, [-1]), INT64)
        size = size if signed or sizes.at_least(size, 0) else sizes.unknown()
        return Dim(size, lambda rank: op.Gather(flat, [index] if rank else index))

    return [size if isinstance(size, int) else element(index, size) for index, size in enumerate(known)]


def require_storable(shape: Sequence[Any], what: str, *, replacing: Term | None = None) -> None:
    """Decline unless a constant of this shape may be built. Call it before NumPy allocates the array.

    The limit is that of constant folding: `MOST_ELEMENTS`, or the size of the weights that it is `replacing`.
    """
    limit = max(MOST_ELEMENTS, 0 if replacing is None else replacing.type.count or 0)
    count = math.prod(map(int, shape))
    require(count <= limit, f"its {what} would be a constant of {count:,} elements, and the limit is {limit:,}")
