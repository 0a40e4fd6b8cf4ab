"""The process in which a backend runs: `python worker.py ADAPTER [ARGUMENT...]`.

It needs only Python 3.8 and NumPy. Requests and replies are pickles of built-in types, since NumPy's own pickles do
not cross its versions. A reply is a pair: "done" and the result, "crashed" and the exit status, or "missing",
"failed" or "faulty" (a user's function is) and the cause.
"""

from __future__ import annotations

import os
import sys

if __name__ == "__main__" and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]  # The modules beside this one have the names of runtimes.

import importlib.util
import pickle
from typing import IO, Any

#: The exit status of a child that has sent its reply, and makes way for a fresh one.
_AFTER_A_REFUSAL = 113
#: SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX
_NO_CRASH_DIALOGS = 0x3


def packed(value: Any) -> Any:
    """An array as a tuple. A list is a sequence, and None an empty optional."""
    import numpy as np

    if value is None or isinstance(value, list):
        return value and [packed(item) for item in value]
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        return "object", array.shape, [x if isinstance(x, bytes) else str(x) for x in array.ravel().tolist()]
    return array.dtype.name, array.shape, array.astype(array.dtype.newbyteorder("="), copy=False).tobytes()


def unpacked(value: Any) -> Any:
    import numpy as np

    if not isinstance(value, tuple):
        return value and [unpacked(item) for item in value]
    dtype, shape, data = value
    if dtype == "object":
        return np.array(data, object).reshape(shape)
    if not hasattr(np, dtype) and dtype != "bool":
        import ml_dtypes

        dtype = getattr(ml_dtypes, dtype)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def send(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream, protocol=4)
    stream.flush()


def _cause(error: BaseException) -> str:
    text = str(error)
    return f"{type(error).__name__}: {text}" if not text or type(error).__module__ == "builtins" else text


def _fork_after_each_failure(replies: IO[bytes]) -> None:
    """Returns in the child. That is a hundred times quicker than importing the runtime again."""
    while child := os.fork():
        status = os.waitpid(child, 0)[1]
        if not status:
            os._exit(0)
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if code != _AFTER_A_REFUSAL:
            send(replies, ("crashed", code))


def _import_adapters() -> Any:
    """The folder `adapters` as a package of its own, since the package around it may not run under this Python."""
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "adapters", "__init__.py")
    spec = importlib.util.spec_from_file_location("onnx_rewrite_adapters", path)
    assert spec is not None and spec.loader is not None
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def _serve(adapter: str, *arguments: str) -> None:
    # Whatever a runtime prints or reads must not touch the messages.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(_NO_CRASH_DIALOGS)  # one would wait for a click, and pass for a hang
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    adapters = _import_adapters()
    try:
        function = importlib.import_module(".function", adapters.__name__)
        version, run = importlib.import_module(f".{adapter}", adapters.__name__).start(*arguments)
    except ModuleNotFoundError as error:
        send(replies, ("missing", error.name or str(error)))
        return
    except Exception as error:
        send(replies, ("failed", _cause(error)))
        return
    send(replies, ("done", version))
    if is_forked := sys.platform == "linux" and adapters.ADAPTERS[adapter].forkable:
        _fork_after_each_failure(replies)
    while requests.peek(1):
        path, feeds, names = pickle.load(requests)
        os.chdir(os.path.dirname(path))
        try:
            outputs = run(path, {name: unpacked(value) for name, value in feeds.items()}, names)
            reply: Any = "done", [packed(output) for output in outputs]
        except function.FunctionError as error:
            reply = "faulty", str(error)
        except (Exception, SystemExit) as error:  # Some converters exit where they should raise.
            reply = "failed", _cause(error)
        os.chdir(os.pardir)  # The model's folder is about to be removed.
        send(replies, reply)
        if is_forked and reply[0] == "failed":  # An error may stick: after one, OpenVINO refuses every Conv.
            os._exit(_AFTER_A_REFUSAL)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
