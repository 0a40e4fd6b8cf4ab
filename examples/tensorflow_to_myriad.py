"""A TensorFlow graph with FusedBatchNormV3, through tf2onnx, to the Neural Compute Stick 2.

    pip install tensorflow-cpu tf2onnx
    python examples/tensorflow_to_myriad.py OUTPUT_FOLDER

The first layer reads raw pixels, so its variance is beyond float16, in which the stick computes. tf2onnx writes the op
as BatchNormalization, or keeps it where it is named a custom op. Either way it becomes Mul and Add, in both layouts.

The tests do not run this script, as TensorFlow is too heavy for them. It was run with tensorflow-cpu 2.22 and
tf2onnx 1.17, in one environment with onnx-rewrite. Where their pins clash with yours, save tf2onnx's model and give
it to `onnx-rewrite lower --target openvino-myriad` in another environment.
"""

import itertools
import os
import sys
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx

import onnx_rewrite

random = np.random.default_rng(0)
IMAGE = random.uniform(0, 255, [1, 16, 16, 3]).astype(np.float32)
KERNEL = random.normal(size=[3, 3, 3, 8]).astype(np.float32)
SCALE, OFFSET, MEAN = random.normal([[1], [0], [0]], [[0.1], [1.0], [100.0]], [3, 8]).astype(np.float32)
VARIANCE = np.full(8, 2e5, np.float32)


def network(image: tf.Tensor, layout: str) -> tf.Tensor:
    x = tf.nn.relu(tf.nn.conv2d(image, KERNEL, strides=2, padding="SAME"))
    x = x if layout == "NHWC" else tf.transpose(x, [0, 3, 1, 2])
    y, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=SCALE, offset=OFFSET, mean=MEAN, variance=VARIANCE, data_format=layout, is_training=False
    )
    return y


def convert(layout: str, as_custom_op: bool, folder: Path) -> None:
    function = tf.function(lambda image: network(image, layout), autograph=False)
    custom_ops = {"FusedBatchNormV3": "ai.onnx.converters.tensorflow"} if as_custom_op else None
    signature = [tf.TensorSpec([None, *IMAGE.shape[1:]], name="image")]
    model, _ = tf2onnx.convert.from_function(function, signature, custom_ops=custom_ops)

    result = onnx_rewrite.lower(model, "openvino-myriad", input_shapes={"image": IMAGE.shape}, inputs={"image": IMAGE})
    result.save(folder / f"{layout}{'-custom' * as_custom_op}.onnx")

    [got] = onnxruntime.InferenceSession(result.model.SerializeToString()).run(None, {"image": IMAGE})
    np.testing.assert_allclose(got, function(IMAGE), atol=1e-4)
    print(layout, *(node.op_type for node in model.graph.node), "->", *(n.op_type for n in result.model.graph.node))
    print(result.report, end="\n\n")


if __name__ == "__main__":
    output = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    output.mkdir(parents=True, exist_ok=True)
    for choices in itertools.product(["NHWC", "NCHW"], [False, True]):
        convert(*choices, output)
