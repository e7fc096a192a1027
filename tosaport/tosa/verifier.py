"""Checks that a TOSA module is well formed. Whether a target can run it is for validation to say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import BOOL, I32, UNKNOWN, DType, Graph, Module, Op, TensorType, Value
from tosaport.tosa import OPS, Attr, AttrKind, OpDef

MAX_NESTING = 64
"""How deep regions may nest. Every pass recurses into them, and level 8K allows 6."""


def verify(module: Module) -> None:
    """Raises VerifyError with the first op that breaks a rule, its origin, and the values found."""
    for name, variable in module.variables.items():
        _verify_variable(name, variable.type, variable.initial)
    _Scope(module).verify_graph(module.graph, depth=0)


def _verify_variable(name: str, type: TensorType, initial: Any) -> None:
    where = f'tosa.variable "{name}"'
    if not type.is_static or 0 in type.shape:
        raise VerifyError("a variable needs a known shape with no size of 0", str(type), where)
    if initial is not None and (initial.shape, initial.dtype) != (type.shape, type.dtype.numpy):
        raise VerifyError(f"the initial value must be a {type}", f"{initial.dtype} {initial.shape}", where)


class _Scope:
    """The values that are defined at the op being checked. A constant joins them at its first use."""

    def __init__(self, module: Module) -> None:
        self._variables = module.variables
        self._defined: set[Value] = set()

    def verify_graph(self, graph: Graph, depth: int) -> None:
        if depth > MAX_NESTING:
            raise VerifyError(f"regions may nest {MAX_NESTING} deep", "more")
        self._define(graph.inputs)
        for op in graph.ops:
            try:
                self._verify_op(op, depth)
            except VerifyError as error:
                raise VerifyError(error.rule, error.found, error.where or op.describe()) from None
        self._check_uses(graph.outputs)
        self._defined.difference_update(graph.inputs, *(op.outputs for op in graph.ops if depth))

    def _define(self, values: Sequence[Value]) -> None:
        for value in values:
            if value in self._defined or value.data is not None:
                raise VerifyError("a value must be defined once", f"{value.type} defined again")
            _check_type(value.type)
            self._defined.add(value)

    def _check_uses(self, values: Sequence[Value]) -> None:
        for value in values:
            if value in self._defined:
                continue
            data, type = value.data, value.type
            if data is None:
                raise VerifyError("a value must be defined before its use", f"an undefined {type}")
            if data.shape != type.shape or data.dtype != type.dtype.numpy:
                raise VerifyError(f"a constant's data must be a {type}", f"{data.dtype} {data.shape}")
            _check_type(type)
            self._defined.add(value)

    def _verify_op(self, op: Op, depth: int) -> None:
        self._check_uses(op.inputs)
        verify_op(op)
        if op.name in ("variable_read", "variable_write"):
            self._check_variable_use(op)
        for region in op.regions:
            self.verify_graph(region, depth + 1)
        self._define(op.outputs)

    def _check_variable_use(self, op: Op) -> None:
        name = op.attrs["name"]
        if name not in self._variables:
            raise VerifyError("the variable must be declared", f'"{name}", which is not')
        _check_same_types("the variable", [self._variables[name].type], "its value", op.inputs + op.outputs)


def _check_type(type: TensorType) -> None:
    if type.scalar:
        raise VerifyError("every value must be a tensor", str(type))
    if type.shape and (0 in type.shape or min(type.shape) < UNKNOWN):
        raise VerifyError("every size must be at least 1", str(type))


def verify_op(op: Op) -> None:
    """The rules that need nothing but the op itself."""
    definition = OPS.get(op.name)
    if definition is None:
        raise VerifyError("every op must be one of TOSA 1.0", op.name)
    definition.operands_for(len(op.inputs))
    if definition.results not in (None, len(op.outputs)):
        raise VerifyError(f"gives {definition.results} results", str(len(op.outputs)))
    if len(op.regions) != len(definition.regions):
        raise VerifyError(f"has {len(definition.regions)} regions", str(len(op.regions)))
    _check_attrs(op, definition)
    if definition.shape is not None:
        expected = definition.result_type([value.type for value in op.inputs], op.attrs)
        for output in op.outputs:
            if not output.type.admits_shape_of(expected):
                raise VerifyError(f"the result must be {expected.with_dtype(output.dtype)}", str(output.type))
    if definition.check is not None:
        definition.check(op)
    if op.name == "cond_if":
        _check_cond_if(op)
    elif op.name == "while_loop":
        _check_while_loop(op)


def _check_attrs(op: Op, definition: OpDef) -> None:
    if op.attrs.keys() != definition.keywords:
        rule = f"takes the attributes {', '.join(sorted(definition.keywords)) or 'none'}"
        raise VerifyError(rule, ", ".join(sorted(op.attrs)) or "none")
    for name, value in op.attrs.items():
        attr = definition.attrs.get(name)
        if attr is None:
            if not _is_ints(value):
                raise VerifyError(f"{name} must be a constant shape", repr(value))
        elif rule := _broken_rule(attr, value, op):
            raise VerifyError(f"{name} must be {rule}", repr(value))


def _is_ints(value: Any) -> bool:
    return isinstance(value, tuple) and set(map(type, value)) <= {int}


_PLAIN_ATTRS = {
    AttrKind.BOOL: (bool, "true or false"),
    AttrKind.ACC_TYPE: (DType, "an element type"),
    AttrKind.STRING: (str, "a string"),
}


def _broken_rule(attr: Attr, value: Any, op: Op) -> str:
    """What `value` should have been, or nothing if it is."""
    if attr.choices:
        return "" if value in attr.choices else " or ".join(attr.choices)
    if plain := _PLAIN_ATTRS.get(attr.kind):
        return "" if isinstance(value, plain[0]) else plain[1]
    if attr.kind is AttrKind.INT:
        return "" if isinstance(value, int) and I32.min <= value <= I32.max else "an i32"
    if attr.kind is AttrKind.ELEMENT:
        return "" if _holds(op.inputs[0].dtype, value) else f"a value of {op.inputs[0].dtype}"
    fits = _is_ints(value) and I32.min <= min(value, default=0) <= max(value, default=0) <= I32.max
    return "" if fits and attr.length in (None, len(value)) else f"{attr.length or 'a list of'} i32 values"


def _holds(dtype: DType, value: Any) -> bool:
    if not dtype.is_float:
        return isinstance(value, int) and dtype.min <= value <= dtype.max
    if not isinstance(value, int | float):
        return False
    with np.errstate(all="ignore"):
        return math.isnan(value) or float(np.array(value, dtype.numpy)) == value


def _check_same_types(what: str, types: Sequence[TensorType], others: str, values: Sequence[Value]) -> None:
    pairs = zip(types, values, strict=False)
    if len(types) != len(values) or not all(
        t.dtype is v.dtype and t.admits_shape_of(v.type) for t, v in pairs
    ):
        found = f"{list(types)} and {[value.type for value in values]}"
        raise VerifyError(f"{what} and {others} must have the same types", found)


def _check_condition(values: Sequence[Value]) -> None:
    if len(values) != 1 or values[0].dtype is not BOOL or not set(values[0].shape) <= {1, UNKNOWN}:
        raise VerifyError(
            "the condition must be one i1 element", ", ".join(str(v.type) for v in values) or "none"
        )


def _check_cond_if(op: Op) -> None:
    _check_condition(op.inputs[:1])
    inputs, results = [v.type for v in op.inputs[1:]], [v.type for v in op.outputs]
    for name, region in zip(OPS[op.name].regions, op.regions, strict=True):
        _check_same_types("the inputs", inputs, f"those of {name}", region.inputs)
        _check_same_types("the results", results, f"those of {name}", region.outputs)


def _check_while_loop(op: Op) -> None:
    condition, body = op.regions
    inputs = [value.type for value in op.inputs]
    _check_same_types("the inputs", inputs, "the results", op.outputs)
    _check_same_types("the inputs", inputs, "those of cond_graph", condition.inputs)
    _check_same_types("the inputs", inputs, "those of body_graph", body.inputs)
    _check_same_types("the inputs", inputs, "the results of body_graph", body.outputs)
    _check_condition(condition.outputs)
