"""Walks a subgraph's operators and builds TOSA for each, gathering every refusal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from tosaport.errors import ModelError, Problem, Refusal
from tosaport.frontends.options import LoadOptions
from tosaport.frontends.tflite.calls import CallBudget
from tosaport.frontends.tflite.model import Operator, Subgraph, Tensor, TfliteModel
from tosaport.frontends.tflite.ops import importer_for
from tosaport.frontends.tflite.registry import Node
from tosaport.frontends.tflite.selection import needed_operators, tensors_before_rounding
from tosaport.frontends.tflite.state import State
from tosaport.frontends.tflite.tensors import (
    Complex,
    Held,
    check_size,
    constant_array,
    held_dtype,
    held_offset,
    held_quantization,
    hold_array,
    origin_of,
    source_dtype,
)
from tosaport.ir import SourceNode, TensorType, Value, constant
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import run_time_dtype


class Conversion:
    """What the subgraphs of one model share."""

    def __init__(self, model: TfliteModel, options: LoadOptions, notes: list[str]) -> None:
        self.model, self.options, self.notes = model, options, notes
        self.state, self.budget = State(), CallBudget(model)
        self.problems: dict[Problem, None] = {}

    @contextmanager
    def reporting(self, node: str, op: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.problems[Problem(node, op, refusal.found, refusal.todo)] = None


class Scope:
    """One use of a subgraph. Only the outermost gives origins, since only its tensors exist once a call."""

    def __init__(self, conversion: Conversion, subgraph: Subgraph, depth: int = 0) -> None:
        self.conversion, self.subgraph, self.depth = conversion, subgraph, depth
        self.options, self.state = conversion.options, conversion.state
        self.values: dict[Tensor, Held] = {}
        self.given: set[Tensor] = set()
        self.failed: set[Tensor] = set()
        self.is_initializer = False
        self._outputs_feed_rounding = False
        self._current: Operator | None = None
        self._bound: set[Value] = set()

    @cached_property
    def before_rounding(self) -> set[Tensor]:
        return tensors_before_rounding(self.subgraph, self._outputs_feed_rounding)

    def call(
        self, b: Builder, number: int, arguments: Sequence[Held], *, is_initializer: bool = False
    ) -> list[Held]:
        """Builds another subgraph in place, and returns its outputs."""
        self.conversion.budget.spend(number, self.depth)
        subgraph = self.conversion.model.subgraph(number)
        if len(arguments) != len(subgraph.inputs):
            raise ModelError(f"subgraph {number} takes {len(subgraph.inputs)} inputs, not {len(arguments)}")
        inner, origin = Scope(self.conversion, subgraph, self.depth + 1), b.origin
        inner.is_initializer = is_initializer or self.is_initializer
        inner._outputs_feed_rounding = self._call_feeds_rounding()
        inner._bound.update(argument for argument in arguments if isinstance(argument, Value))
        for tensor, argument in zip(subgraph.inputs, arguments, strict=True):
            inner._bind(b, tensor, argument)
        inner.run(b, needed_operators(subgraph, set(subgraph.inputs), subgraph.outputs)[0])
        b.origin = origin
        results = [inner.read(b, tensor) for tensor in subgraph.outputs]
        self._bound.update(result for result in results if isinstance(result, Value))
        return results

    def _call_feeds_rounding(self) -> bool:
        """A loop's results also feed its own condition, and its next trip."""
        assert self._current is not None
        return self._current.type == "WHILE" or not self.before_rounding.isdisjoint(self._current.outputs)

    def run(self, b: Builder, operators: Sequence[Operator]) -> None:
        place = f" of subgraph {self.subgraph.number}" if self.depth else ""
        for operator in operators:
            self._current, b.origin = operator, SourceNode(operator.name, operator.type)
            description = f"{operator.type}, operator {operator.index}{place}"
            self.failed.update(operator.outputs)
            try:
                with self.conversion.reporting(operator.name, description):
                    self._import(b, operator)
                    self.failed.difference_update(operator.outputs)
            except (ModelError, ValueError, IndexError, ArithmeticError, MemoryError) as error:
                # After a refusal, the operands are stand-ins whose faults are not the model's.
                if not self.conversion.problems:
                    fault = self._fault(operator, error)
                    raise ModelError(f'node "{operator.name}" ({description}): {fault}') from error

    def _fault(self, operator: Operator, error: Exception) -> str:
        if isinstance(error, ModelError):
            return str(error)
        held = [self.values.get(tensor) for tensor in filter(None, operator.inputs)]
        shapes = ", ".join(str(value.shape) for value in held if isinstance(value, Value | Complex))
        return f"its options and its inputs, of shapes {shapes}, do not fit together"

    def _import(self, b: Builder, operator: Operator) -> None:
        importer = importer_for(operator)
        node = Node(operator, self)
        for tensor in operator.outputs:
            if tensor.type != "resource":
                held_dtype(tensor)
        results = importer(b, node, [self.read(b, tensor) if tensor else None for tensor in operator.inputs])
        if len(results) != len(operator.outputs):
            raise ModelError(f"it gives {len(results)} outputs, and the file lists {len(operator.outputs)}")
        for tensor, result in zip(operator.outputs, results, strict=True):
            if tensor in self.given:
                continue
            if tensor.is_variable and operator.type == "DEQUANTIZE" and node.input(0).data is not None:
                self._declared(tensor, result)  # the kernel runs only once, as for a float16 LSTM's states
            else:
                self._bind(b, tensor, result, node.max_steps)
        if node.max_steps:
            node.note(f"may differ from the reference kernel by {node.max_steps} in its last place")

    def read(self, b: Builder, tensor: Tensor) -> Held:
        if tensor in self.values:
            return self.values[tensor]
        if tensor in self.failed:
            return _stand_in(tensor)
        if tensor.is_variable:
            value = self.state.read(b, self._declared(tensor))
            value.quantization = held_quantization(tensor)
            self._bound.add(value)
            return value
        if tensor.data is None and 0 not in tensor.shape and not tensor.unsupported and not tensor.sparsity:
            raise ModelError(f'tensor "{tensor.name}" has no data, and no earlier operator computes it')
        self.values[tensor] = hold_array(tensor, constant_array(tensor))
        return self.values[tensor]

    def update(self, b: Builder, tensor: Tensor, value: Value) -> None:
        """Sets a variable tensor, for the rest of this call and for the next."""
        if tensor.is_variable and tensor not in self.values:
            self.state.write(b, self._declared(tensor), b.reshape(value, tensor.shape))
        elif tensor.is_variable and tensor not in self.given and _is_computed(self.values[tensor]):
            # An encoder's last state, say, which its operator sets anew on every call.
            self._bind(b, tensor, b.reshape(value, tensor.shape))
        elif tensor not in self.given:
            raise ModelError(f'its state "{tensor.name}" is not a variable tensor')

    def _declared(self, tensor: Tensor, initial: Held | None = None) -> str:
        name = f"{self.subgraph.number}:{tensor.name}" if self.depth else tensor.name
        if name not in self.state:
            initial = initial or _reset_value(tensor)
            if not isinstance(initial, Value):
                raise Refusal(f'variable "{tensor.name}" is complex')
            self.state.declare(name, initial)
        return name

    def _bind(self, b: Builder, tensor: Tensor, held: Held, max_steps: int = 0) -> None:
        _check_type(tensor, held)
        if not isinstance(held, str):
            check_size(held.shape)
        if isinstance(held, Value):
            quantization = held_quantization(tensor)
            if held.data is not None:
                held = constant(held.data, held.dtype)
            elif held.quantization != quantization and (
                held in self._bound or held.quantization or held.origins
            ):
                held = b.op("identity", held)
            held.quantization = quantization
            self._bound.add(held)
            # A variable is overwritten, so the runtime has no one value of it to compare with.
            if held.data is None and not self.depth and not tensor.is_variable:
                held.origins += (origin_of(tensor, held.shape, held_offset(tensor), max_steps),)
        self.values[tensor] = held


