"""Pieces that several ops' shape rules and checks share."""

from __future__ import annotations

from typing import Any

from tosaport.errors import VerifyError
from tosaport.ir import I8, UNKNOWN, Shape, TensorType, Value


def same_shape(first: TensorType, *_: TensorType, **__: Any) -> Shape:
    return first.shape


def common_dim(what: str, *dims: int) -> int:
    """The size that `dims` agree on, as far as they are known."""
    known = set(dims) - {UNKNOWN}
    if len(known) > 1:
        raise VerifyError(f"{what} must agree", " and ".join(map(str, dims)))
    return known.pop() if known else UNKNOWN


def broadcast_shape(*inputs: TensorType, **_: Any) -> Shape:
    shapes = [given.shape for given in inputs]
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    if len(set(map(len, shapes))) > 1:
        raise VerifyError("operands must have the same rank", " and ".join(map(str, inputs)))
    result = []
    for dims in zip(*shapes, strict=True):
        stretched = set(dims) - {1, UNKNOWN}
        if len(stretched) > 1:
            raise VerifyError("along each axis, sizes must be equal or 1", " and ".join(map(str, inputs)))
        result.append(stretched.pop() if stretched else min(dims))
    return tuple(result)


def check_axis(given: TensorType, axis: int) -> None:
    if not 0 <= axis < given.rank:
        raise VerifyError("axis must name an axis of the input", f"axis {axis} for {given}")


def check_at_least(least: int, **named: Shape) -> None:
    for name, values in named.items():
        if values and min(values) < least:
            raise VerifyError(f"every value of {name} must be at least {least}", f"{name} {values}")


def check_length(length: int, **named: Shape) -> None:
    for name, values in named.items():
        if len(values) != length:
            raise VerifyError(f"{name} must have {length} values", f"{name} {values}")


def exact_steps(span: int, stride: int, what: str) -> int:
    """How many positions `stride` apart cover `span`, which must leave no remainder."""
    if span < 0 or span % stride:
        raise VerifyError(f"{what} must be a whole number of strides", f"{span} with stride {stride}")
    return span // stride + 1


def check_zero_points(**named: Value) -> None:
    for name, value in named.items():
        if value.data is not None and value.dtype is not I8 and value.data.item():
            raise VerifyError(f"{name} must be 0 unless its type is i8", f"{value.data[0]} for {value.dtype}")
