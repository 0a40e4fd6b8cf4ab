"""Export from PyTorch and lower the model before it is saved, with either exporter.

pip install torch onnxscript
"""

import io
from typing import Any

import onnx
import torch

import onnx_rewrite


class Embedder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Hardswish())

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(self.features(image).mean((2, 3)))


def by_dynamo(module: torch.nn.Module, image: torch.Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(module, (image,), input_names=["image"], dynamo=True, verbose=False)
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


def by_torchscript(module: torch.nn.Module, image: torch.Tensor) -> onnx.ModelProto:
    buffer: Any = io.BytesIO()
    torch.onnx.export(module, (image,), buffer, input_names=["image"], dynamo=False)
    return onnx.load_from_string(buffer.getvalue())


torch.manual_seed(0)
embedder, image = Embedder().eval(), torch.randn(1, 3, 16, 16)
for export in (by_dynamo, by_torchscript):
    result = onnx_rewrite.lower(export(embedder, image), target="openvino-2019r2", inputs={"image": image.numpy()})
    print(result.report)
    result.save(f"embedder_{export.__name__}.onnx")
