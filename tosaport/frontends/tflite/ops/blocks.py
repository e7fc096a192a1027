"""Moving blocks of elements between space, depth and batch."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.tflite.ops.shapes import sides_of, stored_zero
from tosaport.frontends.tflite.registry import REAL, Ints, Node, movement_op, tflite_op
from tosaport.ir import Array, Value
from tosaport.tosa_builder import Builder


@movement_op("SPACE_TO_DEPTH")
def space_to_depth(b: Builder, op: Node, x: Value, *, block_size: int) -> Value:
    batch, height, width, _ = x.shape
    if block_size < 1 or height % block_size or width % block_size:
        raise ModelError(f"blocks of {block_size} do not divide an input of shape {x.shape}")
    rows, columns = height // block_size, width // block_size
    blocks = b.transpose(b.reshape(x, (batch * rows, block_size, columns, -1)), (0, 2, 1, 3))
    return b.reshape(blocks, (batch, rows, columns, -1))


@movement_op("DEPTH_TO_SPACE")
def depth_to_space(b: Builder, op: Node, x: Value, *, block_size: int) -> Value:
    batch, height, width, depth = x.shape
    if block_size < 1 or depth % block_size**2:
        raise ModelError(f"blocks of {block_size} do not divide an input of shape {x.shape}")
    blocks = b.transpose(b.reshape(x, (batch * height, width, block_size, -1)), (0, 2, 1, 3))
    return b.reshape(blocks, (batch, height * block_size, width * block_size, -1))


@tflite_op("SPACE_TO_BATCH_ND", types=REAL)
def space_to_batch_nd(b: Builder, op: Node, x: Value, block: Ints, paddings: Array) -> Value:
    count, fill = len(block), stored_zero(op)
    if op.micro and op.input(0).type == "int8" and fill and paddings.any():
        op.note("pads with 0, not with the zero point, as TFLite Micro does in an arena that starts as zeros")
        fill = 0
    x = b.pad(x, [(0, 0), *sides_of(paddings, count), *[(0, 0)] * (x.rank - count - 1)], fill)
    spatial, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
    if min(block) < 1 or np.any(np.mod(spatial, block)):
        raise ModelError(f"blocks of {block} do not divide the padded shape {x.shape}")
    outer = [size // step for size, step in zip(spatial, block, strict=True)]
    blocks = b.reshape(x, (x.shape[0], *np.ravel([outer, block], "F"), -1))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return b.reshape(b.transpose(blocks, order), (-1, *outer, *rest))


@movement_op("BATCH_TO_SPACE_ND")
def batch_to_space_nd(b: Builder, op: Node, x: Value, block: Ints, crops: Array) -> Value:
    count = len(block)
    spatial, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
    if min(block) < 1 or x.shape[0] % math.prod(block):
        raise ModelError(f"blocks of {block} do not divide a batch of {x.shape[0]}")
    blocks = b.reshape(x, (*block, -1, *spatial, math.prod(rest)))
    order = [count, *(axis for step in range(count) for axis in (count + 1 + step, step)), 2 * count + 1]
    whole = b.reshape(b.transpose(blocks, order), (-1, *np.multiply(spatial, block), *rest))
    cuts = [(-before, -after) for before, after in sides_of(crops, count)]
    return b.pad(whole, [(0, 0), *cuts, *[(0, 0)] * len(rest)])
