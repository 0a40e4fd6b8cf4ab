"""Saving under Windows' rules: a file that is open can be neither replaced nor deleted."""

import contextlib
import errno
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_rewrite import ModelError, UsageError, lower
from onnx_rewrite.cli import main
from onnx_rewrite.storage import load, pending, stored, writing
from tests.models import assert_same, ops, parse, random


def is_open(path, dir_fd=None):
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(int(name)), os.stat(path, dir_fd=dir_fd)):
                return True
    return False


@pytest.fixture(autouse=True)
def _windows(monkeypatch):
    monkeypatch.setattr(pending, "_PAUSES", (0,))
    if sys.platform == "win32":
        return

    def refusing(function):
        def call(*paths, **options):
            if any(is_open(path, **options) for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied")
            return function(*paths, **options)

        return call

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    monkeypatch.setattr(pending, "_nameless", lambda folder, mode: None)
    for name in ("pread", "copy_file_range", "fchown", "fchmod"):
        monkeypatch.delattr(os, name, raising=False)


def gated():
    return parse("(float[2,64] x) => (float[2,64] y) { h = MatMul(x, w)  y = Softsign(h) }", w=random(64, 64))


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("words", [["lower", "m.onnx", "-o", "m.onnx"], ["lint", "m.onnx", "--fix"]], ids=str)
def test_a_command_replaces_its_input(words, is_external, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(gated(), "m.onnx", save_as_external_data=is_external, location="m.onnx.data")
    before = sorted(os.listdir())
    main([*words, "--deny", "Softsign"])
    assert "Softsign" not in ops(onnx.load("m.onnx")) and sorted(os.listdir()) == before
    assert_same(gated(), onnx.load("m.onnx"), x=random(2, 64))


def test_every_model_from_a_replaced_file_keeps_its_weights(inline, model):
    first, second = load(inline), load(inline)
    with pytest.raises(PermissionError):
        inline.unlink()
    first.save(inline)
    load(gated()).save(inline)
    assert first.filled() == second.filled() == model
    inline.unlink()


def test_weights_overwritten_before_that_are_still_not_served(inline):
    os.utime(inline, (0, 0))
    loaded = load(inline)
    inline.write_bytes(bytes(inline.stat().st_size))
    load(gated()).save(inline)
    with pytest.raises(ModelError, match="overwritten"):
        loaded.filled()


def test_a_file_that_another_program_holds_stays_whole(inline, model, tmp_path):
    result = lower(inline, deny="Sum", verify=False)
    with inline.open("rb"), pytest.raises(UsageError, match="another program may have it open"):
        result.save(inline)
    assert onnx.load(inline) == model and list(tmp_path.iterdir()) == [inline]
    result.save(inline)
    assert "Sum" not in ops(onnx.load(inline))


def test_a_copy_that_a_runtime_holds_is_removed_later(inline, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "RUN_FROM_MEMORY", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with contextlib.ExitStack() as runtime:
        with load(inline).runnable() as path:
            runtime.enter_context(Path(path).with_name("data").open("rb"))
        assert Path(path).parent.exists()
    writing._remove_spent()
    assert not Path(path).parent.exists()


def test_a_location_with_backslashes(tmp_path):
    model, values = gated(), random(64, 64)
    (tmp_path / "weights").mkdir()
    values.tofile(tmp_path / "weights" / "w.bin")
    onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], "weights\\w.bin")
    weight.ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    loaded = load(tmp_path / "m.onnx")
    np.testing.assert_array_equal(loaded.array(loaded.proto.graph.initializer[0]), values)
