"""`tensor.extract` with an array for each index. Each array has an axis per loop, or none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tosaport.ir import Array, Op
from tosaport.runtime.linalg.access import WHOLE
from tosaport.tosa.numerics import extremes, require_range

_FEW_ELEMENTS = 512
"""So few are taken one by one in less time than it takes to look for runs."""

_MAX_WASTE = 4
"""Taking along several axes in turn may copy this many times more elements than are asked for."""


class Extraction:
    """Takes whole runs along each axis that a loop walks by itself: far quicker than each element."""

    def __init__(self, op: Op) -> None:
        self._is_counter = [index.produced_by("linalg.index") is not None for index in op.inputs[1:]]

    def __call__(self, tensor: Array, *indices: Array) -> Any:
        for index, size, is_counter in zip(indices, tensor.shape, self._is_counter, strict=True):
            least, greatest = (0, index.item(-1)) if is_counter else extremes(index)
            if least < 0 or greatest >= size:
                require_range(index, 0, size - 1, "each index")
        if math.prod([index.size for index in indices]) <= _FEW_ELEMENTS:
            return tensor[indices]
        loops = [[loop for loop, size in enumerate(index.shape) if size > 1] for index in indices]
        walked = [loop for own in loops for loop in own]
        if not walked or len(set(walked)) < len(walked):
            return self._by_element(tensor, indices, loops, walked)
        picked = [axis for axis, own in enumerate(loops) if own and not self._is_counter[axis]]
        block = tensor[tuple(WHOLE if axis in picked else _run(index) for axis, index in enumerate(indices))]
        shape = np.broadcast(*indices).shape
        is_wasteful = len(picked) > 1 and block.size > _MAX_WASTE * math.prod(shape)
        if is_wasteful or not block.flags.c_contiguous:  # `take` would copy all of it
            return self._by_element(tensor, indices, loops, walked)
        for axis in reversed(picked):
            block = block.take(indices[axis].reshape(-1), axis)
        return block.reshape([shape[loop] for loop in walked]).transpose(np.argsort(walked)).reshape(shape)

    def _by_element(
        self, tensor: Array, indices: Sequence[Array], loops: list[list[int]], walked: list[int]
    ) -> Any:
        runs = {
            axis: own[0]
            for axis, own in enumerate(loops)
            if self._is_counter[axis] and own and walked.count(own[0]) == 1
        }
        picked = [axis for axis in range(tensor.ndim) if axis not in runs]
        if not runs:
            return tensor[tuple(indices)]
        block = tensor[tuple(_run(index) if axis in runs else WHOLE for axis, index in enumerate(indices))]
        result = block.transpose(*picked, *runs)[tuple(indices[axis] for axis in picked)]
        rank = max(index.ndim for index in indices)
        result = result[(None,) * (rank + len(runs) - result.ndim)]
        for position, loop in enumerate(runs.values(), start=rank):
            result = result.swapaxes(loop, position)
        return result.reshape(result.shape[:rank])


def _run(index: Array) -> slice:
    return slice(index.flat[0], index.flat[-1] + 1)
