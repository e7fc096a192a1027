"""The numbers and field orders of the TFLite flatbuffer. A test compares them with LiteRT's."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

VERSION = 3

_TENSOR_TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource
    variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
"""
TENSOR_TYPES = dict(enumerate(_TENSOR_TYPES.split()))

_BUILTINS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP
    FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX
    SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD
    UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX
    DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER
    GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL
    NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT
    LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2
    ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY
    SEGMENT_SUM BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
    STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION
    STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE
    STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR
    STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
    STABLEHLO_CASE
"""
BUILTINS = dict(enumerate(_BUILTINS.split()))

QUANTIZATION_DETAILS = {1: "CustomQuantization", 2: "BlockwiseQuantization", 3: "MultiAxisQuantization"}
BLOCKWISE = 2
SPARSE_INDEX_CODES = {1: "i", 2: "H", 3: "B"}


# Each table's COUNT is how many fields this reader understands. A newer schema's further fields may change
# what the others mean, so whatever sets one is refused.
class Model:
    VERSION, OPERATOR_CODES, SUBGRAPHS, BUFFERS, SIGNATURE_DEFS, COUNT = 0, 1, 2, 4, 7, 10


class SubGraph:
    TENSORS, INPUTS, OUTPUTS, OPERATORS, COUNT = 0, 1, 2, 3, 6


class SignatureDef:
    INPUTS, OUTPUTS, SIGNATURE_KEY, SUBGRAPH_INDEX = 0, 1, 2, 4


class TensorMap:
    NAME, TENSOR_INDEX = range(2)


class OperatorCode:
    DEPRECATED_BUILTIN_CODE, CUSTOM_CODE, VERSION, BUILTIN_CODE, COUNT = range(5)


class Operator:
    OPCODE_INDEX, INPUTS, OUTPUTS, BUILTIN_OPTIONS_TYPE, BUILTIN_OPTIONS, CUSTOM_OPTIONS = range(6)
    INTERMEDIATES, LARGE_CUSTOM_OPTIONS_OFFSET, LARGE_CUSTOM_OPTIONS_SIZE = 8, 9, 10
    BUILTIN_OPTIONS2_TYPE, BUILTIN_OPTIONS2, COUNT = 11, 12, 14


class Tensor:
    SHAPE, TYPE, BUFFER, NAME, QUANTIZATION, IS_VARIABLE, SPARSITY, SHAPE_SIGNATURE = range(8)
    EXTERNAL_BUFFER, COUNT = 10, 11


class Buffer:
    DATA, OFFSET, SIZE, COUNT = range(4)


class QuantizationParameters:
    SCALE, ZERO_POINT, DETAILS_TYPE, DETAILS, QUANTIZED_DIMENSION, COUNT = range(2, 8)


class BlockwiseQuantization:
    SCALES, ZERO_POINTS, BLOCK_SIZE, BLOCK_SHAPE, COUNT = range(5)


class SparsityParameters:
    TRAVERSAL_ORDER, BLOCK_MAP, DIM_METADATA, COUNT = range(4)


class DimensionMetadata:
    FORMAT, DENSE_SIZE, ARRAY_SEGMENTS_TYPE, ARRAY_SEGMENTS, ARRAY_INDICES_TYPE, ARRAY_INDICES = range(6)


# By their number in the two unions: a table's name, then its fields as NAME[:CODE][=DEFAULT]. A code is the
# struct module's, "i" if not given, or "s" for bytes. "*" makes it a list, and "-" is a retired field.
# A table that is not listed has no fields.
_OPTIONS = {
    1: "Conv2D padding:b stride_w stride_h fused_activation_function:b dilation_w_factor=1 "
    "dilation_h_factor=1 quantized_bias_type:b",
    2: "DepthwiseConv2D padding:b stride_w stride_h depth_multiplier fused_activation_function:b "
    "dilation_w_factor=1 dilation_h_factor=1",
    3: "ConcatEmbeddings num_channels num_columns_per_channel:i* embedding_dim_per_channel:i*",
    4: "LSHProjection type:b",
    5: "Pool2D padding:b stride_w stride_h filter_width filter_height fused_activation_function:b",
    6: "SVDF rank fused_activation_function:b asymmetric_quantize_inputs:?",
    7: "RNN fused_activation_function:b asymmetric_quantize_inputs:?",
    8: "FullyConnected fused_activation_function:b weights_format:b keep_num_dims:? "
    "asymmetric_quantize_inputs:? quantized_bias_type:b quant_spec:s",
    9: "Softmax beta:f",
    10: "Concatenation axis fused_activation_function:b",
    11: "Add fused_activation_function:b pot_scale_int16:?=1",
    12: "L2Norm fused_activation_function:b",
    13: "LocalResponseNormalization radius bias:f alpha:f beta:f",
    14: "LSTM fused_activation_function:b cell_clip:f proj_clip:f kernel_type:b asymmetric_quantize_inputs:?",
    15: "ResizeBilinear - - align_corners:? half_pixel_centers:?",
    16: "Call subgraph:I",
    17: "Reshape new_shape:i*",
    18: "SkipGram ngram_size max_skip_size include_all_ngrams:?",
    19: "SpaceToDepth block_size",
    20: "EmbeddingLookupSparse combiner:b",
    21: "Mul fused_activation_function:b",
    23: "Gather axis batch_dims",
    27: "Reducer keep_dims:?",
    28: "Sub fused_activation_function:b pot_scale_int16:?=1",
    29: "Div fused_activation_function:b",
    30: "Squeeze squeeze_dims:i*",
    31: "SequenceRNN time_major:? fused_activation_function:b asymmetric_quantize_inputs:?",
    32: "StridedSlice begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:?",
    35: "Split num_splits",
    37: "Cast in_data_type:b out_data_type:b",
    40: "ArgMax output_type:b",
    49: "TransposeConv padding:b stride_w stride_h fused_activation_function:b quantized_bias_type:b",
    50: "SparseToDense validate_indices:?",
    55: "Shape out_type:b",
    57: "ArgMin output_type:b",
    58: "FakeQuant min:f max:f num_bits narrow_range:?",
    59: "Pack values_count axis",
    61: "OneHot axis",
    64: "Unpack num axis",
    69: "BidirectionalSequenceLSTM fused_activation_function:b cell_clip:f proj_clip:f merge_outputs:? "
    "time_major:?=1 asymmetric_quantize_inputs:?",
    70: "BidirectionalSequenceRNN time_major:? fused_activation_function:b merge_outputs:? "
    "asymmetric_quantize_inputs:?",
    71: "UnidirectionalSequenceLSTM fused_activation_function:b cell_clip:f proj_clip:f time_major:? "
    "asymmetric_quantize_inputs:? diagonal_recurrent_tensors:?",
    74: "ResizeNearestNeighbor align_corners:? half_pixel_centers:?",
    75: "LeakyRelu alpha:f",
    77: "MirrorPad mode:b",
    79: "SplitV num_splits",
    80: "Unique idx_out_type:b=2",
    87: "ReverseSequence seq_dim batch_dim",
    92: "If then_subgraph_index else_subgraph_index",
    93: "While cond_subgraph_index body_subgraph_index",
    94: "DepthToSpace block_size",
    101: "BatchMatMul adj_x:? adj_y:? asymmetric_quantize_inputs:?",
    102: "Cumsum exclusive:? reverse:?",
    103: "CallOnce init_subgraph_index",
    106: "Conv3D padding:b stride_d stride_w stride_h fused_activation_function:b dilation_d_factor=1 "
    "dilation_w_factor=1 dilation_h_factor=1",
    107: "Hashtable table_id key_dtype:b value_dtype:b",
    111: "VarHandle container:s shared_name:s",
    114: "Random seed:q seed2:q",
    115: "Bucketize boundaries:f*",
    116: "Gelu approximate:?",
}
_OPTIONS_2 = {
    1: "StablehloConcatenate dimension:q",
    2: "StablehloBroadcastInDim broadcast_dimensions:q*",
    3: "StablehloSlice start_indices:q* limit_indices:q* strides:q*",
    4: "StablehloConvolution window_strides:q* padding:q* lhs_dilation:q* rhs_dilation:q* "
    "window_reversal:?* input_batch_dimension:q input_feature_dimension:q input_spatial_dimensions:q* "
    "kernel_input_feature_dimension:q kernel_output_feature_dimension:q kernel_spatial_dimensions:q* "
    "output_batch_dimension:q output_feature_dimension:q output_spatial_dimensions:q* "
    "feature_group_count:q batch_group_count:q precision_config:I*",
    5: "StablehloCustomCall call_target_name:s has_side_effect:? backend_config:s api_version "
    "called_computations:i* custom_attributes:s",
    6: "StablehloReduce dimensions:q* body_subgraph_index",
    7: "StablehloScatter indices_are_sorted:? update_window_dims:q* inserted_window_dims:q* "
    "scatter_dims_to_operand_dims:q* index_vector_dim:q unique_indices:? "
    "update_computation_subgraph_index",
    8: "StablehloCompare comparison_direction:I compare_type:I",
    9: "StablehloDynamicSlice slice_sizes:q*",
    10: "StablehloPad edge_padding_low:q* edge_padding_high:q* interior_padding:q*",
    11: "StablehloIota iota_dimension:q",
    12: "StablehloDotGeneral lhs_batching_dimensions:q* rhs_batching_dimensions:q* "
    "lhs_contracting_dimensions:q* rhs_contracting_dimensions:q* precision_config:I*",
    13: "StablehloReduceWindow window_dimensions:q* window_strides:q* base_dilations:q* "
    "window_dilations:q* padding:q* body_subgraph_index",
    14: "StablehloSort dimension:q is_stable:? comparator_subgraph_index",
    15: "StablehloWhile cond_subgraph_index body_subgraph_index",
    16: "StablehloGather offset_dims:q* collapsed_slice_dims:q* start_index_map:q* index_vector_dim:q "
    "slice_sizes:q* indices_are_sorted:?",
    17: "StablehloTranspose permutation:q*",
    19: "StablehloRngBitGenerator algorithm:b",
    20: "ReduceWindow reduce_function",
    21: "StableHLOComposite name:s decomposition_subgraph_index composite_attributes:s "
    "composite_attributes_format:b version",
    23: "StablehloCase branch_subgraph_indices:i*",
}
_UNIONS = {Operator.BUILTIN_OPTIONS: (_OPTIONS, 126), Operator.BUILTIN_OPTIONS2: (_OPTIONS_2, 23)}


class OptionField(NamedTuple):
    number: int
    name: str
    code: str
    default: int


class OptionsTable(NamedTuple):
    name: str
    fields: tuple[OptionField, ...]
    field_count: int


@cache
def options_table(union: int, number: int) -> OptionsTable | None:
    """The table that an operator's field `union` holds, or None if it is newer than we know."""
    tables, last = _UNIONS[union]
    if number > last:
        return None
    name, *words = tables.get(number, "Empty").split()
    fields = tuple(_option_field(index, word) for index, word in enumerate(words) if word != "-")
    return OptionsTable(f"{name}Options", fields, len(words))


def _option_field(number: int, word: str) -> OptionField:
    typed, _, default = word.partition("=")
    name, _, code = typed.partition(":")
    return OptionField(number, name, code or "i", int(default or 0))
