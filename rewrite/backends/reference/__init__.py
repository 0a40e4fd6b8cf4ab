"""ONNX's reference evaluator, corrected where it departs from the standard. Each node rounds to its own dtype."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ModelProto

from onnx_rewrite.backends import BackendError, Feeds, Session
from onnx_rewrite.text import printable

if TYPE_CHECKING:
    from onnx_rewrite.storage import Stored


def session(model: Stored | ModelProto) -> Session:
    from onnx.reference import ReferenceEvaluator as Evaluator

    proto = model if isinstance(model, ModelProto) else model.filled()
    with _guarded("load"):
        evaluator = Evaluator(proto)

    def run(feeds: Feeds) -> list[Any]:
        with _guarded("run"):
            return list(evaluator.run(None, dict(feeds)))

    return run


@contextmanager
def _guarded(step: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except Exception as error:
        reason = printable(" ".join(str(error).split())[:300] or type(error).__name__)
        message = f"the reference evaluator cannot {step} the model: {reason}"
        raise BackendError(message, unsupported=isinstance(error, NotImplementedError)) from error
