"""Writes the small models of the manual into the current folder. Their weights are seeded."""

import numpy as np
import onnx

random = np.random.default_rng(0)


def normal(*shape: int, scale: float = 0.3) -> np.ndarray:
    return random.normal(0, scale, shape).astype(np.float32)


def save(name: str, imports: str, graph: str, **weights: np.ndarray | np.generic) -> None:
    model = onnx.parser.parse_model(f"<ir_version: 7, opset_import: [{imports}]> {name} {graph}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), key) for key, w in weights.items())
    onnx.save(model, f"{name}.onnx")


save(
    "face",
    '"": 10',
    """(float[n, 3, 8, 8] crop) => (float[n, 16] identity) {
        maps = Conv(crop, kernel)
        pooled = GlobalAveragePool(maps)
        flat = Flatten(pooled)
        length = ReduceL2<axes = [1]>(flat)
        identity = Div(flat, length)
    }""",
    kernel=normal(16, 3, 3, 3),
)

save(
    "stem",
    '"": 11, "ai.onnx.converters.tensorflow": 1',
    """(float[1, 3, 8, 8] pixels) => (float[1, 8, 6, 6] features) {
        raw = Conv(pixels, kernel)
        norm = ai.onnx.converters.tensorflow.FusedBatchNormV3<epsilon = 0.001, data_format = "NCHW", is_training = 0>(
            raw, gamma, beta, mean, variance)
        features = Relu(norm)
    }""",
    kernel=normal(8, 3, 3, 3, scale=1),
    gamma=1 + normal(8),
    beta=normal(8),
    mean=normal(8, scale=100),
    variance=np.full(8, 1.5e5, np.float32),
)

save(
    "encoder",
    '"": 12, "mxnet": 1, "acme": 1',
    """(float[1, 6, 8] words) => (float[1, 6, 6] scores) {
        normed = mxnet.LayerNorm<axis = -1>(words, gamma, beta)
        projected = MatMul(normed, projection)
        queries = mxnet._contrib_div_sqrt_dim(projected)
        logits = mxnet.batch_dot<transpose_b = 1>(queries, normed)
        scores = acme.SquaredRelu(logits)
    }""",
    gamma=1 + normal(8),
    beta=normal(8),
    projection=normal(8, 8),
)

save(
    "matcher",
    '"": 11',
    """(float[1, 3, h, w] patch) => (float[1, 1, ?, ?] heat) {
        stem = Conv<strides = [2, 2]>(patch, first)
        pool = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(stem)
        match = Conv(pool, second)
        active = Relu(match)
        heat = Conv(active, third)
    }""",
    first=normal(8, 3, 7, 7),
    second=normal(8, 8, 6, 6),
    third=normal(1, 8, 1, 1),
)

save(
    "detector",
    '"": 13',
    """(float[1, 3, 16, 16] frame) => (float[1, 4, 36] boxes, float[1, 1, 36] scores) {
        frame_q = QuantizeLinear(frame, step, zero)
        frame_dq = DequantizeLinear(frame_q, step, zero)
        body_weights = DequantizeLinear(body_codes, weight_step, zero)
        body = Conv<strides = [2, 2]>(frame_dq, body_weights)
        active = Relu(body)
        active_q = QuantizeLinear(active, step, zero)
        active_dq = DequantizeLinear(active_q, step, zero)
        head_weights = DequantizeLinear(head_codes, weight_step, zero)
        head = Conv(active_dq, head_weights)
        cells = Reshape(head, flat)
        offsets, logits = Split<axis = 1>(cells, parts)
        boxes = Exp(offsets)
        scores = Sigmoid(logits)
    }""",
    step=np.float32(0.04),
    weight_step=np.float32(0.003),
    zero=np.int8(0),
    body_codes=random.integers(-127, 128, [8, 3, 3, 3], np.int8),
    head_codes=random.integers(-127, 128, [5, 8, 2, 2], np.int8),
    flat=np.array([1, 5, 36]),
    parts=np.array([4, 1]),
)

# Three blocks in the manner of Inception, for docs/debugging.md. Only the second pool counts its padding.
random, blocks, kernels = np.random.default_rng(0), "", dict[str, np.ndarray]()
for i in range(3):
    kernels |= {f"w{i}": normal(4, 8, 3, 3, scale=0.2), f"v{i}": normal(4, 8, 1, 1, scale=0.4)}
    blocks += f"""
        wide{i} = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x{i}, w{i})
        pool{i} = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = {int(i == 1)}>(x{i})
        thin{i} = Conv<kernel_shape = [1, 1]>(pool{i}, v{i})
        both{i} = Concat<axis = 1>(wide{i}, thin{i})
        x{i + 1} = Relu(both{i})"""
save("net", '"": 13', f"(float[1, 8, 12, 12] x0) => (float[1, 8, 12, 12] x3) {{ {blocks} }}", **kernels)
