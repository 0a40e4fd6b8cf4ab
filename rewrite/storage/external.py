"""Finding the external data that a model's tensors name."""

from __future__ import annotations

import os
import posixpath
import stat
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from onnx_rewrite.storage.errors import ExternalDataError, LfsPointer
from onnx_rewrite.storage.formats import LFS_POINTER
from onnx_rewrite.storage.origin import Files
from onnx_rewrite.storage.spans import HeldFile, Span, Spool
from onnx_rewrite.storage.tensors import byte_size, check_size, described
from onnx_rewrite.support.text import printable


@dataclass(frozen=True, slots=True)
class Extent:
    """Where a tensor's bytes are in a data file."""

    location: str
    file: Span
    offset: int
    size: int

    @property
    def span(self) -> Span:
        return self.file.part(self.offset, self.size)


def is_plain_file(path: Path) -> bool:
    """Whether ONNX's own loader takes it as external data: it refuses links of either kind."""
    return path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1


class DataFiles:
    """The files in a model's folder. Once descriptors run short, further files are copied to one temporary file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: Files = {}
        self._opened: dict[str, Span] = {}

    def extent(self, tensor: TensorProto) -> Extent:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"the external data '{printable(location)}' of {described(tensor)}"
        offset, length = entries.get("offset") or "0", entries.get("length") or str(byte_size(tensor))
        if not all(text.isascii() and text.isdigit() and len(text) < 20 for text in (offset, length)):
            raise ExternalDataError(f"{subject} has an offset or a length that is not a number of bytes")
        if location not in self._opened:
            _check_location(location, subject)
            try:
                self._opened[location] = self._open(self._path(location), subject)
            except FileNotFoundError:
                raise ExternalDataError(f"{subject} is missing; it belongs in the model's folder") from None
            except OSError as error:
                raise ExternalDataError(f"cannot read {subject}: {error.strerror}") from None
        file, size = self._opened[location], int(length) or byte_size(tensor)  # some writers give 0 for "not stated"
        check_size(tensor, size)
        if file.size < 1024 and file.read().startswith(LFS_POINTER):
            raise LfsPointer(f"{subject} is a Git LFS pointer; fetch it with `git lfs pull`")
        if (end := int(offset) + size) > file.size:
            raise ExternalDataError(f"{subject} is too short: it has {file.size:,} bytes, and {end:,} are needed")
        return Extent(location, file, int(offset), size)

    def _path(self, location: str) -> Path:
        """A model that was written on Windows may name a folder with a backslash."""
        path = self._folder / posixpath.normpath(location)
        return path if os.path.lexists(path) else self._folder / posixpath.normpath(location.replace("\\", "/"))

    def _open(self, path: Path, subject: str) -> Span:
        self.files[path.absolute()] = status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would hang
            raise ExternalDataError(f"{subject} is not a regular file")
        file = path.open("rb", buffering=0)
        whole = HeldFile(file, path).whole()
        return whole if file.fileno() < _descriptor_budget() else self._spool.add(whole)

    @cached_property
    def _spool(self) -> Spool:
        return Spool()


def _check_location(location: str | bytes, subject: str) -> None:
    """Judge by the text alone, read both ways as to backslashes: download caches are folders of links."""
    if not location or isinstance(location, bytes) or "\0" in location:
        raise ExternalDataError(f"{subject} has no usable file name")
    if PureWindowsPath(location).anchor:
        raise ExternalDataError(f"{subject} has an absolute path; it must be relative and inside the model's folder")
    if any(posixpath.normpath(text).split("/")[0] == ".." for text in (location, location.replace("\\", "/"))):
        raise ExternalDataError(f"{subject} is outside the model's folder")


def _descriptor_budget() -> int:
    if sys.platform == "win32":
        return 2048
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2048 if limit == resource.RLIM_INFINITY else limit // 2
