"""Command lines as the user's shell writes and reads them."""

from __future__ import annotations

import glob
import re
import shlex
import sys
from collections.abc import Iterable

from onnx_rewrite.support.text import printable

IS_WINDOWS = sys.platform == "win32"
#: What cmd or PowerShell acts on even between double quotes. No quoting of these suits both.
_ACTIVE = re.compile(r'["%`\u201c-\u201e]|\$(?!\\)')


def command_line(*words: str) -> str:
    """A command, or part of one, to print. Pasted into a shell, no word of it can run as code."""
    return " ".join(map(_for_windows if IS_WINDOWS else shlex.quote, map(printable, words)))


def _for_windows(word: str) -> str:
    if re.fullmatch(r"--[\w-]+|-\w|(?!-)[\w./\\:+-]+", word):
        return word
    word = _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", word)
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", word) + '"'  # a lone backslash would escape the quote


def words_of(command: str) -> list[str]:
    """Raises ValueError for a quote that is not closed. On Windows, a backslash is part of a path."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if IS_WINDOWS:
        lexer.escape = ""
    return list(lexer)


def with_wildcards_expanded(words: Iterable[str]) -> list[str]:
    """Windows' shells leave `*.onnx` to the program."""
    return [found for word in words for found in (IS_WINDOWS and _matches(word)) or [word]]


def _matches(word: str) -> list[str]:
    return sorted(glob.glob(word.replace("[", "[[]"))) if "*" in word or "?" in word else []
