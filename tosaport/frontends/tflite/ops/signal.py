"""Spectra and normalizations."""

from __future__ import annotations

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import NONE
from tosaport.frontends.tflite.registry import COMPLEX, FLOAT, Ints, Node, quantization_of, tflite_op
from tosaport.frontends.tflite.tensors import Complex
from tosaport.ir import I8, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import fixed_point, fourier, normalization
from tosaport.tosa_builder.recipes.arithmetic import square_root
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, centered, rescale
from tosaport.tosa_builder.recipes.slicing import pad_axis

_LEAST_NORM = 1e-6


@tflite_op("RFFT2D", types=("float32",))
def rfft2d(b: Builder, op: Node, x: Value, lengths: Ints) -> Complex:
    if x.rank < 2 or len(lengths) != 2 or min(lengths) < 1:
        raise ModelError(f"cannot transform an input of shape {x.shape} over {lengths}")
    (height, width), use_fft = lengths, "fft" in op.target.extensions
    x = fourier.fitted(b, pad_axis(b, x, -2, 0, height - x.shape[-2]), width)
    parts = fourier.real_dft(b, x, use_fft=use_fft)
    if height == 1:
        return Complex(*parts)
    columns = fourier.dft(b, fourier.Complex(*(b.move_axis(part, -2, -1) for part in parts)), use_fft=use_fft)
    return Complex(*(b.move_axis(part, -1, -2) for part in columns))


@tflite_op("REAL", "IMAG", types=COMPLEX)
def part(b: Builder, op: Node, x: Complex) -> Value:
    return x.real if op.operator.type == "REAL" else x.imag


@tflite_op("COMPLEX_ABS", types=COMPLEX)
def complex_abs(b: Builder, op: Node, x: Complex) -> Value:
    return square_root(b, b.add(b.mul(x.real, x.real), b.mul(x.imag, x.imag)), exact=op.feeds_rounding)


@tflite_op("L2_NORMALIZATION", types=(*FLOAT, "int8", "uint8"))
def l2_normalization(b: Builder, op: Node, x: Value, *, fused_activation_function: int = NONE) -> Value:
    if fused_activation_function != NONE:
        raise Refusal("a fused activation, which the runtimes reject in a normalization")
    if x.dtype.is_float:
        return b.cast(normalization.l2_normalize(b, x, [-1], _LEAST_NORM), x.dtype)
    offset = centered(b, x, quantization_of(x).zero_point)
    multiplier, shift = fixed_point.inverse_square_root(
        b, b.reduce("reduce_sum", b.mul(offset, offset), [-1])
    )
    if op.input(0).type == "uint8":
        result = fixed_point.scale_by(b, fixed_point.shift_left(b, offset, 7), multiplier, b.negate(shift))
    else:
        result = fixed_point.scale_by(b, offset, multiplier, b.sub(7, shift))
    return rescale(b, result, UNIT_SCALE, I8)


_SHORT_WINDOW = "follows LiteRT's reference kernel, whose window ends one channel before its default kernel's"


@tflite_op("LOCAL_RESPONSE_NORMALIZATION", types=("float32",), note=_SHORT_WINDOW)
def local_response_normalization(
    b: Builder, op: Node, x: Value, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    if radius < 1:
        raise Refusal(f"a radius of {radius}, on which LiteRT's kernels disagree entirely")
    if radius < x.shape[-1]:
        op.note(_SHORT_WINDOW)
    before, after = (min(reach, x.shape[-1] - 1) for reach in (radius, radius - 1))
    return normalization.local_response(b, x, (before, after), bias=bias, alpha=alpha, beta=beta)
