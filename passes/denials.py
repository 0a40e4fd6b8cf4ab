"""Denied ops that a model does not have. That is no error, as a denial also keeps an op out of the routes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx

from onnx_rewrite.ir.model import ops_in
from onnx_rewrite.support.shell import command_line
from onnx_rewrite.support.text import printable, suggestion
from onnx_rewrite.targets import Target


class Unmatched(NamedTuple):
    message: str
    #: Whether the model has the op under another domain, so that the denial is surely a slip.
    is_slip: bool


def unmatched_denials(deny: str | Iterable[str], target: Target, model: onnx.ModelProto) -> Iterator[Unmatched]:
    """`deny` is as the user gave it. The target has those names too, as the model spells them."""
    given = {_bare(name).strip().lower() for name in (deny.split(",") if isinstance(deny, str) else deny)}
    ops = ops_in(model) if given else set()
    others = {_bare(op): op for op in sorted(ops) if target.deny.isdisjoint([op, _bare(op)])}
    for name in sorted(target.deny - ops - set(map(_bare, ops))):
        if (bare := _bare(name)).lower() in given:
            same = next((op for other, op in others.items() if other.lower() == bare.lower()), None)
            nearest = f"; did you mean {printable(same)}?" if same else suggestion(bare, others)
            yield Unmatched(f"{command_line('--deny', name)} matches no op of the model{nearest}", bool(same))


def _bare(op: str) -> str:
    return op.rpartition("::")[2]
