"""Finds the nodes at which a backend, or a second model, departs from ONNX Runtime's run of the original."""
