"""What `bisect` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from onnx_rewrite.passes.bisect.page import as_html
from onnx_rewrite.passes.bisect.wording import as_text
from onnx_rewrite.passes.pages import save_page
from onnx_rewrite.support.records import plain
from onnx_rewrite.verification.results import Metrics

Status = Literal["agrees", "culprits", "unexplained", "not checked", "waiting"]
Kind = Literal["wrong", "refused", "crashed", "hung"]


@dataclass(frozen=True)
class Neighbour:
    """A node at or near a culprit, for drawing."""

    label: str
    op: str
    #: The type of its first output.
    gives: str
    #: The neighbours that it reads from, by their places in the list.
    reads: tuple[int, ...]
    is_culprit: bool


@dataclass(frozen=True)
class Culprit:
    """A node of the original that fails on the right inputs, or a group of nodes that fails only together."""

    node: str
    op: str
    kind: Kind
    #: What is wrong with the values, or the backend's message.
    detail: str
    #: The whole group, which is `node` alone in most cases.
    nodes: tuple[str, ...]
    ops: tuple[str, ...]
    #: The node's place in the original's order.
    position: int
    #: The figures for the tensor that is wrong.
    output: Metrics | None = None
    #: With two models: the nodes of the second that stand for it.
    counterparts: tuple[str, ...] = ()
    neighbours: tuple[Neighbour, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Workaround:
    """What to run so that the backend never meets the culprits."""

    commands: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    #: The text of the target file that the commands name.
    target: str = ""
    split_at: tuple[str, ...] = ()
    #: Whether the backend gave the right outputs for the whole model so changed; None where that was not tried.
    confirmed: bool | None = None
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class PieceError:
    """One run of a piece, which spans these places of the depth-first order."""

    first: int
    last: int
    #: Both are root mean squares, as shares of the values.
    error: float
    allowed: float
    outcome: Literal["passed", "wrong", "refused", "crashed", "hung"]


@dataclass(frozen=True)
class ErrorProfile:
    """The error along the model. Places count the nodes depth first, without the constants."""

    size: int = 0
    checks: tuple[PieceError, ...] = ()
    #: Place, tensor and error, from one run of the whole model with a few inner tensors as outputs.
    accumulated: tuple[tuple[int, str, float], ...] = ()
    #: The place of each culprit.
    culprits: tuple[int, ...] = ()


@dataclass(frozen=True)
class Bisection:
    """The culprits, and how to avoid them. `str` gives the report."""

    status: Status
    #: What was compared with ONNX Runtime's run of the original.
    subject: str
    #: The earliest first.
    culprits: tuple[Culprit, ...] = ()
    way_out: Workaround | None = None
    #: How many times the backend ran, the runs that tried the workaround included.
    runs: int = 0
    #: The rounding that was allowed.
    precision: str = "float16"
    notes: tuple[str, ...] = ()
    #: The folders of the jobs to run before the next call.
    waiting: tuple[str, ...] = ()
    depth: ErrorProfile = field(default=ErrorProfile(), repr=False)
    #: False for a command, which only accepts or refuses a model.
    gives_outputs: bool = True

    def __str__(self) -> str:
        return as_text(self)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, with None for a number that is not finite."""
        return dict(plain(self))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file."""
        save_page(as_html(self), path)
