"""Any elementwise function of one tensor, as a table."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tosaport.frontends.onnx.elements import INT16
from tosaport.frontends.onnx.quantized.grid import Grid, Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.sums import Sum
from tosaport.ir import I8, I16, Array, Quantization, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, FixedScale, rescale
from tosaport.tosa_builder.recipes.tables import FRACTION_BITS, every_value, tabulate

INTERPOLATION_TOLERANCE = 1 / 48
"""In steps of the result."""

_FLAT = 1 / 128
_ENTRIES = 513


def mapped(b: Builder, x: Quantized, results: Array, target: Grid, *, is_linear: bool) -> Value:
    """`results` has the held integer for each one that `x` can hold, from the least.

    It takes the cheapest of nothing, a clamp, a RESCALE and a table that gives exactly those. A 16-bit
    table is large, so where the function `is_linear` up to a clamp, a RESCALE may differ on ties.
    """
    source, dtype = x.grid.per_tensor(), x.value.dtype
    stored, low, high = every_value(dtype), int(results.min()), int(results.max())
    if dtype is target.dtype and np.array_equal(results, np.clip(stored, low, high)):
        clamped = b.clamp(x.value, low, high)
        # The result will be given the target's scale, which must not become that of `x`.
        is_shared = clamped is x.value and clamped.quantization != target.quantization
        return b.op("identity", clamped) if is_shared else clamped
    factor = source.scale / target.scale
    if 2.0**-20 < factor < 2.0**12:
        scale = FixedScale.nearest(factor)
        rescaled = scale.apply(stored - source.zero_point, "SINGLE_ROUND") + target.zero_point
        if np.array_equal(results, np.clip(rescaled, low, high)) or (is_linear and dtype is not I8):
            result = rescale(
                b, x.value, scale, target.dtype, input_zp=source.zero_point, output_zp=target.zero_point
            )
            reached = np.clip(rescaled[[0, -1]], target.dtype.min, target.dtype.max).tolist()
            return result if reached == [low, high] else b.clamp(result, low, high)
    return tabulate(b, x.value, lambda _: results, target.dtype)


def interpolated(b: Builder, x: Sum, shape: Shape, function: Callable[[Array], Array], target: Grid) -> Value:
    """`function` of a tensor that the model does not quantize: that is rounded to 16 bits, for a TABLE."""
    if target.dtype is not I8 or not x.terms:
        raise StaysFloat("its input is not quantized")

    def steps(reals: Array) -> Array:
        return np.asarray(function(reals).astype(np.float64) / target.scale + target.zero_point)

    farthest = x.reach + float(np.abs(x.offset).max())
    probes = np.sinh(np.linspace(-20, 20, 1 << 14)) * (farthest / math.sinh(20))
    needed = 1.01 * _varying_extent(probes, np.clip(steps(probes), *target.limits))
    # A table is right at a kink only if it has an entry there, so round limits are worth a try.
    round_limits = [
        base * 2.0 ** math.ceil(math.log2(needed / base)) for base in (3, 1) if 0 < needed < np.inf
    ]
    for limit in (needed, *round_limits) if round_limits else ():
        entries = np.rint(
            np.ldexp(np.clip(steps(np.linspace(-limit, limit, _ENTRIES)), -255, 255), FRACTION_BITS)
        )
        unit = limit / -I16.min
        reals = np.append(probes, (every_value(I16) + np.array([[-0.499], [0.499]])) * unit)
        stored = np.clip(np.rint(reals / unit), I16.min, I16.max)
        found = np.interp(stored, np.linspace(I16.min, -I16.min, _ENTRIES), np.ldexp(entries, -FRACTION_BITS))
        error = np.abs(np.clip(found, *target.limits) - np.clip(steps(reals), *target.limits)).max()
        if error <= INTERPOLATION_TOLERANCE and np.abs(np.diff(entries)).max() <= I16.max:
            index = x.rounded(b, Grid(Quantization.of(unit), INT16), shape, least_bits=4)
            fine = b.op("table", index, b.const(entries, I16))
            return b.clamp(rescale(b, fine, UNIT_SCALE.doubled(-2 * FRACTION_BITS), I8), *target.limits)
    raise StaysFloat("its input is not quantized, and a table is too coarse for it")


def _varying_extent(probes: Array, results: Array) -> float:
    """How far from zero the probes lie beyond which the results stay flat."""
    first = int(np.argmax(np.abs(results - results[0]) > _FLAT))
    last = int(np.argmax(np.abs(results - results[-1])[::-1] > _FLAT))
    return float(max(abs(probes[max(first - 1, 0)]), abs(probes[-max(last, 1)])))
