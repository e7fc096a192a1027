"""Runs a dispatch, many invocations at a time.

Lanes form a grid with a row for each workgroup x, and each value is broadcast over it. So what depends
on one axis only, such as a load of weights, is computed once for that axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array
from tosaport.lowering.spirv.opcodes import BuiltIn
from tosaport.runtime.spirv.decoding import Kernel
from tosaport.runtime.spirv.memory import Memory, Pointer

_LANES = 1 << 15
"""Enough to hide the cost of a numpy call, and few enough that a kernel's values stay in the cache."""

_LEAST_ROWS = 16
_DRIVER_LOOP_CAP = 65_535

Values = dict[int, Any]


def run_kernel(kernel: Kernel, bindings: Sequence[Array], workgroups: tuple[int, int, int]) -> None:
    try:
        memories = {
            variable: Memory(bindings[binding], writable=variable not in kernel.read_only)
            for variable, binding in kernel.buffers.items()
        }
        with np.errstate(all="ignore"):
            for built_ins in _batches(kernel.local_size, workgroups):
                inputs = {variable: built_ins[BuiltIn(kind)] for variable, kind in kernel.built_ins.items()}
                _run(kernel, kernel.constants | memories | inputs)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise RunError(f"it is not valid SPIR-V ({type(error).__name__}: {error})") from None


def _batches(
    local_size: Sequence[int], workgroups: Sequence[int]
) -> Iterator[dict[BuiltIn, tuple[Any, ...]]]:
    width, height, depth = workgroups
    others = (depth, height, *local_size[::-1])
    rows = min(width, max(_LANES // math.prod(others), _LEAST_ROWS))
    columns = _LANES // rows
    for column, row in itertools.product(range(0, math.prod(others), columns), range(0, width, rows)):
        x = np.arange(row, min(row + rows, width))[:, None]
        z, y, *within = np.unravel_index(
            np.arange(column, min(column + columns, math.prod(others)))[None, :], others
        )
        group, local = tuple(map(_lanes, (x, y, z))), tuple(map(_lanes, within[::-1]))
        yield {BuiltIn.WorkgroupId: group, BuiltIn.LocalInvocationId: local}


def _lanes(ids: Array) -> Any:
    return ids.astype(np.uint32) if ids.min() < ids.max() else np.uint32(ids[0, 0])


def _run(kernel: Kernel, values: Values) -> None:
    """Where lanes part at a branch, each group goes on alone: kernels have no barriers."""
    groups: list[tuple[Values, Any, int, int]] = [(values, None, next(iter(kernel.blocks)), 0)]
    while groups:
        values, previous, label, trips = groups.pop()
        block = kernel.blocks[label]
        # Only a branch to an earlier block can repeat, and valid SPIR-V has those only for loops.
        if previous is not None and block.position <= kernel.blocks[previous].position:
            trips += 1
        if trips > _DRIVER_LOOP_CAP:
            raise RunError(f"an invocation loops more than {_DRIVER_LOOP_CAP:,} times")
        if block.phis:
            results, incoming = block.phis[previous]
            values.update(zip(results, [values[value] for value in incoming], strict=True))
        read = values.__getitem__
        for result, function, operands in block.actions:
            values[result] = function(*map(read, operands))
        if block.condition is None:
            groups += [(values, label, target, trips) for target in block.targets]
            continue
        for taken, target in zip(
            (values[block.condition], ~values[block.condition]), block.targets, strict=True
        ):
            if taken.any() and not _only_returns(kernel, target):
                groups.append((values if taken.all() else _subset(values, taken), label, target, trips))


def _only_returns(kernel: Kernel, label: int) -> bool:
    """Whether nothing is left to do from this block, which may lead to one more."""
    block = kernel.blocks[label]
    following = [kernel.blocks[target] for target in block.targets]
    return not (block.actions or any(after.actions or after.targets for after in following))


def _subset(values: Values, taken: Array) -> Values:
    """`values` in only the lanes that are `taken`."""
    whole_axes = [axis for axis in (0, 1) if taken.shape[axis] == 1]

    def keep(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(keep, value))
        if isinstance(value, Pointer):
            return Pointer(value.elements, keep(value.index))
        if not isinstance(value, np.ndarray):
            return value
        if not whole_axes:
            return np.broadcast_to(value, taken.shape)[taken][None, :]
        axis = 1 - whole_axes[0]
        return value.compress(taken.ravel(), axis) if value.shape[axis] > 1 else value

    return {name: keep(value) for name, value in values.items()}
