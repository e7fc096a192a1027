"""Scattering, where updates may share an index although TOSA's SCATTER allows none to."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import BOOL, I8, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide, floor_divide
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.indexing import element_positions, flat_positions, gather
from tosaport.tosa_builder.recipes.scans import doubling_distances, shifted
from tosaport.tosa_builder.recipes.slicing import pad_axis, positions
from tosaport.tosa_builder.recipes.sorting import argsort

Reduction: TypeAlias = Literal["unique", "last", "add", "mul", "max", "min", "mean"]
"""How the updates to one place combine. With "unique", a repeated run-time index is a run-time error."""


def scatter_nd(
    b: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    reduction: Reduction = "unique",
    *,
    wrap: bool = True,
) -> Value:
    """Updates the slices of `x` at the coordinates along the last axis of `indices`."""
    depth = indices.shape[-1]
    if updates.shape != (*indices.shape[:-1], *x.shape[depth:]):
        raise ModelError(
            f"updates of shape {updates.shape} do not fit indices {indices.shape} into {x.shape}"
        )
    rows = flat_positions(b, indices, x.shape[:depth], wrap)
    table = b.reshape(x, (math.prod(x.shape[:depth]), math.prod(x.shape[depth:])))
    return b.reshape(scatter_rows(b, table, rows, updates, reduction), x.shape)


def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, axis: int, reduction: Reduction = "unique"
) -> Value:
    """numpy's put_along_axis."""
    if updates.shape != indices.shape:
        raise ModelError(f"updates of shape {updates.shape} do not fit indices of shape {indices.shape}")
    rows = element_positions(b, x.shape, indices, axis % x.rank)
    return b.reshape(scatter_rows(b, b.reshape(x, (x.size, 1)), rows, updates, reduction), x.shape)


def scatter_rows(b: Builder, table: Value, rows: Value, updates: Value, reduction: Reduction) -> Value:
    """Updates the (K, C) `table` at the i32 `rows`, which lie in [0, K), with C elements for each."""
    if updates.size == 0:
        return table
    rows, updates = b.reshape(rows, (rows.size,)), b.reshape(updates, (rows.size, table.shape[1]))
    if table.dtype is BOOL:
        reduction = "max" if reduction == "add" else reduction
        return b.cast(scatter_rows(b, b.cast(table, I8), rows, b.cast(updates, I8), reduction), BOOL)
    if reduction in ("unique", "last"):
        return _scattered(b, table, rows, updates, reduction)
    wide_table, wide_updates = widened(b, table), widened(b, updates)
    if reduction != "mean":
        return b.cast(_scattered(b, wide_table, rows, wide_updates, reduction), table.dtype)
    ones = [b.full((value.shape[0], 1), 1, wide_table.dtype) for value in (table, rows)]
    totals, counts = (
        _scattered(b, wide_table, rows, wide_updates, "add"),
        _scattered(b, ones[0], rows, ones[1], "add"),
    )
    return b.cast((divide if table.dtype.is_float else floor_divide)(b, totals, counts), table.dtype)


def _combined(b: Builder, earlier: Value, later: Value, reduction: Reduction) -> Value:
    return {"add": b.add, "mul": b.mul, "max": b.maximum, "min": b.minimum}[reduction](earlier, later)


def _may_repeat(table: Value, rows: Value, reduction: Reduction) -> bool:
    if rows.data is not None:
        return len(np.unique(rows.data)) < rows.size
    return rows.size > 1 and (reduction != "unique" or rows.size > table.shape[0])


def _scattered(b: Builder, table: Value, rows: Value, updates: Value, reduction: Reduction) -> Value:
    height, count = table.shape[0], rows.size
    targets = rows
    if _may_repeat(table, rows, reduction):
        order = argsort(b, rows)
        rows, updates = gather(b, rows, order, 0, wrap=False), gather(b, updates, order, 0, wrap=False)
        updates = _combined_within_runs(b, rows, updates, reduction)
        # Only the last of each run reaches the table. The others go to spare rows, one each.
        is_overtaken = b.equal(rows, shifted(b, rows, 0, -1, height))
        targets = b.select(is_overtaken, b.add(positions(b, (count,), 0), height), rows)
        table = pad_axis(b, table, 0, 0, count)
    if reduction not in ("unique", "last"):
        updates = _combined(b, gather(b, table, rows, 0, wrap=False), updates, reduction)
    result = b.op("scatter", b.with_rank(table, 3), b.with_rank(targets, 2), b.with_rank(updates, 3))
    return b.reshape(b.slice_axis(result, 1, 0, height), (height, table.shape[1]))


def _combined_within_runs(b: Builder, rows: Value, updates: Value, reduction: Reduction) -> Value:
    """Each update, combined with the earlier ones for the same row. `rows` is sorted."""
    if reduction in ("unique", "last"):
        return updates
    longest = rows.size if rows.data is None else int(np.unique(rows.data, return_counts=True)[1].max())
    for distance in doubling_distances(longest):
        is_same_row = b.reshape(b.equal(rows, shifted(b, rows, 0, distance, -1)), (rows.size, 1))
        # What is not combined must not overflow either, so it meets a neutral value.
        neutral = {"add": 0, "mul": 1}.get(reduction, updates)
        earlier = b.select(is_same_row, shifted(b, updates, 0, distance, 0), neutral)
        updates = _combined(b, earlier, updates, reduction)
    return updates
