"""Tables as TFLite's kernels fill them, with each float rounding in the same place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tosaport.frontends.tflite.ops.common import round_half_away
from tosaport.frontends.tflite.registry import Node, quantization_of
from tosaport.ir import I8, I16, Array, Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.tables import interpolate, tabulate

Transform: TypeAlias = Callable[[Array], Array]

_SEGMENTS = 512


def libm(function: Callable[[Array], Array]) -> Transform:
    """Rounds `function` correctly, as C libraries do. numpy's own float32 versions vary with the CPU."""
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(x.dtype)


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


def through_table(b: Builder, op: Node, x: Value, transform: Transform) -> Value:
    """`transform` takes and gives float32 real numbers."""
    source, target = quantization_of(x), op.quantization
    if x.dtype is not I8:
        return interpolate(b, x, sampled_table(transform, source, target))

    def entries(stored: Array) -> Array:
        real = np.float32(source.scale) * (stored - source.zero_point).astype(np.float32)
        steps = round_half_away(transform(real) * (np.float32(1) / np.float32(target.scale)))
        return np.asarray(np.nan_to_num(steps) + target.zero_point)

    return tabulate(b, x, entries)
