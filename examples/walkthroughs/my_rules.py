import numpy as np

from onnx_rewrite import Term, decomposes, op


@decomposes("acme::SquaredRelu", reference=lambda x: np.maximum(x, 0) ** 2)
def squared_relu(x: Term) -> Term:
    """max(x, 0)²"""
    return op.Relu(x) * op.Relu(x)
