import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_rewrite
from tests.models import ops, random, run

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def saved(name):
    onnx.checker.check_model(name, full_check=True)
    return onnx.load(name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_from_pytorch(example, capsys):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    embedder, image = example("from_pytorch.py")["embedder"], random(1, 3, 16, 16)
    assert capsys.readouterr().out.count("\nverified") == 2
    for exporter in ("dynamo", "torchscript"):
        model = saved(f"embedder_by_{exporter}.onnx")
        assert not {"ReduceL2", "HardSwish", "Sqrt"} & set(ops(model))
        np.testing.assert_allclose(run(model, image=image)[0], embedder(torch.tensor(image)).detach(), atol=1e-5)


def test_with_graphsurgeon(example, capsys):
    example("with_graphsurgeon.py")
    assert "\nverified" in capsys.readouterr().out
    model, x = saved("normalize.onnx"), random(3, 8)
    assert not {"ReduceL2", "Identity"} & set(ops(model))
    np.testing.assert_allclose(run(model, x=x)[0], x / np.linalg.norm(x, axis=1, keepdims=True), atol=1e-6)


def test_own_rule_and_target(example):
    example("own_rule_and_target.py")
    model, x, gate = saved("gated.onnx"), random(3, 4), random(3, 4, seed=1)
    assert set(ops(model)) <= {"Add", "Mul", "Tanh"}
    np.testing.assert_allclose(run(model, x=x, gate=gate)[0], x / (1 + np.exp(-1.5 * gate)), atol=1e-5)


def test_examples_import_only_public_modules():
    text = "\n".join(path.read_text("utf-8") for path in EXAMPLES.glob("*.py"))
    assert set(re.findall(r"\bonnx_rewrite\.(\w+)", text)) <= {*onnx_rewrite.__all__, "dsl", "strategies", "targets"}
