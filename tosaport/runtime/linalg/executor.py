"""Picks a kernel for each op of a linalg module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array, Graph, Module, Op, Shape
from tosaport.ir.collector import collector_paused
from tosaport.ir.interpreter import Frame, Interpreter, Kernel, read_state, write_state
from tosaport.lowering.linalg.dialect import DYNAMIC
from tosaport.lowering.linalg.scatter import as_scatter
from tosaport.lowering.linalg.shapes import require_static
from tosaport.lowering.linalg.structured import STRUCTURED_OPS, Generic, generic_view
from tosaport.lowering.linalg.verifier import verify_linalg
from tosaport.runtime.linalg.access import sliced
from tosaport.runtime.linalg.contraction import contraction_kernel
from tosaport.runtime.linalg.formula import Formula
from tosaport.runtime.linalg.generic import elementwise_kernel, reduction_kernel, stepwise_kernel
from tosaport.tosa.movement import padded
from tosaport.tosa.numerics import require_range


class LinalgExecutor(Interpreter):
    def __init__(self, module: Module) -> None:
        super().__init__(module, _kernel)
        with collector_paused(), np.errstate(all="ignore"):
            # Strided views are unchecked, so a map that leaves its tensor must not get any further.
            verify_linalg(module)
            require_static(module)
            self.plan(module.graph)


def _kernel(op: Op) -> Kernel:
    if op.name not in STRUCTURED_OPS:
        return _KERNELS.get(op.name, _scalar)(op)
    if op.name == "linalg.fill" and op.inputs[0].data is not None and op.inputs[0].dtype is op.output.dtype:
        return _filled(op.inputs[0].data, op.output.shape)
    generic = generic_view(op)
    return _refuse_empty_init if _reads_empty_init(generic) else _structured(generic)


def _reads_empty_init(generic: Generic) -> bool:
    """A body with a select is given the benefit of the doubt: it may discard what it has read."""
    body, count = generic.body, len(generic.inputs)
    inits = zip(generic.inits, body.inputs[count:], strict=True)
    unset = {argument for init, argument in inits if init.produced_by("tensor.empty") and init.size}
    is_read = any(not unset.isdisjoint(op.inputs) for op in body.ops)
    return is_read and all(op.name != "arith.select" for op in body.ops)


def _refuse_empty_init(*_: object) -> NoReturn:
    raise RunError("it computes with its init, a tensor.empty that holds no values; linalg.fill that first")


def _structured(generic: Generic) -> Kernel:
    """Named and generic forms run alike: both from their maps and body."""
    if 0 in generic.extents:
        return lambda _, arrays: arrays[len(generic.inputs) :]
    if (number := _constant_fill(generic)) is not None:
        return _filled(number, generic.inits[0].shape)
    quick = contraction_kernel(generic) or elementwise_kernel(generic) or reduction_kernel(generic)
    return quick or stepwise_kernel(generic)


def _constant_fill(generic: Generic) -> Array | None:
    """The number that `generic` writes to every element of its one result, if that is all it does."""
    if generic.body.ops or len(generic.inits) != 1 or not generic.maps[-1].is_identity:
        return None
    yielded = generic.body.outputs[0]
    source = dict(zip(generic.body.inputs, generic.operands, strict=True)).get(yielded, yielded)
    return source.data if source.type.scalar else None


def _scalar(op: Op) -> Kernel:
    formula = Formula(Graph([], [op]), op.outputs)
    return lambda frame, _: [np.asarray(result) for result in formula(frame.read(formula.captures))]


def _empty(op: Op) -> Kernel:
    return _filled(np.zeros((), op.output.dtype.numpy), op.output.shape)


def _filled(number: Array, shape: Shape) -> Kernel:
    """Gives a view of the one number, made in a fraction of the time that `broadcast_to` takes."""
    filled = [np.ndarray(shape, number.dtype, number.tobytes(), strides=(0,) * len(shape))]
    return lambda *_: filled


def _pad(op: Op) -> Kernel:
    sides = zip(op.attrs["static_low"], op.attrs["static_high"], strict=True)
    padding = tuple(amount for pair in sides for amount in pair)
    return lambda frame, arrays: [padded(arrays[0], padding, *frame.read(op.regions[0].outputs))]


def _spans(op: Op, dynamic_offsets: Sequence[Array], shape: Shape) -> tuple[slice, ...]:
    given, spans = iter(dynamic_offsets), []
    axes = zip(
        op.attrs["static_offsets"], op.attrs["static_sizes"], op.attrs["static_strides"], shape, strict=True
    )
    for offset, size, step, limit in axes:
        length = max((size - 1) * step + 1, 0)
        if offset == DYNAMIC:
            offset = next(given)
            require_range(offset, 0, limit - length, "the offset")
        spans.append(slice(int(offset), int(offset) + length, step))
    return tuple(spans)


def _extract_slice(op: Op) -> Kernel:
    shape = op.output.shape
    if len(op.inputs) == 1:
        spans = _spans(op, (), op.inputs[0].shape)
        return lambda _, arrays: [sliced(arrays[0], spans).reshape(shape)]

    def kernel(_: Frame, arrays: list[Array]) -> Sequence[Array]:
        source, *offsets = arrays
        return [sliced(source, _spans(op, offsets, source.shape)).reshape(shape)]

    return kernel


def _insert_slice(op: Op) -> Kernel:
    def kernel(_: Frame, arrays: list[Array]) -> Sequence[Array]:
        source, destination, *offsets = arrays
        result = destination.copy()
        result[_spans(op, offsets, result.shape)] = source.reshape(op.attrs["static_sizes"])
        return [result]

    return kernel


def _while(op: Op) -> Kernel:
    def kernel(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        while True:
            proceed, *arrays = frame.run(op.regions[0], arrays)
            if not proceed:
                return arrays
            arrays = frame.run(op.regions[1], arrays)

    return kernel


def _for(op: Op) -> Kernel:
    scatter = as_scatter(op)

    def all_rows_at_once(frame: Frame, _: list[Array]) -> Sequence[Array]:
        destination, indices, rows = frame.read(scatter or ())
        require_range(indices, 0, len(destination) - 1, "each index")
        result = destination.copy()
        result[indices] = rows
        return [result]

    def step_by_step(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        start, stop, step, *carried = arrays
        if step <= 0:
            raise RunError(f"the step must be positive; found {step}")
        for counter in range(int(start), int(stop), int(step)):
            carried = frame.run(op.regions[0], [np.asarray(counter, start.dtype), *carried])
        return carried

    return all_rows_at_once if scatter else step_by_step


def _reshape(op: Op) -> Kernel:
    shape = op.output.shape
    return lambda _, arrays: [arrays[0].reshape(shape)]


_KERNELS: dict[str, Callable[[Op], Kernel]] = {
    "tensor.empty": _empty,
    "tensor.bitcast": lambda op: lambda _, arrays: [arrays[0].view(op.output.dtype.numpy)],
    "tensor.collapse_shape": _reshape,
    "tensor.expand_shape": _reshape,
    "tensor.pad": _pad,
    "tensor.concat": lambda op: lambda _, arrays: [np.concatenate(arrays, op.attrs["dim"])],
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "scf.if": lambda op: lambda frame, arrays: frame.run(op.regions[0 if arrays[0] else 1], []),
    "scf.while": _while,
    "scf.for": _for,
    "ml_program.global_load": read_state,
    "ml_program.global_store": write_state,
}
