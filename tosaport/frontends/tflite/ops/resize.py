"""Resampling images."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import round_half_away
from tosaport.frontends.tflite.ops.weighted import as_i32
from tosaport.frontends.tflite.registry import FLOAT, QUANTIZED, Ints, Node, tflite_op
from tosaport.ir import F32, I8, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import resize
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, FixedScale, centered, rescale
from tosaport.tosa_builder.recipes.resize import Sampling
from tosaport.tosa_builder.recipes.slicing import take

MAX_SIDE = 1 << 21
"""Past this, the integer kernels' positions overflow."""

_MOST_DRIFT = 2.0**-17
"""In elements. A sample this far from its place changes by no more than float32's usual tolerance."""

_POSITION_BITS = 10
"""The int8 and int16 kernels place their samples on a grid this fine."""


def _samplings(x: Value, size: Ints, align_corners: bool, half_pixel: bool) -> list[Sampling]:
    if x.rank != 4 or len(size) != 2 or min(size) < 1:
        raise ModelError(f"cannot resize an input of shape {x.shape} to {size}")
    if max(*size, *x.shape[1:3]) > MAX_SIDE:
        raise Refusal(f"a resize from {x.shape[1:3]} to {size}; the limit for a side is {MAX_SIDE}")
    pairs = zip(x.shape[1:3], size, strict=True)
    return [Sampling.between(*pair, align_corners=align_corners, half_pixel=half_pixel) for pair in pairs]


def _float32_positions(sampling: Sampling, half_pixel: bool) -> Array:
    """Measured from the edge of the first element, or without `half_pixel` from its middle."""
    step = np.float32(sampling.step.numerator) / np.float32(sampling.step.denominator)
    return (np.arange(sampling.size, dtype=np.float32) + np.float32(half_pixel / 2)) * step


@tflite_op("RESIZE_NEAREST_NEIGHBOR", types=(*FLOAT, *QUANTIZED, "int32"))
def resize_nearest_neighbor(
    b: Builder,
    op: Node,
    x: Value,
    size: Ints,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    nearest = round_half_away if align_corners else np.floor
    samplings = _samplings(x, size, align_corners, half_pixel_centers)
    indices = [
        np.minimum(nearest(_float32_positions(sampling, half_pixel_centers)), source - 1).astype(np.int64)
        for sampling, source in zip(samplings, x.shape[1:3], strict=True)
    ]
    return resize.resize_nearest(b, x, indices, [sampling.step for sampling in samplings])


@tflite_op(
    "RESIZE_BILINEAR",
    types=(*FLOAT, *QUANTIZED),
    note="float32 takes GATHERs where the kernel's rounding moves its samples, as in most large images not "
    "scaled by a power of two; uint8 needs the FP profile unless its samples fall on 256ths",
)
def resize_bilinear(
    b: Builder,
    op: Node,
    x: Value,
    size: Ints,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    samplings = _samplings(x, size, align_corners, half_pixel_centers)
    if x.dtype.is_float:
        return _float_bilinear(b, x, samplings, half_pixel_centers)
    if op.input(0).type != "uint8":
        samplings = [_on_grid(sampling, half_pixel_centers) for sampling in samplings]
        ends = [sampling.start + (sampling.size - 1) * sampling.step for sampling in samplings]
        if any(end >= side for end, side in zip(ends, x.shape[1:3], strict=True)):
            op.note("repeats the image's edge for its last outputs, where the kernel reads past that edge")
        return _integer_bilinear(b, x, samplings, away_from_zero=True)
    if all(256 % number.denominator == 0 for s in samplings for number in (s.step, s.start)):
        return _integer_bilinear(b, x, samplings, away_from_zero=False)
    return _uint8_bilinear(b, x, _bilinear_positions(samplings, half_pixel_centers))


def _bilinear_positions(samplings: list[Sampling], half_pixel: bool) -> list[Array]:
    return [_float32_positions(sampling, half_pixel) - np.float32(half_pixel / 2) for sampling in samplings]


def _float_bilinear(b: Builder, x: Value, samplings: list[Sampling], half_pixel: bool) -> Value:
    """RESIZE samples at exact fractions. In a large image, the kernel's float32 positions leave those."""
    positions = _bilinear_positions(samplings, half_pixel)
    pairs = zip(positions, samplings, strict=True)
    drift = sum(np.abs(rounded - sampling.positions()).max() for rounded, sampling in pairs)
    if drift <= _MOST_DRIFT or x.dtype is not F32:
        return resize.resize_linear(b, x, samplings)
    for axis, along in enumerate(positions, start=1):
        x = resize.blend(b, x, axis, *resize.linear_taps(along, x.shape[axis]))
    return x


def _on_grid(sampling: Sampling, half_pixel: bool) -> Sampling:
    unit = 1 << _POSITION_BITS
    step = math.floor(sampling.step * unit + Fraction(1, 2))
    return Sampling(
        sampling.size, Fraction(step, unit), Fraction(step // 2 - unit // 2 if half_pixel else 0, unit)
    )


def _integer_bilinear(b: Builder, x: Value, samplings: list[Sampling], *, away_from_zero: bool) -> Value:
    fits = resize.fit_linear(x.shape[1:3], samplings)
    unit = math.prod(fit.numerator for fit in fits) if fits else 0
    if fits and unit.bit_count() == 1 and unit << x.dtype.bits <= 1 << 30:
        total = as_i32(b, resize.resize2d(b, x, fits, "BILINEAR"))
    else:
        total, unit = _blended(b, x, samplings), 2 << _POSITION_BITS
    scale = UNIT_SCALE.doubled(1 - unit.bit_length())
    # The least excess in the multiplier moves only the ties.
    return rescale(b, total, FixedScale(scale.multiplier + away_from_zero, scale.shift), x.dtype)


def _blended(b: Builder, x: Value, samplings: list[Sampling]) -> Value:
    """The interpolation in 2048ths. The last bit says whether there is more: enough for rounding."""

    def blend(x: Value, axis: int) -> Value:
        indices, weights = resize.linear_taps(samplings[axis - 1].positions(), x.shape[axis])
        return resize.blend(b, x, axis, indices, np.rint(np.ldexp(weights, _POSITION_BITS)).astype(np.int32))

    mask = (1 << _POSITION_BITS) - 1
    rows = blend(centered(b, x), 1)
    high, low = blend(shift_right(b, rows, _POSITION_BITS), 2), blend(b.binary("bitwise_and", rows, mask), 2)
    whole = b.add(high, shift_right(b, low, _POSITION_BITS))
    return b.add(shift_left(b, whole, 1), b.minimum(b.binary("bitwise_and", low, mask), 1))


def _uint8_bilinear(b: Builder, x: Value, positions: list[Array]) -> Value:
    """The kernel works in float32, so every product and sum here comes in its order."""
    taps = []
    for position, size in zip(positions, x.shape[1:3], strict=True):
        before, after = np.clip([np.floor(position), np.ceil(position)], 0, size - 1)
        taps.append([(before.astype(int), 1 - (position - before)), (after.astype(int), position - before)])
    real = b.add(b.cast(x, F32), -I8.min)
    rows = [b.mul(take(b, real, 1, indices), weights.reshape(-1, 1, 1)) for indices, weights in taps[0]]
    first, *others = (
        b.mul(take(b, row, 2, i), weights.reshape(-1, 1)) for i, weights in taps[1] for row in rows
    )
    for term in (*others, b.const(0.5, F32)):
        first = b.add(first, term)
    return b.cast(b.add(b.op("floor", first), I8.min), I8)
