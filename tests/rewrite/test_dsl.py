"""The public names that rules are written with."""

import dataclasses
import re
from pathlib import Path

import onnx
import pytest

from onnx_rewrite import LoweringError, decomposes, dsl, lower, op, refuses, rewrites, widened
from onnx_rewrite.patterns import built_in_rules


def model_of(nodes, dtype="float"):
    header = '<ir_version: 9, opset_import: ["": 17, "acme": 1]>'
    return onnx.parser.parse_model(f"{header} g ({dtype}[4] x) => ({dtype}[4] y) {{ {nodes} }}")


def ops(model, rule):
    return [node.op_type for node in lower(model, rules=[rule], verify=False).model.graph.node]


def test_every_name_is_documented():
    page = (Path(__file__).parents[2] / "docs/writing-rules.md").read_text(encoding="utf-8")
    assert [name for name in dsl.__all__ if not re.search(rf"`@?{name}\b", page)] == []


def test_only_the_librarys_rules_are_built_in():
    def formula(x):
        return x

    formula.__module__ = "onnx_rewrite.patterns.elementwise.activations"
    assert not decomposes("Relu")(formula).is_built_in
    assert all(rule.is_built_in for rule in built_in_rules())


@pytest.mark.parametrize("make", [decomposes("Abs"), rewrites(lambda x: abs(x))])
def test_widened_casts_only_16_bit_floats(make):
    @make
    @widened
    def root_of_square(x):
        return op.Sqrt(x * x)

    def lowered(dtype):
        result = lower(model_of("y = Abs(x)", dtype), rules=[root_of_square], deny="Abs", verify=False)
        return [node.op_type for node in result.model.graph.node]

    assert lowered("float16") == ["Cast", "Mul", "Sqrt", "Cast"]
    assert lowered("float") == ["Mul", "Sqrt"]


def test_a_refusal_gives_its_reason():
    with pytest.raises(LoweringError, match="do it before the model"):
        lower(model_of("y = acme.Text(x)"), target="core", rules=[refuses("acme::Text", "do it before the model")])


def test_inputs_as_a_record():
    @dataclasses.dataclass
    class Operands:
        x: object
        bias: object = None

    @decomposes("acme::Root")
    @dsl.inputs_as(Operands)
    def root(inputs):
        return op.Sqrt(inputs.x if inputs.bias is None else inputs.x + inputs.bias)

    assert ops(model_of("y = acme.Root(x)"), root) == ["Sqrt"]
    assert ops(model_of("y = acme.Root(x, x)"), root) == ["Add", "Sqrt"]
    with pytest.raises(LoweringError, match="does not take the input number 3"):
        lower(model_of("y = acme.Root(x, x, x)"), target="core", rules=[root])


def test_attributes_as_a_record():
    @dataclasses.dataclass
    class Options:
        negate: int = 0

    @decomposes("acme::Root")
    @dsl.attributes_as(Options)
    def root(x, *, attributes):
        return -op.Sqrt(x) if attributes.negate else op.Sqrt(x)

    assert ops(model_of("y = acme.Root(x)"), root) == ["Sqrt"]
    assert ops(model_of("y = acme.Root<negate = 1>(x)"), root) == ["Sqrt", "Neg"]
    with pytest.raises(LoweringError, match="does not take other=1"):
        lower(model_of("y = acme.Root<other = 1>(x)"), target="core", rules=[root])
