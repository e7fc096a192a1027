"""Merging CLAMPs, and dropping those that cannot change a value."""

from __future__ import annotations

import math

from tosaport.ir import I8, Op, Value
from tosaport.ir.rewrite import Declined
from tosaport.transforms.canonicalize.driver import RULES
from tosaport.transforms.rules import Outcome, Rewriter

_PICKS_ELEMENTS = (
    "gather", "identity", "max_pool2d", "reduce_max", "reduce_min", "reshape", "reverse", "slice", "tile",
    "transpose",
)  # fmt: skip
_SEARCH_DEPTH = 8


def known_range(value: Value) -> tuple[float, float]:
    """Bounds on every element that is not a NaN."""
    for _ in range(_SEARCH_DEPTH):
        if op := value.produced_by(*_PICKS_ELEMENTS):
            value = op.inputs[0]
    if op := value.produced_by("clamp"):
        return op.attrs["min_val"], op.attrs["max_val"]
    low, high = (-math.inf, math.inf) if value.dtype.is_float else (value.dtype.min, value.dtype.max)
    if value.produced_by("abs") and value.dtype.is_float:
        return 0, high
    if (op := value.produced_by("table")) and value.dtype is I8 and (table := op.inputs[1].data) is not None:
        return int(table.min()), int(table.max())
    if (op := value.produced_by("cast")) and op.inputs[0].dtype is I8 and value.dtype.bits > I8.bits:
        return I8.min, I8.max
    return low, high


@RULES("clamp")
def drop_clamp(b: Rewriter, op: Op) -> Outcome:
    x = op.inputs[0]
    low, high = known_range(x)
    if low < op.attrs["min_val"] or high > op.attrs["max_val"]:
        return Declined(f"the input may lie anywhere from {low} to {high}")
    if x.dtype.is_float and op.attrs["nan_mode"] == "IGNORE":
        return Declined("it turns a NaN into its lower bound")
    return x


@RULES("clamp", fed_by="clamp")
def merge_clamps(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    nan_mode = outer.attrs["nan_mode"]
    if inner.attrs["nan_mode"] != nan_mode and outer.output.dtype.is_float:
        return Declined(f"nan_mode differs: {inner.attrs['nan_mode']}, then {nan_mode}")
    if inner.inputs[0].dtype is not inner.output.dtype:
        return Declined("the element type changes")
    low = max(inner.attrs["min_val"], outer.attrs["min_val"])
    high = min(inner.attrs["max_val"], outer.attrs["max_val"])
    if low > high:
        return Declined(f"ranges do not overlap: lower bound {low} exceeds upper bound {high}")
    return b.remake(outer, inner.inputs[0], min_val=low, max_val=high)
