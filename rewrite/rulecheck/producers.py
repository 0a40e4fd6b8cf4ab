"""Puts a node before one input of an example: a rule may look at that node, or meet a value of unknown rank."""

from __future__ import annotations

import numpy as np
from onnx import helper, numpy_helper

from onnx_rewrite.ir.extract import declaration
from onnx_rewrite.ir.schemas import OLDEST_WRITTEN
from onnx_rewrite.ir.types import FLOAT32, FLOAT64, INT64, code_of
from onnx_rewrite.ir.walk import opset_of
from onnx_rewrite.rulecheck.generators import Example
from onnx_rewrite.rulecheck.generators.draft import DTYPES
from onnx_rewrite.rulecheck.generators.tape import Tape


def with_producer(tape: Tape, example: Example) -> Example:
    """Mostly the example as it is. Otherwise its model is edited in place."""
    graph, feeds = example.model.graph, dict(example.feeds)
    kind = tape.weighted({"none": 82, "reshape": 6, "unknown rank": 6, "cast": 6})
    inputs = [value for value in graph.input if feeds[value.name].size and feeds[value.name].dtype.name in DTYPES]
    if kind == "none" or not inputs or opset_of(example.model) < OLDEST_WRITTEN:
        return example
    declared = tape.pick(inputs[0], *inputs)
    name, x = declared.name, feeds.pop(declared.name)
    source, shape = f"{name}_source", f"{name}_shape"
    if kind == "cast":
        if x.dtype != FLOAT64:
            return example
        with np.errstate(over="ignore"):
            feeds[source] = x.astype(FLOAT32)
        declared.name, declared.type.tensor_type.elem_type = source, code_of(FLOAT32)
        graph.node.insert(0, helper.make_node("Cast", [source], [name], to=code_of(FLOAT64)))
        return Example(example.model, feeds)
    feeds[source] = x.ravel()
    declared.CopyFrom(declaration(source, feeds[source]))
    if kind == "reshape":
        graph.initializer.append(numpy_helper.from_array(np.array(x.shape, INT64), shape))
    else:
        feeds[shape] = np.array(x.shape, INT64)
        graph.input.append(helper.make_tensor_value_info(shape, code_of(INT64), [f"{name}_rank"]))
    graph.node.insert(0, helper.make_node("Reshape", [source, shape], [name]))
    return Example(example.model, feeds)
