"""A node that has no route, and which of the search's reasons says best why."""

from __future__ import annotations

import keyword
import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from onnx_rewrite.ir.graph import Node
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.planning.route import Failure
from onnx_rewrite.support.text import printable
from onnx_rewrite.terms.rule import Decomposition, Rule

_MOST_DEPTH = 4
#: A rule for more ops than this changes a dtype or a rank, and is tried on almost any node.
_MANY_OPS = 12
# Most rules decline because they are for another case: "it has no padding". Their wording tells the others apart.
_RISK = re.compile(r"\b(may|would|but|must lie|overflows|vanishes|rounded|ruled out)\b")
_NEED = re.compile(r"\b(must|needs|not known|run time|more than|above|export)\b")


class Weight(IntEnum):
    """How much a reason tells the user, the most first."""

    #: A limit of the search, a rule of the user's own, or a rule that is only there to say why.
    STATED = 0
    #: A rule fits, but is not shown to be right on these values or in the target's arithmetic.
    RISK = 1
    #: A rule needs something that the node or the target lacks.
    NEED = 2
    OTHER_CASE = 3
    NOTHING = 4


class Reason(NamedTuple):
    weight: Weight
    text: str


@dataclass(frozen=True)
class Blocker:
    """A node that the target refuses, and why each rule for it did not apply."""

    node: str
    op: str
    #: The nodes and attributes that lead to its subgraph; empty in the main graph.
    path: tuple[str, ...]
    #: What is refused: the op, or some form of it.
    refused: str
    reasons: tuple[str, ...]
    #: The one reason that tells most.
    why: str
    weight: Weight = field(default=Weight.STATED, repr=False, compare=False)
    #: Later opsets in which something that was tried can be written.
    opsets: frozenset[int] = field(default=frozenset(), repr=False, compare=False)
    #: The first output of the original main graph's node that it is, lies inside, or was made from.
    origin: str = field(default="", repr=False, compare=False)
    #: The start of a rule for it; empty for what is no node.
    starter: str = field(default="", repr=False, compare=False)

    @property
    def location(self) -> str:
        return " > ".join(map(printable, [*self.path, self.node]))


def blocker_for(node: Node, path: tuple[str, ...], origin: str, failure: Failure) -> Blocker:
    # The rules that got furthest first.
    attempts = sorted(failure.attempts, key=lambda attempt: (attempt[0].is_built_in, isinstance(attempt[1], str)))
    reasons = tuple(f"{rule.name}: {_explained(why)}" for rule, why in attempts)
    weight, why = _best_reason(failure)
    if failure.limit:
        reasons, weight, why = (failure.limit, *reasons), Weight.STATED, failure.limit
    elif weight == Weight.NOTHING:
        why = "no rule covers this case" if attempts else "there is no rule for it"
    return Blocker(
        node.label, node.op, path, failure.what, reasons, why, weight, failure.opsets, origin, _starter(node)
    )


def _best_reason(failure: Failure, depth: int = 0) -> Reason:
    found = []
    for rule, why in sorted(failure.attempts, key=lambda attempt: isinstance(attempt[1], str)):
        weight, text = _decline(rule, why) if isinstance(why, str) else _need(why, failure, depth)
        if not rule.is_built_in:
            weight = Weight.STATED
        found.append(Reason(weight, text if depth else f"{text} (rule {rule.name})"))
    return min(found, key=lambda reason: reason.weight, default=Reason(Weight.NOTHING, ""))


def _decline(rule: Rule, text: str) -> Reason:
    is_general = isinstance(rule, Decomposition) and (rule.same_op or len(rule.ops) > _MANY_OPS)
    if isinstance(rule, Decomposition) and rule.refusal:
        return Reason(Weight.STATED, text)
    if _RISK.search(text):
        return Reason(Weight.RISK, text)
    return Reason(Weight.NEED if _NEED.search(text) else Weight.NOTHING if is_general else Weight.OTHER_CASE, text)


def _need(inner: Failure, outer: Failure, depth: int) -> Reason:
    """Of a rule whose formula has a node with no route."""
    if depth == 0 and (deeper := _best_reason(inner, 1)).weight <= Weight.RISK:
        # A step further from the user's node, so it does not come before that node's own risks.
        return Reason(Weight.RISK if inner.what == outer.what else Weight.NEED, f"{_needs(inner)}, and {deeper.text}")
    is_circle = not inner.what or kind_of(inner.what) == kind_of(outer.what)
    return Reason(Weight.NOTHING if is_circle else Weight.NEED, f"{_needs(inner)}, which is refused too")


def _needs(failure: Failure) -> str:
    what = re.split(r", which the target| \(", failure.what)[0]
    return f"it needs {what.replace(' needs opset ', ' of opset ')}"


def kind_of(refused: str) -> str:
    """What like refusals share: "on int64" for any op, or the wording without the values that differ between nodes."""
    if on_value := re.fullmatch(r"\S+ (on [^(]*)", refused):
        return on_value[1]
    return re.sub(r"=(\[.*?\]|[-+.\de]+\b)|(?<=the constant) [^,]+", "", refused)


def _explained(why: str | Failure, depth: int = 0) -> str:
    if isinstance(why, str):
        return why
    # A rule that only leads back to where the search came from says nothing new.
    further = [inner for _, inner in why.attempts if not (isinstance(inner, Failure) and not inner.what)]
    if not further or depth == _MOST_DEPTH:
        return f"{_needs(why)}, which has no {'other route' if why.attempts else 'route'}"
    return f"{_needs(why)}, and for that {_explained(further[0], depth + 1)}"


def _identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name), flags=re.ASCII).lower()
    return plain if plain.isidentifier() and not keyword.iskeyword(plain) else f"_{plain}"


def _signature(node: Node) -> str:
    if (schema := schema_of(node.op, node.opset) and schema_of(node.op)) is not None:
        inputs = [
            ("*{}" if f.variadic else "{}=None" if f.optional else "{}").format(_identifier(f.name))
            for f in schema.inputs
        ]
        keywords = sorted(schema.kinds)
    else:
        inputs = ["x"] if len(node.inputs) == 1 else [f"x{index}" for index in range(len(node.inputs))]
        keywords = [attribute.name for attribute in node.proto.attribute]
    plain = [name for name in keywords if name.isascii() and name.isidentifier() and not keyword.iskeyword(name)]
    star = ["*"] if plain and not any(name.startswith("*") for name in inputs) else []
    rest = ["**rest"] if len(plain) < len(keywords) else []
    return ", ".join([*inputs, *star, *plain, *rest])


def _starter(node: Node) -> str:
    name = node.op if "::" in node.op or schema_of(node.op, node.opset) else f"*::{node.op}"
    quoted = printable(name.replace("\\", "\\\\").replace('"', '\\"'))
    return (
        "from onnx_rewrite import decomposes, op\n\n"
        f'@decomposes("{quoted}")\n'
        f"def {_identifier(name.rpartition('::')[2])}_rule({_signature(node)}):\n"
        "    return ...  # the formula, from ops that the target accepts"
    )
