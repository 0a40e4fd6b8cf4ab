"""`lower` with its options taken from settings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnx_rewrite.passes.lower import Result, lower
from onnx_rewrite.passes.settings import Settings

#: The settings that `lower` takes as they are.
_PASSED_ON = (
    "target",
    "deny",
    "opset",
    "input_shapes",
    "input_ranges",
    "rules",
    "passes",
    "inputs",
    "freeze_weights",
    "exact",
    "convert_io",
)


def lower_with(model: Path, settings: Settings, verify: bool = True, **backend_options: Any) -> Result:
    return lower(model, verify=verify, **{key: getattr(settings, key) for key in _PASSED_ON}, **backend_options)
