"""qonnx's quantisers."""

from __future__ import annotations

import numpy as np

from onnx_rewrite.rulecheck.generators.draft import Draft
from onnx_rewrite.rulecheck.generators.registry import generates

_DOMAIN, _FLOAT32 = "qonnx.custom_op.general", ("float32",)
_ROUNDINGS = "ROUND", "FLOOR", "CEIL", "HALF_EVEN", "UP", "DOWN", "HALF_UP", "HALF_DOWN", "floor"


def _scaled(node: Draft) -> np.ndarray:
    """The input and its scale, which is returned. A scale that is a power of 2 leaves the ties exact."""
    shape = node.shape(1, 4, empty=False)
    node.tensor(shape)
    dims = node.pick([], [1], [shape[0], *[1] * (len(shape) - 1)], node.broadcast_to(shape))
    scale = node.pick(2.0 ** node.values.integers(dims, -3, 1), node.values.uniform(dims, 0.01, 0.5))
    node.parameter("scale", scale)
    return scale


def _settings(node: Draft, *values: float) -> None:
    """Inputs that every exporter writes as constants."""
    for value in values:
        node.operand(value)
        node.operands[node.inputs[-1]].constant = True


@generates(f"{_DOMAIN}::Quant", f"{_DOMAIN}::IntQuant", dtypes=_FLOAT32)
def int_quant(node: Draft) -> None:
    for name in ("signed", "narrow"):
        node.attribute(name, 1, 0, needed=True)
    node.attribute("rounding_mode", "ROUND", node.pick(*_ROUNDINGS))
    _scaled(node)
    node.parameter("zero", node.pick(0, 0, 0, 1, -2))
    _settings(node, node.pick(4, 8, 2, 1, 3, 16))


@generates(f"{_DOMAIN}::BipolarQuant", dtypes=_FLOAT32)
def bipolar_quant(node: Draft) -> None:
    _scaled(node)


@generates(f"{_DOMAIN}::Trunc", dtypes=_FLOAT32)
def trunc(node: Draft) -> None:
    node.attribute("rounding_mode", "FLOOR", *_ROUNDINGS, needed=True)
    scale = _scaled(node)
    _settings(node, node.pick(0, 0, 1, -2), node.pick(8, 6))
    if node.chance(0.5):
        node.parameter("output_scale", scale * node.pick(4, 1, 2, 16))
        node.flag("signed", 1)
        node.flag("narrow")
    _settings(node, node.pick(4, 6, 2))


@generates(f"{_DOMAIN}::FloatQuant", dtypes=_FLOAT32)
def float_quant(node: Draft) -> None:
    node.attribute("rounding_mode", "ROUND")
    for name in ("saturation", "has_inf", "has_nan", "has_subnormal"):
        node.attribute(name, 1)
    _scaled(node)
    _settings(node, *node.pick((4, 3, 7, 448), (5, 2, 15, 57344), (2, 1, 1, 6), (3, 2, 3, 1000), (4, 3, 8, 240)))


@generates(f"{_DOMAIN}::MultiThreshold", dtypes=_FLOAT32)
def multi_threshold(node: Draft) -> None:
    layout = node.pick("NC", "NWC", "NCHW", "NHWC", "NCW")
    node.attribute("data_layout", layout, needed=layout in ("NHWC", "NCW"))
    node.attribute("out_dtype", "UINT2")
    node.attribute("out_scale", 2.0, 0.5)
    node.attribute("out_bias", -1.0, 0.0)
    shape = [node.dim(high=3) for _ in layout]
    node.tensor(shape)
    node.tensor([node.pick(shape[layout.index("C")], 1), node.dim()], fix=np.sort)
