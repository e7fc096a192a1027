"""Tables as TFLite's kernels fill them, with each float rounding in the same place."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from tosaport.frontends.tflite.ops.common import round_half_away
from tosaport.frontends.tflite.registry import Node, quantization_of
from tosaport.ir import I8, I16, Array, Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.tables import every_value, interpolate, tabulate

Transform: TypeAlias = Callable[[Array], Array]

LIBM_NOTE = "within 1 step, and `convert` says so, where a table entry hangs on the C library's last bits"

_LIBM_ULPS = 3
"""How far tanhf, erfcf and expm1f stray. expf and logf are as good as correctly rounded."""

_SEGMENTS = 512


def libm(function: Transform, ulps: int = 0) -> Transform:
    """`function` correctly rounded, then moved by `ulps`. numpy's float32 versions vary with the CPU."""

    def rounded(x: Array) -> Array:
        result = np.asarray(function(x.astype(np.float64))).astype(x.dtype)
        return np.where(result == np.trunc(result), result, result + ulps * np.spacing(result))

    return rounded


def sampled_table(
    transform: Transform, source: Quantization, target: Quantization, precision: type = np.float32
) -> Array:
    """513 entries, each moved by half the error that a straight line makes midway to the next."""
    (first, last), (least, most) = (
        precision(q.scale) * np.array([I16.min - q.zero_point, I16.max - q.zero_point], precision)
        for q in (source, target)
    )
    step, per_unit = (last - first) / _SEGMENTS, precision(1 << 16) / (most - least)
    points = first + np.arange(_SEGMENTS + 1, dtype=precision) * step
    scaled = transform(points) * per_unit
    samples = round_half_away(scaled[:-1])
    midway = round_half_away(transform(points[:-1] + step / 2) * per_unit)
    error = round_half_away((scaled[1:] + samples) / 2) - midway
    entries = np.append(
        samples - round_half_away(error / 2), round_half_away(transform(np.array([last])) * per_unit)
    )
    return np.asarray(np.clip(np.nan_to_num(entries), I16.min, I16.max).astype(np.int64))


def _entries(op: Node, x: Value, transform: Transform) -> Array:
    source, target = quantization_of(x), op.quantization
    if x.dtype is not I8:
        return sampled_table(transform, source, target)
    real = np.float32(source.scale) * (every_value(I8) - source.zero_point).astype(np.float32)
    steps = round_half_away(transform(real) * (np.float32(1) / np.float32(target.scale)))
    return np.asarray(np.clip(np.nan_to_num(steps) + target.zero_point, I8.min, I8.max))


def through_table(b: Builder, op: Node, x: Value, transform: Transform) -> Value:
    """`transform` takes and gives float32 real numbers."""
    entries = _entries(op, x, transform)
    return tabulate(b, x, lambda _: entries) if x.dtype is I8 else interpolate(b, x, entries)


def through_libm_table(
    b: Builder, op: Node, x: Value, function: Transform, formula: Callable[[Transform, Array], Array]
) -> Value:
    """For a `formula` around a `function` whose last bits differ among C libraries, as the runtime's table
    then may."""
    low, exact, high = (partial(formula, libm(function, ulps)) for ulps in (-_LIBM_ULPS, 0, _LIBM_ULPS))
    entries = _entries(op, x, exact)
    op.max_steps = int(max(np.abs(_entries(op, x, other) - entries).max() for other in (low, high)))
    return through_table(b, op, x, exact)
