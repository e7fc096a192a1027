"""A convolution's sums of products, before the bias. The weights are prepared once, for many inputs.

Integer sums are exact. They come back as f32 where every partial sum stays within 2^24, else wider.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tosaport.ir import Array, Shape
from tosaport.tosa.accumulation import F32_EXACT_INTEGERS, centered, exact_matmul, magnitude
from tosaport.tosa.movement import padded
from tosaport.tosa.windows import windows

PATCH_ELEMENTS = 1 << 20
"""How much of the unfolded input exists at once."""


class _WindowSums:
    """`filters` has the output channels last. For integers, `reach` bounds every sum's magnitude."""

    def __init__(
        self, input_dtype: np.dtype[Any], weight: Array, input_zp: Array, weight_zp: Array,
        *, pad: Shape, stride: Shape, dilation: Shape, **_: Any,
    ) -> None:  # fmt: skip
        self.pad, self.stride, self.dilation = (0, 0, *pad, 0, 0), stride, dilation
        self.kernel, self.filters = self._arrange(centered(weight, weight_zp))
        self.input_zp = int(input_zp[0])
        self.float_dtype = np.result_type(self.filters, np.float32)
        self.reach = self.largest_product = 0
        if input_dtype.kind in "iu":
            input_magnitude = magnitude(input_dtype, self.input_zp)
            self.largest_product = input_magnitude * magnitude(weight.dtype, int(weight_zp[0]))
            self.reach = self.largest_product * len(self.filters)
            if self.reach > F32_EXACT_INTEGERS:
                self.reach = input_magnitude * int(abs(self.filters).sum(0, np.float64).max())

    def _arrange(self, weight: Array) -> tuple[Shape, Array]:
        raise NotImplementedError

    def _windows(self, input: Array) -> Array:
        floats = padded(input, self.pad, self.input_zp, self.float_dtype)
        if self.input_zp:
            floats -= self.input_zp
        return windows(np.ascontiguousarray(floats), self.kernel, self.stride, self.dilation)


class DenseSums(_WindowSums):
    """For weights (O, *kernel, C): the windows, unfolded band by band, times the filters."""

    def _arrange(self, weight: Array) -> tuple[Shape, Array]:
        return weight.shape[1:-1], weight.reshape(len(weight), -1).T

    def __call__(self, input: Array) -> Array:
        patches = self._windows(input)
        depth, outputs = self.filters.shape
        is_wide = self.reach > F32_EXACT_INTEGERS
        total = np.empty(
            (*patches.shape[: input.ndim - 1], outputs), np.int64 if is_wide else self.float_dtype
        )
        for band in _bands(patches):
            rows, sums = patches[band].reshape(-1, depth), total[band].reshape(-1, outputs)
            if is_wide:
                sums[...] = exact_matmul(rows, self.filters, self.largest_product)
            else:
                np.matmul(rows, self.filters, out=sums)
        return total


def _bands(patches: Array) -> Iterator[tuple[slice, ...]]:
    """Cuts along the batch, or where one image is too much, along its first spatial axis."""
    if patches.flags.c_contiguous or patches.size <= PATCH_ELEMENTS:
        yield (slice(None),)
        return
    batch, rows = patches.shape[:2]
    images = PATCH_ELEMENTS // patches[0].size
    if images:
        yield from ((slice(first, first + images),) for first in range(0, batch, images))
        return
    step = math.ceil(rows / math.ceil(patches[0].size / PATCH_ELEMENTS))
    for image in range(batch):
        yield from ((slice(image, image + 1), slice(top, top + step)) for top in range(0, rows, step))


class DepthwiseSums(_WindowSums):
    """For weights (KH, KW, C, M)."""

    def _arrange(self, weight: Array) -> tuple[Shape, Array]:
        self.multiplier = weight.shape[3]
        return weight.shape[:2], np.ascontiguousarray(weight.reshape(math.prod(weight.shape[:2]), -1))

    def __call__(self, input: Array) -> Array:
        patches = self._windows(input if self.multiplier == 1 else input.repeat(self.multiplier, axis=3))
        filters = self.filters.reshape(*self.kernel, -1)
        if self.reach > F32_EXACT_INTEGERS:
            filters = filters.astype(np.float64)
        if self.stride[1] > 1:
            return np.asarray(np.einsum("nyxijc,ijc->nyxc", patches, filters))
        # With a unit stride, columns and channels are one run in memory, which einsum does much faster.
        batch, height, width, *_, channels = patches.shape
        runs = patches.transpose(0, 1, 3, 4, 2, 5).reshape(batch, height, *self.kernel, width * channels)
        total = np.einsum("nyijr,ijr->nyr", runs, np.tile(filters, width))
        return np.asarray(total).reshape(batch, height, width, channels)
