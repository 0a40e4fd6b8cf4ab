"""Where ONNX Runtime departs from the standard or ends the process, so that it is neither trusted nor run there."""

from __future__ import annotations

from onnx import ModelProto

from onnx_rewrite.backends import Feeds


def known(model: ModelProto, feeds: Feeds) -> str | None:
    return None
