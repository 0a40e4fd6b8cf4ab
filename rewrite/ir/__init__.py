"""The graph: a thin, lossless layer over ONNX's protobuf messages, and the types of its values."""
