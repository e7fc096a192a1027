"""Walks a TOSA graph and applies each op's rule."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tosaport.errors import ModelError, Problem, Refusal, UnsupportedError
from tosaport.ir import DTYPES, I32, I48, DType, Graph, Module, Op, TensorType, Value, Variable, constant
from tosaport.ir.rewrite import inherit
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.from_tosa.magnitudes import Magnitudes
from tosaport.lowering.linalg.fusion import fuse_elementwise
from tosaport.lowering.linalg.shapes import require_static
from tosaport.tosa import OPS

RULES: dict[str, Callable[..., Value | Sequence[Value]]] = {}
"""A rule takes a `Lowering`, the op's lowered inputs, and its attributes as keywords."""

_TAKES_UNSIGNED: set[str] = set()

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def lowers(*names: str, unsigned: bool = False) -> Callable[[_Rule], _Rule]:
    """`unsigned` says that the rule is right for unsigned types too, which reach it as signless."""

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        _TAKES_UNSIGNED.update(names if unsigned else ())
        return rule

    return register


def signless(dtype: DType) -> DType:
    return DTYPES[dtype.name.removeprefix("u")]


def signless_type(type: TensorType) -> TensorType:
    return type.with_dtype(signless(type.dtype))


class Lowering(LinalgEmitter):
    """Lowers one graph. While a rule runs, `source` is its op and `result` the type that it must give."""

    source: Op
    result: TensorType
    _bound: float

    def __init__(self, graph: Graph, module: Module) -> None:
        super().__init__(graph)
        self.module = module
        self.problems: list[Problem] = []
        self._lowered: dict[Value, Value] = {}
        self._magnitudes = Magnitudes()

    @property
    def may_overflow(self) -> bool:
        """Whether an i32 or i48 result needs a check: neither types nor constants prove that it fits."""
        return self.result.dtype in (I32, I48) and self._bound > self.result.dtype.max

    @property
    def stands_for_int64(self) -> bool:
        """Then it is wrong to wrap or saturate at 32 bits, even where TOSA defines that."""
        origins = self.source.outputs[0].origins
        return self.result.dtype is I32 and any(origin.dtype in ("int64", "uint64") for origin in origins)

    def nested(self, inputs: Sequence[Value] = ()) -> Lowering:
        """A lowering into a new region, with an argument like each of `inputs`."""
        nested = copy.copy(self)
        nested.graph = Graph([Value(value.type) for value in inputs])
        return nested

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Appends what `graph` computes from `inputs`, and returns its outputs. Notes each refusal."""
        self._bind(graph.inputs, inputs)
        for op in graph.ops:
            try:
                self._bind(op.outputs, self._lower(op))
            except Refusal as refusal:
                node = op.origin.name if op.origin else ""
                self.problems.append(Problem(node, f"tosa.{op.name}", refusal.found, refusal.todo))
                if not all(value.type.is_static for value in op.outputs):
                    raise UnsupportedError(self.problems) from None
                self._bind(op.outputs, [Value(signless_type(value.type)) for value in op.outputs])
        return [self._operand(value) for value in graph.outputs]

    def _bind(self, sources: Sequence[Value], values: Sequence[Value]) -> None:
        for source, value in zip(sources, values, strict=True):
            inherit(value, source)
            self._lowered[source] = value

    def _operand(self, value: Value) -> Value:
        if value not in self._lowered:
            self._lowered[value] = self.bitcast(replace(value), signless(value.dtype))
        return self._lowered[value]

    def _lower(self, op: Op) -> Sequence[Value]:
        self.source, self.origin = op, op.origin
        if op.name not in _TAKES_UNSIGNED and any(value.dtype.kind == "uint" for value in op.inputs):
            raise Refusal(f"TOSA does not define {op.name.upper()} on an unsigned type", "RESCALE it first")
        inputs = [self._operand(value) for value in op.inputs]
        if OPS[op.name].shape is not None:
            # The operands are static, so this refines any `?` or `*` in the declared type.
            types = [value.type for value in inputs]
            self.result = OPS[op.name].result_type(types, op.attrs, signless(op.outputs[0].dtype))
            if self.result.size == 0:
                return [constant(np.zeros(self.result.shape), self.result.dtype) for _ in op.outputs]
        self._bound = self._magnitudes.of_result(op, inputs)
        results = RULES[op.name](self, *inputs, **op.attrs)
        if not isinstance(results, Value):
            return results
        self._magnitudes.note(results, self._bound)
        return [results]


def lower_to_linalg(module: Module) -> Module:
    """A new module with the same interface, variables and origins."""
    if module.stage != "tosa":
        raise ModelError(f"only TOSA can be lowered to linalg, and this program is {module.stage}")
    require_static(module)
    graph = Graph([replace(value, origins=()) for value in module.graph.inputs])
    b = Lowering(graph, module)
    outputs = b.inline(module.graph, [b.bitcast(value, signless(value.dtype)) for value in graph.inputs])
    if b.problems:
        raise UnsupportedError(b.problems)
    b.origin = None
    graph.outputs = [
        b.bitcast(new, old.dtype) for new, old in zip(outputs, module.graph.outputs, strict=True)
    ]
    fuse_elementwise(graph)
    variables = {name: _signless_variable(variable) for name, variable in module.variables.items()}
    return replace(module, graph=graph, variables=variables, notes=list(module.notes), stage="linalg")


def _signless_variable(variable: Variable) -> Variable:
    type = signless_type(variable.type)
    return Variable(type, None if variable.initial is None else variable.initial.view(type.dtype.numpy))
