import itertools
import random as chance

import numpy as np
import onnx
import pytest

from onnx_rewrite import LoweringError, Target, UsageError, VerificationError, decomposes, lower, op, require, split
from onnx_rewrite.cli import main
from onnx_rewrite.passes.outline import Outline
from onnx_rewrite.passes.partition.mincut import source_side
from tests.models import ops, parse, random, run

X = random(1, 2, 4, 4)


def convolution(body, outputs="float[?, ?, ?, ?] y", inputs="float[1, 2, 4, 4] x", **keywords):
    return parse(f"({inputs}) => ({outputs}) {{ c = Conv(x, w) {body} }}", w=random(2, 2, 1, 1), **keywords)


def assert_runs_as(model, device, host, **feeds):
    def fed(part, known):
        onnx.checker.check_model(part, full_check=True)
        return run(part, **{value.name: known[value.name] for value in part.graph.input if value.name in known})

    handed = dict(zip(names(device.graph.output), fed(device, feeds)))
    assert names(host.graph.output) == names(model.graph.output)
    for got, want in zip(fed(host, feeds | handed), run(model, **feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def parts_of(model, *arguments, feeds=None, **options):
    parts = split(model, *arguments, **options)
    assert parts.report.verification.status == "verified"
    assert_runs_as(model, parts.device, parts.host, **(feeds or {"x": X}))
    return parts


def names(values):
    return [value.name for value in values]


def test_skip_connections_and_earlier_outputs_cross_too():
    model = convolution(
        "early = Neg(c) r = Relu(early) e = Exp(r) y = Sum(e, c, x)",
        "float[n, 2, 4, 4] y, float[n, 2, 4, 4] early",
        "float[n, 2, 4, 4] x",
    )
    before = model.SerializeToString()
    parts = parts_of(model, "r")
    assert ops(parts.host) == ["Exp", "Sum"]
    assert names(parts.device.graph.output) == ["r", "c", "early"]
    assert sorted(names(parts.host.graph.input)) == ["c", "early", "r", "x"]
    assert parts.device.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert "also needs c, early" in str(parts.report)
    assert model.SerializeToString() == before


@pytest.mark.parametrize("ir", [3, 8])
def test_each_part_has_the_constants_that_it_reads(ir):
    model = convolution("k = Neg(b) a = Add(c, k) y = Mul(a, k)", b=random(4), opset=8, ir=ir)
    model.graph.input.extend(onnx.helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    parts = parts_of(model, "a")
    assert names(parts.device.graph.output) == ["a"]
    assert names(parts.host.graph.initializer) == ["b"]


def test_captured_values_cross_and_functions_follow_their_calls():
    model = parse(
        """(float[4] x, bool flag) => (float[4] y) {
            a = local.Twice(x)  b = Relu(a)
            y = If(flag) <then_branch = t () => (float[4] p) { p = Exp(a) },
                          else_branch = e () => (float[4] q) { q = Neg(b) }>
        }
        <domain: "local", opset_import: ["": 18]> Twice (v) => (u) { u = Add(v, v) }""",
        domains=["local"],
    )
    parts = parts_of(model, "b", feeds={"x": random(4), "flag": True})
    assert names(parts.device.graph.output) == ["b", "a"]
    assert (len(parts.device.functions), len(parts.host.functions)) == (1, 0)


def test_the_cut_is_where_the_least_crosses():
    model = convolution("p = GlobalAveragePool(c) big = Expand(p, s) r = Relu(big) y = Erf(r)", s=[1, 2, 9, 9])
    parts = parts_of(model, deny="Erf")
    assert names(parts.device.graph.output) == ["p"]
    assert parts.report.refused == {"Erf": ("y",)}


def test_dynamic_tensors_are_compared_by_their_sizes():
    model = convolution("big = Tile(c, s) y = Erf(big)", inputs="float[1, 2, h, w] x", s=[1, 1, 2, 2])
    assert names(parts_of(model, deny="Erf").device.graph.output) == ["c"]


def test_a_quantised_pair_stays_whole():
    grid = {"s": np.float32(0.1), "z": np.int8(0)}
    model = convolution("q = QuantizeLinear(c, s, z) d = DequantizeLinear(q, s, z) y = Exp(d)", **grid)
    assert ops(parts_of(model, deny="Exp").host) == ["Exp"]
    assert ops(parts_of(model, deny="DequantizeLinear", rewrite=False).device) == ["Conv"]
    assert "separates a Q/DQ pair" in str(parts_of(model, "q").report)


def test_a_refused_node_is_rewritten_only_to_keep_heavy_work_on_the_device():
    model = convolution("a = Softsign(c) b = Conv(a, w) y = Softsign(b)")
    parts = parts_of(model, target="core")
    assert ops(parts.host) == ["Softsign"]
    assert ops(parts.device).count("Conv") == 2 and "Softsign" not in ops(parts.device)
    assert parts.report.lowering.verification.status == "verified"
    assert ops(parts_of(model, target="core", rewrite=False).device) == ["Conv"]


def test_the_device_gets_the_targets_opset_and_shapes_and_the_host_keeps_its_opset():
    model = convolution("r = Relu(c) y = Erf(r)", inputs="float[n, 2, 4, 4] x")
    target = Target(allow=["Conv", "Relu"], opset={"max": 11}, static_shapes=True, fallback=True)
    parts = parts_of(model, target=target, input_shapes={"x": X.shape})
    assert (parts.device.opset_import[0].version, parts.host.opset_import[0].version) == (11, 18)
    assert ops(parts.device) == ["Conv", "Relu"]


def test_no_value_that_the_target_lacks_crosses():
    model = convolution("a = Reshape(c, s) b = Neg(a) y = Erf(b)", "float[1, 2, 2, 2, 4] y", s=[1, 2, 2, 2, 4])
    assert ops(parts_of(model, target=Target(max_rank=4, deny=["Erf"])).device) == ["Conv"]


def test_an_accepted_model_stays_on_the_device():
    parts = parts_of(convolution("y = Tile(c, s)", s=[1, 1, 2, 2]), deny="Erf")
    assert (ops(parts.device), ops(parts.host)) == (["Conv", "Tile"], [])


def test_a_type_that_inference_lacks_comes_from_a_run():
    model = convolution("g = com.microsoft.SampleOp(c) y = Neg(g)", domains=["com.microsoft"])
    assert str(parts_of(model, "g").report.crossing["g"]) == "float32[?, ?, ?, ?]"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, UsageError, "say where to cut"),
        ({"at": "yy"}, UsageError, "did you mean y"),
        ({"at": "w"}, UsageError, "is a constant"),
        ({"at": "x"}, UsageError, "is an input"),
        ({"target": Target(allow=["Erf"])}, LoweringError, "nothing is left for the device"),
        ({"at": "y", "target": Target(allow=["Conv"])}, LoweringError, "no route"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        split(convolution("y = Erf(c)"), **options)


@pytest.mark.parametrize("damage", ["op", "shape"])
def test_a_wrong_part_is_caught(monkeypatch, damage):
    def damaged(outline, chosen, outputs):
        part = cut(outline, chosen, outputs)
        if outputs == ["y"] and damage == "op":
            part.proto.graph.node[0].op_type = "Tanh"
        elif outputs == ["y"]:
            part.proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 5
        return part

    cut = Outline.part
    monkeypatch.setattr(Outline, "part", damaged)
    with pytest.raises(VerificationError):
        split(convolution("y = Erf(c)"), "c")


def test_command_with_external_data(tmp_path, capsys):
    model = parse(
        "(float[1, 64] x) => (float[1, 64] y) { a = MatMul(x, v) y = MatMul(a, w) }",
        v=random(64, 64),
        w=random(64, 64, seed=1),
    )
    onnx.save(onnx.load_from_string(model.SerializeToString()), tmp_path / "m.onnx", save_as_external_data=True)
    words = ["split", str(tmp_path / "m.onnx"), "--at", "a", "-o"]
    assert main([*words, str(tmp_path / "parts")]) == 0
    assert "device then host: verified" in capsys.readouterr().out
    assert_runs_as(model, *(onnx.load(tmp_path / "parts" / f"{n}.onnx") for n in ("device", "host")), x=random(1, 64))
    (tmp_path / "taken" / "host.onnx").mkdir(parents=True)
    assert main([*words, str(tmp_path / "taken")]) == main([*words, str(tmp_path / "m.onnx")]) == 2
    assert [file.name for file in (tmp_path / "taken").iterdir()] == ["host.onnx"]


def test_no_part_replaces_the_input_or_its_data(tmp_path):
    model = convolution("y = Erf(c)")
    onnx.save(model, tmp_path / "device.onnx")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="host.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name in ("device.onnx", "m.onnx"):
        assert main(["split", str(tmp_path / name), "--at", "c", "-o", str(tmp_path), "--no-verify"]) == 2
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_saving_keeps_a_data_file_that_is_in_the_way(tmp_path):
    onnx.save(convolution("y = Erf(c)"), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    (tmp_path / "device.onnx.data").write_bytes(b"of another model")
    split(tmp_path / "m.onnx", "c", verify=False).save(tmp_path)
    assert (tmp_path / "device.onnx.data").read_bytes() == b"of another model"
    assert_runs_as(convolution("y = Erf(c)"), *(onnx.load(tmp_path / f"{n}.onnx") for n in ("device", "host")), x=X)


def test_parts_keep_metadata_and_annotations():
    model = convolution("y = Erf(c)", scale=np.float32(0.5))
    for holder in (model, model.graph):
        holder.metadata_props.add(key="labels", value="a,b")
    model.graph.quantization_annotation.add(tensor_name="y").quant_parameter_tensor_names.add(key="S", value="scale")
    parts = split(model, "c")
    assert parts.device.metadata_props == parts.host.graph.metadata_props == model.metadata_props
    assert parts.host.graph.quantization_annotation == model.graph.quantization_annotation
    assert [tensor.name for tensor in parts.host.graph.initializer] == ["scale"]
    assert not parts.device.graph.quantization_annotation


def test_a_cut_at_an_unknown_rank_is_refused():
    model = parse("(float[2] x) => (float[2] y) { a = acme.Op(x) y = Neg(a) }", domains=["acme"])
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, None))
    with pytest.raises(UsageError, match="whose rank is not known"):
        split(model, "a")


def test_rewrites_are_verified_in_the_target_s_arithmetic():
    @decomposes("Abs")
    def by_square(x):
        return op.Sqrt(x * x)

    model = parse("(float[8] x) => (float[8] y) { a = Abs(x) y = Neg(a) }")
    assert split(model, "a", deny="Abs", rules=[by_square]).report.lowering.verification.status == "verified"
    with pytest.raises(VerificationError, match="float16 arithmetic"):
        split(model, "a", Target(name="half", deny=["Abs"], compute_dtype="float16"), rules=[by_square])


@pytest.mark.parametrize(
    "bounds",
    [{"input_ranges": {"x": (1, 2), "z": (0, 1)}}, {"inputs": {"x": np.float32([4, 5]), "z": np.float32([0, 1])}}],
)
def test_ranges_and_inputs_bound_the_device_s_values(bounds):
    @decomposes("Abs")
    def of_bounded(x):
        require(x.facts.within(-100, 100), "x may be large")
        return op.Sqrt(x * x)

    model = parse("(float[2] x, float[2] z) => (float[2] y) { a = Abs(x) y = Add(a, z) }")
    target = Target(name="few", allow=["Sqrt", "Mul"])
    assert "of_bounded" in str(split(model, "a", target, rules=[of_bounded], **bounds).report)
    with pytest.raises(LoweringError, match="x may be large"):
        split(model, "a", target, rules=[of_bounded])


def test_a_range_needs_an_input(tmp_path, capsys):
    onnx.save(convolution("y = Erf(c)"), path := tmp_path / "model.onnx")
    words = ["split", str(path), "-o", str(tmp_path), "--at", "c", "--input-range"]
    assert main([*words, "x:0,1"]) == 0
    assert main([*words, "image:0,1"]) == 2
    assert "no input image" in capsys.readouterr().err


def test_minimum_cuts_against_trying_every_cut():
    rng = chance.Random(0)
    for _ in range(200):
        edges = [(rng.randrange(7), rng.randrange(7), rng.randint(1, 5)) for _ in range(16)]
        sides = [{0, *side} for count in range(6) for side in itertools.combinations(range(1, 6), count)]
        best = min(sides, key=lambda side: sum(cost for a, b, cost in edges if a in side and b not in side))
        assert source_side(edges, 0, 6) == best


def test_a_lookup_at_the_start_runs_on_the_host_first(tmp_path):
    body = "e = Gather(table, ids) h = MatMul(e, w) y = Relu(h)"
    model = parse(f"(int64[1, 4] ids) => (float[1, 4, 8] y) {{ {body} }}", table=random(50, 8), w=random(8, 8))
    target = Target(allow=["MatMul", "Relu"])
    with pytest.raises(LoweringError, match="`onnx-rewrite split` with this target"):
        lower(model, target)
    parts, ids = split(model, target=target), np.array([[1, 7, 49, 0]])
    assert (ops(parts.before), ops(parts.device)) == (["Gather"], ["MatMul", "Relu"])
    np.testing.assert_allclose(run(parts.device, e=run(parts.before, ids=ids)[0])[0], run(model, ids=ids)[0], rtol=1e-5)
    parts.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["before.onnx", "device.onnx", "host.onnx"]


def test_a_decoding_tail_is_found_without_names():
    model = convolution("r = Relu(c) s = Softmax <axis = 1> (r) d = Conv(s, w) y = Sigmoid(d)")
    parts = split(model, tail_on_host=True)
    assert (ops(parts.device), ops(parts.host)) == (["Conv", "Relu"], ["Softmax", "Conv", "Sigmoid"])
    assert parts.before is None
    assert_runs_as(model, parts.device, parts.host, x=X)
