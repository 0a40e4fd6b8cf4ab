"""Small models from ONNX's text syntax, and a judge that does not use the product's verifier."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime

import onnx_rewrite

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=18, ir=8, domains=(), **weights):
    """`text` is a graph's signature and body, and any functions. Keywords become initializers."""
    imports = "".join(f', "{domain}": 1' for domain in domains)
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}{imports}]> main {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return model


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def ops(model):
    return [node.op_type for node in nodes(model.graph) if node.op_type != "Constant"]


def run(model, **feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {name: np.asarray(value) for name, value in feeds.items()})


def assert_same(before, after, **feeds):
    onnx.checker.check_model(after, full_check=True)
    for got, want in zip(run(after, **feeds), run(before, **feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def lowered(model, *arguments, **options):
    """The result of `lower`, verified and valid."""
    result = onnx_rewrite.lower(model, *arguments, **options).model
    onnx.checker.check_model(result, full_check=True)
    return result
