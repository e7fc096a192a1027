"""Where the source computed in 64 bits, it is wrong for an op to wrap or saturate at 32."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tosaport.ir import I32, Array, Op
from tosaport.tosa.numerics import require_fits


def may_outgrow_i32(op: Op) -> bool:
    """The other ops leave an overflow unpredictable, so their kernels report it anyway."""
    if op.name not in ("mul", "logical_left_shift") and not (
        op.name == "cast" and op.inputs[0].dtype.is_float
    ):
        return False
    return any(origin.dtype in ("int64", "uint64") for origin in op.output.origins)


def require_exact_narrowing(op: Op, arrays: Sequence[Array]) -> None:
    """Raises RunError if `op` gives less, for these operands, than the source's op did."""
    if not may_outgrow_i32(op):
        return
    if op.name == "mul":
        exact = np.multiply(arrays[0], arrays[1], dtype=np.int64) >> arrays[2].item()
    elif op.name == "logical_left_shift":
        exact = arrays[0].astype(np.int64) << arrays[1]
    else:
        exact = arrays[0][np.isfinite(arrays[0])].astype(np.float64)
    require_fits(exact, I32, "an int64 value that the graph narrows")
