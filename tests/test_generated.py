"""The stubs of `op` and the API reference are current, and an editor can use the stubs."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from onnx_rewrite.ir.schemas import standard_ops

GENERATE = runpy.run_path(str(Path(__file__).parents[1] / ".ci" / "generate.py"))
ADVICE = "run `python .ci/generate.py`"


def test_the_stubs_are_current():
    text = GENERATE["STUBS"].read_text("utf-8")
    names = {node.name for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)}
    assert {"Conv", "Relu"} <= names - {"__getitem__"} <= standard_ops(), ADVICE
    if f"of onnx {onnx.__version__}.\n" in text:  # another release may reword an op's text
        assert text == GENERATE["stubs"](), ADVICE


def test_the_api_reference_is_current():
    assert GENERATE["REFERENCE"].read_text("utf-8") == GENERATE["reference"](), ADVICE


def test_a_type_checker_knows_the_ops(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "from signatures import StandardOps; op = StandardOps()",
        "op.Conv(1, 2, strides=[1]), op.Concat(1, 2, 3, axis=0), op.Split(1, outputs=2), op['a::B'](1, like=1)",
        "op.Rellu",
        "op.Conv(1, 2, stride=[1])",
        "op.Cast(1)",
    ]
    (tmp_path / "rules.py").write_text("\n".join(lines))
    (tmp_path / "signatures.pyi").write_bytes(GENERATE["STUBS"].read_bytes())
    said = subprocess.run([sys.executable, "-m", "mypy", "rules.py"], cwd=tmp_path, capture_output=True, text=True)
    assert [line.split(":")[1] for line in said.stdout.splitlines() if ": error:" in line] == ["3", "4", "5"]
