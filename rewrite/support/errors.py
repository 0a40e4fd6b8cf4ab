"""The errors that reach users."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_rewrite.support.records import plain


class Error(Exception):
    """The base of every error that this package raises on purpose."""


class ModelError(Error):
    """The input is not a usable ONNX model. `node` is the NodeProto at fault, where there is one."""

    def __init__(self, message: str, node: Any = None) -> None:
        super().__init__(message)
        self.node = node


class UsageError(Error, ValueError):
    """An argument, a target or a file other than the model is wrong, or the output cannot be written."""


class RuleError(Error):
    """A rule is mistaken; the message starts with its file and line. `reason` is the fault without its place."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message


class VerificationError(Error):
    """The result's outputs differ from the original's, or it fails ONNX's check where the original passes.

    `verification` is what was found, where the two models were compared.
    """

    def __init__(self, message: str, verification: Any = None) -> None:
        super().__init__(message)
        self.verification = verification

    def to_dict(self) -> dict[str, Any]:
        return {"status": "differs", "message": str(self), "verification": plain(self.verification)}


class LoweringError(Error):
    """Some nodes have no route to the target.

    `blockers` has a `Blocker` for each, and `hints` the next steps. `details` is the message with the search's reasons.
    """

    def __init__(
        self, message: str, blockers: Sequence[Any] = (), hints: Sequence[str] = (), details: str = ""
    ) -> None:
        super().__init__(message)
        self.blockers, self.hints, self.details = tuple(blockers), tuple(hints), details or message

    def to_dict(self) -> dict[str, Any]:
        return {"status": "refused", "message": str(self), "blockers": plain(self.blockers), "hints": list(self.hints)}
