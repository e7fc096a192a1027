"""Float normalizations. Statistics of narrow floats are computed in f32, and so are the results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.pooling import sum_pool
from tosaport.tosa_builder.recipes.window import Window


class Moments(NamedTuple):
    """`mean` and `variance` keep their reduced axes."""

    centered: Value
    mean: Value
    variance: Value


def mean_over(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    return b.mul(b.reduce("reduce_sum", widened(b, x), axes), 1 / max(count, 1))


def moments(b: Builder, x: Value, axes: Sequence[int]) -> Moments:
    """In two passes: E[x^2] - E[x]^2 cancels badly where the mean is large."""
    x = widened(b, x)
    mean = mean_over(b, x, axes)
    centered = b.sub(x, mean)
    return Moments(centered, mean, mean_over(b, b.mul(centered, centered), axes))


def inverse_deviation(b: Builder, variance: Value, epsilon: float) -> Value:
    return b.op("rsqrt", b.add(widened(b, variance), epsilon))


def standardize(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """(x - mean) / sqrt(variance + epsilon)."""
    centered, _, variance = moments(b, x, axes)
    return b.mul(centered, inverse_deviation(b, variance, epsilon))


def rms_normalize(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """x / sqrt(mean(x^2) + epsilon)."""
    x = widened(b, x)
    return b.mul(x, inverse_deviation(b, mean_over(b, b.mul(x, x), axes), epsilon))


def l2_normalize(b: Builder, x: Value, axes: Sequence[int], least_norm: float = 0.0) -> Value:
    """x / max(norm, least_norm). A vector of zeros stays zero."""
    x = widened(b, x)
    squares = b.reduce("reduce_sum", b.mul(x, x), axes)
    if least_norm:
        return b.mul(x, b.op("rsqrt", b.maximum(squares, least_norm**2)))
    return b.mul(x, b.select(b.equal(squares, 0), 0, b.op("rsqrt", squares)))


def local_response(
    b: Builder, x: Value, reach: tuple[int, int], *, bias: float, alpha: float, beta: float
) -> Value:
    """x / (bias + alpha * s) ^ beta, where s sums the squares of `reach` (before, after) neighbours
    along the last axis, and the element's own."""
    x = widened(b, x)
    squares = b.reshape(b.mul(x, x), (-1, x.shape[-1], 1))
    sums = b.reshape(sum_pool(b, squares, Window((sum(reach) + 1,), (1,), (1,), (reach,))), x.shape)
    # Unlike POW, LOG and EXP are defined for every value.
    return b.mul(x, b.op("exp", b.mul(b.op("log", b.add(b.mul(sums, alpha), bias)), -beta)))
