"""Appends single TOSA ops to a graph, folding those whose inputs are all constant."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tosaport.errors import Refusal, RunError
from tosaport.ir import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Array,
    DType,
    Graph,
    Op,
    SourceNode,
    TensorType,
    Value,
    constant,
)
from tosaport.ir.types import unbroadcast
from tosaport.tosa import OPS

FOLD_GROWTH_LIMIT = 1 << 22
"""A fold may make a constant larger than its inputs only up to this many elements."""

_NARROWED = {I64: I32, U64: I32, U32: I32, F64: F32}
_SEQUENCES = (list, tuple, np.ndarray)


def is_small_enough_to_fold(result_size: int, operands: Iterable[Array]) -> bool:
    return result_size <= FOLD_GROWTH_LIMIT or result_size <= sum(unbroadcast(a).size for a in operands)


def run_time_dtype(dtype: DType) -> DType:
    """The type that holds `dtype` in a graph, as TOSA 1.0 has no 64-bit tensors."""
    return _NARROWED.get(dtype, dtype)


def narrowed(value: Value) -> Value:
    """A constant as TOSA can hold it. Until it meets a run-time value, it stays exact."""
    if value.data is None or value.dtype not in _NARROWED:
        return value
    data, dtype = value.data, _NARROWED[value.dtype]
    if dtype is I32 and data.size and not I32.min <= int(data.min()) <= int(data.max()) <= I32.max:
        worst = data.min() if int(data.min()) < I32.min else data.max()
        raise Refusal(f"the constant {worst} meets a run-time value, and TOSA 1.0 has no 64-bit integers")
    with np.errstate(over="ignore"):
        result = data.astype(dtype.numpy)
    if dtype is F32 and (overflowed := np.isinf(result) & np.isfinite(data)).any():
        raise Refusal(f"the constant {data[overflowed][0]} meets a run-time value, and TOSA has no float64")
    return constant(result)


class Emitter:
    """New ops take `origin`, which a frontend sets for each source node."""

    def __init__(self, graph: Graph | None = None, origin: SourceNode | None = None) -> None:
        self.graph = Graph() if graph is None else graph
        self.origin = origin
        self._parameters: dict[tuple[int, DType], Value] = {}

    def input(self, shape: Sequence[int], dtype: DType) -> Value:
        self.graph.inputs.append(Value(TensorType(tuple(shape), dtype)))
        return self.graph.inputs[-1]

    def finish(self, *outputs: Value) -> Graph:
        self.graph.outputs = [narrowed(output) for output in outputs]
        return self.graph

    @staticmethod
    def const(data: ArrayLike, dtype: DType | None = None) -> Value:
        return constant(data, dtype)

    @staticmethod
    def full(shape: Sequence[int], fill: float, dtype: DType) -> Value:
        return constant(np.broadcast_to(np.asarray(fill, dtype.numpy), tuple(shape)), dtype)

    def parameter(self, number: int, dtype: DType) -> Value:
        """A zero point or a shift, as an operand. Equal ones are one value, so it must not be annotated."""
        if (number, dtype) not in self._parameters:
            self._parameters[number, dtype] = constant([number], dtype)
        return self._parameters[number, dtype]

    def op(self, name: str, *inputs: Value, dtype: DType | None = None, **attrs: Any) -> Value:
        """One op exactly as the table defines it. Shape operands are keywords, like attributes."""
        (result,) = self.op_results(name, *inputs, dtype=dtype, **attrs)
        return result

    def op_results(self, name: str, *inputs: Value, dtype: DType | None = None, **attrs: Any) -> list[Value]:
        definition = OPS[name]
        assert definition.results is not None
        attrs = definition.defaults | {key: _plain(value) for key, value in attrs.items()}
        result = definition.result_type([value.type for value in inputs], attrs, dtype)
        if 0 in result.shape and result.is_static:
            return [self.full(result.shape, 0, result.dtype) for _ in range(definition.results)]
        arrays = [value.data for value in inputs if value.data is not None]
        if len(arrays) == len(inputs) and is_small_enough_to_fold(result.size, arrays):
            try:
                with np.errstate(all="ignore"):
                    return [
                        constant(a, result.dtype) for a in definition.evaluate(arrays, attrs, result.dtype)
                    ]
            except RunError as error:
                raise Refusal(f"constants give {name.upper()} no defined result: {error}") from None
        if result.dtype in _NARROWED:
            result = result.with_dtype(_NARROWED[result.dtype])
        elif result == inputs[0].type:
            result = inputs[0].type  # one object for a whole chain of elementwise ops
        return self._append(name, inputs, [result] * definition.results, attrs)

    def _append(
        self,
        name: str,
        inputs: Sequence[Value],
        results: Sequence[TensorType],
        attrs: dict[str, Any],
        regions: tuple[Graph, ...] = (),
    ) -> list[Value]:
        outputs = [Value(result) for result in results]
        operands = [narrowed(value) for value in inputs]
        # A copy of a list has no room to spare, which counts in a large graph.
        op = Op(name, operands.copy(), outputs.copy(), attrs, regions, self.origin, OPS[name].has_effect)
        self.graph.ops.append(op)
        return outputs

    def _region(self, like: Sequence[Value], build: Callable[[Self, list[Value]], Sequence[Value]]) -> Graph:
        inner = type(self)(origin=self.origin)
        return inner.finish(*build(inner, [inner.input(v.shape, run_time_dtype(v.dtype)) for v in like]))

    def cond_if(
        self,
        condition: Value,
        on_true: Callable[[Self], Sequence[Value]],
        on_false: Callable[[Self], Sequence[Value]],
    ) -> list[Value]:
        """The branches may use outer values freely: those become the op's inputs."""
        if condition.data is not None:
            return list((on_true if condition.data.item() else on_false)(self))
        branches = self._region([], lambda b, _: on_true(b)), self._region([], lambda b, _: on_false(b))
        results, others = ([value.type for value in branch.outputs] for branch in branches)
        if results != others:
            raise Refusal(f"the branches give {results} and {others}; TOSA needs the same types from both")
        captured, regions = isolated(branches)
        return self._append("cond_if", [condition, *captured], results, {}, regions)

    def while_loop(
        self,
        initial: Sequence[Value],
        condition: Callable[[Self, list[Value]], Value],
        body: Callable[[Self, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """The regions may use outer values freely: those are carried through the loop unchanged."""
        graphs = self._region(initial, lambda b, values: [condition(b, values)]), self._region(initial, body)
        before, after = ([value.type for value in values] for values in (graphs[1].inputs, graphs[1].outputs))
        if before != after:
            raise Refusal(
                f"the loop turns {before} into {after}; TOSA needs the same types in every iteration"
            )
        captured, regions = isolated(graphs)
        regions[1].outputs += regions[1].inputs[len(initial) :]
        results = [value.type for value in regions[1].inputs]
        return self._append("while_loop", [*initial, *captured], results, {}, regions)[: len(initial)]

    def variable_read(self, name: str, type: TensorType) -> Value:
        return self._append("variable_read", [], [type], {"name": name})[0]

    def variable_write(self, name: str, value: Value) -> None:
        self._append("variable_write", [value], [], {"name": name})


def isolated(regions: Sequence[Graph]) -> tuple[list[Value], tuple[Graph, ...]]:
    """The outer values that `regions` use, and copies that take them as further inputs instead."""
    captured = list(dict.fromkeys(value for region in regions for value in region.captures()))
    copies = []
    for region in regions:
        arguments = {value: Value(value.type, quantization=value.quantization) for value in captured}
        copies.append(region.copy(arguments))
        copies[-1].inputs += arguments.values()
    return captured, tuple(copies)


def _plain(value: Any) -> Any:
    """Attributes hold Python numbers and tuples, so that they compare, hash and print alike."""
    if isinstance(value, _SEQUENCES):
        return tuple(map(int, value))
    return value.item() if isinstance(value, np.generic) else value
