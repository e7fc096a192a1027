"""Sums of products through BLAS, whatever their maps. Integers are exact."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tosaport.ir import BOOL, I64, Array
from tosaport.ir.interpreter import Frame, Kernel
from tosaport.lowering.linalg.matchers import BodyMatch, match_body
from tosaport.lowering.linalg.scalars import scalar_function
from tosaport.lowering.linalg.structured import Generic
from tosaport.lowering.linalg.undefined import check_for
from tosaport.runtime.linalg.access import has_plain_output, to_result, viewer
from tosaport.runtime.linalg.functions import function_of
from tosaport.runtime.linalg.products import DepthwiseProduct, Loops, MatrixProduct
from tosaport.tosa.accumulation import F32_EXACT_INTEGERS
from tosaport.tosa.numerics import widened

_F64_EXACT_INTEGERS = 1 << 53

_MIN_PART_DEPTH = 64
"""Cutting a sum into shorter parts that f32 holds is slower than f64."""


def contraction_kernel(generic: Generic) -> Kernel | None:
    match = match_body(generic)
    if not isinstance(match, BodyMatch) or match.combiner != "product" or not has_plain_output(generic):
        return None
    if any(check_for(cast) for casts in match.casts for cast in casts):
        return None
    left, right = (indexing.loops for indexing in generic.maps[:2])
    is_paired = {*generic.reduction_loops} <= left & right and len(left | right) == len(generic.iterators)
    return _Contraction(generic, match) if is_paired and generic.inits[0].dtype is not BOOL else None


class _Factor:
    """The input or the filter: cast, and less its zero point."""

    def __init__(self, generic: Generic, match: BodyMatch, position: int) -> None:
        self._dtype = generic.inits[0].dtype
        self._positions = range(position, len(generic.inputs), 2)
        casts = [match.casts[at] for at in self._positions]
        self._range = self._dtype.min, self._dtype.max
        if casts[0]:
            last, stored = casts[0][-1].name, casts[0][-1].inputs[0].dtype
            if last == "arith.extui":
                self._range = 0, stored.max - stored.min
            elif last == "arith.extsi" and stored is not BOOL:  # widening it first would only cost a pass
                self._range, casts[0] = (stored.min, stored.max), casts[0][:-1]
        self._casts = [list(map(function_of, chain)) for chain in casts]
        self._view = viewer(generic.maps[position], generic.extents)

    def _cast(self, arrays: Sequence[Array], which: int) -> Array:
        array = arrays[self._positions[which]]
        for cast in self._casts[which]:
            array = cast(array)
        return np.asarray(array)

    def _zero_point(self, arrays: Sequence[Array]) -> Array | None:
        return self._cast(arrays, 1) if len(self._positions) > 1 else None

    def magnitude(self, arrays: Sequence[Array]) -> int:
        """A bound on an integer factor."""
        zero_point = int(self._zero_point(arrays) or 0)
        return max(abs(end - zero_point) for end in self._range)

    def reader(self, arrays: Sequence[Array], carrier: type | None) -> Callable[[Sequence[Array]], Array]:
        """Makes the loops' view, less the zero point in `arrays`, as `carrier` or else in at least f32."""
        zero_point = self._zero_point(arrays)
        offset: Array | None = zero_point.astype(carrier) if zero_point and carrier else None

        def floats(arrays: Sequence[Array]) -> Array:
            array = self._cast(arrays, 0)
            if zero_point is not None:
                array = np.asarray(scalar_function("arith.subf", self._dtype, self._dtype)(array, zero_point))
            return self._view(widened(array if array.flags.aligned else array.copy()))

        def integers(arrays: Sequence[Array]) -> Array:
            array = self._cast(arrays, 0).astype(carrier, order="C")
            return self._view(array if offset is None else np.subtract(array, offset, array))

        return floats if carrier is None else integers


class _Setup(NamedTuple):
    """What follows from the filter and the zero points. `reach` bounds an integer sum."""

    read: Callable[[Sequence[Array]], Array]
    multiply: Callable[[Array], Array]
    reach: int = 0


class _Contraction:
    def __init__(self, generic: Generic, match: BodyMatch) -> None:
        self._loops = Loops(generic)
        self._result, self._out_map = generic.inits[0].type, generic.maps[-1]
        self._left, self._right = (_Factor(generic, match, position) for position in (0, 1))
        self._is_constant = all(value.data is not None for value in generic.inputs[1:])
        self._kept_setup: _Setup | None = None

    def __call__(self, _: Frame, arrays: list[Array]) -> Sequence[Array]:
        setup = self._kept_setup or self._set_up(arrays)
        if self._is_constant:
            self._kept_setup = setup
        total = setup.multiply(setup.read(arrays))
        total, start = to_result(total, self._out_map, self._result.shape), arrays[-1]
        dtype = self._result.dtype
        starts_at_zero = not any(start.strides) and start.item(0) == 0
        if dtype.is_float:
            return [np.asarray(total if starts_at_zero else total + widened(start), dtype.numpy)]
        if starts_at_zero and setup.reach <= dtype.max:
            return [total.astype(dtype.numpy, copy=False)]
        return [np.asarray(scalar_function("arith.trunci", I64, dtype)(total.astype(np.int64) + start))]

    def _set_up(self, arrays: Sequence[Array]) -> _Setup:
        """Picks the quickest numpy type in which the sums are exact. int64 wraps, as linalg's integers do."""
        if self._result.dtype.is_float:
            return _Setup(self._left.reader(arrays, None), self._product(self._filters(arrays, None)))
        loops, input_magnitude = self._loops, self._left.magnitude(arrays)
        largest = input_magnitude * self._right.magnitude(arrays)
        reach = largest * loops.depth
        part_depth = loops.depth if loops.is_depthwise else min(loops.depth, _MIN_PART_DEPTH)
        if largest * part_depth > F32_EXACT_INTEGERS:
            carrier = np.float64 if reach <= _F64_EXACT_INTEGERS else np.int64
            return _Setup(
                self._left.reader(arrays, carrier), self._product(self._filters(arrays, carrier)), reach
            )
        filters = self._filters(arrays, np.float32)
        if reach > F32_EXACT_INTEGERS and self._is_constant:
            reach = input_magnitude * int(np.abs(filters).sum(tuple(loops.summed), np.float64).max())
        multiply = self._product(filters, largest if reach > F32_EXACT_INTEGERS else None)
        return _Setup(self._left.reader(arrays, np.float32), multiply, reach)

    def _filters(self, arrays: Sequence[Array], carrier: type | None) -> Array:
        return self._right.reader(arrays, carrier)(arrays)

    def _product(self, filters: Array, largest: int | None = None) -> Callable[[Array], Array]:
        if self._loops.is_depthwise:
            return DepthwiseProduct(self._loops, filters)
        return MatrixProduct(self._loops, filters, largest)
