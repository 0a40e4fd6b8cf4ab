"""Limits that show only where ops meet, since a runtime folds and fuses them.

A block counts against an op only if the same block without that op is right.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx_rewrite.ir.model import ir_version_of
from onnx_rewrite.ir.types import code_of
from onnx_rewrite.passes.probe.cases import computes_in_16_bits, read
from onnx_rewrite.passes.probe.runner import Batcher
from onnx_rewrite.passes.probe.trials import Outcome, Trial, expected_outputs
from onnx_rewrite.targets import Target
from onnx_rewrite.targets.vocabulary import Table
from onnx_rewrite.terms.library import Library

_OPSET = 13
_NETWORKS = 24
_CHANNELS, _SIDE = 16, 8
_HALF = np.float32(0.5)
_X = np.random.default_rng(0).normal(size=(1, _CHANNELS, _SIDE, _SIDE)).astype(np.float32)
_MIXING = np.random.default_rng(0).normal(0, 0.5, (_CHANNELS, _CHANNELS, 1, 1)).astype(np.float32)
_DOUBLING = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
#: What rounding to 8 bits at every layer may cost, as a share of the largest output.
_QUANTIZATION_NOISE = 0.2
_ONE_CODE_OFF = 0.003


class _Net:
    """A model under construction: `net("Relu", "x")` adds a node, and arrays become constants."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="block")

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.graph.node.append(helper.make_node(op, names, [name := f"v{len(self.graph.node)}"], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _outcome(runner: Batcher, known: Target, library: Library, net: _Net, noise: float = 0) -> Outcome | None:
    """None where the target refuses one of its nodes already."""
    net.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, _X.shape))
    net.graph.output.append(helper.make_tensor_value_info(net.graph.node[-1].output[0], TensorProto.FLOAT, None))
    ir_version = min(ir_version_of(_OPSET), known.max_ir_version or onnx.IR_VERSION)
    model = helper.make_model(net.graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=ir_version)
    feeds = {"x": _X.copy()}
    if any(map(known.refusal, read(model, library)[1])) or (expected := expected_outputs(model, feeds)) is None:
        return None
    model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, expected[0].shape))
    return runner.outcome(Trial(model, feeds, expected, noise * np.abs(expected[0]).max(), computes_in_16_bits(known)))


Run = Callable[..., Outcome | None]


