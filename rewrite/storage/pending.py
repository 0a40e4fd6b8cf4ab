"""Files that get their name only once they are complete."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO, Self

from onnx_rewrite.storage.spans import let_go

#: The seconds between tries to replace a file. A virus scanner holds a new one open for a moment.
_PAUSES = (0, 0.05, 0.2, 0.5)


class PendingFile:
    """A new file in a folder. On Linux it has no name until published, so not even a kill leaves it behind.

    It takes the owner and permissions of the file `like`, if there is one, but is closed to whoever cannot read all
    of the `sources` that its contents come from.
    """

    def __init__(self, folder: Path, like: Path, sources: Collection[os.stat_result] = ()) -> None:
        private = [source for source in sources if not source.st_mode & stat.S_IROTH]
        mode = 0o600 if private else 0o666
        self._temporary = folder / f".onnx-rewrite-{os.urandom(6).hex()}.tmp"
        descriptor = _nameless(folder, mode)
        self._named = descriptor is None
        if descriptor is None:
            descriptor = os.open(self._temporary, os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0), mode)
        self.file: IO[bytes] = open(descriptor, "r+b")  # noqa: SIM115
        with contextlib.suppress(OSError, AttributeError):  # without an earlier file, `mode` and the umask decide
            _inherit_access(descriptor, like.stat(), private)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):  # closing tries again to write what did not fit
            self.file.close()
        self._temporary.unlink(missing_ok=True)

    def finish(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish(self, path: Path) -> None:
        """Give the finished file its name, in place of any file that has it."""
        if not self._named:
            folder = os.open(self._temporary.parent, os.O_PATH)
            try:  # only with a folder's descriptor does Python ask the kernel to follow the link
                os.link(f"/proc/self/fd/{self.file.fileno()}", self._temporary.name, dst_dir_fd=folder)
            finally:
                os.close(folder)
        self.file.close()
        _replace(self._temporary, path)


def _replace(source: Path, path: Path) -> None:
    """Windows replaces no file that is open, and the output may be an input whose weights are still needed."""
    for pause in _PAUSES:
        try:
            return os.replace(source, path)
        except PermissionError:
            with contextlib.suppress(FileNotFoundError):
                let_go(path)
            time.sleep(pause)
    try:
        os.replace(source, path)
    except PermissionError as error:
        raise PermissionError(error.errno, f"{error.strerror}; another program may have it open") from None


def _nameless(folder: Path, mode: int) -> int | None:
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode) if os.path.isdir("/proc/self/fd") else None
    except (OSError, AttributeError):
        return None


def _inherit_access(descriptor: int, earlier: os.stat_result, private: Collection[os.stat_result]) -> None:
    with contextlib.suppress(OSError):  # only root can give a file away
        os.fchown(descriptor, -1, earlier.st_gid)
        if all(source.st_uid == earlier.st_uid for source in private):
            os.fchown(descriptor, earlier.st_uid, -1)
    mode, group = earlier.st_mode & 0o777, os.fstat(descriptor).st_gid
    for source in private:
        group_may_read = source.st_mode & stat.S_IRGRP and source.st_gid == group
        mode &= 0o770 if group_may_read else 0o700
    os.fchmod(descriptor, mode)
