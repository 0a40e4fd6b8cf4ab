"""`bisect`: name the nodes at which a backend, or a second model, goes wrong.

`trace` runs the original node by node and keeps every value; `alignment` matches them with a second model's. `pieces`
cuts the model, and `bench` runs a piece on one of the `devices` and scores its `distance` from the original against
simulated `rounding`. `search` narrows a failure down, and `bisector` does that for each sample. `cures` tries
target lines on the `faults`, from the `refusals` that would fit them; `lower --backend` shares both. `workaround` adds
those that work to the `results`, which `wording` shows as text and `page` as HTML.
"""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onnx_rewrite.passes.bisect.bisector import Bisector
from onnx_rewrite.passes.bisect.devices import BackendDevice, Device, seconds_for
from onnx_rewrite.passes.bisect.faults import error_profile
from onnx_rewrite.passes.bisect.folder import FolderDevice
from onnx_rewrite.passes.bisect.results import Bisection
from onnx_rewrite.passes.bisect.rounding import BITS
from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.pages import check_page_path
from onnx_rewrite.runtime.under_test import BackendSource, check_options, opened
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.progress import status_line
from onnx_rewrite.verification import Inputs


def bisect(
    a: Any,
    b: Any = None,
    inputs: Inputs | None = None,
    *,
    backend: BackendSource | None = None,
    python: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    precision: str | None = None,
    timeout: float | None = None,
    thorough: bool = False,
    html: str | os.PathLike[str] | None = None,
) -> Bisection:
    """Find the nodes of `a` for which `b` on `backend` does not give what ONNX Runtime gives for `a`.

    Args:
        a: the original, of any kind that `lower` takes.
        b: the model that should equal it. None stands for `a`.
        inputs: a dict or a tuple of arrays, a list of such samples, or paths of files and folders. None makes some up.
        backend: a built-in name, "file.py:function", "command:TEXT", or a function. None stands for ONNX Runtime.
        python: the interpreter or virtual environment that runs the backend.
        folder: in place of a backend, where to write jobs and read their outputs. Call again until none is waiting.
        precision: the rounding that is no fault: float32, float16, bfloat16 or int8.
        timeout: the seconds after which a run counts as hung.
        thorough: look at each node that is not exact, however many runs that takes.
        html: where to write the report as a page. That takes one more run.
    """
    check_options(backend, python, timeout, precision, list(BITS))
    if b is None and backend is None and folder is None:
        raise UsageError("there is nothing to compare the model with; give a second model, --backend or --folder")
    if backend is not None and folder is not None:
        raise UsageError("--folder stands in for a backend; give one of the two")
    original = load(a)
    subject = original if b is None else load(b)
    if html is not None:
        check_page_path(html, original, subject)
    with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
        device = Device() if folder is None else FolderDevice(Path(folder), subject)
        if backend is not None:
            seconds = timeout or seconds_for(subject, least=60)
            device = BackendDevice(stack.enter_context(opened(backend, python, seconds)), timeout is None)
        bisector = Bisector(original, subject, device, precision, thorough, stack.enter_context(status_line()))
        stack.callback(bisector.close)
        bisector.run(inputs)
        path = os.fspath(a) if isinstance(a, str | os.PathLike) else "model.onnx"
        found = _report(bisector, path, accumulates=html is not None and not device.is_batched)
    if html is not None:
        found.save_html(html)
    return found


def _report(bisector: Bisector, path: str, accumulates: bool) -> Bisection:
    from onnx_rewrite.passes.bisect import workaround

    device, advice = bisector.device, None
    faults = workaround.true_faults(bisector.faults) if bisector.status == "culprits" else bisector.faults
    if bisector.status == "culprits":
        advice = workaround.suggest_workaround(faults, path)
    elif bisector.status == "unexplained":
        advice = workaround.suggest_without_culprit(bisector.benches[0], path)
    depth = error_profile(faults[0].bench if faults else bisector.benches[0], faults, accumulates)
    culprits = tuple(fault.culprit() for fault in faults)
    waiting = tuple(map(str, sorted(device.waiting))) if bisector.status == "waiting" else ()
    precision, notes = bisector.rounding.precision, tuple(dict.fromkeys(bisector.notes))
    found = Bisection(bisector.status, device.name, culprits, advice, device.runs, precision, notes, waiting, depth)
    return replace(found, gives_outputs=device.gives_outputs)
