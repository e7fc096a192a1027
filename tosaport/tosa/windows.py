"""Sliding windows over the spatial axes of a channels-last tensor."""

from __future__ import annotations

import math
from functools import lru_cache
from operator import mul

import numpy as np

from tosaport.ir import UNKNOWN, Array, Shape
from tosaport.tosa.movement import LAYOUTS_KEPT
from tosaport.tosa.rules import check_at_least, exact_steps


def window_counts(spatial: Shape, kernel: Shape, pad: Shape, stride: Shape, dilation: Shape) -> Shape:
    check_at_least(0, pad=pad)
    check_at_least(1, stride=stride, dilation=dilation)
    counts = []
    for axis, (size, taps) in enumerate(zip(spatial, kernel, strict=True)):
        span = size + pad[2 * axis] + pad[2 * axis + 1] - (taps - 1) * dilation[axis] - 1
        if UNKNOWN in (size, taps):
            counts.append(UNKNOWN)
        else:
            counts.append(exact_steps(span, stride[axis], "the padded input less one window"))
    return tuple(counts)


def windows(padded: Array, kernel: Shape, stride: Shape, dilation: Shape) -> Array:
    """A view with axes (batch, *output positions, *kernel taps, channels). Nothing may write to it."""
    padded = np.ascontiguousarray(padded)
    shape, steps = _window_layout(padded.shape, padded.itemsize, kernel, stride, dilation)
    return np.ndarray(shape, padded.dtype, padded, 0, steps)


@lru_cache(LAYOUTS_KEPT)
def _window_layout(
    shape: Shape, itemsize: int, kernel: Shape, stride: Shape, dilation: Shape
) -> tuple[Shape, Shape]:
    batch_step, *steps, _ = (itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    counts = window_counts(shape[1:-1], kernel, (0, 0) * len(kernel), stride, dilation)
    position_steps, tap_steps = map(mul, steps, stride), map(mul, steps, dilation)
    return (shape[0], *counts, *kernel, shape[-1]), (batch_step, *position_steps, *tap_steps, itemsize)
