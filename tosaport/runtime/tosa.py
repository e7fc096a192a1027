"""Runs TOSA in numpy, through the op table's kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tosaport.errors import Problem, RunError, UnsupportedError, VerifyError
from tosaport.ir import Array, Graph, Module, Op, Value, constant
from tosaport.ir.interpreter import Frame, Interpreter, Kernel, Step, read_state, write_state
from tosaport.runtime.tosa_chains import Chain, with_chains
from tosaport.tosa import OPS
from tosaport.tosa.narrowing import may_outgrow_i32, require_exact_narrowing
from tosaport.tosa.verifier import verify_op


class TosaExecutor(Interpreter):
    def __init__(self, module: Module) -> None:
        super().__init__(module, self._prepare_step)
        self._chained: dict[Graph, Graph] = {}
        self._chains: dict[Op, Chain] = {}

    def plan(self, graph: Graph) -> list[Step]:
        if graph not in self._chained:
            self._chained[graph], chains = with_chains(graph)
            self._chains |= chains
        return super().plan(self._chained[graph])

    def _prepare_step(self, op: Op) -> Kernel:
        if op not in self._chains:
            return prepare_tosa_op(op)
        compute = self._chains[op].compute
        return lambda _, arrays: [compute(*arrays)]


def prepare_tosa_op(op: Op) -> Kernel:
    if op.name in _STEERING:
        return _STEERING[op.name](op)
    definition = OPS[op.name]
    if definition.kernel is None:
        found = f'"{op.attrs["operator_name"]}" is a custom operator, which only its own back end can run'
        raise UnsupportedError([Problem(op.origin.name if op.origin else "", "tosa.custom", found)])
    dtype, attrs = op.outputs[0].dtype, op.attrs
    is_verified = all(
        value.type.is_static and (value.data is not None or not operand.constant)
        for (_, operand), value in zip(definition.operands_for(len(op.inputs)), op.inputs, strict=True)
    )
    if is_verified and not may_outgrow_i32(op) and definition.results == 1:
        compute, storage = definition.bound(attrs, dtype), dtype.numpy
        return lambda _, arrays: [np.asarray(compute(*arrays), storage)]

    def kernel(_: Frame, arrays: list[Array]) -> Sequence[Array]:
        if not is_verified:
            _verify_with(op, arrays)
        require_exact_narrowing(op, arrays)
        return definition.evaluate(arrays, attrs, dtype)

    return kernel


def _verify_with(op: Op, arrays: list[Array]) -> None:
    """The rules about sizes, zero points and the like that were unknown until now."""
    inputs = [constant(array, value.dtype) for array, value in zip(arrays, op.inputs, strict=True)]
    try:
        verify_op(Op(op.name, inputs, [Value(value.type) for value in op.outputs], op.attrs))
    except VerifyError as error:
        raise RunError(str(error)) from None


def _cond_if(op: Op) -> Kernel:
    return lambda frame, arrays: frame.run(op.regions[0 if arrays[0].item() else 1], arrays[1:])


def _while_loop(op: Op) -> Kernel:
    condition, body = op.regions

    def kernel(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        while frame.run(condition, arrays)[0].item():
            arrays = frame.run(body, arrays)
        return arrays

    return kernel


_STEERING = {
    "cond_if": _cond_if,
    "while_loop": _while_loop,
    "variable_read": read_state,
    "variable_write": write_state,
}
