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

_SHORT_RUN = 64
"""einsum takes about as long to start on a run of elements as to work through this many."""


class _WindowSums:
    """`filters` has the output channels last. For integers, `reach` bounds every partial sum's magnitude."""

    def __init__(
        self, input_shape: Shape, input_dtype: np.dtype[Any], weight: Array, input_zp: Array,
        weight_zp: Array, *, pad: Shape, stride: Shape, dilation: Shape, **_: Any,
    ) -> None:  # fmt: skip
        self._pad, self._stride, self._dilation = (0, 0, *pad, 0, 0), stride, dilation
        self._kernel, self._filters = self._arrange(centered(weight, weight_zp))
        self._input_zp = np.array(input_zp.item(), self._filters.dtype)
        self._has_zero_point = bool(self._input_zp)
        self.reach = self._largest_product = 0
        if input_dtype.kind in "iu":
            zero_point = input_zp.item()
            self._largest_product = magnitude(input_dtype, zero_point) * magnitude(
                weight.dtype, weight_zp.item()
            )
            self.reach = self._largest_product * len(self._filters)
            if self.reach > F32_EXACT_INTEGERS:
                self.reach = _reach(self._filters, np.iinfo(input_dtype), zero_point)
        self._prepare(input_shape)

    def _arrange(self, weight: Array) -> tuple[Shape, Array]:
        raise NotImplementedError

    def _prepare(self, input_shape: Shape) -> None:
        raise NotImplementedError

    def _centered(self, input: Array) -> Array:
        floats = padded(input, self._pad, self._input_zp, self._filters.dtype)
        if self._has_zero_point:
            floats -= self._input_zp
        return floats


def _reach(filters: Array, inputs: np.iinfo[Any], zero_point: int) -> int:
    """A sum is furthest from 0 when every input is at an end of its range, and the products share a sign."""
    net, gross = filters.sum(0, np.float64), abs(filters).sum(0, np.float64)
    middle, radius = (inputs.min + inputs.max) / 2 - zero_point, (inputs.max - inputs.min) / 2
    return int((abs(middle * net) + radius * gross).max())


class DenseSums(_WindowSums):
    """For weights (O, *kernel, C): the windows, unfolded band by band, times the filters."""

    def _arrange(self, weight: Array) -> tuple[Shape, Array]:
        return weight.shape[1:-1], weight.reshape(len(weight), -1).T

    def _prepare(self, input_shape: Shape) -> None:
        self._is_pointwise = max(*self._kernel, *self._stride) == 1
        # As one opaque element, a window's row is copied several times as fast as element by element.
        row = input_shape[-1] * self._kernel[-1] * self._filters.itemsize
        self._row_dtype = np.dtype(f"V{row}") if self._dilation[-1] == 1 and row < 1 << 16 else None

    def __call__(self, input: Array) -> Array:
        floats = self._centered(input)
        if self._is_pointwise:
            return self._products(floats).reshape(*floats.shape[:-1], -1)
        patches = windows(floats, self._kernel, self._stride, self._dilation)
        shape = (*patches.shape[: input.ndim - 1], self._filters.shape[1])
        if patches.size <= PATCH_ELEMENTS:
            return self._products(self._unfolded(patches)).reshape(shape)
        total = np.empty(shape, np.int64 if self.reach > F32_EXACT_INTEGERS else floats.dtype)
        for band in _bands(patches):
            self._products(self._unfolded(patches[band]), total[band].reshape(-1, shape[-1]))
        return total

    def _unfolded(self, patches: Array) -> Array:
        if self._row_dtype is None:
            return patches
        rows = patches.reshape(*patches.shape[:-2], -1).view(self._row_dtype)
        return np.ascontiguousarray(rows).view(patches.dtype)

    def _products(self, patches: Array, out: Array | None = None) -> Array:
        rows = patches.reshape(-1, len(self._filters))
        if self.reach <= F32_EXACT_INTEGERS:
            return np.asarray(np.matmul(rows, self._filters, out))
        return np.positive(exact_matmul(rows, self._filters, self._largest_product), out, dtype=np.int64)


def _bands(patches: Array) -> Iterator[tuple[slice, ...]]:
    """Cuts along the batch, or where one image is too much, along its first spatial axis."""
    batch, rows = patches.shape[:2]
    images = PATCH_ELEMENTS // patches[0].size
    if images:
        yield from ((slice(first, first + images),) for first in range(0, batch, images))
        return
    step = math.ceil(rows / math.ceil(patches[0].size / PATCH_ELEMENTS))
    for image in range(batch):
        yield from ((slice(image, image + 1), slice(top, top + step)) for top in range(0, rows, step))


class DepthwiseSums(_WindowSums):
    """For weights (KH, KW, C, M).

    With a unit stride, a row's columns and channels are one run in memory, which einsum does much faster.
    So with few channels it pays to compute every column, and drop those that the stride skips.
    """

    def _arrange(self, weight: Array) -> tuple[Shape, Array]:
        self._multiplier = weight.shape[3]
        return weight.shape[:2], np.ascontiguousarray(weight.reshape(math.prod(weight.shape[:2]), -1))

    def _prepare(self, input_shape: Shape) -> None:
        self._taps = self._filters.reshape(*self._kernel, -1)
        if self.reach > F32_EXACT_INTEGERS:
            self._taps = self._taps.astype(np.float64)
        columns = input_shape[2] + sum(self._pad[4:6]) - (self._kernel[1] - 1) * self._dilation[1]
        self._by_rows = (self._stride[1] - 1) * self._taps.shape[2] <= _SHORT_RUN
        self._by_rows &= self._taps.size * columns <= PATCH_ELEMENTS
        if self._by_rows:
            self._taps = np.tile(self._taps, columns)

    def __call__(self, input: Array) -> Array:
        floats = self._centered(input if self._multiplier == 1 else input.repeat(self._multiplier, axis=3))
        if not self._by_rows:
            patches = windows(floats, self._kernel, self._stride, self._dilation)
            return np.asarray(np.einsum("nyxijc,ijc->nyxc", patches, self._taps))
        patches = windows(floats, self._kernel, (self._stride[0], 1), self._dilation)
        batch, height, width, *_ = patches.shape
        runs = patches.transpose(0, 1, 3, 4, 2, 5).reshape(batch, height, *self._kernel, -1)
        total: Array = np.einsum("nyijr,ijr->nyr", runs, self._taps).reshape(batch, height, width, -1)
        return total if self._stride[1] == 1 else total[:, :, :: self._stride[1]].copy()
