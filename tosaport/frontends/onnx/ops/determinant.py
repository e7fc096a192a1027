"""Det, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.registry import Wide, onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.elementwise import negated_where
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.reductions import arg_extreme
from tosaport.tosa_builder.recipes.slicing import positions, split

_MOST_ROWS = 256


@onnx_op("Det", since=11, limits=f"up to {_MOST_ROWS} rows")
def determinant(b: Builder, x: Wide) -> Value:
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise ModelError(f"it needs square matrices; found the shape {x.shape}")
    if x.shape[-1] > _MOST_ROWS:
        raise Refusal(
            f"matrices of {x.shape[-1]} rows, each of which takes its own ops; the limit is {_MOST_ROWS}"
        )
    if x.size == 0:
        return b.full(x.shape[:-2], 1, x.dtype)
    matrices = b.reshape(x, (-1, *x.shape[-2:]))
    product = b.const(1, x.dtype)
    while matrices.shape[1] > 1:
        factor, matrices = _eliminate_first_column(b, matrices)
        product = b.mul(product, factor)
    return b.reshape(b.mul(product, matrices), x.shape[:-2])


def _eliminate_first_column(b: Builder, matrices: Value) -> tuple[Value, Value]:
    """The pivot, signed by the swap that brought it to the top, and the smaller matrices that remain."""
    count, size, _ = matrices.shape
    largest = arg_extreme(b, b.op("abs", b.slice_axis(matrices, 2, 0, 1)), 1)
    rows = positions(b, (count, size), 1)
    swapped = b.select(b.equal(rows, 0), largest, b.select(b.equal(rows, largest), 0, rows))
    top, others = split(b, gather(b, matrices, swapped, 1, batch_dims=1, wrap=False), 1, [1, size - 1])
    (pivot, top), (column, others) = (split(b, part, 2, [1, size - 1]) for part in (top, others))
    ratios = divide(b, column, b.select(b.equal(pivot, 0), 1, pivot))
    was_swapped = b.reshape(b.greater(largest, 0), pivot.shape)
    return negated_where(b, was_swapped, pivot), b.sub(others, b.mul(ratios, top))
