"""Nodes of a non-standard op: how its NumPy reference is called, and how they are guessed where it has no generator."""

from __future__ import annotations

import inspect
import re
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from onnx_rewrite.backends import BackendError
from onnx_rewrite.ir import attributes
from onnx_rewrite.ir.types import code_of
from onnx_rewrite.rulecheck.calling import defaults_of, keywords_of, literals_in, with_accepted
from onnx_rewrite.rulecheck.generators import Draft, Example
from onnx_rewrite.rulecheck.generators.dimensions import SharedSize
from onnx_rewrite.rulecheck.generators.example import SUBJECT
from onnx_rewrite.rulecheck.oracle.originals import Reference
from onnx_rewrite.rulecheck.trial import NoExample
from onnx_rewrite.runtime.run import runtime_session
from onnx_rewrite.support.text import printable
from onnx_rewrite.terms.rule import Decomposition

_INDICES = re.compile(r"index|indices|idx|ids$")
_AXIS = re.compile(r"axis|^dim\d?$")
_COUNT = re.compile(
    r"^(num_|n_|[knp]$)|size|groups?$|heads|count|factor$|^(kernel|stride|window|block|dilation|pad|padding)$"
)
_LIST = re.compile(r"shape$|^(strides|pads|dilations|sizes)$")
_WORD = re.compile(r"mode$|^(activation|reduction|approximate|layout|direction)$")
_REALS = (0.5, 2.0, 1.5, 0.25, 3.0)


def reference_for(rule: Decomposition, example: Example) -> Reference | None:
    if (function := rule.reference) is None:
        return None
    node = next(node for node in example.model.graph.node if node.name == SUBJECT)
    given = defaults_of(rule) | {attribute.name: attributes.from_proto(attribute) for attribute in node.attribute}
    return lambda values: with_accepted(function, [values.get(name) for name in node.input], given)


def guess(rule: Decomposition, node: Draft) -> None:
    """Operands and attributes for the rule's parameters. Many guesses are no valid node; the oracle tells which."""
    shape = _guessed_shape(node)
    others = [shape, shape, shape[-1:], shape[-1:], shape[1:2], [], [shape[-1], node.dim()]]
    usual = node.pick(*others)
    for parameter in rule.signature.parameters.values():
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            continue
        for _ in range(node.integer(not node.inputs, 3) if parameter.kind == parameter.VAR_POSITIONAL else 1):
            if parameter.default is None and node.chance(0.3):
                node.connect("")
            elif node.inputs and _INDICES.search(parameter.name):
                node.operand(node.values.integers(node.shape(0, 2, empty=False), 0, min(shape) - 1), dtype="int64")
            else:
                node.tensor(node.pick(usual, usual, node.pick(*others)) if node.inputs else shape)
    codes = filter(None, [rule.function, rule.reference])
    words = [word for code in codes for word in literals_in(code, str) if word.isidentifier()]
    for parameter in keywords_of(rule):
        options = _options(parameter, node, len(shape), words)
        node.attribute(parameter.name, *options, needed=parameter.default is parameter.empty)


def _guessed_shape(node: Draft) -> list[int]:
    """An op on windows, blocks or groups takes only sizes that they divide, and shows little unless it has several."""
    shape = node.pick(node.shape(min_rank=1, empty=False), node.shape(3, 4, empty=False))
    factor, first = node.pick(1, 1, 2, 2, 3, 4, 6), node.pick(-2, -2, -1, 1)
    scaled = range(1, 2) if first == 1 else range(len(shape) + first, len(shape))
    return [SharedSize(size * factor) if axis in scaled else size for axis, size in enumerate(shape)]


def _options(parameter: inspect.Parameter, node: Draft, rank: int, words: list[str]) -> list[Any]:
    """Values of an attribute, by its default, its annotation or its name. `words` are those in the rule's code."""
    name, default = parameter.name, None if parameter.default is parameter.empty else parameter.default
    annotation = "" if parameter.annotation is parameter.empty else inspect.formatannotation(parameter.annotation)
    kind = type(default).__name__ if default is not None else annotation.strip("'").removeprefix("Optional[")
    usual = [] if default is None else [default]
    if name in ("axes", "dims"):
        return [node.axes(rank, negative_since=0)]
    if _AXIS.search(name):
        return [node.axis(rank, negative_since=0)]
    if kind.startswith("bool"):
        return [1, 0]
    if re.search("list|tuple|sequence", kind.lower()) or (not kind and _LIST.search(name)):
        count = len(default or ()) or max(rank - 2, 1) * (2 if "pad" in name else 1)
        is_real = "float" in kind or any(isinstance(item, float) for item in default or ())
        items = [node.pick(*_REALS) if is_real else node.integer(1, 3) - ("pad" in name) for _ in range(count)]
        return [*usual, items[:1] * count, items]
    if kind.startswith("str") or (not kind and _WORD.search(name)):
        return [*usual, *words] or [""]
    if kind.startswith("int") or (_COUNT.search(name) and not kind.startswith("float")):
        return [*usual, 1, 0, 2] if default in (0, 1) and not _COUNT.search(name) else [*usual, 1, 2, 3]
    if usual and not kind.startswith("float"):
        return usual
    return [*usual, 1e-3, 0.1] if name.startswith("eps") else [*usual, *_REALS]


def declare_outputs(rule: Decomposition, example: Example) -> Example:
    """Give a guessed node the outputs that its oracle gives. Without an oracle, nothing is said of them."""
    graph = example.model.graph
    node = graph.node[0]
    graph.output[0].ClearField("type")
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | example.feeds
    try:
        with np.errstate(all="ignore"):
            reference = reference_for(rule, example)
            results: Any = reference(values) if reference else runtime_session(example.model)(example.feeds)
    except Exception as error:
        if isinstance(error, BackendError) and error.unsupported:
            return example
        raise NoExample(f"the oracle refuses the node: {type(error).__name__}: {printable(error)}") from error
    names = list(node.output)
    del graph.output[:], node.output[:]
    for index, result in enumerate(map(np.asarray, results if isinstance(results, list | tuple) else [results])):
        # NumPy promotes floats by rules of its own.
        dtype = values[node.input[0]].dtype if reference and node.input and result.dtype.kind == "f" else result.dtype
        node.output.append(names[index] if names[index:] and names[index] else f"{names[0]}{index}")
        graph.output.append(helper.make_tensor_value_info(node.output[-1], code_of(dtype), [None] * result.ndim))
    return example
