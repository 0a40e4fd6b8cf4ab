# What editors and type checkers know of `op`.
# Written by .ci/generate.py from opset 29 of onnx 1.24.0.
# The ops' summaries are ONNX's text, shortened: copyright ONNX Project Contributors, under the Apache License 2.0
# (https://www.apache.org/licenses/LICENSE-2.0). The whole text is at https://onnx.ai/onnx/operators/.
# Arguments have no types, since a number may stand for an input, and a pattern's variable for an attribute.
# ruff: noqa: E501

from collections.abc import Callable
from typing import Any

# fmt: off
class StandardOps:
    """`op.Relu(x)` builds a standard op. Inputs are positional, and attributes are keywords."""

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """Any op by its name, as in `op["acme::Gate"](x, like=x)`."""
    def Abs(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Absolute takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where absolute value, y = abs(x), is applied to the tensor elementwise."""
    def Acos(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the arccosine (inverse of cosine) of the given input tensor, element-wise."""
    def Acosh(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the hyperbolic arccosine of the given input tensor element-wise."""
    def Add(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Performs element-wise binary addition (with Numpy-style broadcasting support). This operator supports **multidirectional (i.e., Numpy-style) broadcasting**; for more details please check the doc."""
    def AffineGrid(self, theta: Any, size: Any, /, *, align_corners: Any = 0, outputs: Any = None) -> Any:
        """Generates a 2D or 3D flow field (sampling grid), given a batch of affine matrices theta (https://pytorch.org/docs/stable/generated/torch.nn.functional.affine_grid.html)."""
    def And(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `and` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def ArgMax(self, data: Any, /, *, axis: Any = 0, keepdims: Any = 1, select_last_index: Any = 0, outputs: Any = None) -> Any:
        """Computes the indices of the max elements of the input tensor's element along the provided axis. The resulting tensor has the same rank as the input if keepdims equals 1."""
    def ArgMin(self, data: Any, /, *, axis: Any = 0, keepdims: Any = 1, select_last_index: Any = 0, outputs: Any = None) -> Any:
        """Computes the indices of the min elements of the input tensor's element along the provided axis. The resulting tensor has the same rank as the input if keepdims equals 1."""
    def Asin(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the arcsine (inverse of sine) of the given input tensor, element-wise."""
    def Asinh(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the hyperbolic arcsine of the given input tensor element-wise."""
    def Atan(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the arctangent (inverse of tangent) of the given input tensor, element-wise."""
    def Atanh(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the hyperbolic arctangent of the given input tensor element-wise."""
    def Attention(self, Q: Any, K: Any, V: Any, attn_mask: Any = None, past_key: Any = None, past_value: Any = None, nonpad_kv_seqlen: Any = None, /, *, is_causal: Any = 0, kv_num_heads: Any = None, left_window_size: Any = -1, q_num_heads: Any = None, qk_matmul_output_mode: Any = 0, right_window_size: Any = -1, scale: Any = None, softcap: Any = 0, softmax_precision: Any = None, outputs: Any = None) -> Any:
        """Computes scaled dot product attention on query, key and value tensors, using an optional attention mask if passed. This operator covers self and cross variants of the attention operation based on sequence lengths of K, Q and V."""
    def AveragePool(self, X: Any, /, *, auto_pad: Any = "NOTSET", ceil_mode: Any = 0, count_include_pad: Any = 0, dilations: Any = None, kernel_shape: Any, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """AveragePool consumes an input tensor X and applies average pooling across the tensor according to kernel sizes, stride sizes, and pad lengths."""
    def BatchNormalization(self, X: Any, scale: Any, B: Any, input_mean: Any, input_var: Any, /, *, epsilon: Any = 1e-05, momentum: Any = 0.9, training_mode: Any = 0, outputs: Any = None) -> Any:
        """Carries out batch normalization as described in the paper https://arxiv.org/abs/1502.03167. Depending on the mode it is being run, There are five required inputs 'X', 'scale', 'B', 'input_mean' and 'input_var'."""
    def Bernoulli(self, input: Any, /, *, dtype: Any = None, seed: Any = None, outputs: Any = None) -> Any:
        """Draws binary random numbers (0 or 1) from a Bernoulli distribution."""
    def BitCast(self, input: Any, /, *, to: Any, outputs: Any = None) -> Any:
        """Reinterprets the binary representation of a tensor as a different data type, specified by the 'to' attribute. Unlike Cast, BitCast preserves the exact bit pattern without any value conversion."""
    def BitShift(self, X: Any, Y: Any, /, *, direction: Any, outputs: Any = None) -> Any:
        """Bitwise shift operator performs element-wise operation. For each input element, if the attribute 'direction' is 'RIGHT', this operator moves its binary representation toward the right side."""
    def BitwiseAnd(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulting from performing the bitwise `and` operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def BitwiseNot(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Returns the bitwise not of the input tensor element-wise."""
    def BitwiseOr(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulting from performing the bitwise `or` operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def BitwiseXor(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulting from performing the bitwise `xor` operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def BlackmanWindow(self, size: Any, /, *, output_datatype: Any = 1, periodic: Any = 1, outputs: Any = None) -> Any:
        """Generates a Blackman window as described in the paper https://ieeexplore.ieee.org/document/1455106."""
    def Cast(self, input: Any, /, *, round_mode: Any = "up", saturate: Any = 1, to: Any, outputs: Any = None) -> Any:
        """The operator casts the elements of a given input tensor to a data type specified by the 'to' argument and returns an output tensor of the same size in the converted type."""
    def CastLike(self, input: Any, target_type: Any, /, *, round_mode: Any = "up", saturate: Any = 1, outputs: Any = None) -> Any:
        """The operator casts the elements of a given input tensor (the first input) to the same data type as the elements of the second input tensor. See documentation of the Cast operator for further details."""
    def CausalConvWithState(self, input: Any, weight: Any, bias: Any = None, past_state: Any = None, /, *, activation: Any = "none", dilation: Any = 1, outputs: Any = None) -> Any:
        """Stateful causal one-dimensional depthwise convolution. `input` has shape `(B, C, L)`, `weight` has shape `(C, 1, K)`, and optional `bias` has shape `(C)`: `B` is batch size, `C` is channel count, `L` is input length, and `K` is kernel size."""
    def Ceil(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Ceil takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the ceil is, y = ceil(x), is applied to the tensor elementwise. If x is integral, +0, -0, NaN, or infinite, x itself is returned."""
    def Celu(self, X: Any, /, *, alpha: Any = 1, outputs: Any = None) -> Any:
        """Continuously Differentiable Exponential Linear Units: Perform the linear unit element-wise on the input tensor X using formula: ``` max(0,x) + min(0,alpha*(exp(x/alpha)-1)) ```"""
    def CenterCropPad(self, input_data: Any, shape: Any, /, *, axes: Any = None, outputs: Any = None) -> Any:
        """Center crop or pad an input to given dimensions. The crop/pad dimensions can be specified for a subset of the `axes`; unspecified dimensions will remain unchanged."""
    def Clip(self, input: Any, min: Any = None, max: Any = None, /, *, outputs: Any = None) -> Any:
        """Clip operator limits the given input within an interval. The interval is specified by the inputs 'min' and 'max'. They default to numeric_limits::lowest() and numeric_limits::max(), respectively."""
    def Col2Im(self, input: Any, image_shape: Any, block_shape: Any, /, *, dilations: Any = None, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """The operator rearranges column blocks back into a multidimensional image Col2Im behaves similarly to PyTorch's fold https://pytorch.org/docs/stable/generated/torch.nn.Fold.html, but it only supports *batched* multi-dimensional image ..."""
    def Compress(self, input: Any, condition: Any, /, *, axis: Any = None, outputs: Any = None) -> Any:
        """Selects slices from an input tensor along a given axis where condition evaluates to True for each axis index. In case axis is not provided, input is flattened before elements are selected."""
    def Concat(self, /, *inputs: Any, axis: Any, outputs: Any = None) -> Any:
        """Concatenate a list of tensors into a single tensor. All input tensors must have the same shape, except for the dimension size of the axis to concatenate on."""
    def ConcatFromSequence(self, input_sequence: Any, /, *, axis: Any, new_axis: Any = 0, outputs: Any = None) -> Any:
        """Concatenate a sequence of tensors into a single tensor. All input tensors must have the same shape, except for the dimension size of the axis to concatenate on. By default 'new_axis' is 0, the behavior is similar to numpy.concatenate."""
    def Constant(self, /, *, sparse_value: Any = None, value: Any = None, value_float: Any = None, value_floats: Any = None, value_int: Any = None, value_ints: Any = None, value_string: Any = None, value_strings: Any = None, outputs: Any = None) -> Any:
        """This operator produces a constant tensor. Exactly one of the provided attributes, either value, sparse_value, or value_* must be specified."""
    def ConstantOfShape(self, input: Any, /, *, value: Any = None, outputs: Any = None) -> Any:
        """Generate a tensor with given value and shape."""
    def Conv(self, X: Any, W: Any, B: Any = None, /, *, auto_pad: Any = "NOTSET", dilations: Any = None, group: Any = 1, kernel_shape: Any = None, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """The convolution operator consumes an input tensor and a filter, and computes the output."""
    def ConvInteger(self, x: Any, w: Any, x_zero_point: Any = None, w_zero_point: Any = None, /, *, auto_pad: Any = "NOTSET", dilations: Any = None, group: Any = 1, kernel_shape: Any = None, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """The integer convolution operator consumes an input tensor, its zero-point, a filter, and its zero-point, and computes the output. The production MUST never overflow. The accumulation may overflow if and only if in 32 bits."""
    def ConvTranspose(self, X: Any, W: Any, B: Any = None, /, *, auto_pad: Any = "NOTSET", dilations: Any = None, group: Any = 1, kernel_shape: Any = None, output_padding: Any = None, output_shape: Any = None, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """The convolution transpose operator consumes an input tensor and a filter, and computes the output."""
    def Cos(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the cosine of the given input tensor, element-wise."""
    def Cosh(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the hyperbolic cosine of the given input tensor element-wise."""
    def CumProd(self, x: Any, axis: Any, /, *, exclusive: Any = 0, reverse: Any = 0, outputs: Any = None) -> Any:
        """Performs cumulative product of the input elements along the given axis. By default, it will do the product inclusively meaning the first element is copied as is."""
    def CumSum(self, x: Any, axis: Any, /, *, exclusive: Any = 0, reverse: Any = 0, outputs: Any = None) -> Any:
        """Performs cumulative sum of the input elements along the given axis. By default, it will do the sum inclusively meaning the first element is copied as is."""
    def DFT(self, input: Any, dft_length: Any = None, axis: Any = None, /, *, inverse: Any = 0, onesided: Any = 0, outputs: Any = None) -> Any:
        """Computes the discrete Fourier Transform (DFT) of the input."""
    def DeformConv(self, X: Any, W: Any, offset: Any, B: Any = None, mask: Any = None, /, *, dilations: Any = None, group: Any = 1, kernel_shape: Any = None, offset_group: Any = 1, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """Performs deformable convolution as described in https://arxiv.org/abs/1703.06211 and https://arxiv.org/abs/1811.11168. This operator specification supports the general N-D case. Note that most common use cases have 2D or 3D data."""
    def DepthToSpace(self, input: Any, /, *, blocksize: Any, mode: Any = "DCR", outputs: Any = None) -> Any:
        """DepthToSpace rearranges (permutes) data from depth into blocks of spatial data. This is the reverse transformation of SpaceToDepth."""
    def DequantizeLinear(self, x: Any, x_scale: Any, x_zero_point: Any = None, /, *, axis: Any = 1, block_size: Any = 0, output_dtype: Any = 0, outputs: Any = None) -> Any:
        """The linear dequantization operator. It consumes a quantized tensor, a scale, and a zero point to compute the full-precision tensor. The dequantization formula is `y = (x - x_zero_point) * x_scale`."""
    def DequantizePacked(self, x: Any, /, *, format: Any, output_dtype: Any = 1, shape: Any, outputs: Any = None) -> Any:
        """Dequantizes the packed payload of one quantized tensor. `x` is a one-dimensional UINT8 tensor containing exactly the tensor's bytes. All multibyte fields are little-endian."""
    def Det(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Det calculates determinant of a square matrix or batches of square matrices. Det takes one input tensor of shape `[*, M, M]`, where `*` is zero or more batch dimensions, and the inner-most 2 dimensions form square matrices."""
    def Div(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Performs element-wise binary division (with Numpy-style broadcasting support). This operator supports **multidirectional (i.e., Numpy-style) broadcasting**; for more details please check the doc."""
    def Dropout(self, data: Any, ratio: Any = None, training_mode: Any = None, /, *, seed: Any = None, outputs: Any = None) -> Any:
        """Dropout takes an input floating-point tensor, an optional input ratio (floating-point scalar) and an optional input training_mode (boolean scalar)."""
    def DynamicQuantizeLinear(self, x: Any, /, *, outputs: Any = None) -> Any:
        """A Function to fuse calculation for Scale, Zero Point and FP32->8Bit conversion of FP32 Input data. Outputs Scale, ZeroPoint and Quantized Input for a given FP32 Input."""
    def Einsum(self, /, *Inputs: Any, equation: Any, outputs: Any = None) -> Any:
        """An einsum of the form `term1, term2 -> output-term` produces an output tensor using the following equation ``` output[output-term] = reduce-sum( input1[term1] * input2[term2] ) ``` where the reduce-sum performs a summation over all the ..."""
    def Elu(self, X: Any, /, *, alpha: Any = 1, outputs: Any = None) -> Any:
        """Elu takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the function `f(x) = alpha * (exp(x) - 1.) for x < 0`, `f(x) = x for x >= 0`., is applied to the tensor elementwise."""
    def Equal(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `equal` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def Erf(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Computes the error function of the given input tensor element-wise."""
    def Exp(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the exponential of the given input tensor, element-wise."""
    def Expand(self, input: Any, shape: Any, /, *, outputs: Any = None) -> Any:
        """Broadcast the input tensor following the given shape and the broadcast rule."""
    def Expm1(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Computes `exp(x) - 1` element-wise, where `exp` is the exponential to base `e`. The input may have any shape, including a scalar or an empty tensor. The output has the same shape and element type as the input."""
    def EyeLike(self, input: Any, /, *, dtype: Any = None, k: Any = 0, outputs: Any = None) -> Any:
        """Generate a 2D tensor (matrix) with ones on the diagonal and zeros everywhere else. Only 2D tensors are supported, i.e. input T1 must be of rank 2. The shape of the output tensor is the same as the input tensor."""
    def Flatten(self, input: Any, /, *, axis: Any = 1, outputs: Any = None) -> Any:
        """Flattens the input tensor into a 2D matrix. If input tensor has shape (d_0, d_1, ... d_n) then the output will have shape (d_0 X d_1 ... d_(axis-1), d_axis X d_(axis+1) ... X dn)."""
    def Floor(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Floor takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the floor is, y = floor(x), is applied to the tensor elementwise. If x is integral, +0, -0, NaN, or infinite, x itself is returned."""
    def GRU(self, X: Any, W: Any, R: Any, B: Any = None, sequence_lens: Any = None, initial_h: Any = None, /, *, activation_alpha: Any = None, activation_beta: Any = None, activations: Any = None, clip: Any = None, direction: Any = "forward", hidden_size: Any = None, layout: Any = 0, linear_before_reset: Any = 0, outputs: Any = None) -> Any:
        """Computes an one-layer GRU. This operator is usually supported via some custom implementation such as CuDNN."""
    def Gather(self, data: Any, indices: Any, /, *, axis: Any = 0, outputs: Any = None) -> Any:
        """Given `data` tensor of rank r >= 1, and `indices` tensor of rank q, gather entries of the axis dimension of `data` (by default outer-most one as axis=0) indexed by `indices`, and concatenates them in an output tensor of rank q + (r - 1)."""
    def GatherElements(self, data: Any, indices: Any, /, *, axis: Any = 0, outputs: Any = None) -> Any:
        """GatherElements takes two inputs `data` and `indices` of the same rank r >= 1 and an optional attribute `axis` that identifies an axis of `data` (by default, the outer-most axis, that is axis 0)."""
    def GatherND(self, data: Any, indices: Any, /, *, batch_dims: Any = 0, outputs: Any = None) -> Any:
        """Given `data` tensor of rank `r` >= 1, `indices` tensor of rank `q` >= 1, and `batch_dims` integer `b`, this operator gathers slices of `data` into an output tensor of rank `q + r - indices_shape[-1] - 1 - b`. Let `k = indices_shape[-1]`."""
    def GeGLU(self, A: Any, B: Any, /, *, approximate: Any = "none", outputs: Any = None) -> Any:
        """GeGLU is a gated activation that takes two inputs, a gate `A` and a linear (value) input `B`, and produces one output `Y`."""
    def Gelu(self, X: Any, /, *, approximate: Any = "none", outputs: Any = None) -> Any:
        """Gelu takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the gaussian error linear units function, $y = 0.5 * x * (1 + erf(x/sqrt(2)))$ is applied to the tensor elementwise."""
    def Gemm(self, A: Any, B: Any, C: Any = None, /, *, alpha: Any = 1, beta: Any = 1, transA: Any = 0, transB: Any = 0, outputs: Any = None) -> Any:
        """Generalized matrix multiplication: `Y = alpha * A' * B' + beta * C`. A has rank at least 1 and B has rank 2. A' is A with its last two axes swapped when transA is non-zero; for rank-1 A, transA has no effect."""
    def GlobalAveragePool(self, X: Any, /, *, outputs: Any = None) -> Any:
        """GlobalAveragePool consumes an input tensor X and applies average pooling across the values in the same channel. This is equivalent to AveragePool with kernel size equal to the spatial dimension of input tensor."""
    def GlobalLpPool(self, X: Any, /, *, p: Any = 2, outputs: Any = None) -> Any:
        """GlobalLpPool consumes an input tensor X and applies lp pool pooling across the values in the same channel. This is equivalent to LpPool with kernel size equal to the spatial dimension of input tensor."""
    def GlobalMaxPool(self, X: Any, /, *, outputs: Any = None) -> Any:
        """GlobalMaxPool consumes an input tensor X and applies max pooling across the values in the same channel. This is equivalent to MaxPool with kernel size equal to the spatial dimension of input tensor."""
    def Greater(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `greater` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def GreaterOrEqual(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `greater_equal` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def GridSample(self, X: Any, grid: Any, /, *, align_corners: Any = 0, mode: Any = "linear", padding_mode: Any = "zeros", outputs: Any = None) -> Any:
        """Given an input `X` and a flow-field `grid`, computes the output `Y` using `X` values and pixel locations from the `grid`."""
    def GroupNormalization(self, X: Any, scale: Any, bias: Any, /, *, epsilon: Any = 1e-05, num_groups: Any, stash_type: Any = 1, outputs: Any = None) -> Any:
        """A GroupNormalization function."""
    def GroupedMatMul(self, input: Any, weights: Any, group_indices: Any, bias: Any = None, /, *, transB: Any = 0, outputs: Any = None) -> Any:
        """GroupedMatMul multiplies each row of a token matrix by one or more selected group (expert) weight matrices."""
    def HammingWindow(self, size: Any, /, *, alpha: Any = 0.54, beta: Any = 0.46, output_datatype: Any = 1, periodic: Any = 1, outputs: Any = None) -> Any:
        """Generates a one-dimensional Hamming window of length `N`, where `N` is the positive integer specified by the scalar input `size`."""
    def HannWindow(self, size: Any, /, *, output_datatype: Any = 1, periodic: Any = 1, outputs: Any = None) -> Any:
        """Generates a Hann window as described in the paper https://ieeexplore.ieee.org/document/1455106."""
    def HardSigmoid(self, X: Any, /, *, alpha: Any = 0.2, beta: Any = 0.5, outputs: Any = None) -> Any:
        """HardSigmoid takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the HardSigmoid function, y = max(0, min(1, alpha * x + beta)), is applied to the tensor elementwise."""
    def HardSwish(self, X: Any, /, *, outputs: Any = None) -> Any:
        """HardSwish takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the HardSwish function, y = x * max(0, min(1, alpha * x + beta)) = x * HardSigmoid<alpha, beta>(x), where alpha = 1/6 and beta = 0.5, is applied ..."""
    def Hardmax(self, input: Any, /, *, axis: Any = -1, outputs: Any = None) -> Any:
        """The operator computes the hardmax values for the given input: Hardmax(element in input, axis) = 1 if the element is the first maximum value along the specified axis, 0 otherwise The 'axis' attribute indicates the dimension along which ..."""
    def Identity(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Identity operator"""
    def If(self, cond: Any, /, *, else_branch: Any, then_branch: Any, outputs: Any = None) -> Any:
        """If conditional"""
    def ImageDecoder(self, encoded_stream: Any, /, *, pixel_format: Any = "RGB", outputs: Any = None) -> Any:
        """Loads and decodes and image from a file. If it can't decode for any reason (e.g. corrupted encoded stream, invalid format, it will return an empty matrix)."""
    def InstanceNormalization(self, input: Any, scale: Any, B: Any, /, *, epsilon: Any = 1e-05, outputs: Any = None) -> Any:
        """Carries out instance normalization as described in the paper https://arxiv.org/abs/1607.08022. y = scale * (x - mean) / sqrt(variance + epsilon) + B, where mean and variance are computed per instance per channel."""
    def IsInf(self, X: Any, /, *, detect_negative: Any = 1, detect_positive: Any = 1, outputs: Any = None) -> Any:
        """Map infinity to true and other values to false."""
    def IsNaN(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Returns which elements of the input are NaN."""
    def LRN(self, X: Any, /, *, alpha: Any = 0.0001, beta: Any = 0.75, bias: Any = 1, size: Any, outputs: Any = None) -> Any:
        """Local Response Normalization proposed in the AlexNet paper. It normalizes over local input regions. The local region is defined across the channels."""
    def LSTM(self, X: Any, W: Any, R: Any, B: Any = None, sequence_lens: Any = None, initial_h: Any = None, initial_c: Any = None, P: Any = None, /, *, activation_alpha: Any = None, activation_beta: Any = None, activations: Any = None, clip: Any = None, direction: Any = "forward", hidden_size: Any = None, input_forget: Any = 0, layout: Any = 0, outputs: Any = None) -> Any:
        """Computes an one-layer LSTM. This operator is usually supported via some custom implementation such as CuDNN."""
    def LayerNormalization(self, X: Any, Scale: Any, B: Any = None, /, *, axis: Any = -1, epsilon: Any = 1e-05, stash_type: Any = 1, outputs: Any = None) -> Any:
        """This is layer normalization defined in ONNX as function. The overall computation can be split into two stages. The first stage is standardization, which makes the normalized elements have zero mean and unit variances."""
    def LeakyRelu(self, X: Any, /, *, alpha: Any = 0.01, outputs: Any = None) -> Any:
        """LeakyRelu takes input data (Tensor<T>) and an argument alpha, and produces one output data (Tensor<T>) where the function `f(x) = alpha * x for x < 0`, `f(x) = x for x >= 0`, is applied to the data tensor elementwise."""
    def Less(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `less` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def LessOrEqual(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `less_equal` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def LinearAttention(self, query: Any, key: Any, value: Any, past_state: Any = None, decay: Any = None, beta: Any = None, /, *, chunk_size: Any = 64, kv_num_heads: Any, q_num_heads: Any, scale: Any = 0, update_rule: Any = "gated_delta", v_num_heads: Any = 0, outputs: Any = None) -> Any:
        """Unified recurrent linear attention for prefill and autoregressive decoding. Let B be the batch size, T the sequence length, d_k the key head width, and d_v the value head width."""
    def Log(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the natural log of the given input tensor, element-wise."""
    def Log1p(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Computes `y = ln(1 + x)` element-wise, where `ln` is the natural logarithm. The output has the same shape and element type as the input, including for scalar and empty inputs."""
    def LogCumSumExp(self, X: Any, /, *, axis: Any = 0, outputs: Any = None) -> Any:
        """Computes the inclusive, forward cumulative log-sum-exp of `X` along `axis`. Let `r = rank(X)`, where `r >= 1`. The attribute `axis` defaults to 0 and must be in `[-r, r-1]`."""
    def LogSoftmax(self, input: Any, /, *, axis: Any = -1, outputs: Any = None) -> Any:
        """The operator computes the log of softmax values for the given input: LogSoftmax(input, axis) = Log(Softmax(input, axis=axis)) The 'axis' attribute indicates the dimension along which LogSoftmax will be performed."""
    def Loop(self, M: Any = None, cond: Any = None, /, *v_initial: Any, body: Any, outputs: Any = None) -> Any:
        """Generic Looping construct. This loop has multiple termination conditions: 1) Trip count. Iteration count specified at runtime. Set by specifying the input M. Optional. Set to empty string to omit."""
    def LpNormalization(self, input: Any, /, *, axis: Any = -1, p: Any = 2, outputs: Any = None) -> Any:
        """Given a matrix, apply Lp-normalization along the provided axis. The output is computed as: `output = input / Lp_norm(input, axis)`."""
    def LpPool(self, X: Any, /, *, auto_pad: Any = "NOTSET", ceil_mode: Any = 0, dilations: Any = None, kernel_shape: Any, p: Any = 2, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """LpPool consumes an input tensor X and applies Lp pooling across the tensor according to kernel sizes, stride sizes, and pad lengths."""
    def MatMul(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Matrix product that behaves like numpy.matmul."""
    def MatMulInteger(self, A: Any, B: Any, a_zero_point: Any = None, b_zero_point: Any = None, /, *, outputs: Any = None) -> Any:
        """Matrix product that behaves like numpy.matmul. The production MUST never overflow. The accumulation may overflow if and only if in 32 bits."""
    def Max(self, /, *data_0: Any, outputs: Any = None) -> Any:
        """Element-wise max of each of the input tensors (with Numpy-style broadcasting support). All inputs and outputs must have the same data type."""
    def MaxPool(self, X: Any, /, *, auto_pad: Any = "NOTSET", ceil_mode: Any = 0, dilations: Any = None, kernel_shape: Any, pads: Any = None, storage_order: Any = 0, strides: Any = None, outputs: Any = None) -> Any:
        """MaxPool consumes an input tensor X and applies max pooling across the tensor according to kernel sizes, stride sizes, and pad lengths."""
    def MaxRoiPool(self, X: Any, rois: Any, /, *, pooled_shape: Any, spatial_scale: Any = 1, outputs: Any = None) -> Any:
        """ROI max pool consumes an input tensor X and region of interests (RoIs) to apply max pooling across each RoI, to produce output 4-D tensor of shape (num_rois, channels, pooled_shape[0], pooled_shape[1])."""
    def MaxUnpool(self, X: Any, I: Any, output_shape: Any = None, /, *, kernel_shape: Any, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """MaxUnpool essentially computes the partial inverse of the MaxPool op. The input information to this op is typically the output information from a MaxPool op."""
    def Mean(self, /, *data_0: Any, outputs: Any = None) -> Any:
        """Element-wise mean of each of the input tensors (with Numpy-style broadcasting support). All inputs and outputs must have the same data type."""
    def MeanVarianceNormalization(self, X: Any, /, *, axes: Any = [0, 2, 3], epsilon: Any = 1e-09, outputs: Any = None) -> Any:
        """Computes mean-variance normalization of `X`: `Y = (X - mean) / (sqrt(variance) + epsilon)`, where `mean = ReduceMean(X, axes)` and `variance = ReduceMean((X - mean)^2, axes)`."""
    def MelWeightMatrix(self, num_mel_bins: Any, dft_length: Any, sample_rate: Any, lower_edge_hertz: Any, upper_edge_hertz: Any, /, *, output_datatype: Any = 1, outputs: Any = None) -> Any:
        """Generate a MelWeightMatrix that can be used to re-weight a Tensor containing a linearly sampled frequency spectra (from DFT or STFT) into num_mel_bins frequency information based on the [lower_edge_hertz, upper_edge_hertz] range on the ..."""
    def Min(self, /, *data_0: Any, outputs: Any = None) -> Any:
        """Element-wise min of each of the input tensors (with Numpy-style broadcasting support). All inputs and outputs must have the same data type."""
    def Mish(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Mish: A Self Regularized Non-Monotonic Neural Activation Function. Perform the linear unit element-wise on the input tensor X using formula: ``` mish(x) = x * tanh(softplus(x)) = x * tanh(ln(1 + e^{x})) ```"""
    def Mod(self, A: Any, B: Any, /, *, fmod: Any = 0, outputs: Any = None) -> Any:
        """Performs an element-wise binary modulo operation. The `fmod` attribute determines how the quotient is rounded. Its value must be `0` (default) or `1`. If `fmod` is `0`, the output is calculated as `A - floor(A / B) * B`."""
    def Mul(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Performs element-wise binary multiplication (with Numpy-style broadcasting support). This operator supports **multidirectional (i.e., Numpy-style) broadcasting**; for more details please check the doc."""
    def Multinomial(self, input: Any, /, *, dtype: Any = 6, sample_size: Any = 1, seed: Any = None, outputs: Any = None) -> Any:
        """Generate a tensor of samples from a multinomial distribution according to the probabilities of each of the possible outcomes."""
    def Neg(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Neg takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where each element flipped sign, y = -x, is applied to the tensor elementwise."""
    def NegativeLogLikelihoodLoss(self, input: Any, target: Any, weight: Any = None, /, *, ignore_index: Any = None, reduction: Any = "mean", outputs: Any = None) -> Any:
        """A NegativeLogLikelihoodLoss operator computes (weighted) negative log likelihood loss. Its 'input' tensor has the shape of (N, C, d1, d2, ..., dk) where k >= 0."""
    def NonMaxSuppression(self, boxes: Any, scores: Any, max_output_boxes_per_class: Any = None, iou_threshold: Any = None, score_threshold: Any = None, /, *, center_point_box: Any = 0, outputs: Any = None) -> Any:
        """Filter out boxes that have high intersection-over-union (IOU) overlap with previously selected boxes. Bounding boxes with score less than score_threshold are removed. Bounding box format is indicated by attribute center_point_box."""
    def NonZero(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Returns the indices of the elements that are non-zero (in row-major order - by dimension)."""
    def Not(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Returns the negation of the input tensor element-wise."""
    def OneHot(self, indices: Any, depth: Any, values: Any, /, *, axis: Any = -1, outputs: Any = None) -> Any:
        """Produces a one-hot tensor based on inputs."""
    def Optional(self, input: Any = None, /, *, type: Any = None, outputs: Any = None) -> Any:
        """Constructs an optional-type value containing either an empty optional of a certain type specified by the attribute, or a non-empty value containing the input element."""
    def OptionalGetElement(self, input: Any, /, *, outputs: Any = None) -> Any:
        """If the input is a tensor or sequence type, it returns the input. If the input is an optional type, it outputs the element in the input."""
    def OptionalHasElement(self, input: Any = None, /, *, outputs: Any = None) -> Any:
        """Returns true if (1) the input is an optional-type and contains an element, or, (2) the input is a tensor or sequence type. If the input is not provided or is an empty optional-type, this op returns false."""
    def Or(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `or` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
    def PRelu(self, X: Any, slope: Any, /, *, outputs: Any = None) -> Any:
        """PRelu takes input data (Tensor<T>) and slope tensor as input, and produces one output data (Tensor<T>) where the function `f(x) = slope * x for x < 0`, `f(x) = x for x >= 0`., is applied to the data tensor elementwise."""
    def Pack(self, X: Any, /, *, axis: Any = -1, bits: Any = None, group_size: Any = None, output_type: Any = 2, radix: Any = None, outputs: Any = None) -> Any:
        """Packs UINT8 codes into UINT8 (default) or UINT32 words along `axis` (default -1). Input and output have the same rank, at least 1; axis must be in [-rank, rank-1]. The `output_type` selects storage words of word_bits = 8 or 32 bits."""
    def Pad(self, data: Any, pads: Any, constant_value: Any = None, axes: Any = None, /, *, mode: Any = "constant", outputs: Any = None) -> Any:
        """Given a tensor containing the data to be padded (`data`), a tensor containing the number of start and end pad values for axis (`pads`), (optionally) a `mode`, and (optionally) `constant_value`, a padded tensor (`output`) is generated."""
    def Pow(self, X: Any, Y: Any, /, *, outputs: Any = None) -> Any:
        """Pow takes input data (Tensor<T>) and exponent Tensor, and produces one output data (Tensor<T>) where the function `f(x) = x^exponent`, is applied to the data tensor elementwise."""
    def QLinearConv(self, x: Any, x_scale: Any, x_zero_point: Any, w: Any, w_scale: Any, w_zero_point: Any, y_scale: Any, y_zero_point: Any, B: Any = None, /, *, auto_pad: Any = "NOTSET", dilations: Any = None, group: Any = 1, kernel_shape: Any = None, pads: Any = None, strides: Any = None, outputs: Any = None) -> Any:
        """The convolution operator consumes a quantized input tensor, its scale and zero point, a quantized filter, its scale and zero point, and output's scale and zero point, and computes the quantized output."""
    def QLinearMatMul(self, a: Any, a_scale: Any, a_zero_point: Any, b: Any, b_scale: Any, b_zero_point: Any, y_scale: Any, y_zero_point: Any, /, *, outputs: Any = None) -> Any:
        """Matrix product that behaves like numpy.matmul. It consumes two quantized input tensors, their scales and zero points, scale and zero point of output, and computes the quantized output."""
    def QuantizeLinear(self, x: Any, y_scale: Any, y_zero_point: Any = None, /, *, axis: Any = 1, block_size: Any = 0, output_dtype: Any = 0, precision: Any = 0, saturate: Any = 1, outputs: Any = None) -> Any:
        """The linear quantization operator consumes a high-precision tensor, a scale, and a zero point to compute the low-precision/quantized tensor. The scale factor and zero point must have the same shape, determining the quantization granularity."""
    def RMSNormalization(self, X: Any, scale: Any, /, *, axis: Any = -1, epsilon: Any = 1e-05, stash_type: Any = 1, outputs: Any = None) -> Any:
        """This is RMS normalization defined in ONNX as function as described in the paper https://arxiv.org/pdf/1910.07467. The overall computation can be split into two stages."""
    def RNN(self, X: Any, W: Any, R: Any, B: Any = None, sequence_lens: Any = None, initial_h: Any = None, /, *, activation_alpha: Any = None, activation_beta: Any = None, activations: Any = ["Tanh", "Tanh"], clip: Any = None, direction: Any = "forward", hidden_size: Any = None, layout: Any = 0, outputs: Any = None) -> Any:
        """Computes an one-layer simple RNN. This operator is usually supported via some custom implementation such as CuDNN."""
    def RandomNormal(self, /, *, dtype: Any = 1, mean: Any = 0, scale: Any = 1, seed: Any = None, shape: Any, outputs: Any = None) -> Any:
        """Generate a tensor with random values drawn from a normal distribution. The shape of the tensor is specified by the `shape` argument and the parameter of the normal distribution specified by `mean` and `scale`."""
    def RandomNormalLike(self, input: Any, /, *, dtype: Any = None, mean: Any = 0, scale: Any = 1, seed: Any = None, outputs: Any = None) -> Any:
        """Generate a tensor with random values drawn from a normal distribution. The shape of the output tensor is copied from the shape of the input tensor, and the parameters of the normal distribution are specified by `mean` and `scale`."""
    def RandomUniform(self, /, *, dtype: Any = 1, high: Any = 1, low: Any = 0, seed: Any = None, shape: Any, outputs: Any = None) -> Any:
        """Generate a tensor with random values drawn from a uniform distribution. The shape of the tensor is specified by the `shape` argument and the range by `low` and `high`. The data type is specified by the 'dtype' argument."""
    def RandomUniformLike(self, input: Any, /, *, dtype: Any = None, high: Any = 1, low: Any = 0, seed: Any = None, outputs: Any = None) -> Any:
        """Generate a tensor with random values drawn from a uniform distribution. The shape of the output tensor is copied from the shape of the input tensor, and the parameters of the uniform distribution are specified by `low` and `high`."""
    def Range(self, start: Any, limit: Any, delta: Any, /, *, stash_type: Any = 1, outputs: Any = None) -> Any:
        """Generate a tensor containing a sequence of numbers that begin at `start` and extends by increments of `delta` up to `limit` (exclusive)."""
    def Reciprocal(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Reciprocal takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the reciprocal is, y = 1/x, is applied to the tensor elementwise."""
    def ReduceL1(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the L1 norm of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceL2(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the L2 norm of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceLogSum(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the log sum of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceLogSumExp(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the log sum exponent of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1."""
    def ReduceMax(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the max of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceMean(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the mean of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceMin(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the min of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceProd(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the product of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceSum(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the sum of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def ReduceSumSquare(self, data: Any, axes: Any = None, /, *, keepdims: Any = 1, noop_with_empty_axes: Any = 0, outputs: Any = None) -> Any:
        """Computes the sum square of the input tensor's elements along the provided axes. The resulting tensor has the same rank as the input if `keepdims` equals 1. If `keepdims` equals 0, then the resulting tensor has the reduced dimension pruned."""
    def RegexFullMatch(self, X: Any, /, *, pattern: Any = None, outputs: Any = None) -> Any:
        """RegexFullMatch performs a full regex match on each element of the input tensor. If an element fully matches the regex pattern specified as an attribute, the corresponding element in the output is True and it is False otherwise."""
    def Relu(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Relu takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the rectified linear function, y = max(0, x), is applied to the tensor elementwise."""
    def Reshape(self, data: Any, shape: Any, /, *, allowzero: Any = 0, outputs: Any = None) -> Any:
        """Reshape the input tensor similar to numpy.reshape. First input is the data tensor, second input is a shape tensor which specifies the output shape. It outputs the reshaped tensor. At most one dimension of the new shape can be -1."""
    def Resize(self, X: Any, roi: Any = None, scales: Any = None, sizes: Any = None, /, *, antialias: Any = 0, axes: Any = None, coordinate_transformation_mode: Any = "half_pixel", cubic_coeff_a: Any = -0.75, exclude_outside: Any = 0, extrapolation_value: Any = 0, keep_aspect_ratio_policy: Any = "stretch", mode: Any = "nearest", nearest_mode: Any = "round_prefer_floor", outputs: Any = None) -> Any:
        """Resize the input tensor. In general, it calculates every value in the output tensor as a weighted average of neighborhood (a.k.a. sampling locations) in the input tensor."""
    def ReverseSequence(self, input: Any, sequence_lens: Any, /, *, batch_axis: Any = 1, time_axis: Any = 0, outputs: Any = None) -> Any:
        """Reverse batch of sequences having different lengths specified by `sequence_lens`."""
    def RoiAlign(self, X: Any, rois: Any, batch_indices: Any, /, *, coordinate_transformation_mode: Any = "half_pixel", mode: Any = "avg", output_height: Any = 1, output_width: Any = 1, sampling_ratio: Any = 0, spatial_scale: Any = 1, outputs: Any = None) -> Any:
        """Region of Interest (RoI) align operation described in the Mask R-CNN paper."""
    def RotaryEmbedding(self, X: Any, cos_cache: Any, sin_cache: Any, position_ids: Any = None, /, *, interleaved: Any = 0, num_heads: Any = None, rotary_embedding_dim: Any = 0, outputs: Any = None) -> Any:
        """RotaryEmbedding is the implementation of rotary positional embeddings (RoPE) based on the paper https://arxiv.org/pdf/2104.09864."""
    def Round(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Round takes one input Tensor and rounds the values, element-wise, meaning it finds the nearest integer for each value. In case of halves, the rule is to round them to the nearest even integer."""
    def STFT(self, signal: Any, frame_step: Any, window: Any = None, frame_length: Any = None, /, *, onesided: Any = 1, outputs: Any = None) -> Any:
        """Computes the Short-time Fourier Transform of the signal. The STFT is computed by sliding a window of length `frame_length` over the signal with a step size of `frame_step`, computing a DFT of each windowed frame."""
    def Scan(self, /, *initial_state_and_scan_inputs: Any, body: Any, num_scan_inputs: Any, scan_input_axes: Any = None, scan_input_directions: Any = None, scan_output_axes: Any = None, scan_output_directions: Any = None, outputs: Any = None) -> Any:
        """Scan can be used to iterate over one or more scan_input tensors, constructing zero or more scan_output tensors."""
    def Scatter(self, data: Any, indices: Any, updates: Any, /, *, axis: Any = 0, outputs: Any = None) -> Any:
        """This operator is deprecated. Please use ScatterElements, which provides the same functionality."""
    def ScatterElements(self, data: Any, indices: Any, updates: Any, /, *, axis: Any = 0, reduction: Any = "none", outputs: Any = None) -> Any:
        """ScatterElements takes three inputs `data`, `indices`, and `updates` of the same rank r >= 1. `indices` and `updates` must have the same shape; their sizes must not exceed the sizes of `data` in dimensions other than `axis`."""
    def ScatterND(self, data: Any, indices: Any, updates: Any, /, *, reduction: Any = "none", outputs: Any = None) -> Any:
        """ScatterND takes `data` of rank r >= 1, `indices` of rank q >= 1, and `updates` of rank q + r - k - 1, where k = indices.shape[-1] and 0 <= k <= r. `data` and `updates` must have the same element type."""
    def Selu(self, X: Any, /, *, alpha: Any = 1.67326, gamma: Any = 1.0507, outputs: Any = None) -> Any:
        """Selu takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the scaled exponential linear unit function, `y = gamma * (alpha * e^x - alpha) for x <= 0`, `y = gamma * x for x > 0`, is applied to the tensor ..."""
    def SequenceAt(self, input_sequence: Any, position: Any, /, *, outputs: Any = None) -> Any:
        """Outputs a tensor copy from the tensor at 'position' in 'input_sequence'. Accepted range for 'position' is in `[-n, n - 1]`, where `n` is the number of tensors in 'input_sequence'. Negative value means counting positions from the back."""
    def SequenceConstruct(self, /, *inputs: Any, outputs: Any = None) -> Any:
        """Construct a tensor sequence containing 'inputs' tensors. All tensors in 'inputs' must have the same data type."""
    def SequenceEmpty(self, /, *, dtype: Any = None, outputs: Any = None) -> Any:
        """Construct an empty tensor sequence, with given data type."""
    def SequenceErase(self, input_sequence: Any, position: Any = None, /, *, outputs: Any = None) -> Any:
        """Outputs a tensor sequence that removes the tensor at 'position' from 'input_sequence'. Accepted range for 'position' is in `[-n, n - 1]`, where `n` is the number of tensors in 'input_sequence'."""
    def SequenceInsert(self, input_sequence: Any, tensor: Any, position: Any = None, /, *, outputs: Any = None) -> Any:
        """Outputs a tensor sequence that inserts 'tensor' into 'input_sequence' at 'position'. 'tensor' must have the same data type as 'input_sequence'."""
    def SequenceLength(self, input_sequence: Any, /, *, outputs: Any = None) -> Any:
        """Produces a scalar(tensor of empty shape) containing the number of tensors in 'input_sequence'."""
    def SequenceMap(self, input_sequence: Any, /, *additional_inputs: Any, body: Any, outputs: Any = None) -> Any:
        """Applies a sub-graph to each sample in the input sequence(s). Inputs can be either tensors or sequences, with the exception of the first input which must be a sequence."""
    def Shape(self, data: Any, /, *, end: Any = None, start: Any = 0, outputs: Any = None) -> Any:
        """Takes a tensor as input and outputs an 1D int64 tensor containing the shape of the input tensor. Optional attributes start and end can be used to compute a slice of the input tensor's shape."""
    def Shrink(self, input: Any, /, *, bias: Any = 0, lambd: Any = 0.5, outputs: Any = None) -> Any:
        """Shrink takes one input data (Tensor<numeric>) and produces one Tensor output, having same datatype and shape with input. It has two attributes, lambd and bias."""
    def Sigmoid(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Sigmoid takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the sigmoid function, y = 1 / (1 + exp(-x)), is applied to the tensor elementwise."""
    def Sign(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculate the sign of the given input tensor element-wise. If input > 0, output 1. if input < 0, output -1. if input == 0, output 0."""
    def Sin(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the sine of the given input tensor, element-wise."""
    def Sinh(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the hyperbolic sine of the given input tensor element-wise."""
    def Size(self, data: Any, /, *, outputs: Any = None) -> Any:
        """Takes a tensor as input and outputs a int64 scalar that equals to the total number of elements of the input tensor."""
    def Slice(self, data: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None, /, *, outputs: Any = None) -> Any:
        """Produces a slice of the input tensor along multiple axes."""
    def Softmax(self, input: Any, /, *, axis: Any = -1, outputs: Any = None) -> Any:
        """The operator computes the normalized exponential values for the given input: Softmax(input, axis) = Exp(input) / ReduceSum(Exp(input), axis=axis, keepdims=1) The 'axis' attribute indicates the dimension along which Softmax will be ..."""
    def SoftmaxCrossEntropyLoss(self, scores: Any, labels: Any, weights: Any = None, /, *, ignore_index: Any = None, reduction: Any = "mean", outputs: Any = None) -> Any:
        """Loss function that measures the softmax cross entropy between 'scores' and 'labels'. This operator first computes a loss tensor whose shape is identical to the labels input."""
    def Softplus(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Softplus takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the softplus function, y = ln(exp(x) + 1), is applied to the tensor elementwise."""
    def Softsign(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the softsign (x/(1+|x|)) of the given input tensor element-wise."""
    def SpaceToDepth(self, input: Any, /, *, blocksize: Any, mode: Any = "DCR", outputs: Any = None) -> Any:
        """SpaceToDepth rearranges blocks of spatial data into depth. More specifically, this op outputs a copy of the input tensor where values from the height and width dimensions are moved to the depth dimension."""
    def Split(self, input: Any, split: Any = None, /, *, axis: Any = 0, num_outputs: Any = None, outputs: Any = None) -> Any:
        """Split a tensor into a list of tensors, along the specified 'axis'. Either input 'split' or the attribute 'num_outputs' should be specified, but not both."""
    def SplitToSequence(self, input: Any, split: Any = None, /, *, axis: Any = 0, keepdims: Any = 1, outputs: Any = None) -> Any:
        """Split a tensor into a sequence of tensors, along the specified 'axis'. Lengths of the parts can be specified using the optional argument 'split'."""
    def Sqrt(self, X: Any, /, *, outputs: Any = None) -> Any:
        """Square root takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the square root is, y = x^0.5, is applied to the tensor elementwise. If x is negative, then it will return NaN."""
    def Squeeze(self, data: Any, axes: Any = None, /, *, outputs: Any = None) -> Any:
        """Remove single-dimensional entries from the shape of a tensor. Takes an input `axes` with a list of axes to squeeze. If `axes` is not provided, all the single dimensions will be removed from the shape."""
    def StringConcat(self, X: Any, Y: Any, /, *, outputs: Any = None) -> Any:
        """StringConcat concatenates string tensors elementwise (with NumPy-style broadcasting support)"""
    def StringNormalizer(self, X: Any, /, *, case_change_action: Any = "NONE", is_case_sensitive: Any = 0, locale: Any = None, stopwords: Any = None, outputs: Any = None) -> Any:
        """StringNormalization performs string operations for basic cleaning. This operator has only one input (denoted by X) and only one output (denoted by Y)."""
    def StringSplit(self, X: Any, /, *, delimiter: Any = None, maxsplit: Any = None, outputs: Any = None) -> Any:
        """StringSplit splits a string tensor's elements into substrings based on a delimiter attribute and a maxsplit attribute."""
    def Sub(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Performs element-wise binary subtraction (with Numpy-style broadcasting support). This operator supports **multidirectional (i.e., Numpy-style) broadcasting**; for more details please check the doc."""
    def Sum(self, /, *data_0: Any, outputs: Any = None) -> Any:
        """Element-wise sum of each of the input tensors (with Numpy-style broadcasting support). All inputs and outputs must have the same data type."""
    def SwiGLU(self, A: Any, B: Any, /, *, alpha: Any = 1, outputs: Any = None) -> Any:
        """SwiGLU is a gated activation that takes two inputs, a gate `A` and a linear (value) input `B`, and produces one output `Y`."""
    def Swish(self, X: Any, /, *, alpha: Any = 1, outputs: Any = None) -> Any:
        """Swish function takes one input data (Tensor<T>) and produces one output data (Tensor<T>) of the same shape, where $Swish(x) = x * sigmoid(alpha * x)$."""
    def Tan(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the tangent of the given input tensor, element-wise."""
    def Tanh(self, input: Any, /, *, outputs: Any = None) -> Any:
        """Calculates the hyperbolic tangent of the given input tensor element-wise."""
    def TensorScatter(self, past_cache: Any, update: Any, write_indices: Any = None, /, *, axis: Any = -2, mode: Any = "linear", outputs: Any = None) -> Any:
        """TensorScatter is a generic tensor update operation, motivated by the requirements for KV cache updates for Attention ops commonly found in LLMs. It is a functional operation that models an in-place update to a KV cache buffer."""
    def TfIdfVectorizer(self, X: Any, /, *, max_gram_length: Any, max_skip_count: Any, min_gram_length: Any, mode: Any, ngram_counts: Any, ngram_indexes: Any, pool_int64s: Any = None, pool_strings: Any = None, weights: Any = None, outputs: Any = None) -> Any:
        """This transform extracts n-grams from the input sequence and save them as a vector. Input can be either a 1-D or 2-D tensor. For 1-D input, output is the n-gram representation of that input."""
    def ThresholdedRelu(self, X: Any, /, *, alpha: Any = 1, outputs: Any = None) -> Any:
        """ThresholdedRelu takes one input data (Tensor<T>) and produces one output data (Tensor<T>) where the rectified linear function, y = x for x > alpha, y = 0 otherwise, is applied to the tensor elementwise."""
    def Tile(self, input: Any, repeats: Any, /, *, outputs: Any = None) -> Any:
        """Constructs a tensor by tiling a given tensor. This is the same as function `tile` in Numpy, but no broadcast. For example A = [[1, 2], [3, 4]], B = [1, 2], tile(A, B) = [[1, 2, 1, 2], [3, 4, 3, 4]]"""
    def TopK(self, X: Any, K: Any, /, *, axis: Any = -1, largest: Any = 1, sorted: Any = 1, outputs: Any = None) -> Any:
        """Retrieve the top-K largest or smallest elements along a specified axis."""
    def Transpose(self, data: Any, /, *, perm: Any = None, outputs: Any = None) -> Any:
        """Returns a transpose of the input tensor. (Similar to `numpy.transpose`). The optional attribute `perm` specifies the permutation of the axes of the input tensor."""
    def Trilu(self, input: Any, k: Any = None, /, *, upper: Any = 1, outputs: Any = None) -> Any:
        """Given a 2-D matrix or batches of 2-D matrices, returns the upper or lower triangular part of the tensor(s). The attribute 'upper' determines whether the upper or lower part is retained."""
    def Unique(self, X: Any, /, *, axis: Any = None, sorted: Any = 1, outputs: Any = None) -> Any:
        """Find the unique elements of a tensor. When an optional attribute 'axis' is provided, unique subtensors sliced along the 'axis' are returned. Otherwise the input tensor is flattened and unique values of the flattened tensor are returned."""
    def Unpack(self, X: Any, count: Any, /, *, axis: Any = -1, bits: Any = None, group_size: Any = None, radix: Any = None, outputs: Any = None) -> Any:
        """Unpacks UINT8 or UINT32 storage words into UINT8 unsigned integer codes independently along `axis` (default -1). Input and output have the same rank, at least 1. Negative axes are supported; axis must be in [-rank, rank-1]."""
    def Unsqueeze(self, data: Any, axes: Any, /, *, outputs: Any = None) -> Any:
        """Insert single-dimensional entries to the shape of an input tensor (`data`)."""
    def Upsample(self, X: Any, scales: Any, /, *, mode: Any = "nearest", outputs: Any = None) -> Any:
        """Upsample the input tensor. Each dimension value of the output tensor is: output_dimension = floor(input_dimension * scale)."""
    def Where(self, condition: Any, X: Any, Y: Any, /, *, outputs: Any = None) -> Any:
        """Return elements, either from X or Y, depending on condition. Where behaves like numpy.where with three parameters. This operator supports **multidirectional (i.e., Numpy-style) broadcasting**; for more details please check the doc."""
    def Xor(self, A: Any, B: Any, /, *, outputs: Any = None) -> Any:
        """Returns the tensor resulted from performing the `xor` logical operation elementwise on the input tensors `A` and `B` (with Numpy-style broadcasting support)."""
