"""Any function of one quantized tensor, from its value for every integer."""

from __future__ import annotations

import numpy as np

from tosaport.frontends.onnx.quantized.grid import Grid, Quantized
from tosaport.ir import I8, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.rescale import FixedScale, rescale
from tosaport.tosa_builder.recipes.tables import every_value, tabulate


def mapped(b: Builder, x: Quantized, results: Array, target: Grid, *, is_linear: bool) -> Value:
    """`results` has the held integer for each one that `x` can hold, from the least.

    It takes the cheapest of nothing, a clamp, a RESCALE and a table that gives exactly those. A 16-bit
    table is large, so where the function `is_linear` up to a clamp, a RESCALE may differ on ties.
    """
    source, dtype = x.grid.per_tensor(), x.value.dtype
    stored, low, high = every_value(dtype), int(results.min()), int(results.max())
    if dtype is target.dtype and np.array_equal(results, np.clip(stored, low, high)):
        clamped = b.clamp(x.value, low, high)
        return b.op("identity", clamped) if clamped is x.value and source != target else clamped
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
