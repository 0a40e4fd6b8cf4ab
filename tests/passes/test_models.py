"""Every public function takes each kind of model, and of example inputs, that people hold."""

import io
import tracemalloc

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
import pytest

import onnx_rewrite
from onnx_rewrite import ModelError, Target, UsageError, lint, lower
from onnx_rewrite.passes.models import load
from onnx_rewrite.runtime.inputs import read_inputs
from tests.models import assert_same, ops, parse, random

X = random(2, 64)


def gated():
    return parse("(float[2,64] x) => (float[2,64] y) { h = MatMul(x, w)  y = Softsign(h) }", w=random(64, 64))


KINDS = {
    "bytes": (lambda model: model.SerializeToString(), bytes),
    "bytearray": (lambda model: bytearray(model.SerializeToString()), bytes),
    "buffer": (lambda model: io.BytesIO(model.SerializeToString()), bytes),
    "ir": (ir.from_proto, ir.Model),
    "graph": (gs.import_onnx, gs.Graph),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_is_of_the_kind_that_came_in(kind, tmp_path):
    make, returned = KINDS[kind]
    result = lower(held := make(gated()), "core", inputs=(X,))
    result.save(tmp_path / "before.onnx")
    assert isinstance(result.model, returned)
    result.save(tmp_path / "after.onnx")
    for saved in map(onnx.load, tmp_path.iterdir()):
        assert "Softsign" not in ops(saved)
        assert_same(gated(), saved, x=X)
    assert [finding.op for finding in lint(held, "core")] == ["Softsign"]
    assert onnx_rewrite.verify(held, result.model, (X,)).status == "verified"


@pytest.mark.parametrize("kind", ["bytes", "ir", "graph"])
def test_the_other_functions_take_them_too(kind):
    held = KINDS[kind][0](gated())
    assert ops(onnx_rewrite.split(held, at="h", inputs=(X,)).host) == ["Softsign"]
    assert ops(onnx_rewrite.repro(held, verify=False).model) == ["MatMul", "Softsign"]
    assert not onnx_rewrite.bisect(held, held, (X,)).culprits


def test_what_is_no_model_is_named():
    for function in (lower, lint, onnx_rewrite.repro):
        with pytest.raises(ModelError, match=r"expected the path of a model.* not dict"):
            function({})
    for data, cause in ((b"", "no graph"), (gated().SerializeToString()[:-40], "truncated")):
        with pytest.raises(ModelError, match=f"given bytes.*{cause}"):
            lower(data)


def test_an_ir_model_is_read_without_loss_and_left_as_it_was():
    model = parse(
        """(float[2048] x, bool c) => (float[2048] y) {
            s = local.Scale(x)
            b = If(c) <then_branch = yes () => (float[2048] p) { p = Add(inner, w) },
                       else_branch = no () => (float[2048] q) { q = Neg(x) }>
            y = Sum(b, w, s)
        }
        <domain: "local", opset_import: ["": 18]> Scale (a) => (r) { k = Constant<value = float {0}>()  r = Mul(a, k) }
        """,
        domains=["local"],
        w=random(2048),
    )
    model.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(random(2048, seed=1), "inner"))
    model.functions[0].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(random(2048, seed=2)))
    model.graph.node[2].metadata_props.add(key="source", value="net.py:3")
    held = ir.from_proto(model)
    held.graph.initializers["w"].const_value = ir.Tensor(random(2048), doc_string="d", metadata_props={"k": "v"})
    before = ir.to_proto(held)
    assert load(held).filled() == before == ir.to_proto(held)


def test_lazy_weights_are_read_once_and_one_at_a_time(tmp_path):
    size, calls = 1 << 18, []
    names = [f"w{number}" for number in range(16)]
    text = f"(float[{size}] x) => (float[{size}] y) {{ y = Sum(x, {', '.join(names)}) }}"
    held = ir.from_proto(parse(text, **dict.fromkeys(names, np.zeros(size, np.float32))))
    for number, value in enumerate(held.graph.initializers.values()):

        def made(number=number):
            calls.append(number)
            return ir.tensor(np.full(size, number, np.float32))

        value.const_value = ir.LazyTensor(made, ir.DataType.FLOAT, ir.Shape([size]))
    tracemalloc.start()
    stored = load(held)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert calls == list(range(16)) and stored.proto.ByteSize() < 4096 and peak < 5 * 4 * size
    stored.save(tmp_path / "m.onnx")
    saved = onnx.load(tmp_path / "m.onnx").graph.initializer
    assert [set(onnx.numpy_helper.to_array(tensor)) for tensor in saved] == [{number} for number in range(16)]


