import shlex

import pytest

from onnx_rewrite.support import shell
from onnx_rewrite.support.shell import command_line, with_wildcards_expanded, words_of


def test_a_posix_command_reads_back(monkeypatch):
    monkeypatch.setattr(shell, "IS_WINDOWS", False)
    words = ["lower", "my model.onnx", "it's", "$(id)", "a\\b", "#x", ""]
    assert words_of(command_line(*words)) == shlex.split(command_line(*words)) == words


@pytest.mark.parametrize(
    ("word", "printed"),
    [
        (r"C:\models\a.onnx", r"C:\models\a.onnx"),
        ("--input-shape", "--input-shape"),
        (r"C:\My Models\a.onnx", r'"C:\My Models\a.onnx"'),
        ("x:1,3", '"x:1,3"'),
        ("tract>=0.23", '"tract>=0.23"'),
        ("a&b|c", '"a&b|c"'),
        ("a b\\", '"a b\\\\"'),
        (r"\\host\c$\a.onnx", r'"\\host\c$\a.onnx"'),
        ('a"$(b)%c%`\u201d', r'"a\u0022\u0024(b)\u0025c\u0025\u0060\u201d"'),
        ("", '""'),
    ],
)
def test_quoting_for_windows(word, printed, monkeypatch):
    monkeypatch.setattr(shell, "IS_WINDOWS", True)
    assert command_line(word) == printed


def test_a_windows_command_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(shell, "IS_WINDOWS", True)
    text = r'"C:\Program Files\trt\trtexec.exe" --onnx={model} --plugins="D:\a b\p.dll" \\host\x#1'
    assert words_of(text) == [
        r"C:\Program Files\trt\trtexec.exe",
        "--onnx={model}",
        r"--plugins=D:\a b\p.dll",
        r"\\host\x#1",
    ]


@pytest.mark.parametrize("is_windows", [False, True])
def test_wildcards_are_expanded_where_the_shell_does_not(is_windows, tmp_path, monkeypatch):
    monkeypatch.setattr(shell, "IS_WINDOWS", is_windows)
    monkeypatch.chdir(tmp_path)
    for name in ("[1]b.onnx", "[1]a.onnx", "1c.onnx"):
        (tmp_path / name).touch()
    found = ["[1]a.onnx", "[1]b.onnx"] if is_windows else ["[1]*.onnx"]
    assert with_wildcards_expanded(["[1]*.onnx", "--deny", "*::Op"]) == [*found, "--deny", "*::Op"]
