"""The roles of source operators. ONNX and TFLite spell their names differently, so one set holds both."""


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


CONVERSIONS = _ops("QuantizeLinear DequantizeLinear QUANTIZE DEQUANTIZE")
ACTIVATIONS = _ops("Relu Clip RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1")
CONCATENATIONS = _ops("Concat QLinearConcat CONCATENATION")
PRODUCTS = _ops(
    """Conv ConvInteger ConvTranspose Gemm MatMul MatMulInteger CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV
    FULLY_CONNECTED BATCH_MATMUL"""
)
DIVISIONS = _ops("Div Mod DIV FLOOR_DIV FLOOR_MOD")
SHIFTS = _ops("BitShift RIGHT_SHIFT STABLEHLO_SHIFT_LEFT")

MOVEMENT = _ops(
    """Constant Identity Dropout Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Expand Tile Pad
    Gather DepthToSpace SpaceToDepth RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE SPLIT SPLIT_V
    UNPACK BROADCAST_TO TILE PAD PADV2 MIRROR_PAD GATHER DEPTH_TO_SPACE SPACE_TO_DEPTH DENSIFY"""
)
"""These pass the elements of their first input on unchanged."""

DECISIONS = _ops(
    """ArgMax ArgMin Hardmax TopK Cast CastLike Floor Ceil Round Sign Equal Less LessOrEqual Greater
    GreaterOrEqual ARG_MAX ARG_MIN TOPK_V2 CAST FLOOR CEIL ROUND SIGN EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER
    GREATER_EQUAL"""
)
"""Given the same floats, these have one right answer. Given nearly the same, it may be quite another."""

JUMPS = _ops("Mod Shrink ThresholdedRelu DynamicQuantizeLinear FLOOR_DIV FLOOR_MOD FAKE_QUANT")
"""Arithmetic that is not continuous."""

COMPOSITES = _ops(
    """If Loop Scan NonMaxSuppression IF WHILE STABLEHLO_COMPOSITE STABLEHLO_CASE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 TFLite_Detection_PostProcess"""
)
"""These may compute floats and decide on them, all within one node."""

RECURRENT = _ops(
    """DynamicQuantizeLSTM LSTM RNN SVDF UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM
    UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN"""
)

APPROXIMATED = RECURRENT | _ops(
    """Sigmoid Tanh Erf Gelu FastGelu QuickGelu BiasGelu Softplus Elu Selu Celu Mish Swish Log LogSoftmax
    Sin Cos Tan Acos Acosh Asinh Atanh Sinh ReduceLogSum ReduceLogSumExp HardSigmoid HardSwish GRU LOGISTIC
    TANH GELU ELU LOG LOG_SOFTMAX SIN COS HARD_SWISH SoftmaxCrossEntropyLoss"""
)
"""Runtimes compute these to a fixed number of places, however near zero the result is."""
