import codecs
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_rewrite.storage import external as external_data
from onnx_rewrite.storage import layout, load, stored
from onnx_rewrite.storage.tensors import is_external, tensors_of
from onnx_rewrite.support.errors import ModelError, UsageError


def external_names(path):
    return [t.name for t in tensors_of(onnx.load(path, load_external_data=False)) if is_external(t)]


def test_a_file_comes_back_byte_for_byte(inline, tmp_path):
    loaded = load(inline)
    assert loaded.proto.ByteSize() < 1000
    assert loaded.filled().SerializeToString() == inline.read_bytes()
    loaded.save(tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == inline.read_bytes()
    assert loaded.proto.ByteSize() < 1000


def test_a_proto_is_copied_once(model):
    loaded = load(model)
    assert loaded.proto == model and loaded.proto is not model and loaded.filled() is loaded.proto


def test_tensors_stay_where_they_were_and_new_large_ones_go_outside(external, tmp_path):
    loaded = load(external)
    assert loaded.filled().SerializeToString() == onnx.load(external).SerializeToString()
    assert numpy_helper.to_array(loaded.proto.graph.initializer[2]) == [3]
    for name, size in (("new small", 2), ("new large", 2000)):
        loaded.proto.graph.initializer.append(numpy_helper.from_array(np.ones(size), name))
    loaded.save(out := tmp_path / "out.onnx")
    assert external_names(out) == ["w", "small", "new large", "inner"]
    assert [t.raw_data for t in tensors_of(onnx.load(out))] == [t.raw_data for t in tensors_of(loaded.filled())]


def test_stubs_can_be_copied_renamed_and_moved(inline, model, tmp_path):
    loaded = load(inline)
    cut_out = helper.make_model(helper.make_graph([], "part", [], []))
    for name in "ab":
        cut_out.graph.node.append(helper.make_node("Constant", [], [name], value=loaded.proto.graph.initializer[1]))
        cut_out.graph.node[-1].attribute[0].t.name = name
    loaded.with_proto(cut_out).save(tmp_path / "part.onnx")
    typed = list(model.graph.initializer[1].float_data)
    saved = tensors_of(onnx.load(tmp_path / "part.onnx"))
    assert [(t.name, list(t.float_data)) for t in saved] == [("a", typed), ("b", typed)]
    with pytest.raises(ModelError, match="another loaded model"):
        load(inline).with_proto(cut_out).filled()


@pytest.mark.parametrize("name", [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")])  # noqa: SIM118
def test_arrays_of_every_type(name, tmp_path):
    kind = TensorProto.DataType.Value(name)
    array = np.resize([1, 0, 1, 1, 1], (3, 6001)).astype(helper.tensor_dtype_to_np_dtype(kind))
    tensors = [numpy_helper.from_array(array, "raw"), helper.make_tensor("typed", kind, array.shape, array)]
    onnx.save(helper.make_model(helper.make_graph([], "g", [], [], tensors)), tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert is_external(loaded.proto.graph.initializer[0])
    for got, want in zip(map(loaded.array, loaded.proto.graph.initializer), map(numpy_helper.to_array, tensors)):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


@pytest.mark.parametrize("from_file", [True, False])
def test_a_model_past_the_limit_goes_to_external_data(from_file, inline, model, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_MESSAGE", 4 * 8192 + 100)
    load(inline if from_file else model).save(out := tmp_path / "out.onnx")
    assert external_names(out) == ["w", "typed", "", "inner"]
    for got, want in zip(tensors_of(onnx.load(out)), tensors_of(model), strict=True):
        assert np.array_equal(numpy_helper.to_array(got), numpy_helper.to_array(want))


@pytest.mark.parametrize(("limit", "kind"), [(10**6, bytes), (0, str)])
def test_runnable(limit, kind, external, model, monkeypatch):
    def run(source):
        return onnxruntime.InferenceSession(source).run(None, {"x": np.ones(2048, np.float32), "c": np.array(True)})

    monkeypatch.setattr(stored, "RUN_FROM_MEMORY", limit)
    with load(external).runnable() as source:
        assert isinstance(source, kind) and np.array_equal(run(source), run(model.SerializeToString()))
    assert kind is bytes or not Path(source).parent.exists()


@pytest.mark.parametrize("suffix", [".onnxtxt", ".TEXTPROTO", ".json"])
def test_text_forms(suffix, external, model):
    (loaded := load(external)).proto.DiscardUnknownFields()
    loaded.save(path := external.with_suffix(suffix))
    assert path.read_bytes().isascii()
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    loaded = load(path)
    for got, want in zip(tensors_of(loaded.proto), tensors_of(model), strict=True):
        assert np.array_equal(loaded.array(got), numpy_helper.to_array(want))


def test_a_text_form_that_would_lose_something_is_refused(model, tmp_path):
    with pytest.raises(UsageError, match="fields that onnx does not know"):
        load(model).save(tmp_path / "out.json")
    model.DiscardUnknownFields()
    noted, sparse = load(model), load(model)
    noted.proto.graph.node[0].doc_string = "why"
    values, indices = numpy_helper.from_array(np.ones(1), "s"), numpy_helper.from_array(np.int64([0]))
    sparse.proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    for loaded in (noted, sparse):
        with pytest.raises(UsageError, match="cannot hold this model exactly"):
            loaded.save(tmp_path / "out.onnxtxt")


def test_binary_under_a_text_name(inline, model):
    assert load(inline.rename(inline.with_suffix(".json"))).filled() == model


@pytest.mark.skipif(os.name == "nt", reason="Windows deletes no open file")
@pytest.mark.parametrize("budget", [0, 10**6])
def test_weights_outlive_their_files(budget, model, tmp_path, monkeypatch):
    monkeypatch.setattr(external_data, "_descriptor_budget", lambda: budget)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    want, loaded = onnx.load(tmp_path / "m.onnx"), load(tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.unlink()
    assert loaded.filled() == want


def test_weights_overwritten_in_place_are_never_served(inline):
    os.utime(inline, (0, 0))
    loaded = load(inline)
    inline.write_bytes(bytes(inline.stat().st_size))
    with pytest.raises(ModelError, match="overwritten"):
        loaded.filled()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_are_never_resident(model, tmp_path):
    model.graph.initializer.add(name="big", data_type=TensorProto.UINT8, dims=[48 << 20], raw_data=b"abc" * (16 << 20))
    onnx.save(model, tmp_path / "in")
    script = """
from onnx_rewrite.storage import load
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
load("in").save("out")
print(peak() - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) < 20 << 10
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()
