"""Export from PyTorch and lower the model before it is saved, with either exporter.

pip install torch onnxscript
"""

import io

import torch

import onnx_rewrite


class Embedder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Hardswish())

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(self.features(image).mean((2, 3)))


torch.manual_seed(0)
embedder, example = Embedder().eval(), (torch.randn(1, 3, 16, 16),)

program = torch.onnx.export(embedder, example, input_names=["image"], dynamo=True, verbose=False)
result = onnx_rewrite.lower(program, target="openvino-2019r2", inputs=example)
print(result.report)
result.save("embedder_by_dynamo.onnx")

# The older exporter returns nothing, and writes the model's bytes.
buffer = io.BytesIO()
torch.onnx.export(embedder, example, buffer, input_names=["image"], dynamo=False)
result = onnx_rewrite.lower(buffer, target="openvino-2019r2", inputs=example)
print(result.report)
result.save("embedder_by_torchscript.onnx")
