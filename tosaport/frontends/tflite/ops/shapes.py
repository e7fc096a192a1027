"""Operators that move elements to places that are known when converting."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import NONE, round_half_away
from tosaport.frontends.tflite.registry import (
    ANY,
    FLOAT,
    INTEGER,
    REAL,
    Ints,
    Node,
    checked_axis,
    movement_op,
    quantization_of,
    tflite_op,
)
from tosaport.frontends.tflite.tensors import Complex, held_offset, held_quantization
from tosaport.ir import Array, Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import slicing
from tosaport.tosa_builder.recipes.rescale import UINT8_OFFSET
from tosaport.tosa_builder.recipes.tables import tabulate

MAX_RANGE = 1 << 26


@movement_op("RESHAPE")
def reshape(b: Builder, op: Node, x: Value, shape: Array | None, *, new_shape: Ints = ()) -> Value:
    """The shape input counts only if it is a vector. Old files wrote a scalar's shape as [0]."""
    sizes = () if new_shape == (0,) else new_shape
    if shape is not None and shape.ndim == 1:
        sizes = tuple(shape.tolist())
    if op.micro and not sizes:
        sizes = op.outputs[0].shape
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise ModelError(f"cannot reshape {x.shape} to {sizes}")
    return b.reshape(x, sizes)


@movement_op("SQUEEZE")
def squeeze(b: Builder, op: Node, x: Value, *, squeeze_dims: Ints = ()) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {checked_axis(axis, x.rank) for axis in squeeze_dims or ones}
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@movement_op("EXPAND_DIMS")
def expand_dims(b: Builder, op: Node, x: Value, axis: int) -> Value:
    return slicing.stack(b, [x], checked_axis(axis, x.rank + 1))


@movement_op("TRANSPOSE")
def transpose(b: Builder, op: Node, x: Value, order: Ints) -> Value:
    return b.transpose(x, [checked_axis(axis, x.rank) for axis in order])


@movement_op("CONCATENATION")
def concatenation(
    b: Builder, op: Node, x: Value, *others: Value, axis: int = 0, fused_activation_function: int = NONE
) -> Value:
    if fused_activation_function != NONE:
        raise Refusal("a fused activation, which the runtimes reject in a concatenation")
    parts = [x, *others]
    if op.input(0).type == "uint8" and op.outputs[0].quantization and not op.micro:
        parts = [_requantized(b, part, op.quantization) for part in parts]
    return b.concat([b.with_rank(part, 1) for part in parts], checked_axis(axis, max(x.rank, 1)))


def _requantized(b: Builder, x: Value, target: Quantization) -> Value:
    """Only the uint8 kernel brings its operands to the output's scale, and it does so in float32."""
    source = quantization_of(x)
    if source == target:
        return x
    ratio = np.float32(source.scale) * (np.float32(1) / np.float32(target.scale))
    bias = np.float32(-source.zero_point - UINT8_OFFSET) * ratio

    def entries(held: Array) -> Array:
        return round_half_away((held + UINT8_OFFSET).astype(np.float32) * ratio + bias) + target.zero_point

    return tabulate(b, x, entries)


@movement_op("PACK")
def pack(b: Builder, op: Node, x: Value, *others: Value, axis: int = 0, values_count: int = 0) -> Value:
    return slicing.stack(b, [x, *others], checked_axis(axis, x.rank + 1))


@movement_op("UNPACK")
def unpack(b: Builder, op: Node, x: Value, *, axis: int = 0, num: int = 0) -> list[Value]:
    axis = checked_axis(axis, x.rank)
    parts = slicing.split(b, x, axis, [1] * len(op.outputs))
    return [b.reshape(part, slicing.with_size(x.shape, axis)) for part in parts]


