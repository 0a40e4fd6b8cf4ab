"""Saving, so that at every moment the output is the whole earlier model or the whole new one.

An existing data file is never changed or deleted, since any other model may read it.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from onnx_rewrite.storage.external import is_plain_file
from onnx_rewrite.storage.layout import Layout
from onnx_rewrite.storage.origin import Files
from onnx_rewrite.storage.pending import PendingFile
from onnx_rewrite.storage.spans import CHUNK, Span
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import printable

_LOCK_SECONDS = 30
#: Temporary folders that are no longer needed, but could not be removed yet.
_spent: set[str] = set()


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report a failure as one that names the path and the cause."""
    try:
        if path.is_dir():
            raise OSError("it is a folder")
        if not path.parent.is_dir():
            raise OSError(f"there is no folder {printable(path.parent)}")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError("the file is read-only")
        yield
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {printable(path)}: {getattr(error, 'strerror', None) or error}") from None


@contextlib.contextmanager
def temporary_folder() -> Iterator[str]:
    """Windows deletes no file that a runtime still has mapped, so each later call, and the exit, try again."""
    folder = tempfile.mkdtemp(prefix="onnx-rewrite-")
    try:
        yield folder
    finally:
        _spent.add(folder)
        _remove_spent()


@atexit.register
def _remove_spent() -> None:
    for folder in list(_spent):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            _spent.discard(folder)


def write(pieces: Iterable[Span], file: IO[bytes]) -> None:
    for piece in pieces:
        piece.write_to(file)


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe, a device or a descriptor, which is written into and never replaced."""
    return (path.exists() and not path.is_file()) or bool(re.match("/dev/(stdout$|fd/)", str(path)))


def save_single(pieces: Iterable[Span], path: Path, sources: Files | None = None) -> None:
    """Write one file, which is no more readable than its sources."""
    if is_stream(path):
        with path.open("wb") as stream:
            write(pieces, stream)
        return
    with PendingFile(path.parent, path, (sources or {}).values()) as pending:
        write(pieces, pending.file)
        pending.finish()
        pending.publish(path)


def save_models(layouts: Mapping[Path, Layout]) -> None:
    """Write binary models into one folder. None replaces an earlier file until all are complete."""
    with contextlib.ExitStack() as stack:
        outputs = [_Output(path, layout, stack) for path, layout in layouts.items()]
        if len(outputs) > 1 or outputs[0].data:
            stack.enter_context(_locked(outputs[0].path.parent))
        for step in (_Output.write_model, _Output.publish):
            for output in outputs:
                with writing_to(output.path):
                    step(output)


class _Output:
    """A model and its new data file. The data takes a free name, so only renaming the model changes anything."""

    def __init__(self, path: Path, layout: Layout, stack: contextlib.ExitStack) -> None:
        self.path, self._layout = path, layout
        self.data: PendingFile | None = None
        self._data_path = _data_path(path, 10**6)  # as long as any name that it may get
        with writing_to(path):
            layout.plan(path, self._data_path.name)
            self._model = stack.enter_context(PendingFile(path.parent, path, layout.model_sources.values()))
            if layout.has_new_data:
                self.data = stack.enter_context(PendingFile(path.parent, path, layout.sources.values()))
                layout.write_data(self.data.file)
                self.data.finish()

    def write_model(self) -> None:
        if self.data:
            for number in itertools.count():
                self._data_path = _data_path(self.path, number)
                if not os.path.lexists(self._data_path):
                    break
                if _same_bytes(self._data_path, self.data.file):
                    self.data = None
                    break
        write(self._layout.pieces(self._data_path.name), self._model.file)
        self._model.finish()

    def publish(self) -> None:
        if not self.data:
            self._model.publish(self.path)
            return
        identity = os.fstat(self._model.file.fileno())
        self._data_path.touch(exist_ok=False)  # claims the name, even against a writer that holds no lock
        try:
            self.data.publish(self._data_path)
            self._model.publish(self.path)
        except BaseException:
            if not (self.path.exists() and os.path.samestat(identity, self.path.stat())):
                self._data_path.unlink(missing_ok=True)
            raise


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Take turns with other writers to the folder, where the system has locks and no other program keeps this one."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                deadline = time.monotonic() + _LOCK_SECONDS
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
        yield


def _data_path(path: Path, number: int) -> Path:
    # ONNX refuses a location with ".." in it, and protobuf one that is not UTF-8.
    name = re.sub(r"\.{2,}|[\ud800-\udfff\\:#]", "_", path.name.rstrip("."))
    return path.with_name(f"{name}.{number}.data" if number else f"{name}.data")


def _same_bytes(path: Path, file: IO[bytes]) -> bool:
    size = file.seek(0, os.SEEK_END)
    if not is_plain_file(path) or path.stat().st_size != size:
        return False
    file.seek(0)
    with contextlib.suppress(OSError), path.open("rb") as other:
        return all(file.read(CHUNK) == other.read(CHUNK) for _ in range(0, size, CHUNK))
    return False
