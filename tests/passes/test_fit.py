import json

import onnx
import pytest

from onnx_rewrite.cli import main
from onnx_rewrite.passes import fit
from tests.models import parse, random

TARGETS = {
    "all": "",
    "plain": 'extends = "core"',
    "cpu": 'allow = ["MatMul"]\nfallback = true',
    "layers": 'allow = ["MatMul"]',
    "static": "static_shapes = true",
    "none": 'allow = ["Relu"]',
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    body = "h = MatMul(x, w) g = Softsign(h) s = Shape(x) y = Reshape(g, s)"
    onnx.save(parse(f"(float[n, 4] x) => (float[n, 4] y) {{ {body} }}", w=random(4, 4)), "m.onnx")
    for name, text in TARGETS.items():
        (tmp_path / f"{name}.toml").write_text(f'name = "{name}"\n{text}')

    def run(*flags):
        assert main(["targets", "fit", "m.onnx", *flags]) == 0
        return capsys.readouterr().out

    return run


def test_each_kind_of_answer_the_best_first(run):
    flags = [f"--target={name}.toml" for name in reversed(TARGETS)]
    rows = json.loads(run(*flags, "--format", "json"))
    assert [row["target"] for row in rows] == list(TARGETS)
    assert [row["fit"] for row in rows] == ["as it is", "rewritten", "falls back", "split", "needs shapes", "blocked"]
    assert rows[1]["rewrites"] == 1 and "Softsign" in rows[3]["refused"] and "MatMul" in rows[5]["refused"]
    assert "layers  split         1 of 1 layer on the device" in run(*flags)


def test_fixed_shapes_are_no_rewrite_where_the_target_does_not_need_them(run):
    rows = json.loads(run("--target=all.toml", "--target=static.toml", "--input-shape=x:2,4", "--format=json"))
    assert [(row["target"], row["fit"]) for row in rows] == [("all", "as it is"), ("static", "rewritten")]


def test_a_search_that_is_cut_short_is_not_called_blocked(run, monkeypatch):
    monkeypatch.setattr(fit, "QUICK_STEPS", -1)
    rows = {row["target"]: row["fit"] for row in json.loads(run("--format=json"))}
    assert (rows["core"], rows["onnxruntime"]) == ("undecided", "as it is") and "blocked" not in rows.values()
