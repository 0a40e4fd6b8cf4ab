"""ONNX's operator schemas, and the adapters between the opset of rules and that of a model."""
