"""A counterexample as text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper

from onnx_rewrite.ir.printing import array_text, node_text
from onnx_rewrite.ir.walk import opset_of
from onnx_rewrite.rulecheck.oracle.originals import consult
from onnx_rewrite.rulecheck.oracle.verdict import NoOracle
from onnx_rewrite.rulecheck.trial import ExampleSource, RuleTrial
from onnx_rewrite.support.text import listed


def counterexample(trial: RuleTrial, source: ExampleSource) -> str:
    return "\n".join(f"{label + ':':10}{text}" for label, text in _rows(trial, source))


def _rows(trial: RuleTrial, source: ExampleSource) -> Iterator[tuple[str, str]]:
    assert trial.example is not None
    model, feeds = trial.example.model, trial.example.feeds
    for node in model.graph.node:
        yield "node", node_text(node)
    yield "opset", str(opset_of(model))
    for value in model.graph.input:
        dims = [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        is_symbolic = any(isinstance(dim, str) for dim in dims)
        declared = f", declared as [{', '.join(map(str, dims))}]" if is_symbolic else ""
        yield "input", f"{value.name} = {_value(feeds[value.name])}{declared}"
    for tensor in model.graph.initializer:
        yield "constant", f"{tensor.name} = {_value(numpy_helper.to_array(tensor))}"
    if trial.rewritten is not None:
        yield "became", _ops(trial.rewritten)
        sides = [("expected", model, source.reference(trial.example))]
        if trial.in_float16:
            yield "target", "one that computes in float16, whatever a tensor's dtype"
        else:
            sides.append(("got", trial.rewritten, None))
        for label, side, reference in sides:
            with suppress(NoOracle), np.errstate(all="ignore"):
                yield label, "; ".join(map(_value, consult(side, feeds, reference).own))
    yield "fault", trial.reason


def _ops(model: ModelProto) -> str:
    return f"{listed([node.op_type for node in model.graph.node], 12)}, at opset {opset_of(model)}"


def _value(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return f"[{', '.join(map(_value, value))}]" if isinstance(value, list) else str(value)
    return f"{value.dtype.name}{list(value.shape)} {array_text(value)}"