@movement_op("SPLIT")
def split(b: Builder, op: Node, axis: int, x: Value, *, num_splits: int = 0) -> list[Value]:
    axis, count = checked_axis(axis, x.rank), len(op.outputs)
    return slicing.split(b, x, axis, [x.shape[axis] // count] * count)


@movement_op("SPLIT_V")
def split_v(b: Builder, op: Node, x: Value, sizes: Ints, axis: int, *, num_splits: int = 0) -> list[Value]:
    axis = checked_axis(axis, x.rank)
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return slicing.split(b, x, axis, [rest if size == -1 else size for size in sizes])


@movement_op("TILE")
def tile(b: Builder, op: Node, x: Value, multiples: Ints) -> Value:
    if len(multiples) != x.rank or min(multiples, default=0) < 0:
        raise ModelError(f"cannot tile {x.shape} by {multiples}")
    if not all(multiples):
        return b.full(np.multiply(x.shape, multiples).tolist(), 0, x.dtype)
    return b.tile(x, multiples)


@movement_op("BROADCAST_TO")
def broadcast_to(b: Builder, op: Node, x: Value, shape: Ints) -> Value:
    if np.broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"cannot broadcast {x.shape} to {shape}")
    return b.broadcast_to(x, shape)


@movement_op("FILL")
def fill(b: Builder, op: Node, shape: Ints, x: Value) -> Value:
    return b.broadcast_to(b.reshape(x, ()), shape)


@movement_op("ZEROS_LIKE")
def zeros_like(b: Builder, op: Node, x: Value) -> Value:
    return b.full(x.shape, -held_offset(op.outputs[0]), op.dtype)


@movement_op("REVERSE_V2")
def reverse(b: Builder, op: Node, x: Value, axes: Ints) -> Value:
    flipped = {checked_axis(axis, x.rank) for axis in axes}
    ranges = [range(size)[:: -1 if axis in flipped else 1] for axis, size in enumerate(x.shape)]
    return slicing.strided_slice(b, x, ranges)


def stored_zero(op: Node) -> int:
    """What stands for the number 0 in the output."""
    quantization = held_quantization(op.outputs[0])
    return quantization.zero_point if quantization and op.dtype.bits <= 16 else -held_offset(op.outputs[0])


def sides_of(paddings: Array, rank: int) -> list[tuple[int, int]]:
    if paddings.shape != (rank, 2) or paddings.min(initial=0) < 0:
        raise ModelError(f"the padding must be {rank} pairs, none negative; found {paddings.tolist()}")
    return [(int(before), int(after)) for before, after in paddings]


@tflite_op("PAD", "PADV2", types=REAL)
def pad(b: Builder, op: Node, x: Value, paddings: Array, value: Value | None) -> Value:
    fill = b.const(stored_zero(op), x.dtype) if value is None else value
    return slicing.pad_with(b, x, sides_of(paddings, x.rank), fill)


@movement_op("MIRROR_PAD")
def mirror_pad(b: Builder, op: Node, x: Value, paddings: Array, *, mode: int = 0) -> Value:
    sides = sides_of(paddings, x.rank)
    if any(max(pair) > size - (mode == 0) for pair, size in zip(sides, x.shape, strict=True)):
        raise ModelError(f"the padding {sides} mirrors more than the input of shape {x.shape} has")
    return slicing.pad_from_edges(b, x, sides, "symmetric" if mode else "reflect")


@tflite_op("SHAPE", types=ANY)
def shape_of(b: Builder, op: Node, x: Value | Complex, *, out_type: int = 0) -> Value:
    return b.const(x.shape, op.dtype)


@tflite_op("RANK", types=ANY)
def rank_of(b: Builder, op: Node, x: Value | Complex) -> Value:
    return b.const(len(x.shape), op.dtype)


@tflite_op("BROADCAST_ARGS", types=INTEGER)
def broadcast_args(b: Builder, op: Node, x: Ints, y: Ints) -> Value:
    return b.const(np.broadcast_shapes(x, y), op.dtype)


@tflite_op("RANGE", types=(*FLOAT, *INTEGER))
def arange(b: Builder, op: Node, x: Array, limit: Array, delta: Array) -> Value:
    start, span, step = x.reshape(()), (limit - x).reshape(()), delta.reshape(())
    if step == 0 or np.sign(span) == -np.sign(step):
        raise ModelError(f"steps of {step} never lead from {start} to {limit}")
    count = math.ceil(span / step) if op.dtype.is_float else -(-int(span) // int(step))
    if count > MAX_RANGE:
        raise Refusal(f"a range of {count} elements; the limit is {MAX_RANGE}")
    # The kernel adds the step over and over, so a float range gathers its rounding errors.
    return b.const(np.cumsum(np.append(start, np.full(count, step))[:count], dtype=x.dtype), op.dtype)
