- id: onnx-lint
  name: onnx-rewrite lint
  description: Find what would stop an ONNX model from deploying.
  entry: onnx-rewrite lint
  language: python
  files: (?i)\.(onnx|onnxtxt|onnxtext|onnxjson)$
  require_serial: true

- id: onnx-fix
  name: onnx-rewrite lint --fix
  description: Rewrite what the target refuses, in place and verified, and report the rest.
  entry: onnx-rewrite lint --fix
  language: python
  files: (?i)\.(onnx|onnxtxt|onnxtext|onnxjson)$
  require_serial: true
