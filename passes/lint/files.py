"""Finds the models in the files and folders that a user names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx_rewrite.passes.settings import Finder
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable

SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")


def models_in(name: str, finder: Finder) -> Sequence[str]:
    """A file is a model whatever its name; in a folder, the extension decides. Excluded models are left out."""
    found = list(_walk(name)) if os.path.isdir(name) else [name]
    if not found:
        raise UsageError(f"the folder {printable(name)} holds no model: no file in it ends in .onnx or .onnxtxt")
    return [path for path in found if not finder.excludes(Path(path))]


def _walk(top: str) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(folder, name)))
        yield from (str(Path(folder, name)) for name in sorted(files) if name.lower().endswith(SUFFIXES))


def _is_skipped(folder: Path) -> bool:
    """Installed packages bring thousands of test models."""
    is_environment = os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
    return is_environment or folder.name.startswith(".") or folder.name in ("node_modules", "site-packages")
