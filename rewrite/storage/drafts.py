"""Files that get their name only once they are complete."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path
from typing import IO, Self


class Draft:
    """A new file in a folder. On Linux it has no name until published, so not even a kill leaves it behind."""

    def __init__(self, folder: Path, like: Path) -> None:
        self._temporary = folder / f".onnx-rewrite-{os.urandom(6).hex()}.tmp"
        descriptor = _nameless(folder)
        self._named = descriptor is None
        self.file: IO[bytes] = open(self._temporary, "x+b") if descriptor is None else open(descriptor, "r+b")  # noqa: SIM115
        with contextlib.suppress(OSError, AttributeError):  # without an earlier file, the umask decides
            earlier = like.stat()
            os.fchmod(self.file.fileno(), stat.S_IMODE(earlier.st_mode) & 0o777)
            os.fchown(self.file.fileno(), -1, earlier.st_gid)
            os.fchown(self.file.fileno(), earlier.st_uid, -1)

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
        os.replace(self._temporary, path)


def _nameless(folder: Path) -> int | None:
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666) if os.path.isdir("/proc/self/fd") else None
    except (OSError, AttributeError):
        return None
