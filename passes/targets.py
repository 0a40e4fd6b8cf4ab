"""`targets`: the built-in targets as a table, and one target as a file."""

from __future__ import annotations

from onnx_rewrite.support.plugins import offered
from onnx_rewrite.support.text import printable
from onnx_rewrite.targets import built_in_targets, load_target, to_toml


def target_file(name: str) -> str:
    """A built-in target or a target file as TOML, with what it extends merged in."""
    return to_toml(load_target(name))


def target_table() -> str:
    """One line for each built-in target. A `+` after the number of ops marks a partial list."""
    lines = [f"{'NAME':24}{'OPSET':7}{'OPS':6}DESCRIPTION"]
    for name in built_in_targets():
        target = load_target(name)
        opsets = f"{target.min_opset or ''}-{target.max_opset or ''}" if target.min_opset or target.max_opset else "any"
        ops = "all" if target.allow is None else str(len(target.allow))
        if target.partial:
            ops += "+"
        lines.append(f"{name:24}{opsets:7}{ops:6}{target.description}")
    lines += [printable(f"{entry.name:36} offered as {entry.value}") for entry in offered("targets")]
    return "\n".join(lines)
