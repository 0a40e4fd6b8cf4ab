"""The `onnx-rewrite` command: arguments in, text out.

Each command is a module with `add_arguments`, `run`, and a docstring that is its help.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from onnx_rewrite import __version__
from onnx_rewrite.support.errors import Error, LoweringError, VerificationError
from onnx_rewrite.support.shell import IS_WINDOWS, with_wildcards_expanded
from onnx_rewrite.support.text import printable

_COMMANDS = ("lower", "lint", "verify", "bisect", "split", "repro", "probe", "rules", "targets")
_DESCRIPTION = """Rewrite the ONNX operators that a target refuses into ones that it accepts, and check the result.

    onnx-rewrite lower model.onnx -o lowered.onnx --deny ReduceL2

Exit status: 0 success; 1 a blocker, a mismatch or a wrong rule; 2 bad input or usage."""
_INTERRUPTED = 130


def _parser(names: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="onnx-rewrite", description=_DESCRIPTION, formatter_class=style)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        module = importlib.import_module(f"{__name__}.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(name, help=text.partition("\n")[0], description=text, formatter_class=style)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    # Redirected on Windows, text would be in a code page, which lacks most characters.
    encoding = "utf-8" if IS_WINDOWS and "PYTHONIOENCODING" not in os.environ else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    words = with_wildcards_expanded(sys.argv[1:]) if words is None else words
    named = [word for word in words[:1] if word in _COMMANDS]  # the other commands need not be imported
    arguments = _parser(named or _COMMANDS).parse_args(words)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, (LoweringError, VerificationError)) else 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if os.environ.get("ONNX_REWRITE_DEBUG"):
            raise
        cause = "out of memory" if isinstance(error, MemoryError) else f"{type(error).__name__}: {printable(error)}"
        print(f"error: {cause} (set ONNX_REWRITE_DEBUG=1 to see where)", file=sys.stderr)
        return 2
    return status
