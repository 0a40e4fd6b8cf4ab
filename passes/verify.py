"""Compare two models."""

from __future__ import annotations

import os

import onnx

from onnx_rewrite import equivalence, storage
from onnx_rewrite.equivalence import Inputs, Verification
from onnx_rewrite.progress import status_line

Source = onnx.ModelProto | str | os.PathLike[str]


def verify(a: Source, b: Source, inputs: Inputs | None = None) -> Verification:
    """Run the original `a` and the result `b` on the same inputs, and report whether their outputs agree.

    `inputs` is a dict of arrays, a list of such dicts, or an .npz file; None makes some up.
    A mismatch is not raised: the status of what comes back is "differs".
    """
    with status_line() as progress:
        return equivalence.verify(storage.load(a), storage.load(b), inputs=inputs, progress=progress)
