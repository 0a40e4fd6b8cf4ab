"""The target that takes only what each of several takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_rewrite.ir.schemas import PINNED_OPSET, standard_ops
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import listed
from onnx_rewrite.targets.names import spelt
from onnx_rewrite.targets.target import Target

#: How the values of a key combine, among the targets that have it.
_NARROWEST: dict[str, Any] = {
    **dict.fromkeys(["max_ir_version", "max_rank", "max_dim"], min),
    **dict.fromkeys(["static_shapes", "plain_names", "numbers_copies", "simplify"], any),
    **dict.fromkeys(["functions", "shared_constants", "scalar_inputs"], all),
    "dtypes": lambda lists: sorted(set.intersection(*map(set, lists))),
    "compute_dtype": lambda values: [n for v in values for n in ([v] if isinstance(v, str) else v)],
    **dict.fromkeys(["require", "refuse"], lambda lists: [entry for entries in lists for entry in entries]),
}


def common_target(targets: Sequence[Target]) -> Target:
    if len(targets) == 1:
        return targets[0]
    tables, name = [target.to_dict() for target in targets], " and ".join(target.name for target in targets)
    keys = {
        key: combine(values)
        for key, combine in _NARROWEST.items()
        if (values := [table[key] for table in tables if key in table])
    }
    low, high = max(t.min_opset or 1 for t in targets), min(t.max_opset or PINNED_OPSET for t in targets)
    if low > high or keys.get("dtypes") == []:
        lacking = "opset" if low > high else "dtype"
        raise UsageError(f"{listed([t.name for t in targets], 8)} have no {lacking} in common; name one with --target")
    named = standard_ops().union(*(target.allow or () for target in targets))
    taken = {op for op in named if all(target.lists(op, PINNED_OPSET) for target in targets)}
    unknown = {op for op in taken if any(target.is_unknown(op) for target in targets)}
    return Target(
        name,
        allow=sorted(map(spelt, taken - unknown)),
        unknown=sorted(map(spelt, unknown)),
        deny=sorted({op for table in tables for op in table.get("deny", ())}),
        opset={"min": low, "max": high},
        fallback=all(target.falls_back for target in targets),
        lenient=all(target.lenient or target.allow is None for target in targets),
        **keys,
    )
