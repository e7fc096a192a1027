"""Matrix products with numpy's rules for vectors and batches."""

from __future__ import annotations

import math

import numpy as np

from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder


def matmul(b: Builder, left: Value, right: Value, *, left_zp: int = 0, right_zp: int = 0) -> Value:
    """Integer operands give the accumulator. A batch axis that one side lacks is folded into the other's
    rows or columns, so nothing is ever tiled."""
    vector_rows = left.shape[-2:-1] if left.rank > 1 else ()
    vector_columns = right.shape[-1:] if right.rank > 1 else ()
    right = right if right.rank > 1 else b.reshape(right, (right.size, 1))
    rank = max(left.rank, right.rank)
    left, right = b.with_rank(left, rank), b.with_rank(right, rank)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    row, column = rank - 2, rank - 1
    left_only = [axis for axis in range(row) if left.shape[axis] != 1 == right.shape[axis]]
    right_only = [axis for axis in range(row) if right.shape[axis] != 1 == left.shape[axis]]
    shared = [axis for axis in range(row) if axis not in left_only and axis not in right_only]

    def stacked(x: Value, *groups: list[int]) -> Value:
        order = [axis for group in groups for axis in group]
        return b.reshape(b.transpose(x, order), [math.prod(x.shape[a] for a in group) for group in groups])

    product = b.op(
        "matmul",
        stacked(left, [*shared, *right_only], [*left_only, row], [column]),
        stacked(right, [*shared, *left_only], [row], [*right_only, column]),
        b.zero_point(left_zp, left.dtype),
        b.zero_point(right_zp, right.dtype),
    )
    order = [*shared, *left_only, row, *right_only, column]
    shape = (*batch, left.shape[-2], right.shape[-1])
    result = b.transpose(b.reshape(product, [shape[axis] for axis in order]), np.argsort(order).tolist())
    return b.reshape(result, (*batch, *vector_rows, *vector_columns))
