"""RESIZE."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import I8, I16, I32, I48, UNKNOWN, Array, DType, Shape, TensorType
from tosaport.tosa.numerics import is_integer, widened
from tosaport.tosa.rules import check_at_least, check_length, exact_steps
from tosaport.tosa.table import RANK4, SHAPE, Attr, AttrKind, tosa_op

MAX_EXTENT = 16383
MAX_NUMERATOR = 1 << 11


class AxisSampling(NamedTuple):
    """Output i samples the input at (i * denominator + offset) / numerator."""

    numerator: int
    denominator: int
    offset: int
    border: int

    @property
    def is_identity(self) -> bool:
        return self.numerator == self.denominator and self.offset == self.border == 0

    def extent(self, size: int) -> int:
        """The output's size. Raises VerifyError where RESIZE cannot sample like this."""
        n, d, offset, border = self
        if not (n <= MAX_NUMERATOR and d < 16 * n):
            raise VerifyError("scale needs a numerator up to 2048, and must exceed 1/16", f"{n}/{d}")
        for name, value, low, high in (("offset", offset, -n, 16 * n), ("border", border, -16 * n, n)):
            if not low <= value < high:
                raise VerifyError(f"{name} must lie in [{low}, {high}) for scale {n}/{d}", str(value))
        if size == UNKNOWN:
            return UNKNOWN
        extent = exact_steps((size - 1) * n - offset + border, d, "the sampled span")
        if max(size, extent) > MAX_EXTENT:
            raise VerifyError(f"heights and widths must be at most {MAX_EXTENT}", f"{size} to {extent}")
        return extent

    def neighbours(self, size: int) -> tuple[Array, Array, Array]:
        """Per output position: the input before it, the one after, and its distance in 1/numerator."""
        index, distance = np.divmod(
            np.arange(self.extent(size)) * self.denominator + self.offset, self.numerator
        )
        return np.clip(index, 0, size - 1), np.clip(index + 1, 0, size - 1), distance

    def nearest(self, size: int) -> Array:
        """The input that each output position copies. Halves round up."""
        before, after, distance = self.neighbours(size)
        return np.where(2 * distance >= self.numerator, after, before)


def samplings(scale: Shape, offset: Shape, border: Shape) -> list[AxisSampling]:
    return [AxisSampling(scale[2 * axis], scale[2 * axis + 1], offset[axis], border[axis]) for axis in (0, 1)]


def _resize_shape(input: TensorType, *, scale: Shape, offset: Shape, border: Shape, mode: str) -> Shape:
    check_length(4, scale=scale)
    check_length(2, offset=offset, border=border)
    check_at_least(1, scale=scale)
    rows, columns = samplings(scale, offset, border)
    return input.shape[0], rows.extent(input.shape[1]), columns.extent(input.shape[2]), input.shape[3]


def _resize_dtype(input: DType, *, mode: str, **_: Any) -> DType:
    return {I8: I32, I16: I48}.get(input, input) if mode == "BILINEAR" else input


@tosa_op(
    "resize",
    {"input": RANK4, "scale": SHAPE, "offset": SHAPE, "border": SHAPE},
    {"mode": Attr(AttrKind.ENUM, choices=("NEAREST_NEIGHBOR", "BILINEAR"))},
    shape=_resize_shape,
    dtype=_resize_dtype,
    kernel_takes_dtype=True,
)
def resize(input: Array, *, scale: Shape, offset: Shape, border: Shape, mode: str, dtype: DType) -> Any:
    axes = samplings(scale, offset, border)
    if dtype.is_float and all(sampling.is_identity for sampling in axes):
        return input  # as when the op is folded away, so a NaN does not spread by its weight of 0
    if mode == "NEAREST_NEIGHBOR":
        rows, columns = axes
        return input.take(columns.nearest(input.shape[2]), 2).take(rows.nearest(input.shape[1]), 1)
    result = widened(input) if dtype.is_float else input.astype(dtype.numpy)
    for axis in (2, 1):  # the second step, on the larger tensor, then copies whole rows
        result = _interpolated(result, axis, axes[axis - 1])
    return result


def _interpolated(array: Array, axis: int, sampling: AxisSampling) -> Array:
    """Integers come out `numerator` times too large, as TOSA defines them."""
    before, after, distance = sampling.neighbours(array.shape[axis])
    whole = sampling.numerator if is_integer(array) else 1
    weight = (distance * whole / sampling.numerator).astype(array.dtype).reshape(-1, *[1] * (3 - axis))
    result, second = array.take(before, axis), array.take(after, axis)
    result *= whole - weight
    second *= weight
    result += second
    return result
