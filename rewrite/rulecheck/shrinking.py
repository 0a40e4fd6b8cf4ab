"""Makes a counterexample small. The quick profile has a shrinker of its own, since Hypothesis writes caches to disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from onnx import numpy_helper

from onnx_rewrite.ir.walk import copied
from onnx_rewrite.rulecheck.generators import Example
from onnx_rewrite.rulecheck.oracle.traits import ELEMENTWISE

#: Each costs a trial.
_MOST_ELEMENTS = 200


def shrink(tape: bytes, fails: Callable[[bytes], bool]) -> bytes:
    """A tape of lower bytes, and so of simpler choices, that still fails."""
    for width in (32, 8, 1, 1):
        for start in range(0, len(tape), width):
            part = tape[start : start + width]
            for level in [0] if width > 1 else [0, part[0] // 4, part[0] // 2, part[0] * 3 // 4]:
                simpler = tape[:start] + bytes([level] * len(part)) + tape[start + width :]
                if simpler != tape and fails(simpler):
                    tape = simpler
                    break
    return tape


def single_elements(example: Example) -> Iterator[Example]:
    """An elementwise example, one element at a time. No simpler tape holds the same values."""
    graph = example.model.graph
    if not all(node.op_type in ELEMENTWISE for node in graph.node):
        return
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | example.feeds
    try:
        together = np.broadcast(*arrays.values())
    except ValueError:  # as in a pattern whose nodes have operands of their own
        return
    for elements in islice(together, _MOST_ELEMENTS if together.size > 1 else 0):
        model = copied(example.model)
        cut = {name: np.full([1] * x.ndim, one, x.dtype) for (name, x), one in zip(arrays.items(), elements)}
        for tensor in model.graph.initializer:
            tensor.CopyFrom(numpy_helper.from_array(cut[tensor.name], tensor.name))
        for value in [*model.graph.input, *model.graph.value_info, *model.graph.output]:
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_value:
                    dim.dim_value = 1
        yield Example(model, {name: cut[name] for name in example.feeds})
