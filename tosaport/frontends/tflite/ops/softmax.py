"""SOFTMAX and LOG_SOFTMAX."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import kernel_scale
from tosaport.frontends.tflite.ops.lookup_tables import libm, sampled_table
from tosaport.frontends.tflite.registry import FLOAT, QUANTIZED, Node, quantization_of, tflite_op
from tosaport.ir import I8, I16, Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import integer_softmax

_INT16_SPAN = I16.max - I16.min
_EXP_RANGE = 10.0
"""The int16 kernel takes e^x to be constant below minus this."""


def _check_rank(x: Value) -> None:
    if x.rank == 0:
        raise ModelError("the input is a scalar, and needs at least one axis")


@tflite_op("SOFTMAX", types=(*FLOAT, *QUANTIZED))
def softmax_op(b: Builder, op: Node, x: Value, *, beta: float) -> Value:
    _check_rank(x)
    if x.dtype.is_float:
        from tosaport.tosa_builder.recipes.softmax import softmax

        return softmax(b, x, beta=beta)
    if op.dtype not in (x.dtype, I16):
        raise Refusal(f"a softmax from {op.input(0).type} to {op.outputs[0].type}")
    real_scale = beta * quantization_of(x).scale
    if x.dtype is I8:
        return integer_softmax.softmax_8(b, x, real_scale, op.dtype)
    precision = np.float32 if op.micro else np.float64
    exp_inputs, inverse_inputs, results = (
        Quantization.of(precision(span) / _INT16_SPAN, zero_point)
        for span, zero_point in ((_EXP_RANGE, I16.max), (1, I16.min), (2, 0))
    )
    return integer_softmax.softmax_16(
        b,
        x,
        kernel_scale(real_scale / (_EXP_RANGE / _INT16_SPAN)),
        sampled_table(libm(np.exp), exp_inputs, results, precision),
        sampled_table(lambda real: 1 / (1 + real), inverse_inputs, results, precision),
    )


@tflite_op("LOG_SOFTMAX", types=(*FLOAT, "int8", "uint8"))
def log_softmax_op(b: Builder, op: Node, x: Value) -> Value:
    _check_rank(x)
    if x.dtype.is_float:
        from tosaport.tosa_builder.recipes.softmax import log_softmax

        return log_softmax(b, x)
    return integer_softmax.log_softmax_8(b, x, quantization_of(x).scale)
