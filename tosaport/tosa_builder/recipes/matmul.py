"""Matrix products with numpy's rules for vectors and batches."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import BF16, F16, F32, I32, I64, Value
from tosaport.tosa.accumulation import product_dtype
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.convolution import Finish, unfinished


def matmul(
    b: Builder, left: Value, right: Value, *, left_zp: int = 0, right_zp: int = 0, finish: Finish = unfinished
) -> Value:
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

    product = _stacked_product(
        b,
        stacked(left, [*shared, *right_only], [*left_only, row], [column]),
        stacked(right, [*shared, *left_only], [row], [*right_only, column]),
        (left_zp, right_zp),
    )
    product = finish(product, slice(None))
    order = [*shared, *left_only, row, *right_only, column]
    shape = (*batch, left.shape[-2], right.shape[-1])
    result = b.transpose(b.reshape(product, [shape[axis] for axis in order]), np.argsort(order).tolist())
    return b.reshape(result, (*batch, *vector_rows, *vector_columns))


def _stacked_product(b: Builder, left: Value, right: Value, zero_points: tuple[int, int]) -> Value:
    (batch, rows, depth), columns = left.shape, right.shape[2]
    if depth == 0 == right.shape[1]:
        return b.full((batch, rows, columns), 0, product_dtype(left.dtype))
    if left.dtype in (I32, I64) and (left.data is None or right.data is None):  # too wide for MATMUL
        if depth != right.shape[1]:
            raise VerifyError(
                "the columns of a and the rows of b must agree", f"{depth} and {right.shape[1]}"
            )
        terms = b.mul(b.reshape(left, (batch, rows, depth, 1)), b.reshape(right, (batch, 1, depth, columns)))
        return b.reduce("reduce_sum", terms, (2,), keepdims=False)
    operands = (
        left,
        right,
        b.zero_point(zero_points[0], left.dtype),
        b.zero_point(zero_points[1], right.dtype),
    )
    if left.dtype in (F16, BF16):  # MATMUL accumulates in its result's type
        return b.cast(b.op("matmul", *operands, dtype=F32), left.dtype)
    return b.op("matmul", *operands)
