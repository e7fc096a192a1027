"""Works out the sizes that MLIR writes as `?`, though constants or static operands give them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tosaport.errors import Refusal
from tosaport.formats.mlir.converter import Converter
from tosaport.formats.mlir.syntax import MLIR_DYNAMIC, Operation
from tosaport.formats.mlir.type_parser import MAX_ELEMENTS
from tosaport.ir import INDEX, UNKNOWN, Shape, Value
from tosaport.lowering.linalg.dialect import STATIC_SHAPES
from tosaport.lowering.linalg.scalars import scalar_type

# How many other operands an op has at least, and the lists that its last operands complete.
_SIZE_LISTS = {
    "tensor.empty": (0, ("sizes",)),
    "tensor.splat": (1, ("sizes",)),
    "tensor.pad": (1, ("static_low", "static_high")),
    "tensor.expand_shape": (1, ("static_output_shape",)),
    "tensor.extract_slice": (1, ("static_sizes", "static_strides")),
    "tensor.insert_slice": (1, ("static_sizes", "static_strides")),
}


def fold_sizes(converter: Converter, op: Operation) -> None:
    """Moves the sizes that the last operands give, which must be constants, into the attributes."""
    others, names = _SIZE_LISTS.get(op.name, (0, ()))
    if "sizes" in names:
        converter.check_counts(op, None, 1)
        op.attrs = {"sizes": tuple(MLIR_DYNAMIC if size == UNKNOWN else size for size in op.results[0].shape)}

    def next_size(name: str) -> int:
        if len(op.operands) <= others or op.operands[-1].type != scalar_type(INDEX):
            raise converter.error(op, f"{name} needs more operands of type index")
        size = op.operands.pop().data
        if size is None:
            raise Refusal("a size is known only at run time", STATIC_SHAPES)
        return int(size)

    for name in reversed(names):
        listed = reversed(converter.integers(op, name))
        sizes = [next_size(name) if size == MLIR_DYNAMIC else size for size in listed]
        op.attrs = op.attrs | {name: tuple(reversed(sizes))}


def refine(result: Value, shape: Shape | None) -> None:
    """Gives `result` that shape, if its type allows it. The verifier reports one that does not."""
    if shape is None or result.type.is_static:
        return
    if min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS:
        exact = result.type.with_shape(shape)
        result.type = exact if result.type.admits_shape_of(exact) else result.type


def result_shape(op: Operation, attrs: Mapping[str, Any]) -> Shape | None:
    """For an op whose sizes are folded, and whose `attrs` are converted but not yet verified."""
    shapes = [operand.shape for operand in op.operands]
    if not all(operand.type.is_static for operand in op.operands):
        return None
    match op.name:
        case "tensor.empty" | "tensor.splat" | "tensor.expand_shape" | "tensor.extract_slice":
            return tuple(op.attrs[_SIZE_LISTS[op.name][1][0]])
        case "tensor.insert_slice" if len(shapes) > 1:
            return shapes[1]
        case "tensor.bitcast":
            return shapes[0]
        case "tensor.pad":
            return tuple(map(sum, zip(shapes[0], attrs["static_low"], attrs["static_high"], strict=False)))
        case "tensor.collapse_shape":
            by_axis = dict(enumerate(shapes[0]))
            return tuple(
                math.prod(by_axis.get(axis, 1) for axis in group) for group in attrs["reassociation"]
            )
        case "tensor.concat" if shapes:
            axes = enumerate(zip(*shapes, strict=False))
            return tuple(sum(sizes) if axis == attrs["dim"] else sizes[0] for axis, sizes in axes)
    return None
