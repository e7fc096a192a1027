"""Runs a graph on numpy arrays. Each dialect supplies the kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tosaport.errors import RunError
from tosaport.ir.graph import Graph, Op, Value
from tosaport.ir.module import Module
from tosaport.ir.origins import SourceTensor
from tosaport.ir.types import Array, TensorType

Probe: TypeAlias = Callable[[SourceTensor, Array], Array | None]
"""Sees each source tensor as it is computed, in the source's shape and dtype, and may return an array
for the rest of the program to use instead."""

Kernel: TypeAlias = Callable[["Frame", list[Array]], Sequence[Array]]


class Executor(Protocol):
    """What every stage and device offers. Arrays have the graph's own types, in its order."""

    def run(self, inputs: Sequence[Array], probe: Probe | None = None) -> list[Array]: ...

    def reset(self) -> None:
        """Puts the state back to its initial value."""


def observe(probe: Probe, origins: Iterable[SourceTensor], holder: TensorType, array: Array) -> Array:
    """Shows `array` to `probe` as each of its source tensors. Returns it, or the probe's override."""
    for origin in origins:
        override = probe(origin, origin.from_value(array))
        if override is not None:
            array = origin.to_value(override, holder)
    return array


def _keep_freed_memory() -> None:
    """glibc hands each large freed array back to the system, and the page faults for the next one can cost a
    third of an inference. Once it has freed a block, of up to 32 MiB, it keeps those that are smaller."""
    np.empty(31 << 20, np.uint8)


class Step(NamedTuple):
    op: Op
    kernel: Kernel
    last_uses: list[Value]


class Interpreter:
    """`prepare` turns an op into its kernel, once, so that work on constants is not repeated."""

    def __init__(self, module: Module, prepare: Callable[[Op], Kernel]) -> None:
        _keep_freed_memory()
        self.module = module
        self._prepare = prepare
        self._plans: dict[Graph, list[Step]] = {}
        self.state: dict[str, Array] = {}
        self.reset()

    def reset(self) -> None:
        variables = self.module.variables.items()
        self.state = {name: variable.initial for name, variable in variables if variable.initial is not None}

    def run(self, inputs: Sequence[Array], probe: Probe | None = None) -> list[Array]:
        frame = Frame(self, dict(self.state), probe)
        # Overflow to infinity and NaN are defined results, not faults.
        with np.errstate(all="ignore"):
            outputs = frame.run(self.module.graph, inputs)
        self.state = frame.state
        return outputs

    def plan(self, graph: Graph) -> list[Step]:
        if graph not in self._plans:
            seen = {*graph.outputs, *graph.captures()}
            steps = []
            for op in reversed(graph.ops):
                last_uses = [v for v in {*op.operands(), *op.outputs} if v.data is None and v not in seen]
                seen.update(last_uses)
                steps.append(Step(op, self._prepare(op), last_uses))
            self._plans[graph] = steps[::-1]
        return self._plans[graph]


class Frame:
    """One call. Kernels never write to their inputs, and replace rather than modify `state` arrays."""

    def __init__(self, interpreter: Interpreter, state: dict[str, Array], probe: Probe | None) -> None:
        self.interpreter, self.state, self.probe = interpreter, state, probe
        self.arrays: dict[Value, Array] = {}

    def read(self, values: Iterable[Value]) -> list[Array]:
        return [self.arrays[value] if value.data is None else value.data for value in values]

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        """Runs the program's graph, or a region, which may read the values around it."""
        self._bind(graph.inputs, inputs)
        arrays = self.arrays
        for op, kernel, last_uses in self.interpreter.plan(graph):
            try:
                results = kernel(self, [arrays[v] if v.data is None else v.data for v in op.inputs])
            except RunError as error:
                raise RunError(f"{op.describe()}: {error}") from None
            if self.probe is None and len(results) == 1:  # a small model spends its time in this loop
                arrays[op.outputs[0]] = results[0]
            else:
                self._bind(op.outputs, results)
            for value in last_uses:
                del arrays[value]
        return self.read(graph.outputs)

    def _bind(self, values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            if self.probe is not None and value.origins:
                array = observe(self.probe, value.origins, value.type, array)
            self.arrays[value] = array


def read_state(op: Op) -> Kernel:
    """The kernel of any dialect's op that reads the variable `name`."""

    def kernel(frame: Frame, _: list[Array]) -> Sequence[Array]:
        if op.attrs["name"] not in frame.state:
            raise RunError(f'variable "{op.attrs["name"]}" is read before it has a value')
        return [frame.state[op.attrs["name"]]]

    return kernel


def write_state(op: Op) -> Kernel:
    def kernel(frame: Frame, arrays: list[Array]) -> Sequence[Array]:
        # The array may be the caller's own, which they are free to reuse.
        frame.state[op.attrs["name"]] = arrays[0].copy()
        return []

    return kernel
