"""Sliding windows over the spatial axes of a channels-last tensor."""

from __future__ import annotations

import numpy as np

from tosaport.ir import UNKNOWN, Array, Shape
from tosaport.tosa.rules import check_at_least, exact_steps


def window_counts(spatial: Shape, kernel: Shape, pad: Shape, stride: Shape, dilation: Shape) -> Shape:
    check_at_least(0, pad=pad)
    check_at_least(1, stride=stride, dilation=dilation)
    return tuple(
        UNKNOWN
        if UNKNOWN in (size, taps)
        else exact_steps(
            size + before + after - (taps - 1) * gap - 1, step, "the padded input less one window"
        )
        for size, taps, before, after, step, gap in zip(
            spatial, kernel, pad[::2], pad[1::2], stride, dilation, strict=True
        )
    )


def windows(padded: Array, kernel: Shape, stride: Shape, dilation: Shape) -> Array:
    """A view with axes (batch, *output positions, *kernel taps, channels)."""
    batch_step, *steps, channel_step = padded.strides
    counts = window_counts(padded.shape[1:-1], kernel, (0, 0) * len(kernel), stride, dilation)
    position_steps = [step * factor for step, factor in zip(steps, stride, strict=True)]
    tap_steps = [step * factor for step, factor in zip(steps, dilation, strict=True)]
    return np.lib.stride_tricks.as_strided(
        padded,
        (len(padded), *counts, *kernel, padded.shape[-1]),
        (batch_step, *position_steps, *tap_steps, channel_step),
        writeable=False,
    )
