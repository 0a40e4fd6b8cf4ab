import importlib.metadata

import pytest

import onnx_rewrite
from onnx_rewrite.cli import _COMMANDS, main

ACTIONS = ["rules list", "rules explain", "rules check", "rules why", "targets list", "targets show"]


@pytest.mark.parametrize("command", ["", *_COMMANDS, *ACTIONS])
def test_every_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert any(line.strip().startswith(f"onnx-rewrite {command}") for line in capsys.readouterr().out.splitlines())


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"onnx-rewrite {onnx_rewrite.__version__}\n"
    assert onnx_rewrite.__version__ == importlib.metadata.version("onnx-rewrite")
