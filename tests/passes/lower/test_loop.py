"""`lower --backend`, on backends with planted faults."""

import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_rewrite import LoweringError, Target, bisect, lower, verify
from onnx_rewrite.cli import main
from onnx_rewrite.passes.lower.guesses import first_guess
from onnx_rewrite.targets import load_target
from tests.models import parse, random, run
from tests.passes.bisect.faulty_devices import X, blamed, chain, device, named, refuses, scales, spoils

IMAGE = {"x": random(1, 2, 8, 8)}


def ops(model):
    return [node.op_type for node in model.graph.node]


def lacks(op):
    def fault(node, graph):
        if node.op_type == op:
            raise NotImplementedError(f"no layer for {op}")

    return fault


def cured(model, backend, inputs=X, **options):
    """The result, which is checked on the backend once more, apart from `lower`."""
    result = lower(model, inputs=inputs, backend=backend, **options)
    for got, want in zip(
        backend(onnx.load_from_string(result.model.SerializeToString()), inputs), run(model, **inputs)
    ):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
    return result


def test_a_model_that_runs_right_comes_back_as_it_is():
    model = chain(2)
    result = cured(model, device(), target=Target(deny=["Tanh"]))
    assert result.model == model and result.report.toolchain.runs == 1
    assert str(result.report).splitlines()[-1].startswith("verified: 1 sample on backend")


def test_an_op_outside_the_standard_stays_where_it_runs():
    model = parse("(float[4, 16] x) => (float[4, 16] y) { y = com.microsoft.Gelu(x) }", domains=["com.microsoft"])
    assert cured(model, device()).model == model


def test_a_message_that_names_the_op_saves_the_search():
    told, untold = (cured(chain(12), device(fault)).report.toolchain for fault in (lacks("Tanh"), refuses("Tanh")))
    assert told.learnt == untold.learnt == 'deny = ["Tanh"]\n'
    assert told.runs <= 5 < untold.runs


def test_a_route_can_be_the_culprit():
    model = named(parse("(float[4, 16] x) => (float[4, 16] y) { s = Softplus(x) y = Neg(s) }"))
    first = set(ops(lower(model, deny="Softplus").model))
    culprit = min(first & {"Abs", "Max", "Relu"})
    result = cured(model, device(lacks("Softplus"), scales(culprit)))
    assert not {"Softplus", culprit} & set(ops(result.model))


def test_an_op_is_kept_where_the_route_that_the_guess_asks_for_fails(tmp_path):
    model = named(parse("(float[4, 16] x) => (float[4, 16] y) { s = Softplus(x) t = Tanh(s) y = Sin(t) }"))
    backend = device(lacks("Tanh"), scales("Log"))
    result = cured(model, backend, target=Target(deny=["Tanh", "Softplus"]))
    assert result.report.toolchain.freed == ("Softplus",) and "Softplus" in ops(result.model)
    result.save_target(tmp_path / "learnt.toml")
    assert lower(model, tmp_path / "learnt.toml", inputs=X).model == result.model


def convolutions():
    body = "a = Conv(x, w) b = Conv(a, w) p = Pad(b, pads) c = Conv(p, w) y = Conv(c, w)"
    weights = {"w": random(2, 2, 1, 1), "pads": np.array([0, 0, 1, 1] * 2)}
    return named(parse(f"(float[1, 2, 8, 8] x) => (float[1, 2, 10, 10] y) {{ {body} }}", **weights))


def fuses_pad_and_conv(node, graph):
    hidden = {n.output[0] for n in graph.node if n.op_type == "Pad"} - {value.name for value in graph.output}
    return node.op_type == "Conv" and node.input[0] in hidden and 1.5


def learnt(model, backend, tmp_path, inputs=X):
    """What `lower` learns, which `bisect` must advise too, and with which alone it must give the same model."""
    result = cured(model, backend, inputs)
    result.save_target(tmp_path / "learnt.toml")
    assert lower(model, tmp_path / "learnt.toml", inputs=inputs, verify=False).model == result.model
    way_out = bisect(model, inputs=inputs, backend=backend).way_out
    assert way_out.confirmed and not way_out.deny and way_out.target == result.report.toolchain.learnt
    return tomllib.loads(way_out.target)


def test_a_pair_that_is_fused_wrongly_gets_a_barrier(tmp_path):
    lines = learnt(convolutions(), device(fuses_pad_and_conv), tmp_path, IMAGE)
    assert lines == {"refuse": [{"ops": ["Conv"], "after": ["Pad"], "wrong": True}]}


