"""What installed packages offer through entry points. None of their code runs until the user names one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import listed, printable

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

Group = Literal["rules", "targets"]


def offered(group: Group) -> EntryPoints:
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    return entry_points(group=f"onnx_rewrite.{group}")


def load_offered(group: Group, name: str) -> object:
    """The object behind one of the offered names."""
    entries = {entry.value: entry for entry in offered(group).select(name=name)}
    if len(entries) > 1:
        raise UsageError(f"several packages offer {group} named {printable(name)}: {listed(sorted(entries))}")
    [entry] = entries.values()
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(printable(f"cannot load {name}, which is offered as {entry.value}: {cause}")) from error
