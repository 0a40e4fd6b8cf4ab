# They always run, since a commit can break a model by changing or deleting another file.
- id: onnx-lint
  name: onnx-rewrite lint
  description: Find what would stop an ONNX model from deploying.
  entry: onnx-rewrite lint --pre-commit
  language: python
  files: (?i)\.(onnx|onnxtxt|onnxtext|onnxjson)$
  always_run: true
  require_serial: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"

- id: onnx-fix
  name: onnx-rewrite lint --fix
  description: Apply the fixes that are verified and lose nothing, in place, and report the rest.
  entry: onnx-rewrite lint --pre-commit --fix
  language: python
  files: (?i)\.(onnx|onnxtxt|onnxtext|onnxjson)$
  always_run: true
  require_serial: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
