"""What the pages of `bisect` and `lower` share. A page has no script, and needs no other file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from html import escape
from pathlib import Path

from onnx_rewrite.storage import Stored, spans, writing
from onnx_rewrite.support.text import printable

_STYLE = """
:root { color-scheme: light dark; --ink: #1d2430; --soft: #5f6b7a; --line: #d9dee5; --card: #f5f7f9; --page: #fff;
  --bad: #c62828; --tint: #fdeceb; --good: #2b8a6e; --curve: #2f5fc4 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa5b3; --line: #39414d; --card: #20252d;
  --page: #15181d; --bad: #ff7b72; --tint: #3d2020; --good: #56c4a0; --curve: #7ba6ff } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page); max-width: 920px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.35em } h2 { font-size: 1.1em; margin: 1.8em 0 .4em }
pre { background: var(--card); padding: .8em 1em; border-radius: 6px; white-space: pre-wrap }
.key { color: var(--soft); font-size: .9em }
"""


def escaped(text: str) -> str:
    return escape(printable(text))


def page(command: str, style: str, parts: Iterable[str]) -> str:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>onnx-rewrite {command}</title><style>{_STYLE}{style}</style>"
    )
    return "\n".join(["<!doctype html>", f'<html lang="en"><head>{head}</head><body>', *parts, "</body></html>", ""])


def check_page_path(path: str | os.PathLike[str], *models: Stored) -> None:
    """So that a bad path fails at once, not after an hour on a device."""
    for model in models:
        model.origin.check_output(Path(path), in_place=False)
    with writing.writing_to(Path(path)):
        pass


def save_page(html: str, path: str | os.PathLike[str]) -> None:
    with writing.writing_to(Path(path)):
        writing.save_single([spans.Span.of(html.encode())], Path(path))