def test_a_barrier_that_the_toolchain_lacks_gives_way_to_the_next():
    result = cured(convolutions(), device(fuses_pad_and_conv, lacks("Max")), IMAGE)
    assert ops(result.model) == ["Conv", "Conv", "Pad", "Min", "Conv", "Conv"]


def test_a_long_pattern_is_cured_without_finding_all_its_nodes():
    def fuses_many(node, graph):
        sources, length = {other.output[0]: other for other in graph.node}, 0
        while node and node.op_type == ("Tanh", "Add", "MatMul")[length % 3]:
            node, length = sources.get(node.input[0]), length + 1
        assert length < 18

    result = cured(chain(8), device(fuses_many)).report.toolchain
    assert 'after = ["Add"]' in result.learnt and result.runs < 30


def test_readers_that_are_merged_wrongly_are_set_apart(tmp_path):
    def merges(node, graph):
        twins = [other for other in graph.node if other.op_type == "Pow" and other.input[0] == node.input[0]]
        return node in twins[1:] and 2

    body = "a = Pow(x, two) b = Pow(x, three) y = Add(a, b)"
    model = parse(f"(float[4, 16] x) => (float[4, 16] y) {{ {body} }}", two=np.float32(2), three=np.float32(3))
    assert learnt(model, device(merges), tmp_path) == {"refuse": [{"ops": ["Pow"], "beside": ["Pow"], "wrong": True}]}


def is_output(node, graph):
    return any(value.name in node.output for value in graph.output)


def test_an_output_that_is_lost_in_a_fusion(tmp_path):
    def fault(node, graph):
        is_fused = any(other.op_type == "Sin" and other.input == node.output for other in graph.node)
        return node.op_type == "Neg" and is_fused and is_output(node, graph) and 2

    body = "a = Neg(x) b = Sin(a) c = Neg(b) y = Sin(c)"
    model = named(parse(f"(float[4, 16] x) => (float[4, 16] c, float[4, 16] y) {{ {body} }}"))
    (entry,) = learnt(model, device(fault), tmp_path)["refuse"]
    assert entry == {"ops": ["Neg"], "before": ["Sin"], "is_output": True, "wrong": True}


def test_a_fault_at_an_output_is_not_blamed_on_the_nodes_that_a_cut_exposes(tmp_path):
    backend = device(lambda node, graph: node.op_type == "Tanh" and is_output(node, graph) and 2)
    assert learnt(chain(2), backend, tmp_path) == {"refuse": [{"ops": ["Tanh"], "is_output": True, "wrong": True}]}
    assert blamed(bisect(chain(2), inputs=X, backend=backend)) == ["t1"]


def test_a_name_is_the_culprit_even_at_the_end_of_a_piece(tmp_path):
    def no_colons(node, graph):
        assert not any(":" in name for name in (*node.input, *node.output))

    model = parse('(float[4, 16] x) => (float[4, 16] y) { "a:0" = Neg(x) y = Tanh("a:0") }')
    assert learnt(model, device(no_colons), tmp_path) == {"plain_names": True}


def test_a_shared_constant_is_the_culprit_though_its_readers_are_far_apart(tmp_path):
    def spoils_it(node, graph):
        return node.op_type == "Add" and sum(node.input[1] in other.input for other in graph.node) > 1 and 2

    assert learnt(chain(3, a2="Add(m2, b0)"), device(spoils_it), tmp_path) == {"shared_constants": False}


def test_a_fault_that_every_cut_removes_is_simplified_away(tmp_path):
    def reads_every_weight(node, graph):
        assert {tensor.name for tensor in graph.initializer} <= {name for each in graph.node for name in each.input}

    assert learnt(chain(1, a0="Neg(m0)"), device(reads_every_weight), tmp_path) == {"simplify": True}


def windows():
    body = "r = Reshape(x, six) t = Transpose<perm = [0, 1, 2, 4, 3, 5]>(r) f = Reshape(t, four)"
    body += " s = Slice(f, zero, eight, two, two) y = Slice(s, zero, two, three)"
    sizes = {"six": [1, 2, 2, 4, 2, 4], "four": [1, 2, 8, 8], "zero": [0], "two": [2], "three": [3], "eight": [8]}
    weights = {name: np.array(value) for name, value in sizes.items()}
    return named(parse(f"(float[1, 2, 8, 8] x) => (float[1, 2, 4, 2] y) {{ {body} }}", **weights))


