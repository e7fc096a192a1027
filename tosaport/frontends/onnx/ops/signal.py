"""Fourier transforms and filter banks. The window functions are ONNX's own bodies, which fold."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.elements import Tensor, element_coded
from tosaport.frontends.onnx.limits import check_constant
from tosaport.frontends.onnx.registry import Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import fourier
from tosaport.tosa_builder.recipes.slicing import frames, split, stack


def _components(b: Builder, x: Value) -> list[Value]:
    """The real part, and the imaginary one if the last axis has it."""
    if x.shape[-1] not in (1, 2):
        raise ModelError(f"the last axis must have size 1 or 2; found the shape {x.shape}")
    return [b.reshape(part, x.shape[:-1]) for part in split(b, x, -1, [1] * x.shape[-1])]


def _transform(
    b: Builder, scope: Scope, parts: list[Value], length: int, inverse: bool, onesided: bool
) -> list[Value]:
    use_fft = "fft" in scope.conversion.options.target.extensions
    if check_constant([length]) == (0,):
        raise ModelError("a transform of length 0")
    if onesided and len(parts) != 1 + inverse:
        raise ModelError(f"a one-sided transform takes a {'complex' if inverse else 'real'} input")
    if onesided and inverse:
        results = [fourier.inverse_real_dft(b, parts[0], parts[1], length, use_fft=use_fft)]
    elif onesided:
        results = [*fourier.real_dft(b, fourier.fitted(b, parts[0], length), use_fft=use_fft)]
    else:
        signal = fourier.Complex(*(fourier.fitted(b, part, length) for part in parts))
        results = [*fourier.dft(b, signal, inverse=inverse, use_fft=use_fft)]
    return [b.mul(result, 1 / length) for result in results] if inverse else results


@onnx_op("DFT", since=20)
def dft(
    b: Builder,
    x: Wide,
    length: int | None = None,
    axis: int = -2,
    *,
    inverse: int = 0,
    onesided: int = 0,
    scope: Scope,
) -> Value:
    axis = axis_index(axis_index(axis, x.rank), x.rank - 1)
    if length is None:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    parts = [b.move_axis(part, axis, -1) for part in _components(b, x)]
    results = _transform(b, scope, parts, length, bool(inverse), bool(onesided))
    return stack(b, [b.move_axis(result, -1, axis) for result in results], -1)


@onnx_op("DFT", since=17)
def dft_17(
    b: Builder,
    x: Wide,
    length: int | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    scope: Scope,
) -> Value:
    return dft(b, x, length, axis, inverse=inverse, onesided=onesided, scope=scope)


@onnx_op("STFT", since=17)
def stft(
    b: Builder,
    signal: Wide,
    frame_step: int,
    window: Wide | None = None,
    frame_length: int | None = None,
    *,
    onesided: int = 1,
    scope: Scope,
) -> Value:
    length = frame_length or (signal.shape[1] if window is None else window.size)
    if frame_step < 1 or not 0 < length <= signal.shape[1]:
        raise ModelError(f"frames of {length} every {frame_step} do not fit a signal of {signal.shape[1]}")
    check_constant([(signal.shape[1] - length) // frame_step + 1, length // math.gcd(length, frame_step)])
    components = [signal] if signal.rank == 2 else _components(b, signal)
    parts = [frames(b, component, 1, length, frame_step) for component in components]
    parts = parts if window is None else [b.mul(part, window) for part in parts]
    return stack(b, _transform(b, scope, parts, length, False, bool(onesided)), -1)


@onnx_op("MelWeightMatrix", since=17)
def mel_weight_matrix(
    b: Builder,
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_hertz: float,
    upper_hertz: float,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles whose corners are whole bins, spaced as onnxruntime spaces them."""
    rows, _ = check_constant([dft_length // 2 + 1, num_mel_bins])
    low, high = (2595 * np.log10(1 + hertz / 700) for hertz in (lower_hertz, upper_hertz))
    hertz = 700 * (10 ** (np.linspace(low, high, num_mel_bins + 2, endpoint=False) / 2595) - 1)
    corners = (dft_length + 1) * hertz // sample_rate
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(rows)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = np.where(bins == peak, 1, np.maximum(slopes, 0))
    return Tensor.from_array(weights.astype(element_coded(output_datatype).numpy))
