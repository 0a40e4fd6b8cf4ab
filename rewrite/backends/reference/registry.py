"""The table of NumPy kernels that take the place of ONNX's own.

A kernel takes the node's inputs by position and its attributes by name, defaults filled in. It may also ask for
`version` (of the op's schema), `outputs` (their number) and `exact` (skip the rounding that the op prescribes).
Half floats reach it as float32, and the interpreter rounds its results.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kernel = Callable[..., Any]
_K = TypeVar("_K", bound=Kernel)

HALVES: frozenset[np.dtype[Any]] = frozenset(map(np.dtype, (np.float16, ml_dtypes.bfloat16)))
REALS: frozenset[np.dtype[Any]] = HALVES | {np.dtype(np.float32), np.dtype(np.float64)}
KERNELS: dict[str, Kernel] = {}


def kernel(*ops: str) -> Callable[[_K], _K]:
    def register(function: _K) -> _K:
        KERNELS.update(dict.fromkeys(ops, function))
        return function

    return register


def limits(dtype: np.dtype[Any]) -> Any:
    """NumPy's `iinfo` or `finfo`, for the narrow dtypes too."""
    info: Any = ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo
    return info(dtype)


def is_real(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in REALS


def integers(values: Any) -> list[int]:
    """An attribute or an input as a list of Python integers; an absent one is empty."""
    return [] if values is None else [int(value) for value in np.asarray(values).ravel().tolist()]


def lowest(dtype: np.dtype[Any]) -> Any:
    return False if dtype.kind == "b" else np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis of a tensor of that rank."""
    return vector.reshape(vector.shape + (1,) * (rank - axis % rank - vector.ndim))
