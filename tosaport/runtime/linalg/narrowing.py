"""linalg's integers wrap, which is a wrong answer where an i32 stands for the source's int64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tosaport.ir import I32, I64, Array, Graph, Op, Value
from tosaport.ir.interpreter import Frame, Kernel
from tosaport.lowering.linalg.scalars import scalar_type
from tosaport.lowering.linalg.structured import Generic, append_cast
from tosaport.tosa.numerics import require_fits

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")


def narrowed_results(graph: Graph) -> dict[Op, str]:
    """The ops that compute an int64 tensor of the source, or a partial sum of one, with its name."""
    names: dict[Op, str] = {}
    for op in reversed(list(graph.walk())):
        if len(op.outputs) != 1 or op.output.dtype is not I32:
            continue
        for origin in op.output.origins:
            if origin.dtype == "int64":
                names[op] = origin.name
        if op in names and op.name in (*_RESHAPES, "linalg.reduce"):
            earlier = op.inputs[0].produced_by(*_RESHAPES, "linalg.reduce")
            names |= {earlier: names[op]} if earlier else {}
    return names


def overflow_checking_kernel(
    name: str, generic: Generic, prepare: Callable[[Generic], Kernel]
) -> Kernel | None:
    """For a body that ends in a sum or a product: does that last step in i64, and reports a misfit."""
    body = generic.body.copy()
    so_far, last = body.inputs[-1], body.outputs[0].produced_by("arith.addi", "arith.subi", "arith.muli")
    users = body.users()
    if last is None or last not in body.ops:
        return None
    if users[last.output] != [None] or users[so_far] not in ([], [last]):
        return None
    body.ops.remove(last)
    so_far.type = last.output.type = scalar_type(I64)
    last.inputs = [append_cast(body, operand, I64) for operand in last.inputs]
    body.ops.append(last)
    wide = prepare(replace(generic, inits=[Value(generic.inits[0].type.with_dtype(I64))], body=body))

    def kernel(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        (total,) = wide(frame, [*arrays[:-1], arrays[-1].astype(np.int64)])
        return [require_fits(total, I32, f'the narrowed int64 tensor "{name}"').astype(np.int32)]

    return kernel
