from typing import Any

import numpy as np

from onnx_rewrite import decomposes, op


@decomposes("acme::SquaredRelu", reference=lambda x: np.maximum(x, 0) ** 2)
def squared_relu(x: Any) -> Any:
    """max(x, 0)²"""
    return op.Relu(x) * op.Relu(x)
