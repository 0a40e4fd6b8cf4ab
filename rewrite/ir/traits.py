"""What kind of op each op is. Code that treats a class of ops alike asks here, and names no op itself."""

from __future__ import annotations


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


#: They draw random numbers whatever their inputs are.
RANDOM = _ops("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
#: Their result may not be a function of their inputs, so they are never folded or merged.
NONDETERMINISTIC = RANDOM | {"Dropout"}
#: They read only the shape of their input.
SHAPE_READERS = _ops("Shape Size")
#: They are told their result's shape, which can often be said without measuring any tensor.
TAKES_SHAPE = _ops("Reshape Expand Resize ConstantOfShape")
#: They keep as many elements as the values decide.
SELECTORS = _ops("NonZero Compress Unique NonMaxSuppression")
CONTROL_FLOW = _ops("If Loop Scan")
#: Their first input selects the one body that runs.
BRANCHING = _ops("If")
#: The node that holds a constant, and the node that only gives a value a second name.
CONSTANT, IDENTITY = "Constant", "Identity"

#: They leave the elements of their first input as they are, in the same order.
VIEWS = _ops("Identity Reshape Flatten Squeeze Unsqueeze")
#: They read only those elements of their first input that they give.
PICKING = _ops("Slice Gather GatherElements GatherND")
#: Each element of their outputs is an element of their first input.
MOVING = VIEWS | PICKING | _ops("Transpose Split Expand Tile DepthToSpace SpaceToDepth")
CASTS = _ops("Cast CastLike")
#: Their second input is a tensor of indices.
INDEXING = _ops("Gather GatherElements GatherND Scatter ScatterElements ScatterND")
#: They can stand between a value that a target refuses and one that it takes: by a new rank or dtype, or as its shape.
BRIDGES = {"Reshape": "rank", "Cast": "dtype", "Shape": "shape"}
#: The name that an op had before an opset.
OLD_NAMES = {"Resize": ("Upsample", 11), "ScatterElements": ("Scatter", 11)}

#: Elementwise ops whose result has the shape of their first input.
UNARY = _ops(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh "
    "Softplus Softsign Sqrt Tan Tanh"
)
#: Elementwise ops whose inputs broadcast against each other.
BROADCASTING = _ops(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean "
    "Min Mod Mul Or Pow Sub Sum Where Xor"
)
REDUCTIONS = _ops(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
RECURRENT = _ops("RNN GRU LSTM")

#: Sums of products, where nearly all of a network's work is.
PRODUCTS = _ops("MatMul Gemm Conv ConvTranspose Einsum")
#: They slide a window over the spatial axes.
WINDOWS = _ops("Conv ConvTranspose MaxPool AveragePool LpPool")

#: The pair that marks where a model is quantised. They stay unless the target refuses them.
QDQ = _ops("QuantizeLinear DequantizeLinear")
DEQUANTIZE = "DequantizeLinear"
#: They round their result onto an integer grid.
QUANTIZING = _ops("QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul")

#: Each element of their result is a sum over the last axis of their first input, or over one filter of their second.
MATRIX_PRODUCTS, CONVOLUTIONS = _ops("MatMul Gemm MatMulInteger"), _ops("Conv ConvTranspose ConvInteger")
#: Their work is far more than the sizes of their inputs and outputs show.
COMPOSITE = _ops("Attention DFT DeformConv Det Einsum GridSample QLinearConv QLinearMatMul RoiAlign STFT")
#: Their second input is an exponent.
POWERS = _ops("Pow")
#: Roughly how many additions one element takes, where that is more than one.
TIME_PER_ELEMENT = {
    **dict.fromkeys(_ops("Transpose Where Div Sqrt Gather Pad"), 2),
    **dict.fromkeys(_ops("Exp Log Tanh Sigmoid Erf Sin Cos Softmax"), 4),
    **dict.fromkeys(_ops("Pow Atan GatherElements GatherND ScatterElements ScatterND TopK"), 10),
}


def is_qlinear(op: str) -> bool:
    """Whether it is a DequantizeLinear of each operand, a float op and a QuantizeLinear in one, in any domain."""
    return op.rpartition("::")[2].startswith(("QLinear", "QGemm"))


def reads_codes(op: str) -> bool:
    """Whether it reads the integers of a quantised model, in any domain."""
    words = "Dequantize Integer NBits Bnb4 Quantized QAttention QMoE DynamicQuantizeMatMul DynamicQuantizeLSTM"
    return is_qlinear(op) or any(word in op for word in words.split())


def writes_codes(op: str) -> bool:
    """Whether it gives the integers of a quantised model, in any domain."""
    return op.rpartition("::")[2] in QUANTIZING or op.rpartition("::")[2].startswith("QLinear")


def is_layer(op: str) -> bool:
    """Whether it is heavy work, which belongs on a device, in any domain."""
    return any(word in op for word in ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "batch_dot", *RECURRENT))