def four_axes_and_no_steps(model, feeds):
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert all(len(v.type.tensor_type.shape.dim) <= 4 for v in (*graph.input, *graph.value_info, *graph.output))
    assert all((values[name] == 1).all() for node in graph.node if node.op_type == "Slice" for name in node.input[4:])
    return run(model, **feeds)


def test_a_rank_and_a_form_are_learnt_and_the_saved_target_gives_the_same_model(tmp_path):
    result = cured(windows(), four_axes_and_no_steps, IMAGE)
    result.save_target(tmp_path / "learnt.toml")
    target = load_target(tmp_path / "learnt.toml")
    assert target.max_rank == 4 and not target.deny and "Slice" in ops(result.model)
    assert lower(windows(), target, inputs=IMAGE).model == result.model


def test_bisect_knows_ranks_and_steps_too():
    way_out = bisect(windows(), inputs=IMAGE, backend=four_axes_and_no_steps).way_out
    assert way_out.confirmed and not way_out.deny and "max_rank = 4" in way_out.target


def test_a_dtype_is_learnt():
    def no_doubles(model, feeds):
        graph = onnx.shape_inference.infer_shapes(model).graph
        assert all(v.type.tensor_type.elem_type != 11 for v in (*graph.input, *graph.value_info, *graph.output))
        return run(model, **feeds)

    model = parse("(float[4, 16] x) => (float[4, 16] y) { d = Cast<to = 11>(x) n = Neg(d) y = Cast<to = 1>(n) }")
    assert "dtypes" in cured(model, no_doubles).report.toolchain.learnt


def test_an_old_toolchain_gets_an_old_opset():
    def old(model, feeds):
        assert model.opset_import[0].version <= 13 and model.ir_version <= 7
        return run(model, **feeds)

    assert cured(lower(chain(1), opset=18).model, old).model.opset_import[0].version == 13


@pytest.mark.parametrize("guess", [{"deny": ["Tanh", "Add", "Sub", "Sum", "MatMul"]}, {"dtypes": ["int8"]}])
def test_a_guess_that_refuses_the_model_is_not_the_end(guess, tmp_path):
    backend = device(lacks("Tanh"))
    result = cured(chain(1), backend, target=Target(allow=["Mul", "Sigmoid", "Constant"], **guess))
    result.save_target(tmp_path / "learnt.toml")
    assert lower(chain(1), tmp_path / "learnt.toml", inputs=X).model == result.model


def test_a_guess_that_contradicts_the_options_is_dropped():
    result = cured(chain(1), device(lacks("Tanh")), target=Target(opset={"max": 11}), opset=13)
    assert result.model.opset_import[0].version == 13


def test_what_the_user_denies_stays_denied():
    assert "Tanh" not in ops(cured(chain(1), device(), deny="Tanh").model)


def test_float16_rounding_is_no_fault_but_the_same_error_in_float32_is():
    half = lower(chain(2), inputs=X, backend=device(rounds_to=onnx.TensorProto.FLOAT16))
    assert half.model == chain(2) and "float16 rounding" in str(half.report)
    assert "Tanh" not in ops(cured(chain(2), device(scales("Tanh", 1.002))).model)


def test_a_failure_says_what_was_learnt_and_what_is_left():
    backend = device(lacks("Tanh"), spoils(chain(2), "w1"))
    with pytest.raises(LoweringError, match=r'(?s)budget of 12 runs.*deny = .*"Tanh".*still fails:.*output t1'):
        lower(chain(2), inputs=X, backend=backend, max_runs=12)
    with pytest.raises(LoweringError, match=r"(?s)no cure was found.*not even a lone Relu"):
        lower(chain(1), inputs=X, backend=device(refuses("trivial"), refuses("m0")))


