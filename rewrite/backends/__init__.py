"""Ways to run a model. Each backend is a module whose `session(model)` gives a function from feeds to outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from onnx_rewrite.errors import Error

__all__ = ["BackendError", "Feeds", "Session"]

Feeds = dict[str, NDArray[Any]]
#: Gives the graph's outputs in order: an array for a tensor, a list for a sequence, None for an empty optional.
Session = Callable[[Feeds], list[Any]]


class BackendError(Error):
    """A backend could not load or run a model. `unsupported` means that it lacks a kernel, an op or the opset."""

    def __init__(self, message: str, *, unsupported: bool = False) -> None:
        super().__init__(message)
        self.unsupported = unsupported
