import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from onnx import helper, numpy_helper

from onnx_rewrite import ModelError, lower
from onnx_rewrite.passes.lower import surgeon
from onnx_rewrite.storage import load
from tests.models import parse


@pytest.fixture
def model():
    """It has every kind of field, with notes and an unknown field wherever they can stand."""
    result = parse(
        """(float[n, 2] x, float[2] bias, seq(float[2]) list, optional(float[2]) maybe, map(int64, float) table, bool c)
            => (float[n, 2] y, seq(float[2]) rest, bool given) <float[n, 2] a> {
            a = local.F <k = 0.5> (x)  b = local.F (a)  one = Constant <value = float {1}> ()
            d = If(c) <then_branch = t () => (float[n, 2] p) { p = Add(b, captured) },
                       else_branch = e () => (float[n, 2] q) <float[2] w = {5, 6}> { q = Mul(b, w) }>
            f = acme.Op(d, sparse, , words)  y = Sum(f, w, bias, one)
            rest = SequenceErase(list)  given = OptionalHasElement(maybe)
        }
        <domain: "local", opset_import: ["": 18]> F <k> (v) => (u) { u = Elu <alpha: float = @k> (v) }
        <domain: "local", opset_import: ["": 18]> F <k: float = 2.0> (v) => (u) { u = Celu <alpha: float = @k> (v) }""",
        ir=11,
        domains=["local", "acme"],
        **{name: np.float32([1, 2]) for name in ("w", "bias", "captured", "scale")},
        words=np.array(["a", "b"], object),
    )
    graph = result.graph
    graph.node[1].overload = result.functions[1].overload = "other"
    result.functions[0].value_info.append(helper.make_tensor_value_info("u", 1, None))
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5]), "sparse"), numpy_helper.from_array(np.int64([1])), [2]
    )
    graph.sparse_initializer.append(sparse)
    odd = {
        "bytes": b"\xff",
        "type": helper.make_tensor_type_proto(1, [2]),
        "sparse": sparse,
        "tensors": [sparse.values],
    }
    graph.node[4].attribute.extend(helper.make_attribute(*item) for item in odd.items())
    graph.node[4].attribute.add(name="empty", type=onnx.AttributeProto.FLOATS)
    graph.node[4].device_configurations.add(configuration_id="two")
    result.configuration.add(name="two", num_devices=2)
    graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(key="SCALE", value="scale")
    result.training_info.add().update_binding.add(key="w", value="w2")
    messages = [result]
    for message in messages:
        for field, held in message.ListFields():
            if field.message_type:
                messages += [held] if hasattr(held, "ListFields") else held
    for message in messages:
        fields = message.DESCRIPTOR.fields_by_name
        for name in {"doc_string", "denotation", "producer_name"}.intersection(fields):
            setattr(message, name, "NOTE")
        if "metadata_props" in fields:
            message.metadata_props.add(key="k", value="v")
        if "doc_string" in fields and not isinstance(message, onnx.TensorProto):
            message.MergeFromString(b"\xc2\x3e\x02hi")
    return result


@pytest.mark.parametrize("function", [lambda graph: None, gs.Graph.copy], ids=["nothing", "copy"])
def test_a_pass_that_changes_nothing_loses_nothing(function, model):
    assert surgeon.run_function(function, load(model))[0].proto == model


def test_what_a_pass_edits_keeps_its_notes(model):
    def edit(graph):
        tensors = {tensor.name: tensor for node in graph.nodes for tensor in node.inputs}
        tensors["a"].name, tensors["x"].shape = "renamed", [3, 2]
        tensors["w"].values = tensors["w"].values * 2
        assert list(tensors["words"].values) == ["a", "b"]
        graph.nodes[0].attrs["k"] = 0.25

    graph = surgeon.run_function(edit, load(model))[0].proto.graph
    (call,) = (node for node in graph.node if node.output == ["renamed"])
    weights = {tensor.name: tensor for tensor in graph.initializer}
    assert (call.attribute[0].f, graph.input[0].type.tensor_type.shape.dim[0].dim_value) == (0.25, 3)
    assert [list(numpy_helper.to_array(weights[name])) for name in ("w", "words")] == [[2, 4], ["a", "b"]]
    assert {part.doc_string for part in (call, call.attribute[0], graph.input[0], weights["w"])} == {"NOTE"}
    assert graph.quantization_annotation[0].tensor_name == graph.value_info[0].name == "renamed"


def test_a_pass_can_add_constants_and_ops_of_any_name():
    def append(graph):
        (y,) = graph.outputs
        z = gs.Variable("z", np.float32, [2])
        graph.layer(op="aten::add", domain="torch", inputs=[y, np.float32([1, 2])], outputs=[z], attrs={"dims": []})
        graph.outputs = [z]

    old = parse("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", opset=8, ir=3, w=np.float32([3, 4]))
    new = surgeon.run_function(append, load(old))[0].proto
    assert (new.graph.node[1].op_type, new.opset_import[-1].domain) == ("aten::add", "torch")
    assert (new.ir_version, len(new.graph.input), len(new.graph.initializer)) == (4, 1, 2)


def test_nodes_may_be_left_in_any_order():
    def reverse(graph):
        for scope in (graph, *graph.functions):
            scope.nodes.reverse()

    text = """(float[2] x) => (float[2] y) { a = local.F(x) y = Neg(a) }
        <domain: "local", opset_import: ["": 18]> F (v) => (u) { t = Abs(v) u = Exp(t) }"""
    onnx.checker.check_model(lower(parse(text, domains=["local"]), passes=[reverse]).model, full_check=True)


def test_a_users_graph_keeps_all_that_it_holds(tmp_path):
    model = parse(
        """(seq(float[2]) list, optional(float[2]) maybe) => (seq(float[2]) rest, bool given) {
            rest = SequenceErase(list)  given = OptionalHasElement(maybe) }"""
    )
    model.producer_name = "exporter"
    result = lower(gs.import_onnx(model), verify=False)
    result.model.name = "edited"
    result.save(tmp_path / "m.onnx")
    saved = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert (saved.producer_name, saved.graph.name, saved.graph.input[1]) == ("exporter", "edited", model.graph.input[1])
    assert saved.graph.input[0].type.HasField("sequence_type")


def test_a_graph_that_has_lost_its_meaning_is_refused(model):
    del model.graph.node[4].attribute[:]
    with pytest.raises(ModelError, match="lost the overloads"):
        lower(gs.import_onnx(model))
    del model.functions[1]
    with pytest.raises(ModelError, match="lost the type of table"):
        lower(gs.import_onnx(model))
