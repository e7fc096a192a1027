"""Float softmax. Narrow floats are computed in f32."""

from __future__ import annotations

from collections.abc import Sequence

from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.powers import log1p


def softmax(b: Builder, x: Value, axes: Sequence[int] = (-1,), *, beta: float = 1.0) -> Value:
    """Over all of `axes` together, of `beta` * x."""
    powers = b.op("exp", _below_maximum(b, x, axes, beta))
    return b.cast(b.mul(powers, b.op("reciprocal", b.reduce("reduce_sum", powers, axes))), x.dtype)


def log_softmax(b: Builder, x: Value, axes: Sequence[int] = (-1,)) -> Value:
    shifted = _below_maximum(b, x, axes, 1.0)
    # Summed apart from the largest terms, which are 1, the others still count where they are tiny.
    is_largest = b.equal(shifted, 0)
    others = b.reduce("reduce_sum", b.select(is_largest, 0, b.op("exp", shifted)), axes)
    ties = b.sub(b.reduce("reduce_sum", b.cast(is_largest, shifted.dtype), axes), 1)
    return b.cast(b.sub(shifted, log1p(b, b.add(others, ties))), x.dtype)


def _below_maximum(b: Builder, x: Value, axes: Sequence[int], beta: float) -> Value:
    wide = widened(b, x)
    shifted = b.sub(wide, b.reduce("reduce_max", wide, axes))
    return shifted if beta == 1 else b.mul(shifted, beta)
