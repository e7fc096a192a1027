"""A saved program as the source of truth for the stages after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array, Module, Quantization, Shape, SourceTensor, Value
from tosaport.program import LinalgProgram, Program, TosaProgram
from tosaport.validate.ports import port_view, source_name, source_view
from tosaport.validate.sources.model import Cut, Node, Runtime, RuntimeRefusal, SourceModel, Tensors


def label_results(module: Module) -> None:
    """Gives a module that has no origins one for each op's result, so that a fault can be placed."""
    results = [value for op in module.graph.ops for value in op.outputs]
    if module.stage != "tosa" or any(value.origins for value in results):
        return
    for index, value in enumerate(results):
        if value.type.is_static and value.producer is not None:
            name = f"%{index} = {value.producer.name}"
            value.origins = (SourceTensor(name, value.shape, value.dtype.storage, value.quantization),)


class SavedModel(SourceModel):
    """Each node is the ops between one origin and those before it."""

    format = "saved"
    channel_axis = -1

    def __init__(self, program: Program) -> None:
        self.program = program
        self.inputs = [source_name(port) for port in program.inputs]
        self.outputs = [source_name(port) for port in program.outputs]
        self.nodes = []
        self._origins: dict[str, SourceTensor] = {}
        if isinstance(program, TosaProgram | LinalgProgram):
            self.is_stateful = bool(program.module.variables)
            self._read_layers(program.module)
        else:  # kernels show only their boundary
            self.is_stateful = True
            self.nodes.append(Node(0, "main", "", tuple(self.inputs), tuple(self.outputs), hides_floats=True))

    def _read_layers(self, module: Module) -> None:
        ancestors = {v: frozenset([name]) for v, name in zip(module.graph.inputs, self.inputs, strict=True)}
        after_float: set[Value] = set()
        made = set(self.inputs)

        def add(value: Value, name: str) -> None:
            if name not in made:
                origin = value.producer.origin if value.producer else None
                label = (origin.name, origin.op_type) if origin else (name, "")
                reads = tuple(sorted(ancestors.get(value, ())))
                node = Node(len(self.nodes), label[0], label[1], reads, (name,), has_effect=self.is_stateful)
                node.hides_floats = value in after_float
                self.nodes.append(node)
            made.add(name)

        def show(value: Value) -> None:
            for origin in value.origins:
                self._origins[origin.name] = origin
                add(value, origin.name)
                ancestors[value] = frozenset([origin.name])
                after_float.discard(value)

        for value in module.graph.inputs:
            show(value)
        for op in module.graph.ops:
            operands = op.operands()
            inner = [value for region in op.regions for each in region.walk() for value in each.outputs]
            reads = frozenset().union(*(ancestors.get(value, ()) for value in operands))
            for value in op.outputs:
                ancestors[value] = reads
                if any(v.dtype.is_float or v in after_float for v in (*operands, *inner)):
                    after_float.add(value)
                show(value)
        for value, name in zip(module.graph.outputs, self.outputs, strict=True):
            add(value, name)

    def constant(self, name: str) -> Array | None:
        return None

    def quantization(self, name: str) -> Quantization | None:
        return self._origins[name].quantization if name in self._origins else None

    def dtype(self, name: str) -> np.dtype[Any] | None:
        return None

    def shape(self, name: str) -> Shape | None:
        return self._origins[name].shape if name in self._origins else None

    def references(self) -> Sequence[Callable[[Cut], Runtime]]:
        return [lambda _: ProgramRuntime(self.program.twin())]


class ProgramRuntime:
    is_exact = True

    def __init__(self, program: Program) -> None:
        self.name = f"its own {program.stage} stage, run in numpy"
        self._program = program

    def run(
        self, inputs: Tensors, overrides: Tensors | None = None, meanwhile: Callable[[], object] | None = None
    ) -> dict[str, Array]:
        tensors: dict[str, Array] = {}

        def record(origin: SourceTensor, array: Array) -> Array | None:
            tensors.setdefault(origin.name, np.array(array))
            return (overrides or {}).get(origin.name)

        arrays = {port.name: port_view(port, inputs[source_name(port)]) for port in self._program.inputs}
        try:
            outputs = self._program.run(arrays, probe=record)
        except RunError as error:
            raise RuntimeRefusal(str(error)) from None
        for port in self._program.outputs:
            tensors.setdefault(source_name(port), source_view(port, outputs[port.name]))
        return {**tensors, **inputs}

    def reset(self) -> None:
        self._program.reset()
