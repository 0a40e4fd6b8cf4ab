import pytest

from onnx_rewrite.cli import _COMMANDS, main

ACTIONS = ["rules list", "rules explain", "rules check", "rules why", "targets list", "targets show"]


@pytest.mark.parametrize("command", ["", *_COMMANDS, *ACTIONS])
def test_every_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert any(line.strip().startswith(f"onnx-rewrite {command}") for line in capsys.readouterr().out.splitlines())
