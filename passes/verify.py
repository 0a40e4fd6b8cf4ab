"""Compare two models, or a backend with ONNX Runtime."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from onnx_rewrite.backends import Feeds
from onnx_rewrite.passes.models import load
from onnx_rewrite.runtime.run import RUNTIME, Engine
from onnx_rewrite.runtime.under_test import BackendSource, check_options, opened, short_name
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.progress import status_line
from onnx_rewrite.verification import Inputs, Verification
from onnx_rewrite.verification import verify as verify_models
from onnx_rewrite.verification.diagnosis import apparent_precision


def verify(
    a: Any,
    b: Any = None,
    inputs: Inputs | None = None,
    *,
    backend: BackendSource | None = None,
    python: str | None = None,
    precision: str | None = None,
    timeout: float = 600,
) -> Verification:
    """Report whether `b` on `backend` gives the outputs that `a` gives on ONNX Runtime.

    A mismatch is not raised: the status of what comes back is "differs".

    Args:
        a: the original, of any kind that `lower` takes.
        b: the model that should equal it. None stands for `a`.
        inputs: a dict or a tuple of arrays, a list of such samples, or paths of files and folders. None makes some up.
        backend: a built-in name, "command:TEXT", "file.py:function", or such a function. None stands for ONNX Runtime.
        python: the interpreter or virtual environment that runs the backend.
        precision: the float type that `b` is computed in. None takes the backend's, or tells it from its outputs.
        timeout: the seconds that one run on the backend may take.
    """
    check_options(backend, python, timeout, precision)
    if b is None and backend is None:
        raise UsageError("there is nothing to compare the model with; give a second model or --backend")
    before = load(a)
    after = before if b is None else load(b)
    with status_line() as progress:
        compare = functools.partial(verify_models, before, after, inputs=inputs, progress=progress, measures=True)
        if backend is None:
            return compare(precision=precision or "float64", for_runtime=True)
        with opened(backend, python, timeout) as device:
            precision = precision or device.compute_dtype
            seen: list[Any] = []

            def run(model: Stored, feeds: Feeds) -> list[Any]:
                seen[:] = device.run(model, feeds)
                return list(seen)

            compare = functools.partial(
                compare, backend=Engine(short_name(device), lambda model: functools.partial(run, model))
            )
            verification = compare(precision=precision or "float64")
            if not device.gives_outputs:
                return _as_acceptance(verification, short_name(device))
            if verification.differences and precision is None and (precision := apparent_precision(seen)):
                verification = compare(precision=precision)
                note = f"the backend's outputs are all {precision} numbers, so {precision} rounding was allowed"
                return replace(verification, notes=(note, *verification.notes))
    if verification.differences and precision is None and _is_slight(verification):
        return replace(
            verification, notes=(*verification.notes, "if the backend computes in float16, add --precision float16")
        )
    return verification


def _as_acceptance(verification: Verification, backend: str) -> Verification:
    """The result for a backend that only accepts or refuses, for which ONNX Runtime has stood in."""
    if not verification.samples:
        return verification
    status = "accepted" if verification.status == "verified" else verification.status
    note = f"{backend} accepts the model, but gives no numbers"
    return replace(verification, status=status, ran_on=(RUNTIME.name,), notes=(note, *verification.notes))


def _is_slight(verification: Verification) -> bool:
    wrong = [output for output in verification.outputs if not output.agrees]
    return bool(wrong) and all(0 < (output.max_rel_error or 0) < 0.01 for output in wrong)
