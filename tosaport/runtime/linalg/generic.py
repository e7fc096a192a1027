"""Kernels for any generic: elementwise, reductions by one operation, and, for the rest, step by step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tosaport.ir import INDEX, Array, DType, Graph, Shape, Value, constant
from tosaport.ir.interpreter import Frame, Kernel
from tosaport.lowering.linalg.affine import AffineMap, dim
from tosaport.lowering.linalg.scalars import SCALAR_OPS
from tosaport.lowering.linalg.structured import Generic
from tosaport.lowering.linalg.undefined import check_for
from tosaport.runtime.linalg.access import (
    WHOLE,
    Tile,
    Tiles,
    has_plain_output,
    loop_index,
    loop_indices,
    part,
    to_result,
    viewer,
)
from tosaport.runtime.linalg.formula import Formula
from tosaport.runtime.linalg.functions import function_of
from tosaport.tosa.numerics import widened

TILE_ITERATIONS = 1 << 15
"""So many that numpy's cost per call is small, and so few that a body's temporaries stay in the cache."""

_MIN_RUN = 512
"""numpy is slow on shorter runs of adjacent elements."""

_BITWISE = {"arith.andi", "arith.ori", "arith.xori"}
_ASSOCIATIVE = {
    *_BITWISE, "arith.addi", "arith.muli", "arith.maxsi", "arith.minsi",
    "arith.addf", "arith.mulf", "arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf",
}  # fmt: skip


class _TiledFormula:
    """Computes `outputs` of a generic's body over its loops, a tile at a time."""

    def __init__(self, generic: Generic, outputs: Sequence[Value], tiled: bool = True) -> None:
        self.extents = generic.extents
        walked = {loop for loop, extent in enumerate(self.extents) if extent > 1}
        inputs = list(zip(generic.body.inputs, generic.inputs, generic.maps, strict=False))
        whole = [argument for argument, _, indexing in inputs if walked and walked <= indexing.loops]
        known = {argument: operand.data for argument, operand, _ in inputs if operand.data is not None}
        self.formula = Formula(generic.body, outputs, whole, known)
        self.tiles = Tiles(self.extents, TILE_ITERATIONS, None if tiled else ())
        self._views: list[Any] = []
        """Those of the constants and the loops' indices, with None where `_viewers` has to make one."""
        self._viewers = []
        operands = generic.operands
        for slot, position in enumerate(self.formula.arguments):
            view, operand = viewer(generic.maps[position], self.extents), operands[position]
            if operand.data is None:
                self._viewers.append((slot, position, view))
                self._views.append(None)
            else:
                self._views.append(self._in_long_runs(view(operand.data), operand.dtype))
        self._views += [loop_index(self.extents, loop) for loop in self.formula.loops]

    def _in_long_runs(self, view: Array, dtype: DType) -> Array:
        """Spreads a constant, such as one number per channel, over both innermost loops if one is short."""
        row = self.extents[-2:]
        varies_only_in_row = view.ndim >= 2 and 1 < view.size == math.prod(view.shape[-2:])
        if dtype is INDEX or not varies_only_in_row or row[1] >= _MIN_RUN:
            return view
        fits = math.prod(row) <= min(TILE_ITERATIONS, math.prod(self.extents) // 4)
        return np.broadcast_to(view, (*view.shape[:-2], *row)).copy() if fits else view

    def views(self, arrays: Sequence[Array]) -> list[Array]:
        views = self._views.copy()
        for slot, position, view in self._viewers:
            views[slot] = view(arrays[position])
        return views

    def __call__(self, frame: Frame, arrays: Sequence[Array]) -> Iterator[tuple[Tile, list[Array]]]:
        views, captured = self.views(arrays), frame.read(self.formula.captures)
        given, cut = [*views, *captured], self.tiles.steps
        varying = [slot for slot, view in enumerate(views) if any(view.shape[loop] > 1 for loop in cut)]
        for tile in self.tiles:
            for slot in varying:
                given[slot] = part(views[slot], tile)
            yield tile, self.formula(given)


def _with_constants_cast(generic: Generic) -> Generic:
    """Casts each constant that the loops read many times, such as a multiplier per channel, only once.

    The result is only for reading: it has all the operands as inputs, in their places, and then the casts.
    """
    iterations = math.prod(generic.extents)
    reused = {
        argument: (operand.data, indexing)
        for argument, operand, indexing in zip(
            generic.body.inputs, generic.inputs, generic.maps, strict=False
        )
        if operand.data is not None and operand.size < iterations
    }
    if not reused:
        return generic
    body = Graph(list(generic.body.inputs), [], generic.body.outputs)
    added, maps = [], list(generic.maps)
    for op in generic.body.ops:
        is_cast = op.name in SCALAR_OPS and op.inputs[0] in reused and SCALAR_OPS[op.name].is_cast
        if is_cast and check_for(op) is None:
            data, indexing = reused[op.inputs[0]]
            body.inputs.append(op.output)
            added.append(constant(function_of(op)(data), op.output.dtype))
            maps.append(indexing)
        else:
            body.ops.append(op)
    return Generic([*generic.operands, *added], [], tuple(maps), generic.iterators, body)


def _with_rank(array: Array, rank: int) -> Array:
    return array if array.ndim == rank > 0 else np.reshape(array, (1,) * rank)


def elementwise_kernel(generic: Generic) -> Kernel | None:
    """For a generic in which each iteration has an element of each result to itself."""
    rank, out_maps = len(generic.iterators), generic.maps[len(generic.inputs) :]
    if any(indexing.projected_loops is None or len(indexing.results) != rank for indexing in out_maps):
        return None
    reading = _with_constants_cast(generic)
    # One op has no temporaries to keep in the cache, and none at all gives a view.
    steps = sum(op.name != "linalg.index" for op in reading.body.ops)
    compute = _TiledFormula(reading, generic.body.outputs, tiled=steps > 1)
    formula, is_plain = compute.formula, len(out_maps) == 1 and out_maps[0].is_identity and rank > 0

    def kernel(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        if not compute.tiles.steps:
            views = compute.views(arrays)
            results = formula(views + frame.read(formula.captures) if formula.captures else views)
            if is_plain and results[0].shape == compute.extents:  # a small model's every generic
                return results
        else:
            results = [np.empty(compute.extents, init.dtype.numpy) for init in generic.inits]
            for tile, values in compute(frame, arrays):
                for result, value in zip(results, values, strict=True):
                    result[tile] = value
        outputs = zip(results, out_maps, generic.inits, strict=True)
        return [to_result(_with_rank(array, rank), indexing, init.shape) for array, indexing, init in outputs]

    return kernel


def reduction_kernel(generic: Generic) -> Kernel | None:
    """For a body that combines the result so far, in any order, with a term that does not depend on it."""
    so_far, last = generic.body.inputs[-1], generic.body.outputs[0].produced_by(*_ASSOCIATIVE)
    if not has_plain_output(generic) or last is None or last.inputs.count(so_far) != 1:
        return None
    dtype, combine = so_far.dtype, SCALAR_OPS[last.name].compute
    is_native = last.name in _BITWISE or dtype.bits == 8 * dtype.numpy.itemsize
    term = last.inputs[1 - last.inputs.index(so_far)]
    compute = _TiledFormula(generic, [term])
    if not is_native or len(generic.inputs) in compute.formula.arguments:
        return None
    assert isinstance(combine, np.ufunc)
    if (pool := _pool_kernel(generic, compute.formula, combine)) is not None:
        return pool
    out_map, axes = generic.maps[-1], generic.reduction_loops
    view_init = viewer(out_map, compute.extents)
    space = np.broadcast_to(False, compute.extents)

    def kernel(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        total = np.array(widened(view_init(arrays[-1])))
        for tile, (terms,) in compute(frame, arrays):
            terms, target = np.broadcast_to(widened(terms), space[tile].shape), part(total, tile)
            combine(target, combine.reduce(terms, axes, total.dtype, keepdims=True), out=target)
        return [to_result(total.astype(dtype.numpy, copy=False), out_map, generic.inits[0].shape)]

    return kernel


def _pool_kernel(generic: Generic, term: Formula, combine: np.ufunc) -> Kernel | None:
    """Where the term reads one operand, and no loop walks two of its axes.

    Then each element's term is computed once, and windows of h by w take h + w passes rather than h * w.
    """
    if len(term.arguments) != 1 or term.loops or term.captures or term.may_fail:
        return None
    (position,) = term.arguments
    extents, reduced = generic.extents, {*generic.reduction_loops}
    results = generic.maps[position].results
    walked = sorted(loop for result in results for loop in result.coefficients)
    if walked != list(range(len(extents))) or not generic.maps[position].is_linear:
        return None
    if any(len(result.loops & reduced) > 1 or len(result.loops - reduced) > 1 for result in results):
        return None
    shape, passes = list(generic.operands[position].shape), []
    for axis, result in enumerate(results):
        if result.loop is None or result.loop in reduced:
            # One more loop, the last, walks the taps.
            own = [dim(len(shape) if loop in reduced else axis) for loop in range(len(extents))]
            indices = [result.evaluate(own) if other == axis else dim(other) for other in range(len(shape))]
            shape[axis] = math.prod(extents[loop] for loop in result.loops - reduced)
            taps = math.prod(extents[loop] for loop in result.loops & reduced)
            passes.append(viewer(AffineMap.of(len(shape) + 1, indices), (*shape, taps)))
    kept = [min(result.loops - reduced) for result in results if result.loops - reduced]
    order = [kept.index(loop) for loop in generic.maps[-1].projected_loops or ()]
    kept_shape, dtype = [extents[loop] for loop in kept], generic.inits[0].dtype

    def kernel(_: Frame, arrays: list[Array]) -> Sequence[Array]:
        total = widened(term([arrays[position]])[0])
        for view in passes:
            total = _reduce_last_axis(combine, view(total))
        total = combine(widened(arrays[-1]), total.reshape(kept_shape).transpose(order))
        return [np.asarray(total, dtype.numpy)]

    return kernel


def _reduce_last_axis(combine: np.ufunc, view: Array) -> Array:
    taps = view.shape[-1]
    if view.size < 64 * taps * taps or (taps > 16 and view.strides[-1] == view.itemsize):
        return np.asarray(combine.reduce(view, -1, view.dtype))
    total: Array = combine(view[..., 0], view[..., 1]) if taps > 1 else view[..., 0]
    for tap in range(2, taps):
        combine(total, view[..., tap], out=total)
    return total


def stepwise_kernel(generic: Generic) -> Kernel:
    """For any generic. Only the parallel loops that every result has an axis for run as lanes."""
    extents, count = generic.extents, len(generic.inputs)
    out_maps = generic.maps[count:]
    is_lanes = [
        kind == "parallel" and all(dim(loop) in indexing.results for indexing in out_maps)
        for loop, kind in enumerate(generic.iterators)
    ]
    steps: Shape = tuple(1 if lanes else extent for lanes, extent in zip(is_lanes, extents, strict=True))
    compute = _TiledFormula(generic, generic.body.outputs)
    formula, indices = compute.formula, loop_indices(extents)

    def kernel(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        results = [np.array(init) for init in arrays[count:]]
        views, captured = compute.views(arrays), frame.read(formula.captures)
        for step in np.ndindex(steps):
            tile = tuple(
                WHOLE if lanes else slice(at, at + 1) for lanes, at in zip(is_lanes, step, strict=True)
            )
            here = [part(index, tile) for index in indices]
            targets = [tuple(result.evaluate(here) for result in indexing.results) for indexing in out_maps]
            given = [part(view, tile) for view in views]
            for slot, position in enumerate(formula.arguments):
                if position >= count:
                    given[slot] = results[position - count][targets[position - count]].copy()
            for result, target, value in zip(results, targets, formula([*given, *captured]), strict=True):
                result[target] = value if np.ndim(result[target]) else value.reshape(())
        return results

    return kernel
