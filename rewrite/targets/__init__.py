"""What a converter, runtime or device accepts, as data."""

from onnx_rewrite.targets.files import built_in_targets
from onnx_rewrite.targets.names import op_names
from onnx_rewrite.targets.rendering import to_toml
from onnx_rewrite.targets.target import Target, load_target

__all__ = ["Target", "built_in_targets", "load_target", "op_names", "to_toml"]
