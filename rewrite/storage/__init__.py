"""Reading and writing models, with their weights left on disk."""

from onnx_rewrite.storage.stored import Stored, load

__all__ = ["Stored", "load"]