def _is_computed(held: Held) -> bool:
    return isinstance(held, Value) and held.data is None


def _reset_value(tensor: Tensor) -> Held:
    """The runtimes reset int8 state to its zero point, and any other to zero bytes."""
    check_size(tensor.shape)
    fill = tensor.quantization.zero_point if tensor.quantization and tensor.type == "int8" else 0
    return hold_array(tensor, np.broadcast_to(np.array(fill, source_dtype(tensor)), tensor.shape))


def _check_type(tensor: Tensor, held: Held) -> None:
    if isinstance(held, str) or tensor.type == "resource":
        fits = isinstance(held, str) and tensor.type == "resource"
    else:
        part = held.real if isinstance(held, Complex) else held
        fits = run_time_dtype(part.dtype) is run_time_dtype(held_dtype(tensor))
        fits = fits and isinstance(held, Complex) == tensor.type.startswith("complex")
    if not fits:
        raise Refusal(f'"{tensor.name}" is {tensor.type}, which this operator cannot make from its inputs')


def _stand_in(tensor: Tensor) -> Held:
    """Takes the place of a refused operator's output, so that later operators can still be judged."""
    if tensor.type == "resource":
        return tensor.name
    value = Value(TensorType(tensor.shape, run_time_dtype(held_dtype(tensor))))
    value.quantization = held_quantization(tensor)
    return Complex(value, value) if tensor.type.startswith("complex") else value
