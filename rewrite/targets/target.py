"""A target, and how it judges a node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnx_rewrite.opsets.form import Form
from onnx_rewrite.opsets.schemas import schema_of


@dataclass(frozen=True)
class Target:
    """With `allow` None, every standard op is accepted. Non-standard ops are `domain::Op`."""

    name: str = "the target"
    allow: frozenset[str] | None = None
    deny: frozenset[str] = frozenset()
    min_opset: int | None = None
    max_opset: int | None = None
    max_rank: int | None = None

    def denying(self, ops: Iterable[str]) -> Target:
        return replace(self, deny=self.deny | frozenset(ops))

    def lists(self, op: str, opset: int) -> bool:
        """Whether it takes the op in some form."""
        if self._denies(op):
            return False
        return schema_of(op, opset) is not None if self.allow is None else op in self.allow

    def tolerates(self, op: str, opset: int) -> bool:
        """Whether a node that it does not list may stay if there is no route: nothing is known of such an op."""
        return self.allow is None and not self._denies(op) and schema_of(op, opset) is None

    def has_limits(self, op: str) -> bool:
        """Whether `refusal` looks at more than the name of this op."""
        return self.max_rank is not None

    def refusal(self, form: Form) -> str | None:
        """What it refuses about the node, as a noun phrase that starts with the op; None if it takes the node."""
        if not self.lists(form.op, form.opset):
            return form.op
        if self.max_rank is not None:
            for type_ in [*(term.type for term in form.inputs if term is not None), *form.outputs]:
                if type_.shape is None or len(type_.shape) > self.max_rank:
                    return f"{form.op} on {'an unknown rank' if type_.shape is None else f'rank {len(type_.shape)}'}"
        return None

    def _denies(self, op: str) -> bool:
        return op in self.deny or op.rpartition("::")[2] in self.deny
