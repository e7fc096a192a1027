"""Operators that put the elements of windows back into an image."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.channels_first import plain_window, sliding_window
from tosaport.frontends.onnx.limits import check_constant, check_shape
from tosaport.frontends.onnx.registry import Ints, Stored, Wide, onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.scattering import scatter_elements
from tosaport.tosa_builder.recipes.slicing import pad_axis, take


@onnx_op("Col2Im", since=18, limits="constant shapes")
def col2im(b: Builder, x: Wide, image_shape: Ints, block_shape: Ints, **geometry: Any) -> Value:
    """Each pixel gathers the elements that land on it, and adds them up."""
    window = sliding_window(check_constant(image_shape), kernel_shape=block_shape, **geometry)
    taps, windows = math.prod(block_shape), math.prod(window.counts(image_shape))
    if x.rank != 3 or x.shape[1] % taps or x.shape[2] != windows:
        raise ModelError(f"the shape {x.shape} is not that of {windows} blocks of {block_shape}")
    check_constant((len(image_shape), taps, windows))
    coordinates = np.stack([array.T.ravel() for array in window.tap_coordinates(image_shape)])
    (sources,) = np.nonzero(((coordinates >= 0) & (coordinates < np.array(image_shape)[:, None])).all(axis=0))
    pixels = np.ravel_multi_index(tuple(coordinates[:, sources]), image_shape)
    order = np.argsort(pixels, kind="stable")
    slots = np.arange(len(order)) - np.searchsorted(pixels[order], pixels[order])
    table = np.full(check_constant((slots.max(initial=0) + 1, math.prod(image_shape))), taps * windows)
    table[slots, pixels[order]] = sources[order]
    with_a_zero = pad_axis(b, b.reshape(x, (-1, taps * windows)), 1, 0, 1)
    terms = b.reshape(take(b, with_a_zero, 1, table.ravel()), (-1, *table.shape))
    return b.reshape(b.reduce("reduce_sum", terms, (1,)), (x.shape[0], -1, *image_shape))


@onnx_op("MaxUnpool", since=9, limits="a constant output_shape")
def max_unpool(
    b: Builder,
    x: Stored,
    indices: Value,
    output_shape: Ints = (),
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Value:
    window = plain_window(kernel_shape, strides, (), pads)
    geometry = zip(x.shape[2:], window.stride, window.kernel, window.padding, strict=True)
    spatial = [(size - 1) * step + taps - sum(sides) for size, step, taps, sides in geometry]
    shape = check_shape(output_shape or (*x.shape[:2], *spatial))
    if indices.shape != x.shape:
        raise ModelError(f"the indices must have the shape {x.shape}; found {indices.shape}")
    zeros = b.full((math.prod(shape),), 0, x.dtype)
    return b.reshape(
        scatter_elements(b, zeros, b.reshape(indices, (-1,)), b.reshape(x, (-1,)), 0, "last"), shape
    )
