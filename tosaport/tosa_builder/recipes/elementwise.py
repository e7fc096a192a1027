"""What the elementwise recipes share: exact folding, working in 32 bits, and small building blocks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tosaport.ir import F32, I32, Array, Value
from tosaport.tosa.numerics import widened as widened_array
from tosaport.tosa_builder.builder import Builder, Operand
from tosaport.tosa_builder.emitter import is_small_enough_to_fold

Recipe: TypeAlias = Callable[..., Value]


def widened(b: Builder, x: Value) -> Value:
    """Narrow floats as f32, and narrow integers as i32."""
    if x.dtype.bits >= 32 or x.dtype.kind == "bool":
        return x
    return b.cast(x, F32 if x.dtype.is_float else I32)


def elementwise(fold: Callable[..., Any] | None = None) -> Callable[[Recipe], Recipe]:
    """For a recipe of several steps, whose positional arguments after the builder are its operands.

    It sees them aligned and widened, so its result is rounded, or wraps, only once. Where they are all
    constant, `fold` gives the result instead: the steps are not exact, and cannot work in 64 bits.
    """

    def decorate(recipe: Recipe) -> Recipe:
        @functools.wraps(recipe)
        def build(b: Builder, *operands: Operand, **options: Any) -> Value:
            values = b.aligned(*operands)
            dtype = values[0].dtype
            arrays = [value.data for value in values if value.data is not None]
            if fold is not None and len(arrays) == len(values) and _is_small_enough(arrays):
                with np.errstate(all="ignore"):
                    return b.const(fold(*map(widened_array, arrays)), dtype)
            return b.cast(recipe(b, *(widened(b, value) for value in values), **options), dtype)

        return build

    return decorate


def _is_small_enough(arrays: Sequence[Array]) -> bool:
    return is_small_enough_to_fold(np.broadcast(*arrays).size, arrays)


def logical_and(b: Builder, *conditions: Value) -> Value:
    return functools.reduce(lambda x, y: b.binary("logical_and", x, y), conditions)


def logical_or(b: Builder, *conditions: Value) -> Value:
    return functools.reduce(lambda x, y: b.binary("logical_or", x, y), conditions)


def not_equal(b: Builder, x: Operand, y: Operand) -> Value:
    return b.op("logical_not", b.equal(x, y))


def is_nan(b: Builder, x: Value) -> Value:
    x = widened(b, x)
    return not_equal(b, x, x)


def is_finite(b: Builder, x: Value) -> Value:
    return b.greater(math.inf, b.op("abs", widened(b, x)))


def negated_where(b: Builder, condition: Value, x: Value) -> Value:
    return b.select(condition, b.negate(x), x)


def has_sign_bit(b: Builder, x: Value) -> Value:
    """Whether a float is negative or -0."""
    return b.greater(0, b.add(x, b.op("reciprocal", x)))


def polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    result = b.mul(x, coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        result = b.mul(b.add(result, coefficient), x)
    return b.add(result, coefficients[0])


def failing_unless(b: Builder, fits: Value, x: Value) -> Value:
    """The i32 `x`, or an overflow where it does not hold the true result, which `run` then reports.

    This is for steps that would otherwise wrap in silence.
    """
    one_past_the_limit = b.add(b.cast(b.op("logical_not", fits), I32), I32.max)
    return b.add(x, b.sub(one_past_the_limit, I32.max))
