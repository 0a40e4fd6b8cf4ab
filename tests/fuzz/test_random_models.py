import functools
from collections import Counter
from dataclasses import replace

import numpy as np

from onnx_rewrite import decomposes, op
from onnx_rewrite.passes.lower import dry_run
from tests.fuzz import judging
from tests.fuzz.cases import draw
from tests.fuzz.judging import LOWERED, REFUSED, SOUND, UNUSABLE, judge
from tests.fuzz.shrinking import shrunk
from tests.models import nodes

MODELS = 200
drawn = functools.cache(draw)


def test_a_result_is_right_or_refused():
    outcomes = {seed: judge(draw(seed), seed % 25 == 0, seed % 3 == 0) for seed in range(MODELS)}
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome.kind not in SOUND} == {}
    counts = Counter(outcome.kind for outcome in outcomes.values())
    assert counts[LOWERED] > MODELS / 3 and counts[REFUSED] >= 4 and counts[UNUSABLE] < MODELS / 20


def test_the_models_have_what_they_are_meant_to():
    cases = [drawn(seed) for seed in range(400)]
    models, ops = [case.model for case in cases], {node.op_type for case in cases for node in nodes(case.model.graph)}
    assert {"If", "Loop", "Scan", "F0", "Conv", "Shape", "IsNaN", "IsInf", "Mod"} <= ops
    assert {"convert_io", "input_ranges", "inputs"} <= {key for case in cases for key in case.options}
    assert {"rknn-2.3", "tidl-11.0", "ort-nnapi"} <= {str(case.options.get("target")) for case in cases}
    assert any({"n", "n'"} <= {size for value in case.values.values() for size in value.shape} for case in cases)
    assert any(dim.dim_param for m in models for dim in m.graph.input[0].type.tensor_type.shape.dim)
    assert len({value.type.tensor_type.elem_type for m in models for value in m.graph.output}) == 7
    assert any(v.name in node.input for m in models for v in m.graph.output for node in m.graph.node)


def subtractions():
    """Cases that subtract one value from another. In x - x no order of the operands is wrong."""
    cases = (replace(drawn(seed), options={"deny": ["Sub"]}) for seed in range(400))
    return [c for c in cases if any(n.op_type == "Sub" and n.input[0] != n.input[1] for n in c.model.graph.node)]


def test_a_wrong_rule_is_found_and_shrunk():
    @decomposes("Sub")
    def swapped(a, b):
        return b + -a

    cases = [replace(case, options=case.options | {"rules": swapped}) for case in subtractions()]
    found = [case for case in cases if judge(case).kind == "differs"]
    assert len(found) > len(cases) / 2
    small = shrunk(max(found, key=lambda case: len(case.model.graph.node))).model
    assert [node.op_type for node in small.graph.node if node.op_type != "Constant"] == ["Sub"]


def planted(name, formula, **target):
    """The outcomes of the first models with this op, where a rule of this formula replaces it."""
    options = {"target": target | {"deny": [name]}, "rules": decomposes(name)(formula)}
    cases = [case for case in map(drawn, range(400)) if any(node.op_type == name for node in case.model.graph.node)]
    return Counter(judge(replace(case, options=options), thorough=False).kind for case in cases[:12])


def test_a_rule_that_is_wrong_only_in_float16_is_found():
    def by_squaring(x):
        return op.Sqrt(x * x)

    assert not planted("Abs", by_squaring)["differs"]
    assert planted("Abs", by_squaring, compute_dtype="float16")["differs"]


def test_a_rule_that_loses_a_guard_is_found():
    def by_blending(condition, a, b):
        mask = op.Cast(condition, to=a.dtype)
        return a * mask + b * (1 - mask)

    assert planted("Where", by_blending)["differs"]


def test_a_rule_that_is_wrong_only_on_large_integers_is_found():
    def in_floats(a, b, *, fmod):
        return a - b * op.Cast(op.Floor(op.Cast(a, to=np.float32) / op.Cast(b, to=np.float32)), to=a.dtype)

    assert planted("Mod", in_floats)["differs"]


def test_a_hint_that_does_not_help_is_found(monkeypatch):
    monkeypatch.setattr(dry_run, "hints_for", lambda plan: ["Tried: every node has a route with --freeze-weights"])
    case = replace(subtractions()[0], options={"target": {"allow": ["Tanh"]}})
    assert judge(case).kind == "useless hint"


def test_a_refused_op_that_stays_is_found(monkeypatch):
    lower = judging.lower
    monkeypatch.setattr(judging, "lower", lambda case, *rest: lower(replace(case, options={}), *rest))
    assert judge(subtractions()[0]).kind == "not accepted"