@pytest.mark.parametrize("is_handed_out", [False, True])
def test_the_data_files_of_an_ir_model_are_found_and_spared(is_handed_out, tmp_path):
    onnx.save(gated(), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    result = lower(ir.load(tmp_path / "m.onnx"), "core")
    if is_handed_out:
        result.model.doc_string = "edited"
    with pytest.raises(UsageError, match="holds the input's weights"):
        result.save(tmp_path / "weights")
    result.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").exists()
    assert_same(gated(), saved := onnx.load(tmp_path / "out.onnx"), x=X)
    assert saved.doc_string == "edited" * is_handed_out


def test_an_ir_model_without_its_weights_is_refused():
    held = ir.from_proto(gated())
    weight = held.graph.initializers["w"]
    overwritten = ir.ExternalTensor("gone", 0, None, ir.DataType.FLOAT, shape=ir.Shape([64, 64]), name="w")
    overwritten.invalidate()
    failing = ir.LazyTensor(lambda: 1 / 0, ir.DataType.FLOAT, ir.Shape([64, 64]))
    for weight.const_value, cause in ((None, "w has no value"), (overwritten, "overwritten"), (failing, "by zero")):
        with pytest.raises(ModelError, match=cause):
            lower(held)
    with pytest.raises(ModelError, match="out of order"):
        lower(ir.from_proto(parse("(float x) => (float y) { y = Abs(h)  h = Neg(x) }")))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_exporters_program_comes_back_as_one(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")

    class Net(torch.nn.Linear):
        def forward(self, x, more, absent, times):
            return torch.nn.functional.softsign(super().forward(x) * times + more["shift"] - more["pair"][0])

    net, x = Net(64, 64).eval(), torch.tensor(X, requires_grad=True)
    example = (x, {"shift": torch.ones(64), "pair": [torch.ones(2, 1)]}, None, 2.5)
    with pytest.raises(ModelError, match="export it"):
        lower(net)
    result = lower(torch.onnx.export(net, example, dynamo=True, verbose=False), deny="Abs", inputs=example)
    want = net(*example).detach()
    net.weight.data.zero_()  # the result is a copy
    assert result.report.verification.status == "verified" and "Abs" not in ops(result.model.model_proto)
    np.testing.assert_allclose(result.model(x, example[1])[0], want, atol=1e-5)
    [feeds] = read_inputs((x.bfloat16(),), gated(), gated())
    np.testing.assert_array_equal(feeds["x"], x.detach().bfloat16().float())


A, B = np.float32([1, 2]), np.float32([3, 4])
PAIR = parse("(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")


@pytest.mark.parametrize(
    "given",
    [(A, B), [(A, B)], ([A, B],), (A, None, "mode", 3, (B,)), ([1, 2], [3, 4]), (B, {"a": A}), (A, {"other": B})],
)
def test_a_tuple_is_in_the_order_of_the_inputs(given):
    [feeds] = read_inputs(given, PAIR, PAIR)
    assert {name: array.tolist() for name, array in feeds.items()} == {"a": [1, 2], "b": [3, 4]}


def test_a_tuple_of_other_inputs():
    model = parse("(seq(float[2]) s, int64 i) => (float[2] y) { y = SequenceAt(s, i) }")
    assert len(read_inputs(([A, B], 1), model, model)[0]["s"]) == 2
    assert len(read_inputs(({"a": A, "b": B},) * 3, PAIR, PAIR)) == 3
    with pytest.raises(UsageError, match="holds 3 arrays, but the model has 2 inputs: a, b"):
        read_inputs((A, B, A), PAIR, PAIR)


def test_a_list_of_targets():
    first, second = Target("first", deny=["Softsign"]), Target("second", deny=["Abs"])
    assert not {"Softsign", "Abs"} & set(ops(lower(gated(), [first, second]).model))
    assert "Softsign" in ops(lower(gated(), []).model)
    partial = Target("partial", allow=["Relu"], fallback=True)
    assert not {"Softsign", "Abs"} & set(ops(lower(gated(), (first, partial), deny=iter(["Abs"])).model))
