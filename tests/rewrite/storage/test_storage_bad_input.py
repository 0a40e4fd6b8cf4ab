import gzip
import pickle

import onnx
import pytest

from onnx_rewrite.storage import DataNotLoaded, ExternalDataError, LfsPointer, load
from onnx_rewrite.storage.wire import delimited
from onnx_rewrite.support.errors import ModelError


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("m.json", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("m.onnx", b"PK\x03\x04\x14\0\0\0", "zip"),
        ("m.onnx", b"PK\x03\x04\x14\0\0\0archive/data.pkl", "PyTorch"),
        ("m.onnx", gzip.compress(b"model", mtime=0), "archive"),
        ("m.onnx", pickle.dumps({"w": 1}), "pickle"),
        ("m.onnx", b"\n<HTML><body>Sign in", "web page"),
        ("m.onnx", b"\x18\0\0\0TFL3\0\0", "TensorFlow Lite"),
        ("m.onnx", b"\x14\0\0\0ORTM\0\0", "ORT format"),
        ("m.onnx", b'\x08\0\0\0\0\0\0\0{"a": 1}', "safetensors"),
        ("m.onnx", delimited(1, delimited(1, b"x") + delimited(2, b"Placeholder")), "tf2onnx"),
        ("m.onnx", b"ir_version: 9\n", "it is text"),
        ("m.onnx", b"\x08\x09", "no graph"),
        ("m.json", b'{"hidden_size": 768}', "json format"),
        ("m.onnxtxt", b"main (float x", "onnxtxt format"),
        ("m.textproto", b"graph { \xff", "textproto format"),
        ("m.onnxtxt", b"g () => () { y = If<b = " * 300, "too deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError) as caught:
        load(tmp_path / name)
    assert cause in str(caught.value).removeprefix(f"cannot load {tmp_path / name}")


def test_what_is_not_a_file(tmp_path):
    for source, cause in ((tmp_path, "is a folder"), (tmp_path / "gone", "No such file"), (b"\x08", "given bytes")):
        with pytest.raises(ModelError, match=cause):
            load(source)


def test_a_file_cut_anywhere_before_its_opset(inline):
    whole = inline.read_bytes()
    for size in (*range(1, len(whole) - 20, 997), *range(len(whole) - 20, len(whole) - 5)):
        inline.write_bytes(whole[:size])
        with pytest.raises(ModelError, match=r"truncated|incomplete"):
            load(inline)


@pytest.mark.parametrize("depth", [34, 2000])
def test_deep_nesting(depth, tmp_path):
    graph = b""
    for _ in range(depth):
        graph = delimited(1, delimited(5, delimited(6, graph)))
    (tmp_path / "m").write_bytes(b"\x08\x09" + delimited(7, graph))
    with pytest.raises(ModelError, match="nested too deep"):
        load(tmp_path / "m")


FAULTS = {
    "needs 16,384 bytes, and it has 8,192": lambda m: m.graph.initializer[0].dims.append(2),
    "needs 12 bytes": lambda m: m.graph.initializer[2].dims.append(3),
    "needs 2 values": lambda m: m.graph.initializer.add(dims=[2], data_type=7, int64_data=[1]),
    "negative": lambda m: m.graph.initializer[2].dims.extend([-1, -1]),
    "unknown data type": lambda m: m.graph.initializer.add(data_type=99),
    "opset 999": lambda m: setattr(m.opset_import[0], "version", 999),
    "IR version 999": lambda m: setattr(m, "ir_version", 999),
    "no opset": lambda m: m.ClearField("opset_import"),
    "no graph": lambda m: m.ClearField("graph"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_faults_in_a_proto_and_in_its_file(cause, model, tmp_path):
    FAULTS[cause](model)
    onnx.save(model, tmp_path / "m")
    for source in (model, tmp_path / "m"):
        with pytest.raises(ModelError, match=cause):
            load(source)


def test_a_small_constant_whose_size_lies(model, tmp_path):
    model.graph.node[0].attribute[0].t.raw_data = b"1234"
    onnx.save(model, tmp_path / "m")
    for read in (lambda: load(tmp_path / "m"), lambda: load(model).array(model.graph.node[0].attribute[0].t)):
        with pytest.raises(ModelError, match="wrong size"):
            read()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "gone.bin", "'gone.bin' of tensor 'w' is missing"),
        ("location", "/data.bin", "absolute path"),
        ("location", "C:\\data.bin", "absolute path"),
        ("location", "sub/../../data.bin", "is outside"),
        ("location", "..\\data.bin", "is outside"),
        ("location", ".", "not a regular file"),
        ("location", "", "no usable file name"),
        ("offset", "-8", "not a number"),
        ("offset", "999999", "too short"),
        ("length", "8", "wrong size"),
    ],
)
def test_bad_external_data(key, value, cause, external):
    model = onnx.load(external, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=cause):
        load(external)


def test_faults_of_the_files_have_classes_of_their_own(external):
    data = external.with_name("model.onnx.data")
    for file, content, kind in (
        (data, b"", ExternalDataError),
        (data, b"version https://git-lfs", LfsPointer),
        (external, b"version https://git-lfs", LfsPointer),
    ):
        file.write_bytes(content)
        with pytest.raises(kind):
            load(external)


def test_links_to_external_data_are_followed(external, tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "model.onnx.data"):
        (folder / name).symlink_to(tmp_path / name)
    assert load(folder / "model.onnx").filled() == onnx.load(external)


def test_unloaded_external_data_is_kept_until_needed(external, tmp_path):
    model = onnx.load(external, load_external_data=False)
    loaded = load(model)
    assert loaded.filled() == model
    weight = model.graph.initializer[0]
    for need in (lambda: loaded.array(weight), lambda: loaded.save(tmp_path / "out"), loaded.runnable().__enter__):
        with pytest.raises(DataNotLoaded, match="pass the model's path"):
            need()
