"""Ranges of bytes that stay readable after their file is replaced or deleted."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from onnx_rewrite.support.errors import ModelError, UsageError
from onnx_rewrite.support.text import printable

CHUNK = 4 << 20
_held: weakref.WeakSet[HeldFile] = weakref.WeakSet()


class HeldFile:
    """An open file, closed with its last span. It is never mapped, as mapped pages count as resident."""

    def __init__(self, file: IO[bytes], name: object) -> None:
        weakref.finalize(self, file.close)
        self._file, self._name, self._lock = file, printable(name), threading.Lock()
        self._version = self._current_version()
        _held.add(self)

    def whole(self) -> Span:
        return Span(self, 0, self._version[0])

    def read(self, offset: int, size: int) -> bytes:
        try:
            if hasattr(os, "pread"):
                data = os.pread(self._file.fileno(), size, offset)
            else:
                with self._lock:
                    self._file.seek(offset)
                    data = self._file.read(size)
        except OSError as error:
            raise ModelError(f"cannot read {self._name}: {error.strerror}") from None
        self._check(len(data) == size)
        return data

    def send(self, offset: int, size: int, descriptor: int) -> int:
        """Copy as much as the kernel will without our help, and return how much that was."""
        sent = 0
        with contextlib.suppress(OSError, AttributeError):  # plain writes take over, and meet any real fault again
            while step := os.copy_file_range(self._file.fileno(), descriptor, size - sent, offset + sent):
                sent += step
        self._check()
        return sent

    def let_go(self, path: Path) -> None:
        """If this is the file at the path, close it, and serve its bytes from a temporary copy."""
        if not os.path.samestat(os.fstat(self._file.fileno()), path.stat()):
            return
        copy = Spool()
        try:
            copy.add(self.whole())
        except ModelError:  # it was overwritten, and reading an empty copy goes on saying so
            copy = Spool()
        with self._lock:
            self._file.close()
            self._file, self._copy = copy._file, copy
            self._version = self._current_version()

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _check(self, complete: bool = True) -> None:
        if not complete or self._current_version() != self._version:
            raise ModelError(f"{self._name} was overwritten while in use, so its weights are gone; load it again")

    def __deepcopy__(self, memo: object) -> HeldFile:
        return self


class Spool(HeldFile):
    """A temporary file that keeps weights out of memory."""

    def __init__(self) -> None:
        super().__init__(tempfile.TemporaryFile(), "a temporary copy of weights")  # noqa: SIM115 (HeldFile closes it)

    def add(self, data: Span) -> Span:
        try:
            with self._lock:
                offset = self._file.seek(0, os.SEEK_END)
                data.write_to(self._file)
                self._file.flush()
        except OSError as error:
            folder = printable(tempfile.gettempdir())
            raise UsageError(f"cannot write {self._name} in {folder}: {error.strerror}") from None
        return Span(self, offset, data.size)

    def _current_version(self) -> tuple[int, int]:
        return 0, 0  # it only grows, and nobody else writes to it


def let_go(path: Path) -> None:
    """Close the file at the path wherever a loaded model holds it open. Its spans stay readable."""
    for file in list(_held):
        file.let_go(path)


@dataclass(frozen=True, slots=True)
class Span:
    source: HeldFile | bytes
    offset: int
    size: int

    @classmethod
    def of(cls, data: bytes) -> Span:
        return cls(data, 0, len(data))

    def part(self, offset: int, size: int) -> Span:
        """The bytes from `offset` on, at most `size` of them."""
        return Span(self.source, self.offset + offset, max(0, min(size, self.size - offset)))

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source[self.offset : self.offset + self.size]
        if self.size > 1 << 30:  # one system call reads less than 2 GiB
            return b"".join(self.chunks())
        return self.source.read(self.offset, self.size)

    def chunks(self) -> Iterator[bytes]:
        return (self.part(offset, CHUNK).read() for offset in range(0, self.size, CHUNK))

    def write_to(self, file: IO[bytes]) -> None:
        sent = 0
        if isinstance(self.source, HeldFile) and self.size >= CHUNK:
            file.flush()
            sent = self.source.send(self.offset, self.size, file.fileno())
        file.writelines(self.part(sent, self.size).chunks())
