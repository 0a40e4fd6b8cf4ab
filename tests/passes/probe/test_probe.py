import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_rewrite
from onnx_rewrite.cli import main
from onnx_rewrite.passes.probe.journal import Journal
from onnx_rewrite.passes.probe.profile import Profiler
from onnx_rewrite.passes.probe.runner import Batcher
from onnx_rewrite.passes.probe.shortening import shortened
from onnx_rewrite.support.progress import silent
from onnx_rewrite.targets import Target, load_target
from onnx_rewrite.terms.library import Library
from tests.passes.probe import planted

OPS = ["Add", "AveragePool", "Conv", "Erf", "Gemm", "If", "Mul", "Neg", "Pad", "Softmax", "Transpose"]


def probed(function, ops):
    profiler = Profiler(Batcher(planted.InProcess(function), Journal()), Library([]), silent)
    profiler.run([ops], 1)
    return shortened(Target(**profiler.table()))


def limits(target):
    entries = target.to_dict().get("refuse", [])
    return sorted(({key: value for key, value in entry.items() if key != "note"} for entry in entries), key=str)


@pytest.fixture(scope="module")
def picky():
    return probed(planted.picky, OPS)


def test_limits_of_all_ops(picky):
    assert (picky.min_opset, picky.max_opset, picky.max_ir_version, picky.max_rank) == (9, 17, 8, 6)
    assert not picky.functions and not picky.static_shapes and picky.max_dim is None
    assert {dtype.name for dtype in map(np.dtype, "?bBhHiIqQefd") if dtype not in picky.dtypes} == {"float64"}
    assert {dtype.name for dtype in picky.dtypes if dtype.kind not in "biuf"} <= {"bfloat16"}
    assert picky.deny == {"Erf", "Neg"} and picky.allow == set(OPS) - picky.deny
    assert picky.is_unknown("Relu")


def test_every_planted_limit_is_found_and_no_other(picky):
    assert limits(picky) == [
        {"ops": ["Add", "Mul"], "folded": True, "sometimes": True},  # Conv's weights must be an initializer
        {"ops": ["AveragePool"], "values": {"count_include_pad": [1], "pads": {"min": 1}}, "wrong": True},
        {"ops": ["Conv"], "run_time": ["W"]},
        {"ops": ["Conv"], "values": {"dilations": {"min": 2}}},
        {"ops": ["Gemm"], "values": {"transA": [1], "transB": [1]}},
        {"ops": ["Mul"], "dtypes": ["int64"]},
        {"ops": ["Pad"], "values": {"mode": ["reflect"]}},
        {"ops": ["Transpose"], "rank": {"min": 4}},
    ]


def test_a_flawless_backend_has_no_limit():
    target = probed(planted.flawless, ["Concat", "Gather", "ReduceMax", "Relu"])
    assert target.to_dict().keys() == {"notes", "lenient", "allow", "partial", "compute_dtype"}


def test_a_crash_is_a_limit():
    target = onnx_rewrite.probe(f"{planted.__file__}:crashing", ops=["Tanh"], effort=0.3)
    assert limits(target) == [{"ops": ["Tanh"], "dtypes": ["float16"]}]


def test_a_model_reaches_the_backend_by_way_of_its_profile(picky):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 19]> g (float[2, 2] x) => (float[2, 2] y) {
            product = Gemm<transA = 1, transB = 1>(x, x)
            y = Neg(product)
        }"""
    )
    feeds = {"x": np.float32([[1, 2], [3, 5]])}
    with pytest.raises(RuntimeError):
        planted.picky(model, feeds)
    (y,) = planted.picky(onnx_rewrite.lower(model, picky).model, feeds)
    np.testing.assert_allclose(y, -feeds["x"].T @ feeds["x"].T)


def test_the_command_on_the_manuals_backend(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    backend = f"{Path(__file__).parents[3]}/examples/walkthroughs/npu.py:run"
    assert main(["probe", "--backend", backend, "-o", "my-npu.toml", "--ops", "GlobalAveragePool,tanh"]) == 0
    target, said = load_target("my-npu.toml"), capsys.readouterr()
    assert (target.name, target.allow, target.deny) == ("my-npu", {"Tanh"}, {"GlobalAveragePool"})
    assert "probing" in said.err and "1 op accepted" in said.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--backend", f"{planted.__file__}:useless"], "runs none of the simplest models: .*no licence"),
        (["--backend", "opencb"], "did you mean opencv"),
        (["--backend", "reference", "--ops", "Convv"], "did you mean Conv"),
        (["--backend", "reference", "--ops", "ImageDecoder"], "no generator"),
        (["--backend", "reference", "--effort", "nan"], "above 0"),
        (["--backend", "reference", "-o", "absent/t.toml"], "cannot write absent/t.toml"),
    ],
)
def test_bad_usage_leaves_an_earlier_file_whole(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    Path("t.toml").write_text("earlier")
    assert main(["probe", "-o", "t.toml", *words]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
