"""The ops of `ai.onnx.ml`.

Where their specification is silent, or ONNX Runtime departs from it, the rules follow ONNX Runtime: exporters are
written for it and tested on it.
"""
