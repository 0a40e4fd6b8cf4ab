"""What a converter, runtime or device accepts, as data."""

from onnx_rewrite.targets.files import load_target
from onnx_rewrite.targets.target import Target

__all__ = ["Target", "load_target"]
