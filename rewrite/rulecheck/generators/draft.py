"""The node being drawn: the vocabulary in which generators are written.

A generator describes the newest version of its op. The draft drops an attribute that the drawn version lacks, and
turns a parameter into an attribute where that version holds it as one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from onnx_rewrite.ir.schemas import Formal
from onnx_rewrite.ir.types import Array
from onnx_rewrite.rulecheck.generators.dimensions import Dimensions
from onnx_rewrite.rulecheck.generators.signature import Signature, dtypes_of
from onnx_rewrite.rulecheck.generators.values import HARD_KINDS, KINDS, ValuePicker

#: The usual dtypes and their shares, simplest first. A generator names any other that its op is about.
DTYPES = {
    "float32": 40, "float16": 12, "float64": 10, "int64": 8, "int32": 7, "int8": 3, "uint8": 3, "int16": 1,
    "uint16": 1, "uint32": 1.5, "uint64": 1.5, "bool": 5,
}  # fmt: skip
FLOATS = ("float32", "float16", "float64")
_INDICES: dict[str, float] = {"int64": 4, "int32": 1}


@dataclass(frozen=True)
class NodeConstraints:
    """What the caller requires of the node."""

    #: Attributes with fixed values, and the others that may be drawn (None for all).
    attributes: Mapping[str, Any] = field(default_factory=dict)
    vary: Collection[str] | None = None
    finite: bool = False
    #: Whether some tensors may be long: an elementwise op is judged on fifty elements as fast as on five.
    long: bool = False
    #: For a node inside a pattern: the shapes of the operands that exist, and which optional inputs it has.
    shapes: Sequence[Sequence[int] | None] = ()
    inputs: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Version:
    """A version of an op, with the opsets to draw it at and the shares of its dtypes."""

    signature: Signature
    opsets: Sequence[int]
    dtypes: Mapping[str, float]


@dataclass
class DraftOperand:
    value: Array
    dims: Sequence[int] | None  # None keeps the declared shape static.
    constant: bool


class Draft(Dimensions):
    """`dtype`, `opset` and `version` (the opset that last changed the op) are drawn already."""

    def __init__(
        self, data: bytes, op_type: str, versions: Mapping[Version, float], constraints: NodeConstraints
    ) -> None:
        super().__init__(data, constraints.shapes, constraints.long)
        self.op_type, self.constraints = op_type, constraints
        version = self.weighted(versions)
        self.signature, self.schema = version.signature, version.signature.schema
        self.version = self.signature.opsets.start
        self.opset = self.pick(*version.opsets)
        self.dtype = self.weighted(version.dtypes)
        self._types = {self.signature.main.variable or self.signature.main.name: self.dtype}
        self.values = ValuePicker(self, finite=constraints.finite, kinds=HARD_KINDS if self.is_long else KINDS)
        self.symbolic = self.weighted({"none": 13, "first": 3, "some": 2, "all": 2})
        self._constants = self.weighted({"parameters": 8, "all but first": 8, "some": 2, "none": 1.5, "all": 0.7})
        self.operands: dict[str, DraftOperand] = {}
        self.inputs: list[str] = []
        self.outputs = ["y"]
        self.attributes: dict[str, Any] = {}
        #: Nodes around the subject, and the model's outputs if they are not the subject's.
        self.before: list[onnx.NodeProto] = []
        self.after: list[onnx.NodeProto] = []
        self.results: list[str] | None = None
        self.declared: dict[str, tuple[str | None, int]] = {}

    def has(self, name: str) -> bool:
        """Does this version have an input, output or attribute of that name?"""
        return self.signature.open or name in self.schema.kinds or self._named(name) is not None

    def wants(self, name: str, probability: float = 0.6) -> bool:
        """Whether to give that input or output: always if it is required, never if this version lacks it."""
        drawn = self.constraints.inputs.get(name, self.chance(probability))
        if formal := self._named(name):
            return drawn or not formal.optional
        return name in self.schema.required or (drawn and self.has(name))

    def attribute(self, name: str, *options: Any, default: Any = None, needed: bool = False) -> Any:
        """Set one of `options`, or often leave the attribute out unless it is `needed`. Returns the value in force.

        `default` is what holds where the schema names no default, or this version lacks the attribute.
        """
        given, value = self.chance(0.65), self.pick(*options)
        if not (self.signature.open or name in self.schema.kinds):
            return default
        if name in self.constraints.attributes:
            value = self.constraints.attributes[name]
        elif not (needed or name in self.schema.required or (given and self.may_vary(name))):
            value = None
        if value is None:
            return self.schema.defaults.get(name, default)
        self.attributes[name] = value
        return value

    def may_vary(self, name: str) -> bool:
        vary = self.constraints.vary
        return self.has(name) and (vary is None or name in vary or name in self.constraints.attributes)

    def flag(self, name: str, default: int = 0) -> bool:
        return bool(self.attribute(name, 1 - default, default, default=default))

    def axis(self, rank: int, *, negative_since: int = 11) -> int:
        axis, negative = self.integer(0, rank - 1), self.chance(0.4)
        return axis - rank if negative and self.version >= negative_since else axis

    def axes(self, rank: int, at_least: int = 1, *, negative_since: int = 11) -> list[int]:
        """Distinct axes in any order."""
        count = min(rank, max(at_least, self.pick(1, 1, 1, 2, 2, 3, rank, 0)))
        axes, signs, in_order = self.shuffled(range(rank))[:count], self.byte(), self.chance(0.5)
        signs = signs & 63 if signs >= 128 and self.version >= negative_since else 0
        return [axis - rank if signs >> axis & 1 else axis for axis in (sorted(axes) if in_order else axes)]

    def axis_attribute(self, rank: int, name: str = "axis", *, default: int = 0, negative_since: int = 11) -> int:
        """Draw an axis attribute, given wherever its default is out of range. Returns the axis counted from 0."""
        default = self.schema.defaults.get(name, default)
        axis = self.axis(rank, negative_since=negative_since)
        return int(self.attribute(name, axis, default=default, needed=not -rank <= default < rank)) % rank

    def type_of(self, name: str | None = None, among: Collection[str] | None = None) -> str:
        """The dtype of the named input or output, by default the next input. Mostly the node's, if that is allowed."""
        formal = self._formal(name)
        if (variable := formal.variable or formal.name) not in self._types:
            allowed = [dtype for dtype in among or DTYPES if dtype in dtypes_of(formal)]
            shares = _INDICES if set(allowed) == set(_INDICES) else {dtype: DTYPES.get(dtype, 2) for dtype in allowed}
            other = self.weighted(shares)
            self._types[variable] = other if self.chance(0.2) or self.dtype not in allowed else self.dtype
        return self._types[variable]

    def tensor(
        self, shape: Sequence[int], name: str | None = None, *, dtype: str | None = None, tame: bool = False,
        fix: Callable[[Array], ArrayLike] | None = None,
    ) -> Array:  # fmt: skip
        """Give the named input, by default the next, edge-case values. `fix` maps them into the op's domain."""
        dtype = dtype or self.type_of(name)
        value = self.values.array(dtype, shape, tame=tame)
        with np.errstate(all="ignore"):
            return self.operand(fix(value) if fix else value, name, dtype=dtype, dims=shape)

    def optional(self, shape: Sequence[int], name: str, **options: Any) -> Array | None:
        """Like `tensor`, for an input that may be left out."""
        if self.wants(name):
            return self.tensor(shape, name, **options)
        if self.signature.open:
            self.connect("")
        return None

    def tensor_if(self, present: object, shape: Sequence[int]) -> None:
        """Give the next input values of a magnitude of about 1, or leave it out."""
        if present:
            self.tensor(shape, tame=True)
        else:
            self.connect("")

    def operand(
        self, value: ArrayLike, name: str | None = None, *, dtype: str | None = None, dims: Sequence[int] | None = None
    ) -> Array:
        """Give an input exactly this data."""
        array = np.asarray(value).astype(dtype or self.type_of(name))
        self.connect(self.source(array, array.shape if dims is None else dims, name), name)
        return array

    def parameter(self, name: str, value: Any, *, dtype: str | None = None) -> None:
        """Give a setting such as axes or pads: an input that is mostly constant, or in old opsets an attribute."""
        if name in self.schema.kinds:
            self.attributes[name] = np.asarray(value).tolist()
        elif self.has(name):
            self.connect(self.source(np.asarray(value).astype(dtype or self.type_of(name)), None, name), name)

    def source(self, value: Array, dims: Sequence[int] | None, name: str | None = None) -> str:
        """Add a model input or a constant without connecting it to the subject. Returns its name."""
        rule = {"all": True, "all but first": bool(self.operands), "parameters": dims is None, "none": False}
        constant = rule.get(self._constants, self.chance(0.5))
        label = f"x{len(self.operands)}"
        self.operands[label] = DraftOperand(value, dims, constant)
        return label

    def connect(self, label: str, name: str | None = None) -> None:
        slot = self._slot(name)
        self.inputs += [""] * (slot + 1 - len(self.inputs))
        self.inputs[slot] = label

    def output(self, *present: bool) -> None:
        """Say which outputs the node has. By default it has the first alone."""
        last = max(index for index, given in enumerate(present) if given)
        self.outputs = [f"y{index or ''}" if given else "" for index, given in enumerate(present[: last + 1])]

    def optional_outputs(self) -> None:
        self.output(*(self.wants(formal.name, 0.4) for formal in self.schema.outputs))

    def returns(self, rank: int, dtype: str | None = None, *, output: int = 0) -> None:
        """Declare an output that ONNX cannot infer. Otherwise it has the operands' highest rank."""
        self.declared[f"y{output or ''}"] = dtype, rank

    def _slot(self, name: str | None) -> int:
        names = [formal.name for formal in self.signature.inputs]
        return names.index(name) if name in names else len(self.inputs)

    def _named(self, name: str | None) -> Formal | None:
        return next((formal for formal in self.schema.inputs + self.schema.outputs if formal.name == name), None)

    def _formal(self, name: str | None) -> Formal:
        """The named input or output, by default the next input."""
        return self._named(name) or self.schema.inputs[min(len(self.inputs), len(self.schema.inputs) - 1)]
