"""A backend in a process of its own, so that a crash or a hang is a result."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx import ModelProto, numpy_helper

from onnx_rewrite.backends import BackendError, Feeds, logs, onnxruntime, reference, worker
from onnx_rewrite.backends.adapters import ADAPTERS, BUILT_IN
from onnx_rewrite.backends.adapters.converter import ending
from onnx_rewrite.ir.walk import copied
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.shell import command_line, words_of
from onnx_rewrite.support.text import printable, suggestion

#: What the worker's environment has, unless the user's says otherwise.
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "1"}
#: What it always has. A backtrace would bury the message of a refusal, and takes longer than running a small model.
#: Unbuffered, what a toolchain prints is in the log by the time that it fails. In a Windows code page, printing
#: an arrow or a node's name could fail, and pass for a refusal.
_FOR_THE_LOG = {"RUST_BACKTRACE": "0", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
_SECONDS_TO_START = 300


class Backend:
    """Runs models, one at a time. After a crash or a hang, the next run starts a new process."""

    def __init__(self, name: str, python: str | None, timeout: float) -> None:
        self.name, self.timeout = name, timeout
        self._python = _interpreter(python)
        self._arguments = _worker_arguments(name)
        self._adapter = ADAPTERS[self._arguments[0]]
        #: The float type that it computes in, or None if that is the model's.
        self.compute_dtype = self._adapter.compute_dtype
        #: False for a command, which only accepts or refuses. The outputs of `run` are then ONNX Runtime's.
        self.gives_outputs = self._adapter.gives_outputs
        #: The name for messages: without a command's arguments, which are long, and may be private.
        self.label = printable(name if self.gives_outputs else os.path.basename(self._arguments[1]))
        #: The last model that a command accepted. Its answer does not depend on the feeds, and may take minutes.
        self._accepted: Stored | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="onnx-rewrite-", ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "log")
        try:
            #: The runtime's version; empty for a user's function or command.
            self.version = self._start()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Backend:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __str__(self) -> str:
        return f"{self.label} {printable(self.version)}".rstrip()

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()

    def run(self, model: Stored | ModelProto, feeds: Feeds) -> list[Any]:
        """The graph's outputs in order, in the dtypes and shapes that the backend gives. Raises BackendError."""
        if self._accepted is model:
            return _stand_in_outputs(model, feeds)
        if self._process is None:
            self._start()
        graph = (model if isinstance(model, ModelProto) else model.proto).graph
        names = [value.name for value in graph.output]
        feeds = {value.name: feeds[value.name] for value in graph.input if value.name in feeds}
        if not self._adapter.overrides_initializers and any(tensor.name in feeds for tensor in graph.initializer):
            model, feeds = _with_feeds_as_initializers(model, feeds)
        with self._file(model) as path:
            logged = self._log.stat().st_size
            request = path, {name: worker.packed(value) for name, value in feeds.items()}, names
            status, result = self._exchange(request, self.timeout)
        if status == "faulty":
            raise UsageError(f"there is a mistake in the backend {self.label}: {logs.one_line(result)}")
        if status != "done":
            cause = "; ".join([*logs.error_lines(self._log, logged, self._adapter.error_lines, result), result])
            raise BackendError(f"{self.label} refuses the model: {logs.one_line(cause.replace(path, 'the model'))}")
        if not self.gives_outputs:
            self._accepted = model if isinstance(model, Stored) else None  # A ModelProto may be edited.
            return _stand_in_outputs(model, feeds)
        if len(result) != len(names):
            raise BackendError(f"{self.label} gives {len(result)} outputs where the model has {len(names)}")
        return [worker.unpacked(output) for output in result]

    @contextlib.contextmanager
    def _file(self, model: Stored | ModelProto) -> Iterator[str]:
        """A copy named model.onnx, in a folder that is removed with whatever the toolchain writes there.

        It has external data only if a saved model would, since not every toolchain reads that.
        """
        with tempfile.TemporaryDirectory(dir=self._folder.name, ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.onnx")
            if isinstance(model, ModelProto):
                path.write_bytes(model.SerializeToString())
            else:
                model.save_temporary(path)
            yield str(path)

    def _start(self) -> str:
        temporary = dict.fromkeys(["TMPDIR", "TEMP", "TMP"], self._folder.name)
        try:
            with self._log.open("ab") as log:
                self._process = subprocess.Popen(
                    [self._python, worker.__file__, *self._arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=_ENVIRONMENT | dict(os.environ) | _FOR_THE_LOG | temporary,
                    start_new_session=True,
                )
            status, result = self._exchange(None, max(self.timeout, _SECONDS_TO_START))
        except (OSError, BackendError) as error:
            status, result = "failed", str(error)
        if status == "done":
            return str(result)
        self._stop()
        if status == "missing":
            packages = "numpy" if result == "numpy" else self._adapter.packages
            command = command_line(self._python, "-m", "pip", "install", *packages.split())
            advice = f"; install it with: {command}" if packages else ""
            raise UsageError(printable(f"the backend {self.label} needs the module {result}{advice}"))
        raise UsageError(logs.one_line(f"the backend {self.label} does not start under {self._python}: {result}"))

    def _exchange(self, request: object, seconds: float) -> tuple[str, Any]:
        process, late = self._process, threading.Event()
        assert process is not None and process.stdin is not None and process.stdout is not None

        def give_up() -> None:
            late.set()
            _kill(process)

        logged, watchdog = self._log.stat().st_size, threading.Timer(seconds, give_up)
        watchdog.start()
        try:
            if request is not None:
                worker.send(process.stdin, request)
            status, result = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)  # for its own exit status
            self._stop()
            if late.is_set():
                raise BackendError(f"{self.label} gave no answer in {seconds:g} s", kind="hung") from None
            status, result = "crashed", process.returncode
        except BaseException:  # The reply that is still to come would be taken for the next one.
            self._stop()
            raise
        finally:
            watchdog.cancel()
        if late.is_set():
            self._stop()
        if status == "crashed":
            lines = logs.error_lines(self._log, logged, self._adapter.error_lines) or logs.last_lines(self._log, logged)
            last_words = f": {logs.one_line('; '.join(lines))}" if lines else ""
            raise BackendError(f"{self.label} crashed ({ending(result)}){last_words}", kind="crashed")
        return status, result

    def _stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            _kill(process)
            with contextlib.suppress(OSError), process:  # which closes the pipes, and waits
                pass


def _interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    given = os.path.expanduser(python)
    inside = ("bin/python", "Scripts/python.exe", "python.exe")  # the last is conda's, on Windows
    places = [*(os.path.join(given, place) for place in inside), given]
    if found := next(filter(None, map(shutil.which, places)), None):
        return os.path.abspath(found)
    raise UsageError(f"there is no Python at {printable(python)}")


def _worker_arguments(name: str) -> list[str]:
    """The adapter for a backend's name, and the arguments of its `start`."""
    if name in BUILT_IN:
        return [name]
    if name.startswith("command:"):
        try:
            words = words_of(name.removeprefix("command:"))
        except ValueError as error:
            raise UsageError(f"cannot split {printable(name)} into words: {error}") from None
        if not any("{model}" in word for word in words[1:]):
            raise UsageError("a command needs {model} among its arguments, as in 'command:trtexec --onnx={model}'")
        return ["command", *words]
    file, _, function = name.rpartition(":")
    if not file.endswith(".py") or not function:
        hint = suggestion(name, BUILT_IN) or f"; there are {', '.join(BUILT_IN)}, file.py:function and command:TEXT"
        raise UsageError(f"there is no backend {printable(name)}{hint}")
    if not os.path.isfile(file):
        raise UsageError(f"there is no file {printable(file)}")
    return ["function", file, function]


def _with_feeds_as_initializers(model: Stored | ModelProto, feeds: Feeds) -> tuple[Stored | ModelProto, Feeds]:
    """For a toolchain that makes each initializer a constant: the model with the fed values, and the other feeds."""
    proto, others = copied(model if isinstance(model, ModelProto) else model.proto), dict(feeds)
    for tensor in proto.graph.initializer:
        if tensor.name in feeds:
            tensor.CopyFrom(numpy_helper.from_array(others.pop(tensor.name), tensor.name))
    return proto if isinstance(model, ModelProto) else model.with_proto(proto), others


def _stand_in_outputs(model: Stored | ModelProto, feeds: Feeds) -> list[Any]:
    try:
        return onnxruntime.session(model)(feeds)
    except BackendError:
        return reference.session(model)(feeds)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With the compilers and other programs that it started."""
    if process.returncode is None:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                taskkill = os.path.join(os.environ.get("SYSTEMROOT", ""), "System32", "taskkill.exe")
                subprocess.run([taskkill, "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
            else:
                os.killpg(process.pid, signal.SIGKILL)
    process.kill()
