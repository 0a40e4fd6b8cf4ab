"""A device that Python cannot call: jobs go out through a folder, and the user brings their outputs back."""

from __future__ import annotations

import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from onnx_rewrite.backends import BackendError, Failure
from onnx_rewrite.passes.bisect.devices import Device, Job, Waiting
from onnx_rewrite.runtime.inputs.files import read_array, read_npz
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import decoded, listed, printable

_FAILURES: tuple[Failure, ...] = ("refused", "crashed", "hung")
_GUIDE = """Each numbered folder is one job. Run its model.onnx on the device, with the inputs that job.json lists:
input_0.npy and so on, or the same values as raw little-endian bytes in input_0.bin.

Put the outputs into the same folder, in the order of job.json, in one of these forms:

    output_0.npy, output_1.npy, ...    or .pb
    output_0.bin, output_1.bin, ...    raw little-endian bytes, in the listed shape, and its dtype, float32 or float16
    outputs.npz                        by name, or in order

Where the device gives no outputs, write its message to refused.txt, crashed.txt or hung.txt.
Then run the same bisect command again.
"""


class FolderDevice(Device):
    """The search is repeatable, so each call replays it on the answers so far, and stops where they end."""

    name = "the device"
    is_batched = True
    is_reference = False

    def __init__(self, folder: Path, model: Stored) -> None:
        self._folder, self._digest = folder, _digest(model)
        self.waiting: set[Path] = set()
        self._jobs = {self._key(file): file.parent for file in sorted(folder.glob("[0-9]*/job.json"))}

    def run(self, job: Job) -> list[Any]:
        try:
            if job.key not in self._jobs:
                self._jobs[job.key] = self._write(job)
            return self._answer(self._jobs[job.key], job)
        except OSError as error:
            raise UsageError(f"cannot use the folder {printable(self._folder)}: {error.strerror or error}") from None

    def _key(self, file: Path) -> str:
        try:
            manifest = json.loads(file.read_bytes())
            digest, key = manifest["model"], str(manifest["key"])
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(f"{printable(file)} is not a job that bisect wrote") from None
        if digest != self._digest:
            raise UsageError(f"the jobs in {printable(self._folder)} are for another model; name a new folder")
        return key

    def _write(self, job: Job) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        if not (guide := self._folder / "README.txt").exists():
            guide.write_text(_GUIDE)
        number = 1 + max((int(path.name) for path in self._folder.iterdir() if path.name.isdecimal()), default=0)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self._folder) as scratch:
            (draft := Path(scratch, "job")).mkdir()
            job.model.save(draft / "model.onnx")
            manifest = {"inputs": _listed(job.feeds), "outputs": _listed(job.expected)}
            for index, array in enumerate(job.feeds.values()):
                np.save(draft / f"input_{index}.npy", array)
                array.astype(array.dtype.newbyteorder("<")).tofile(draft / f"input_{index}.bin")
            text = json.dumps(manifest | {"model": self._digest, "key": job.key}, indent=1)
            (draft / "job.json").write_text(text + "\n")
            return draft.rename(self._folder / f"{number:03}")

    def _answer(self, place: Path, job: Job) -> list[Any]:
        for kind in _FAILURES:
            if (file := place / f"{kind}.txt").exists():
                self.runs += 1
                message = printable(" ".join(decoded(file.read_bytes(), "replace").split()))
                raise BackendError(f"the device {kind}: {message}".removesuffix(": "), kind=kind)
        if (place / "outputs.npz").exists():
            outputs = _in_order(place / "outputs.npz", list(job.expected))
        else:
            outputs = [_output(place, index, expected) for index, expected in enumerate(job.expected.values())]
        if all(output is None for output in outputs):
            self.waiting.add(place)
            raise Waiting
        if missing := [f"output_{index}" for index, output in enumerate(outputs) if output is None]:
            raise UsageError(f"{printable(place)} has some of its outputs, but not {listed(missing)}")
        self.runs += 1
        return outputs


def _listed(arrays: dict[str, Any]) -> list[dict[str, Any]]:
    if odd := [name for name, array in arrays.items() if not isinstance(array, np.ndarray) or array.dtype.hasobject]:
        raise UsageError(f"only tensors of numbers can go through a folder, which {listed(odd)} is not")
    return [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in arrays.items()]


def _in_order(file: Path, names: list[str]) -> list[Any]:
    arrays = read_npz(file)
    if all(name in arrays for name in names):
        return [arrays[name] for name in names]
    if len(arrays) != len(names):
        raise UsageError(f"{printable(file)} must hold {listed(names, 8)}, but holds {listed(list(arrays), 8)}")
    return list(arrays.values())


def _output(place: Path, index: int, expected: np.ndarray) -> Any:
    for suffix in (".npy", ".pb"):
        if (file := place / f"output_{index}{suffix}").exists():
            array = read_array(file)
            return array.reshape(expected.shape) if array.shape == (expected.size,) else array
    if not (file := place / f"output_{index}.bin").exists():
        return None
    for dtype in (expected.dtype, np.dtype(np.float32), np.dtype(np.float16)):
        if file.stat().st_size == expected.size * dtype.itemsize:
            return np.frombuffer(file.read_bytes(), dtype.newbyteorder("<")).astype(dtype).reshape(expected.shape)
    wanted = f"{expected.nbytes:,} of {expected.dtype}{list(expected.shape)}"
    raise UsageError(f"{printable(file)} has {file.stat().st_size:,} bytes, not the {wanted}")


def _digest(model: Stored) -> str:
    digest = hashlib.sha256()
    with model.runnable() as source:
        if isinstance(source, bytes):
            digest.update(source)
        else:
            for path in sorted(Path(source).parent.iterdir()):
                with path.open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]
