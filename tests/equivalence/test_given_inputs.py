import argparse
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from equivalence.small_models import compare, model, normal

from onnx_rewrite.cli import verify as command
from onnx_rewrite.errors import UsageError

RELU, ABS = model("y = Relu(x)"), model("y = Abs(x)")


def test_only_the_given_inputs_are_used(tmp_path):
    positive = {"x": np.ones((2, 6))}
    np.savez(tmp_path / "x.npz", **positive)
    for inputs, samples in [(positive, 1), ([positive, positive], 2), (tmp_path / "x.npz", 1)]:
        found = compare(RELU, ABS, inputs=inputs)
        assert (found.status, found.samples) == ("verified", samples)
    assert "given sample 2" in str(compare(RELU, ABS, inputs=[positive, {"x": normal(2, 6)}]))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"X": normal(2, 6)}, "no input named X; did you mean x"),
        ({}, "lack x"),
        ({"x": normal(2, 5)}, "has shape [2, 5], but the model takes [n, 6]"),
        ({"x": np.array([["a"] * 6])}, "not float32"),
        ({"x": [[1, 2], [3]]}, "not an array"),
        ([], "must be a dict"),
        (normal(2, 6), "must be a dict"),
        ("no-such.npz", "No such file"),
    ],
)
def test_bad_inputs_are_named(inputs, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        compare(RELU, RELU, inputs=inputs)


def test_bad_files_are_named(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    np.save(tmp_path / "one.npy", normal(2, 6))
    for name, words in [("objects.npz", "pickled"), ("one.npy", "not an .npz"), (".", "cannot read")]:
        with pytest.raises(UsageError, match=words):
            compare(RELU, RELU, inputs=tmp_path / name)


@pytest.mark.parametrize(("ids", "words"), [([9], "does not take the given inputs"), ([0.5], "not int64")])
def test_values_that_the_original_refuses(ids, words):
    lookup = model("y = Gather(w, ids)", "(int64[1] ids) => (float[1] y)", w=normal(3))
    with pytest.raises(UsageError, match=words):
        compare(lookup, lookup, inputs={"ids": ids})


@pytest.mark.parametrize(
    ("a", "b", "status", "word"),
    [(RELU, RELU, 0, "verified"), (RELU, ABS, 1, "differs"), (model("y = acme.Thing(x)"), RELU, 1, "partly checked")],
)
def test_the_command_succeeds_only_if_verified(tmp_path, capsys, a, b, status, word):
    onnx.save(a, tmp_path / "a.onnx")
    onnx.save(b, tmp_path / "b.onnx")
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    assert command.run(parser.parse_args([str(tmp_path / "a.onnx"), str(tmp_path / "b.onnx")])) == status
    assert capsys.readouterr().out.startswith(word)


def test_the_manual_s_example(capsys):
    page = (Path(__file__).parents[2] / "docs" / "verification.md").read_text()
    code, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == printed
