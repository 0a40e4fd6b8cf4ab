"""Lower an op of one's own for a device of one's own."""

from typing import Any

import onnx

import onnx_rewrite
from onnx_rewrite import Target, decomposes, op


@decomposes("acme::GatedUnit")
def gated_unit(x: Any, gate: Any, *, slope: float = 1.0) -> Any:
    """x σ(slope · gate)"""
    return x * op.Sigmoid(slope * gate)


# It has no Sigmoid, so a built-in rule carries on where ours ends. A target file has the same keys.
npu = Target("acme-npu", allow=["Add", "Mul", "Tanh", "Conv", "Relu"], opset={"max": 13}, max_rank=4)

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17, "acme": 1]>
    gated (float[n, 4] x, float[n, 4] gate) => (float[n, 4] y) {
        y = acme.GatedUnit <slope = 1.5> (x, gate)
    }
""")

# No runtime has acme::GatedUnit, so the report cannot say "verified": the rule is what defines the op.
result = onnx_rewrite.lower(model, npu, rules=[gated_unit])
print(result.report)
result.save("gated.onnx")
