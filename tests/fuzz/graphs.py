"""A random graph under construction: its values, and what is known of each."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

F16, F32, F64, I32, I64, U8, BOOL = map(np.dtype, ("float16", "float32", "float64", "int32", "int64", "uint8", "bool"))
FLOATS, INTS = (F32, F16, F64), (I32, I64)
NUMBERS, ANY = (*FLOATS, *INTS), (*FLOATS, *INTS, U8, BOOL)
MOST_PEAK = 100


class Unfit(Exception):
    """The step found no operand to suit it."""


@dataclass(frozen=True)
class Value:
    name: str
    dtype: np.dtype
    #: Sizes and symbols. No size is 0.
    shape: tuple
    #: A bound on the magnitude of this value and of those behind it, which is what rounding errors scale with.
    peak: float = 2
    #: Free of rounding, so that a comparison or a Floor of it has one right answer.
    exact: bool = True
    #: Whether float16 had a part in it.
    coarse: bool = False

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_static(self):
        return all(isinstance(size, int) for size in self.shape)

    def info(self):
        dims = [None if str(size).startswith("?") else size for size in self.shape]
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), dims)


def on_grid(rng, dtype, shape):
    """Eighths up to 2, whose sums are exact and among which ties and zeros are common."""
    count = int(np.prod(shape))
    low, high, step = (-16, 16, 8) if dtype in FLOATS else (-2, 2, 1) if dtype in INTS else (0, 1 + (dtype == U8), 1)
    return np.array([rng.randint(low, high) / step for _ in range(count)]).astype(dtype).reshape(shape)


@dataclass
class Scope:
    """A graph, a body or a function. `values` includes those that it can capture."""

    rng: object
    opset: int
    ir_version: int
    values: list = field(default_factory=list)
    depth: int = 0
    in_function: bool = False
    functions: list = field(default_factory=list)
    numbers: object = field(default_factory=itertools.count)
    nodes: list = field(default_factory=list)
    initializers: list = field(default_factory=list)

    def child(self, values, **changes):
        return replace(self, values=values, depth=self.depth + 1, nodes=[], initializers=[], **changes)

    def chance(self, probability):
        return self.rng.random() < probability

    def choice(self, *options):
        return self.rng.choice(options)

    def name(self, stem="v"):
        return f"{stem}{next(self.numbers)}"

    def new(self, dtype, shape, **known):
        return Value(self.name(), dtype, tuple(shape), **known)

    def unknown_size(self):
        return self.name("?")

    def axis(self, value, fits=lambda size: True):
        if not (axes := [axis for axis, size in enumerate(value.shape) if fits(size)]):
            raise Unfit
        return self.rng.choice(axes)

    def static_axis(self, value):
        return self.axis(value, lambda size: isinstance(size, int))

    def spelt(self, axis, rank):
        """From opset 11 on, an axis may count from the end."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def pick(self, dtypes=ANY, fits=lambda value: True):
        """Recent values are likelier, which makes chains; any may come again, which makes shared ones."""
        found = [v for v in self.values if v.dtype in dtypes and v.peak <= MOST_PEAK and fits(v)]
        if not found:
            raise Unfit
        return self.rng.choice(found[-3:] if self.chance(0.6) else found)

    def constant(self, array, dtype=I64):
        array = np.asarray(array, dtype)
        value = Value(self.name("c"), array.dtype, array.shape, float(np.abs(array.astype(float)).max(initial=1)))
        if self.in_function or (self.depth and self.ir_version < 4) or self.chance(0.25):
            if self.opset < 9 and array.dtype not in FLOATS:
                raise Unfit
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=numpy_helper.from_array(array)))
        else:
            self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def weight(self, dtype, *shape):
        return self.constant(on_grid(self.rng, dtype, shape), dtype)

    def emit(self, op, inputs, outputs, domain="", **attributes):
        if not domain and not _takes(op, self.opset, inputs):
            raise Unfit
        names = [value.name if value else "" for value in inputs]
        label = self.name(op) if self.chance(0.7) else None
        self.nodes.append(helper.make_node(op, names, [v.name for v in outputs], label, domain=domain, **attributes))
        self.values += outputs
        return outputs[0]

    def result(self, data, dtype=None, shape=None, peak=0, exact=True):
        """An output computed from `data`, by default like the first of them."""
        dtype = data[0].dtype if dtype is None else dtype
        peak, coarse = max(peak, *(v.peak for v in data)), dtype == F16 or any(v.coarse for v in data)
        exact = dtype not in FLOATS or (exact and all(v.exact for v in data))
        return self.new(dtype, data[0].shape if shape is None else shape, peak=peak, exact=exact, coarse=coarse)

    def apply(self, op, data, *others, dtype=None, shape=None, peak=0, exact=True, **attributes):
        data = [data] if isinstance(data, Value) else data
        return self.emit(op, [*data, *others], [self.result(data, dtype, shape, peak, exact)], **attributes)

    def apply_with(self, op, value, since, operands, **keywords):
        """The operands are inputs from opset `since` on, and attributes before."""
        if self.opset < since:
            return self.apply(op, value, **operands, **keywords)
        return self.apply(op, value, *map(self.constant, operands.values()), **keywords)

    def graph(self, inputs, outputs):
        return helper.make_graph(
            self.nodes, "g", [v.info() for v in inputs], [v.info() for v in outputs], self.initializers
        )


def _takes(op, opset, inputs):
    if not onnx.defs.has(op, opset) or (schema := onnx.defs.get_schema(op, opset)).deprecated:
        return False
    for formal, value in zip(schema.inputs, inputs if "Sequence" not in op else ()):
        kind = value and onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(value.dtype)).lower()
        if value and f"tensor({kind})" not in formal.types:
            return False
    return True
