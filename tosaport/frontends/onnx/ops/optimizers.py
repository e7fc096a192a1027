"""One step of each optimizer in ONNX's training domain. Each takes its tensors grouped by role."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from tosaport.errors import ModelError
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide, square_root
from tosaport.tosa_builder.recipes.powers import power

_TRAINING = "ai.onnx.preview.training"


def _for_each_weight(
    tensors: Sequence[Value], roles: int, update: Callable[..., Sequence[Value]]
) -> list[Value]:
    count, rest = divmod(len(tensors), roles)
    if rest:
        raise ModelError(f"it takes {roles} tensors for each weight; found {len(tensors)} in all")
    results = [update(*tensors[index::count]) for index in range(count)]
    return [value for role in zip(*results, strict=True) for value in role]


@onnx_op("Momentum", domain=_TRAINING)
def momentum(
    b: Builder,
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> list[Value]:
    def update(x: Value, gradient: Value, velocity: Value) -> list[Value]:
        gradient = b.add(b.mul(x, norm_coefficient), gradient)
        push = b.select(b.greater(step, 0), b.mul(gradient, beta), gradient)
        velocity = b.add(b.mul(velocity, alpha), push)
        direction = b.add(gradient, b.mul(velocity, alpha)) if mode == "nesterov" else velocity
        return [b.sub(x, b.mul(rate, direction)), velocity]

    return _for_each_weight(tensors, 3, update)


@onnx_op("Adagrad", domain=_TRAINING)
def adagrad(
    b: Builder,
    rate: Value,
    step: Value,
    *tensors: Value,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Value]:
    decayed = divide(b, rate, b.add(b.mul(b.cast(step, rate.dtype), decay_factor), 1))

    def update(x: Value, gradient: Value, squares: Value) -> list[Value]:
        gradient = b.add(b.mul(x, norm_coefficient), gradient)
        squares = b.add(squares, b.mul(gradient, gradient))
        change = divide(b, b.mul(decayed, gradient), b.add(square_root(b, squares), epsilon))
        return [b.sub(x, change), squares]

    return _for_each_weight(tensors, 3, update)


@onnx_op("Adam", domain=_TRAINING)
def adam(
    b: Builder,
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Value]:
    first_bias, second_bias = (b.sub(1, power(b, decay, b.cast(step, rate.dtype))) for decay in (alpha, beta))
    corrected = divide(b, b.mul(rate, square_root(b, second_bias)), first_bias)
    unbiased = b.select(b.greater(step, 0), corrected, rate)

    def update(x: Value, gradient: Value, mean: Value, squares: Value) -> list[Value]:
        gradient = b.add(b.mul(x, norm_coefficient), gradient)
        mean = b.add(b.mul(mean, alpha), b.mul(gradient, 1 - alpha))
        squares = b.add(b.mul(squares, beta), b.mul(b.mul(gradient, gradient), 1 - beta))
        moved = b.sub(x, divide(b, b.mul(unbiased, mean), b.add(square_root(b, squares), epsilon)))
        return [b.mul(moved, 1 - norm_coefficient_post), mean, squares]

    return _for_each_weight(tensors, 4, update)
