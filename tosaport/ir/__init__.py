"""The graph that every stage shares. It knows no dialect."""

from tosaport.ir.graph import Graph, Op, Value, constant
from tosaport.ir.module import Interface, Module, Port, Variable
from tosaport.ir.origins import Quantization, SourceNode, SourceTensor
from tosaport.ir.types import (
    BF16,
    BOOL,
    DTYPES,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    I4,
    I8,
    I16,
    I32,
    I48,
    I64,
    INDEX,
    U8,
    U16,
    U32,
    U64,
    UNKNOWN,
    Array,
    DType,
    Shape,
    TensorType,
    dtype_of,
    numpy_dtype,
)  # fmt: skip

__all__ = [
    "BF16", "BOOL", "DTYPES", "F8E4M3", "F8E5M2", "F16", "F32", "F64", "I4", "I8", "I16", "I32", "I48", "I64",
    "INDEX", "U8", "U16", "U32", "U64", "UNKNOWN", "Array", "DType", "Graph", "Interface", "Module", "Op",
    "Port", "Quantization", "Shape", "SourceNode", "SourceTensor", "TensorType", "Value", "Variable",
    "constant", "dtype_of", "numpy_dtype",
]  # fmt: skip
