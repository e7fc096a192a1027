"""Values, ops and graphs, for any dialect."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tosaport.ir.origins import Quantization, SourceNode, SourceTensor
from tosaport.ir.types import Array, DType, Shape, TensorType, dtype_of


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """An op's result, a graph's input or a constant.

    A constant has `data` and no producer, and belongs to no graph: any region may use it. Nothing
    writes to `data`, which may be a view of a mapped file or a broadcast of one element.
    `quantization` describes the integers as this value stores them.
    """

    type: TensorType
    producer: Op | None = None
    data: Array | None = None
    quantization: Quantization | None = None
    origins: tuple[SourceTensor, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def produced_by(self, *names: str) -> Op | None:
        """The op that makes this value, if it has one of `names`."""
        return self.producer if self.producer is not None and self.producer.name in names else None

    def __repr__(self) -> str:
        source = self.producer.name if self.producer else "input" if self.data is None else "constant"
        return f"<{source}: {self.type}>"


def constant(data: ArrayLike, dtype: DType | None = None) -> Value:
    array = np.asarray(data, dtype.numpy if dtype else None)
    return Value(TensorType(array.shape, dtype or dtype_of(array.dtype)), data=array)


@dataclass(eq=False, slots=True, repr=False)
class Op:
    """One operation. TOSA names are bare ("add"); other dialects carry a prefix ("arith.addi").

    `has_effect` marks reads and writes of state, which keep their order and are never dropped.
    """

    name: str
    inputs: list[Value]
    outputs: list[Value]
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: tuple[Graph, ...] = ()
    origin: SourceNode | None = None
    has_effect: bool = False

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.producer = self

    @property
    def output(self) -> Value:
        (output,) = self.outputs
        return output

    @property
    def is_pure(self) -> bool:
        return not self.has_effect and all(op.is_pure for region in self.regions for op in region.ops)

    def operands(self) -> list[Value]:
        """Every value that this op reads: its inputs, and what its regions take from outside."""
        if not self.regions:
            return self.inputs
        return [*self.inputs, *(value for region in self.regions for value in region.captures())]

    def describe(self) -> str:
        """The op and its origin, for messages."""
        name = self.name if "." in self.name else f"tosa.{self.name}"
        return f"{name} of {self.origin}" if self.origin else name

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(str(v.type) for v in self.inputs)}) {self.attrs}"


@dataclass(eq=False, slots=True)
class Graph:
    """Ops in an order that defines each value before its use. Also the body of a region."""

    inputs: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every op, those in regions included."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def op_names(self) -> list[str]:
        return [op.name for op in self.walk()]

    def captures(self) -> list[Value]:
        """The run-time values that this region reads from the graphs around it."""
        own = {*self.inputs, *(output for op in self.ops for output in op.outputs)}
        used = [*(value for op in self.ops for value in op.operands()), *self.outputs]
        return [value for value in dict.fromkeys(used) if value.data is None and value not in own]

    def users(self) -> dict[Value, list[Op | None]]:
        """The ops that read each value, once per use. None stands for the graph's outputs."""
        users: dict[Value, list[Op | None]] = defaultdict(list)
        for op in self.ops:
            for value in op.operands():
                users[value].append(op)
        for value in self.outputs:
            users[value].append(None)
        return users

    def copy(self, outer: Mapping[Value, Value] | None = None) -> Graph:
        """A graph with its own ops and values, which shares the constants' data."""
        return self._copy(dict(outer or {}))

    def _copy(self, copies: dict[Value, Value]) -> Graph:
        def define(values: Iterable[Value]) -> list[Value]:
            return [copies.setdefault(value, replace(value, producer=None)) for value in values]

        def use(values: Iterable[Value]) -> list[Value]:
            return [define([v])[0] if v.data is not None else copies.get(v, v) for v in values]

        graph = Graph(define(self.inputs))
        for op in self.ops:
            regions = tuple(region._copy(copies) for region in op.regions)
            inputs, outputs = use(op.inputs), define(op.outputs)
            graph.ops.append(Op(op.name, inputs, outputs, dict(op.attrs), regions, op.origin, op.has_effect))
        graph.outputs = use(self.outputs)
        return graph
