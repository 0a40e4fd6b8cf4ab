"""A target, and whether it accepts a node."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable
from typing import Any

from onnx_rewrite.ir.schemas import PINNED_OPSET, is_classical_ml, schema_of, standard_ops
from onnx_rewrite.ir.types import DType, Type
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable
from onnx_rewrite.targets.conditions import matched, reads_place, unmet
from onnx_rewrite.targets.files import merged, read_target
from onnx_rewrite.targets.names import dtype_name, dtype_named, spelt
from onnx_rewrite.targets.operands import all_types, data_inputs, is_static
from onnx_rewrite.targets.precision import overflowing_constant, vanishing_divisor
from onnx_rewrite.targets.vocabulary import COMPUTE_FLOATS, COMPUTE_INTEGERS, Table, checked
from onnx_rewrite.terms.form import Form

#: The end of a refusal's message, by the entry's `wrong` and `sometimes`.
_FAULTS = {
    (False, False): "",
    (False, True): ", which the target may refuse",
    (True, False): ", which the target computes wrongly",
    (True, True): ", which the target may compute wrongly",
}


class Target:
    """What a converter, runtime or device accepts. The keywords are the keys of a target file.

    Target(name="my-npu", extends="core", deny=["Erf"], require=[{"ops": "Conv", "rank": 4}])
    """

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        parent = keys.pop("extends", None)
        table = checked({"name": name, **keys})
        self._adopt(merged(table, None if parent is None else load_target(parent)._table))

    def _adopt(self, table: Table) -> Target:
        def ops(key: str) -> frozenset[str]:
            return frozenset(op.removeprefix("::") for op in table.get(key, ()))

        self._table = table
        self.name: str = table.get("name", "the target")
        self.description: str = table.get("description", "")
        self.min_opset: int | None = table.get("opset", {}).get("min")
        self.max_opset: int | None = table.get("opset", {}).get("max")
        self.max_ir_version: int | None = table.get("max_ir_version")
        self.max_rank: int | None = table.get("max_rank")
        self.max_dim: int | None = table.get("max_dim")
        self.static_shapes: bool = table.get("static_shapes", False)
        self.scalar_inputs: bool = table.get("scalar_inputs", True)
        self.falls_back: bool = table.get("fallback", False)
        self.shared_constants: bool = table.get("shared_constants", True)
        self.plain_names: bool = table.get("plain_names", False)
        self.numbers_copies: bool = table.get("numbers_copies", False)
        self.simplify: bool = table.get("simplify", False)
        reads_places = any(reads_place(entry) for key in ("require", "refuse") for entry in table.get(key, ()))
        looks_inside = reads_places or self.plain_names or self.numbers_copies or not self.shared_constants
        #: A toolchain inlines functions before it looks at names, readers and neighbours, so limits on those do too.
        self.functions: bool = table.get("functions", True) and not looks_inside
        self.lenient: bool = table.get("lenient", False)
        self.partial: bool = table.get("partial", False)
        self.dtypes = frozenset(map(dtype_named, table["dtypes"])) if "dtypes" in table else None
        stated = table.get("compute_dtype", [])
        names = [stated] if isinstance(stated, str) else stated
        #: Whether float16 is its only float dtype, so that a float32 model must be converted.
        self.only_float16 = [dtype.name for dtype in self.dtypes or () if dtype.kind == "f"] == ["float16"]
        names = ["float16", *names] if self.only_float16 else names
        #: The float dtype that wider floats are computed in. None where each tensor keeps its own.
        self.compute_dtype: DType | None = next((dtype_named(n) for n in names if n in COMPUTE_FLOATS), None)
        #: Whether float models are quantised, so that no float value is exact on the device.
        self.quantizes: bool = any(name in COMPUTE_INTEGERS for name in names)
        #: None accepts every standard op. Ops of other domains are `domain::Op`.
        self.allow = ops("allow") if "allow" in table else None
        self.deny, self._unknown = ops("deny"), ops("unknown")
        self._limits_values = bool(self.dtypes is not None or self.max_rank or self.max_dim or self.static_shapes)
        self._entries: dict[tuple[str, bool], list[tuple[bool, Table]]] = {}
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self._table == other._table

    def __hash__(self) -> int:
        return hash((self.name, self.allow, self.deny))

    def __repr__(self) -> str:
        return f"<Target {printable(self.name)}>"

    def to_dict(self) -> dict[str, Any]:
        """Keywords that make an equal target, with what it extends merged in."""
        return copy.deepcopy(self._table)

    def denying(self, ops: Iterable[str]) -> Target:
        denied = sorted(map(spelt, self.deny.union(ops)))
        return copy.copy(self)._adopt(self._table | {"deny": denied}) if denied else self

    def maybe_taking(self, ops: Iterable[str]) -> Target:
        """With those of these non-standard ops that it `tolerates` as unknown ones, which are kept as they are."""
        added = {op for op in ops if self.tolerates(op, PINNED_OPSET) and not self.lists(op, PINNED_OPSET)}
        unknown = sorted(map(spelt, self._unknown | added))
        return copy.copy(self)._adopt(self._table | {"unknown": unknown}) if added and self.functions else self

    def lists(self, op: str, opset: int) -> bool:
        """Whether it takes the op in some form, or may do so."""
        if self._denies(op):
            return False
        if (is_classical_ml(op) if self.allow is None else op in self.allow) or op in self._unknown:
            return True
        return (self.allow is None or self.partial) and schema_of(op, opset) is not None

    def is_unknown(self, op: str) -> bool:
        """Whether it is not known if the target takes the op. Such a node is kept, but is better not made."""
        omitted = self.partial and op in standard_ops() and op not in (self.allow or ())
        return (omitted or op in self._unknown) and not self._denies(op)

    def may_lack(self, op: str, opset: int) -> bool:
        """Whether the op as such is refused or in doubt, whatever its form."""
        refusals = (entry for is_requirement, entry in self._entries_for(op) if not is_requirement)
        is_refused = any(entry.keys() <= {"ops", "sometimes", "wrong", "note"} for entry in refusals)
        return is_refused or self.is_unknown(op) or not self.lists(op, opset)

    def tolerates(self, op: str, opset: int) -> bool:
        """Whether a node that it does not list may stay if there is no route: nothing is known of such an op."""
        return (self.allow is None or self.lenient) and not self._denies(op) and schema_of(op, opset) is None

    def has_limits(self, op: str) -> bool:
        """Whether `refusal` looks at more than the name of this op."""
        has_general = op != "Constant" and (self._limits_values or self.compute_dtype is not None)
        return has_general or bool(self._entries_for(op)) or self.limits_place(op)

    def limits_place(self, op: str) -> bool:
        """Whether it may refuse a node of this op for where it stands."""
        return bool(self._entries_for(op, on_place=True))

    def spelt_out(self, op: str) -> frozenset[str]:
        """The attributes to write even at their defaults, since it may refuse a node that omits them."""
        entries = self._entries_for(op)
        return frozenset(
            name for required, entry in entries for name in entry.get("given" if required else "absent", ())
        )

    def refusal(self, form: Form) -> str | None:
        """What it refuses about the node, as a noun phrase that starts with the op; None if it takes the node."""
        return self._refusal(form, self._entries_on(form))

    def place_refusal(self, form: Form) -> str | None:
        """What it refuses about where the node stands."""
        return _first_refusal(form, self._entries_for(form.op, on_place=True))

    def may_take(self, form: Form) -> bool:
        """Whether the node may work although it is refused, so that it is kept if it has no route."""
        if self.lenient and any(type_.shape is None for type_ in all_types(form)):
            return self.lists(form.op, form.opset)
        return self._refusal(form, [item for item in self._entries_on(form) if not item[1].get("sometimes")]) is None

    def leaves_to_fallback(self, form: Form) -> bool:
        """Whether the refused node runs on another processor. One that the target takes and gets wrong does not."""
        is_wrong = self.precision_refusal(form) is not None or self.may_compute_wrongly(form)
        return self.falls_back and not (is_wrong and self.lists(form.op, form.opset))

    def may_leave(self, form: Form) -> bool:
        """Whether the refused node may stay if it has no route."""
        return self.leaves_to_fallback(form) or self.may_take(form)

    def may_compute_wrongly(self, form: Form) -> bool:
        """Whether it may run the node and give wrong numbers, so that no fallback would catch it."""
        entries = [(required, entry) for required, entry in self._entries_on(form) if entry.get("wrong")]
        return any((unmet if required else matched)(entry, form) is not None for required, entry in entries)

    def _refusal(self, form: Form, entries: list[tuple[bool, Table]]) -> str | None:
        if not self.lists(form.op, form.opset):
            return form.op
        # A Constant is checked at its readers, like an initializer: they decide whether it is data or only a shape.
        if self._limits_values and form.op != "Constant":
            for type_ in [*(term.type for term in data_inputs(form)), *form.outputs]:
                if (refused := self.value_refusal(type_)) is not None:
                    return f"{form.op} on {refused}"
        return _first_refusal(form, entries) or self.precision_refusal(form)

    def precision_refusal(self, form: Form) -> str | None:
        """The last of its refusals: a constant of the node that its arithmetic cannot hold."""
        if (dtype := self.compute_dtype) is None or form.op == "Constant":
            return None
        if (lost := overflowing_constant(form, dtype)) is not None:
            return f"{form.op} with the constant {lost:.6g}, which overflows {dtype.name}"
        if (lost := vanishing_divisor(form, dtype)) is not None:
            return f"{form.op} by the constant {lost:.6g}, which is 0 in {dtype.name}"
        return None

    def value_refusal(self, type_: Type) -> str | None:
        """What it refuses about a value of this type, as a noun phrase: "int64", "rank 5"."""
        if self.dtypes is not None and type_.dtype is not None and type_.dtype not in self.dtypes:
            return dtype_name(type_.dtype)
        if type_.shape is None:
            return "an unknown rank" if self.max_rank or self.static_shapes else None
        if self.max_rank and len(type_.shape) > self.max_rank:
            return f"rank {len(type_.shape)}"
        if self.max_dim and any(isinstance(size, int) and size > self.max_dim for size in type_.shape):
            return f"a dimension above {self.max_dim}"
        return "a dynamic shape" if self.static_shapes and not is_static(type_.shape) else None

    def _denies(self, op: str) -> bool:
        return op in self.deny or op.rpartition("::")[2] in self.deny

    def _entries_on(self, form: Form) -> list[tuple[bool, Table]]:
        """A node that is in no graph yet is not judged by its place."""
        entries = self._entries_for(form.op)
        return entries if form.place is None else entries + self._entries_for(form.op, on_place=True)

    def _entries_for(self, op: str, on_place: bool = False) -> list[tuple[bool, Table]]:
        """The op's entries, each with whether it is a requirement. One without `ops` is for all but Constant."""
        if (op, on_place) not in self._entries:
            name = spelt(op)
            self._entries[op, on_place] = [
                (key == "require", entry)
                for key in ("require", "refuse")
                for entry in self._table.get(key, ())
                if (name in entry["ops"] if "ops" in entry else op != "Constant") and reads_place(entry) == on_place
            ]
        return self._entries[op, on_place]


def _first_refusal(form: Form, entries: list[tuple[bool, Table]]) -> str | None:
    for is_requirement, entry in entries:
        if (phrase := (unmet if is_requirement else matched)(entry, form)) is not None:
            fault = _FAULTS[entry.get("wrong", False), entry.get("sometimes", False)]
            note = f" ({printable(entry['note'])})" if entry.get("note") else ""
            return f"{form.op} {phrase}".rstrip() + fault + note
    return None


def load_target(source: Target | str | os.PathLike[str] | None) -> Target:
    """A built-in name, a file, or a target as it is. None accepts every standard op."""
    if source is None or isinstance(source, Target):
        return source or Target()
    if not isinstance(source, (str, os.PathLike)):
        raise UsageError(f"a target is a built-in name, a file or a Target, not {printable(repr(source))[:80]}")
    return Target()._adopt(read_target(source))