def test_shapes_are_pinned_only_when_asked():
    def static(model, feeds):
        assert all(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
        return run(model, **feeds)

    model = parse("(float[n, 16] x) => (float[n, 16] y) { y = Relu(x) }")
    with pytest.raises(LoweringError, match="--input-shape"):
        lower(model, inputs=X, backend=static)
    with pytest.raises(LoweringError, match=r"(?s)budget of 1 run.*--input-shape"):
        lower(model, Target(static_shapes=True), inputs=X, backend=static, max_runs=1)
    assert ops(cured(model, static, input_shapes={"x": [4, 16]}).model) == ["Relu"]


@pytest.mark.parametrize(
    ("backend", "version", "profile"),
    [
        ("opencv", "4.14.0", "opencv-4"),
        ("onnxruntime", "1.16.3", "onnxruntime-1.16"),
        ("onnxruntime", "1.160.0", "onnxruntime"),
        ("openvino", "2021.4.2-3974", "openvino-2021.4"),
        ("openvino", "2026.5.1", "openvino-2026"),
        ("opencv", "41.0", None),
    ],
)
def test_the_profile_fits_the_version(backend, version, profile):
    guess = first_guess(None, backend, version)
    assert (guess and guess.source) == profile


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(named(parse("(float[4, 16] x) => (float[4, 16] y) { e = Softsign(x) y = Tanh(e) }")), "m.onnx")
    Path("convert.py").write_text(
        "import sys\nif b'\"\\x04Tanh' in open(sys.argv[1], 'rb').read(): sys.exit('no Tanh')"
    )
    return f"command:{shlex.quote(sys.executable)} -S convert.py {{model}}"


def test_a_command_only_accepts_so_what_the_target_calls_wrong_is_still_rewritten(command, capsys):
    Path("npu.toml").write_text('compute_dtype = "float16"\n[[refuse]]\nops = "Softsign"\nwrong = true')
    Path("out").mkdir()
    words = ["lower", "m.onnx", "-o", "a.onnx", "--target", "npu.toml", "--save-target", "out/learnt.toml", "--backend"]
    assert main([*words, command]) == 0
    report = capsys.readouterr().out
    assert "accepted by python" in report and "simulation of float16" in report
    assert not {"Tanh", "Softsign"} & set(ops(onnx.load("a.onnx")))
    assert 'extends = "./../npu.toml"' in Path("out/learnt.toml").read_text()
    assert main(["lower", "m.onnx", "-o", "b.onnx", "--target", "out/learnt.toml"]) == 0
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()
    assert verify("m.onnx", "a.onnx", X, backend=command).status == "accepted"


def test_an_input_of_rank_0_is_converted_only_when_asked():
    def no_scalars(model, feeds):
        assert all(x.ndim for x in feeds.values())
        return run(model, **feeds)

    model, inputs = parse("(float[4, 16] x, float s) => (float[4, 16] y) { y = Mul(x, s) }"), X | {"s": np.float32(2)}
    with pytest.raises(LoweringError, match="in 2 runs, it was right only with --convert-io"):
        lower(model, Target(scalar_inputs=False), inputs=inputs, backend=no_scalars)
    result = lower(model, inputs=inputs, backend=no_scalars, convert_io=True)
    assert result.report.toolchain.learnt == "scalar_inputs = false\n"


def test_made_up_inputs_and_converted_ends():
    def only_float32(model, feeds):
        assert all(x.dtype == np.float32 for x in feeds.values())
        return run(model, **feeds)

    model = named(parse("(double[n, 16] x) => (double[n, 16] y) { y = Neg(x) }"))
    with pytest.raises(LoweringError, match="--convert-io"):
        lower(model, backend=only_float32)
    result = lower(model, backend=only_float32, convert_io=True)
    assert result.report.toolchain.verification.samples > 1 and "x is now float32" in str(result.report)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--save-target t.toml", "name one with --backend"),
        ("--python python", "name one with --backend"),
        ("--backend onnxruntime --max-runs 0", "from 1 up"),
        ("--backend onnxruntime --save-target m.onnx", "a file of its own"),
        ("--backend onnxruntime --save-target no/t.toml", "folder that exists"),
    ],
)
def test_bad_usage_is_named(command, capsys, flags, cause):
    assert main(f"lower m.onnx -o a.onnx {flags}".split()) == 2
    assert cause in capsys.readouterr().err and not Path("a.onnx").exists()


def test_what_is_constant_is_folded_for_a_toolchain_that_cannot_compute_it():
    def folds_nothing(model, feeds):
        constants = {tensor.name for tensor in model.graph.initializer}
        assert not any(node.input and constants.issuperset(node.input) for node in model.graph.node)
        return run(model, **feeds)

    body = "a = Neg(w) b = Exp(v) c = Add(x, a) y = Mul(c, b)"
    model = named(parse(f"(float[4, 16] x) => (float[4, 16] y) {{ {body} }}", w=random(16), v=random(16, seed=1)))
    assert ops(cured(model, folds_nothing).model) == ["Add", "Mul"]


def test_a_lone_view_is_no_culprit_where_the_converter_needs_a_layer():
    def needs_a_layer(node, graph):
        assert any(other.op_type != "Identity" for other in graph.node)

    model = named(parse("(float[4, 16] x) => (float[4, 16] y) { a = Identity(x) b = Neg(a) y = Tanh(b) }"))
    assert blamed(bisect(model, inputs=X, backend=device(needs_a_layer, refuses("Tanh")))) == ["y"]
