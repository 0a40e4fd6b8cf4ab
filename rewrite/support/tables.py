"""Reading a file of keys, and reporting a wrong value in it with the key that holds it."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import decoded, printable

T = TypeVar("T")

#: A TOML string or comment, or else a no-break space outside them.
_NO_BREAK_SPACE = re.compile(
    r'''("""(?:\\[\s\S]|[^\\])*?(?:"{3,5}|\Z)|"(?:\\.|[^"\\\n])*"?'''
    r"""|'''[\s\S]*?(?:'{3,5}|\Z)|'[^'\n]*'?|#.*)|\xa0"""
)


def read_text(path: Path, most_bytes: int = 1 << 24) -> str:
    """Raises UsageError. A byte that is not valid Unicode becomes U+FFFD, so that one in a comment does no harm."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}") from None
    if len(data) > most_bytes:
        raise UsageError("it is too large")
    return re.sub(r"\r\n?", "\n", decoded(data, errors="replace"))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        # Text that is pasted from a web page has no-break spaces between its tokens.
        return tomllib.loads(_NO_BREAK_SPACE.sub(lambda match: match[1] or " ", text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not valid TOML: {printable(error)}") from None


@contextmanager
def at(place: object) -> Iterator[None]:
    """Start the message of a UsageError with the file or key in which it was found."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{printable(place)}: {error}") from None


def expect(holds: bool, what: str, value: T) -> T:
    """The value, if it is what was expected."""
    if not holds:
        raise UsageError(f"expected {what}, not {printable(repr(value))[:80]}")
    return value


def boolean(value: Any) -> Any:
    return expect(isinstance(value, bool), "true or false", value)


def positive_integer(value: Any) -> Any:
    return expect(type(value) is int and value > 0, "a whole number above 0", value)


def check_format(version: Any, newest: int, kind: str) -> None:
    with at("format"):
        if positive_integer(version) > newest:
            raise UsageError(f"this onnx-rewrite reads {kind} up to format {newest}, not {version}; upgrade it")


def exact_text(text: str) -> str:
    """For text that is matched or opened, where a character that could not be decoded would change the meaning."""
    return expect("\N{REPLACEMENT CHARACTER}" not in text, "UTF-8 or UTF-16 text (save the file as one of them)", text)