def _passes(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.passed


def _fails(outcome: Outcome | None) -> TypeGuard[Outcome]:
    return outcome is not None and not outcome.passed


def block_limits(runner: Batcher, known: Target, library: Library) -> Iterator[Table]:
    """The `refuse` entries that the ops one by one did not call for."""
    if not (known.min_opset or 0) <= _OPSET <= (known.max_opset or _OPSET):
        return

    run = functools.partial(_outcome, runner, known, library)
    experiments = (
        _unfolded,
        _unusable_conditions,
        _unusable_scalars,
        _mistaken_gates,
        _stacked_biases,
        _unreadable_codes,
        _dynamically_quantized,
        _quantized,
    )
    for experiment in experiments:
        yield from experiment(run)


#: Ways to compute a constant from another, and ops that may insist on a constant.
_CONSTANT_FORMS: dict[str, Callable[[_Net, Any], str]] = {
    "Identity": lambda net, c: net("Identity", c),
    "Cast": lambda net, c: net("Cast", c.astype(np.int32 if c.dtype.kind == "i" else np.float16), to=code_of(c.dtype)),
    "Reshape": lambda net, c: net("Reshape", c.reshape(1, -1), np.int64(c.shape)),
    "Transpose": lambda net, c: net("Transpose", c.T, perm=list(range(c.ndim))[::-1]),
    "Squeeze": lambda net, c: net("Squeeze", c[None], [0]),
    "Expand": lambda net, c: net("Expand", c, np.int64(c.shape)),
    "Tile": lambda net, c: net("Tile", c, [1] * c.ndim),
    "Concat": lambda net, c: net("Concat", c[:1], c[1:], axis=0),
    "Slice": lambda net, c: net("Slice", np.concatenate([c, c]), [0], [len(c)]),
    "Gather": lambda net, c: net("Gather", c, np.arange(len(c))),
    "Where": lambda net, c: net("Where", np.ones(c.shape, bool), c, 0 * c),
    "Neg": lambda net, c: net("Neg", -c),
    "Add": lambda net, c: net("Add", c, 0 * c),
    "Sub": lambda net, c: net("Sub", c, 0 * c),
    "Mul": lambda net, c: net("Mul", c, np.ones_like(c)),
    "Div": lambda net, c: net("Div", c, np.ones_like(c)),
    "Max": lambda net, c: net("Max", c, c),
}
_WEIGHTS = (np.arange(2 * _CHANNELS, dtype=np.float32) % 5).reshape(2, _CHANNELS, 1, 1)
_READERS: list[tuple[Any, Callable[[_Net, Any], str]]] = [
    (_WEIGHTS, lambda net, c: net("Conv", "x", c, np.array([1, 2], np.float32))),
    (np.array([1, 2], np.float32), lambda net, c: net("Conv", "x", _WEIGHTS, c)),
    (np.array([1, 1, 2, 2], np.float32), lambda net, c: net("Resize", "x", "", c)),
    (np.array([2, -1, _SIDE], np.int64), lambda net, c: net("Reshape", "x", c)),
    (np.array([0, 0, 1, 1] * 2, np.int64), lambda net, c: net("Pad", "x", c)),
    (np.array([2, 0, 1], np.int64), lambda net, c: net("Gather", "x", c, axis=1)),
]


def _unfolded(run: Run) -> Iterator[Table]:
    """The ops whose result on constants is not as good as a constant."""

    def outcome(value: Any, reader: Callable[[_Net, Any], str], op: str | None = None) -> Outcome | None:
        reader(net := _Net(), _CONSTANT_FORMS[op](net, value) if op else value)
        return run(net)

    readers = [(value, reader) for value, reader in _READERS if _passes(outcome(value, reader))]
    ops = [op for op in _CONSTANT_FORMS if any(_fails(outcome(*pair, op)) for pair in readers)]
    if ops:
        yield {"ops": ops, "folded": True, "sometimes": True, "note": "its result does not serve as a constant"}


_CONDITIONS = ("IsNaN", "IsInf", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")


def _unusable_conditions(run: Run) -> Iterator[Table]:
    """The ops whose booleans are right as a model's output, but not as the condition of a Where."""

    def outcome(op: str) -> Outcome | None:
        net = _Net()
        x = net("Softmax", "x", axis=-1)
        condition = net(op, x) if op in ("IsNaN", "IsInf") else net(op, x, _HALF)
        net("MatMul", net("Where", condition, _HALF, x), "x")
        return run(net)

    outcomes = {op: found for op in _CONDITIONS if (found := outcome(op))}
    ops = [op for op, found in outcomes.items() if not found.passed]
    if 0 < len(ops) < len(outcomes):
        yield {"ops": ops, "folded": False, "sometimes": True, "note": "its result does not serve as a condition"}


_ON_SCALARS = (
    "Abs", "Ceil", "Clip", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Relu", "Round", "Sigmoid", "Sqrt", "Tanh"
)  # fmt: skip


def _unusable_scalars(run: Run) -> Iterator[Table]:
    """The ops that fail on a scalar which a reduction made."""

    def outcome(op: str | None) -> Outcome | None:
        net = _Net()
        largest = net("ReduceMax", net("Mul", "x", _HALF), keepdims=0)
        net("Mul", "x", net(op, largest, *([_HALF, 9 * _HALF] if op == "Clip" else [])) if op else largest)
        return run(net)

    if _passes(outcome(None)) and (ops := [op for op in _ON_SCALARS if _fails(outcome(op))]):
        note = "it fails on the result of a reduction"
        yield {"ops": ops, "rank": {"max": 0}, "folded": False, "sometimes": True, "note": note}


#: Multiplied by their own input, these make an activation that runtimes fuse. The values set the fused form apart.
_GATES: list[tuple[str, dict[str, float]]] = [
    ("Sigmoid", {}),
    ("Tanh", {}),
    ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
]


def _mistaken_gates(run: Run) -> Iterator[Table]:
    """The ops that go wrong as the gate of a squeeze-and-excitation block, where they multiply another tensor."""

    def outcome(op: str, attributes: dict[str, float]) -> Outcome | None:
        net = _Net()
        x = net("Abs", "x")
        squeezed = net("Conv", net("GlobalAveragePool", x), _MIXING, kernel_shape=[1, 1])
        net("Abs", net("Mul", x, net(op, squeezed, **attributes)))
        return run(net)

    for op, attributes in _GATES if _passes(outcome("Relu", {})) else ():
        if _fails(found := outcome(op, attributes)):
            values = {"values": {name: [value] for name, value in attributes.items()}} if attributes else {}
            yield {"ops": [op], **values, **_symptom(found), "note": "it fails where it gates another tensor"}


def _stacked_biases(run: Run) -> Iterator[Table]:
    """The products that take one constant added to their result, but not a second."""
    weights = {"MatMul": _MIXING[:_SIDE, :_SIDE, 0, 0], "Conv": _MIXING}

    def outcome(op: str, biases: int) -> Outcome | None:
        net = _Net()
        x = net(op, "x", weights[op])
        for _ in range(biases):
            x = net("Add", x, _MIXING[0, :_SIDE, 0, 0] if op == "MatMul" else _MIXING[:1])
        net("Abs", x)
        return run(net)

    for op in weights:
        if _passes(outcome(op, 1)) and _fails(found := outcome(op, 2)):
            yield {"ops": ["Add"], "after": ["Add", op], "form": ["partly_constant"], **_symptom(found)}


def _unreadable_codes(run: Run) -> Iterator[Table]:
    """The dtypes whose tensors, when a QuantizeLinear makes them, DequantizeLinear can read and Cast cannot."""

    def outcome(code: str, by_cast: bool) -> Outcome | None:
        net, zero = _Net(), np.array(0, code)
        codes = net("QuantizeLinear", net("Abs", "x"), _HALF, zero)
        real = net("Cast", codes, to=TensorProto.FLOAT) if by_cast else net("DequantizeLinear", codes, _HALF, zero)
        net("Mul", real, _HALF)
        return run(net)

    for code in ("int8", "uint8"):
        if _passes(outcome(code, False)) and _fails(found := outcome(code, True)):
            note = "it cannot read what QuantizeLinear makes"
            yield {"ops": ["Cast"], "dtypes": [code], "folded": False, **_symptom(found), "note": note}


def _dynamically_quantized(run: Run) -> Iterator[Table]:
    """A linear layer as a dynamic quantiser leaves it, with weights that use all 8 bits."""
    weights = np.random.default_rng(0).integers(-127, 128, (_SIDE**2, _SIDE**2), np.int8)

    def outcome(product: str) -> Outcome | None:
        net = _Net()
        codes = net("DynamicQuantizeLinear", net("Reshape", "x", np.array([1, _CHANNELS, -1])))
        net.graph.node[-1].output.extend(["scale", "zero"])
        if product == "MatMulInteger":
            sums = net("Cast", net(product, codes, weights, "zero", np.int8(0)), to=TensorProto.FLOAT)
        else:
            sums = net(product, net("Cast", codes, to=TensorProto.FLOAT), weights.astype(np.float32))
        net("Mul", sums, net("Mul", "scale", np.full(len(weights), _HALF)))
        return run(net, _ONE_CODE_OFF)

    if _fails(found := outcome("MatMul")):
        yield {"ops": ["DynamicQuantizeLinear"], **_symptom(found), "note": "it fails before a product"}
    elif _fails(found := outcome("MatMulInteger")):
        yield {"ops": ["MatMulInteger"], "after": ["DynamicQuantizeLinear"], **_symptom(found)}


def _symptom(failure: Outcome) -> Table:
    return {"sometimes": True} | ({"wrong": True} if failure.wrong else {})


def _quantized(run: Run) -> Iterator[Table]:
    seeds = [seed for seed in range(_NETWORKS) if _passes(run(_network(seed, None, None)))]

    def failures(code: str | None, weights: str | None) -> Table | None:
        outcomes = [found for seed in seeds if (found := run(_network(seed, code, weights), _QUANTIZATION_NOISE))]
        if not (failed := [outcome for outcome in outcomes if not outcome.passed]):
            return None
        note = f"{len(failed)} of {len(outcomes)} small quantised networks failed"
        return {"sometimes": True, "note": note} | ({"wrong": True} if any(found.wrong for found in failed) else {})

    if folded := failures(None, "int8"):
        yield {"ops": ["DequantizeLinear"], "folded": True, **folded}
    weights = None if folded else "int8"
    entries = {code: failures(code, weights) for code in ("int8", "uint8")}
    # Some processors saturate the sums of products with signed weights, and have an exact kernel for unsigned ones.
    if weights and (entry := entries["int8"] or entries["uint8"]) and not any(failures(c, "uint8") for c in entries):
        yield {"ops": ["DequantizeLinear"], "dtypes": ["int8"], "folded": True, **entry}
        return
    for code, entry in entries.items():
        if entry:
            yield {"ops": ["DequantizeLinear"], "dtypes": [code], "folded": False, **entry}
            yield {"ops": ["QuantizeLinear"], "tensors": {"y": {"dtypes": [code]}}, **entry}


def _network(seed: int, code: str | None, weight_code: str | None) -> _Net:
    """A few layers of a vision network as a quantiser leaves it: with most activations, not all, rounded to `code`."""
    net, choices, rng = _Net(), random.Random(seed), np.random.default_rng(seed)
    step = np.float32(0.04)

    def rounded(x: str, share: float = 1) -> str:
        wanted, zero = choices.random() < share, choices.choice([0, -9, 5]) + (128 if code == "uint8" else 0)
        if not (code and wanted):
            return x
        return net("DequantizeLinear", net("QuantizeLinear", x, step, np.array(zero, code)), step, np.array(zero, code))

    def weights(codes: Any, scales: Any) -> Any:
        if weight_code == "uint8" and codes.dtype == np.int8:
            middle = np.full(len(codes), 128, np.uint8)
            return net("DequantizeLinear", codes.view(np.uint8) ^ 128, scales, middle, axis=0)
        if weight_code:
            return net("DequantizeLinear", codes, scales, np.zeros(len(codes), codes.dtype), axis=0)
        return (codes.T * scales).T.astype(np.float32)

    def conv(x: str, inputs: int = _CHANNELS) -> str:
        size, stride = choices.choice([1, 3]), choices.choice([1, 1, 2])
        scales = (rng.uniform(0.5, 1, _CHANNELS) / 70 / size / inputs**0.5).astype(np.float32)
        kernel = weights(rng.integers(-127, 128, (_CHANNELS, inputs, size, size), np.int8), scales)
        bias = weights(rng.integers(-999, 999, _CHANNELS, np.int32), scales * step)
        return rounded(
            net("Conv", x, kernel, bias, kernel_shape=[size] * 2, pads=[size // 2] * 4, strides=[stride] * 2)
        )

    def pool(x: str) -> str:
        return net("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)

    def gated(x: str) -> str:
        return net("Mul", x, rounded(net("Sigmoid", x), 0.3))

    layers: list[Callable[[str], str]] = [
        lambda x: net("Relu", x),
        lambda x: net("LeakyRelu", x, alpha=0.1),
        gated,
        pool,
        lambda x: pool(gated(x)),
        lambda x: net("Add", x, rounded(net("Relu", x), 0.7)),
        lambda x: net("Resize", x, "", np.array([1, 1, 2, 2], np.float32), **_DOUBLING),
        lambda x: conv(rounded(net("Concat", x, rounded(pool(gated(x)), 0.5), axis=1)), 2 * _CHANNELS),
    ]
    x = conv(rounded("x"))
    for layer in choices.sample(layers, 2):
        x = rounded(layer(x), 0.6)
    conv(rounded(x))
    return net
