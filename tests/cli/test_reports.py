import json

import onnx
import pytest

from onnx_rewrite.cli import main
from tests.models import parse, random

RULES = """from onnx_rewrite import decomposes
print("loading")
@decomposes("Softsign")
def wrong(x):
    return x / 0.0
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, last in (("m", "Softsign"), ("other", "Log")):
        model = parse(f"(float[1, 4] x) => (float[1, 4] y) {{ h = MatMul(x, w) y = {last}(h) }}", w=random(4, 4))
        onnx.save(model, f"{name}.onnx")
    (tmp_path / "rules.py").write_text(RULES)
    (tmp_path / "bare.toml").write_text('allow = ["MatMul"]')
    return lambda words: (main(words.split()), *capsys.readouterr())


@pytest.mark.parametrize(
    ("words", "exit_status", "status", "path", "value"),
    [
        ("lower m.onnx -o o.onnx --target core", 0, "lowered", ["rewritten", 0, "op"], "Softsign"),
        ("lower m.onnx -o o.onnx --target core", 0, "lowered", ["growth", "before", "nodes"], 2),
        ("lower m.onnx -o o.onnx --target bare.toml", 1, "refused", ["blockers", 0, "node"], "y"),
        ("lower m.onnx -o o --deny Softsign --rules rules.py", 1, "differs", ["verification", "status"], "differs"),
        ("verify m.onnx m.onnx", 0, "verified", ["outputs", 0, "name"], "y"),
        ("verify m.onnx other.onnx", 1, "differs", ["differences", 0, "where"], "output y"),
        ("split m.onnx -o parts --target bare.toml", 0, "split", ["crossing", "h"], "float32[1, 4]"),
        ("split m.onnx -o parts --target bare.toml --at y", 1, "refused", ["blockers", 0, "op"], "Softsign"),
    ],
)
def test_json_is_all_that_is_printed(run, words, exit_status, status, path, value):
    code, out, err = run(f"{words} --format json")
    found = json.loads(out, parse_constant=pytest.fail)
    assert (code, found["status"], err.replace("loading\n", "")) == (exit_status, status, "")
    for key in path:
        found = found[key]
    assert found == value


def test_the_searchs_reasons_are_behind_verbose(run):
    words = "lower m.onnx -o o.onnx --target bare.toml"
    assert "softsign: it needs" not in run(words)[2] and "softsign: it needs" in run(f"{words} --verbose")[2]
