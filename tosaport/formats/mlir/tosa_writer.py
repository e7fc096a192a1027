"""Prints TOSA ops from the op table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, BinaryIO

from tosaport.formats.mlir import literals, metadata
from tosaport.formats.mlir.printer import Named, Printer
from tosaport.formats.mlir.quant_types import quantized_types
from tosaport.ir import BOOL, I32, I64, INDEX, Module, Op, Shape, Value, Variable
from tosaport.tosa import OPS, Attr, AttrKind

_ENUM_NAMES = {"mode": "resize_mode"}
"""Where MLIR's name for an enumeration is not that of the attribute."""


class TosaPrinter(Printer):
    def __init__(self, stream: BinaryIO, quant_types: bool) -> None:
        super().__init__(stream)
        self._quant_types = quant_types
        self._quantized: dict[Value, str] = {}

    def print_module(self, functions: Mapping[str, Module]) -> None:
        if self._quant_types:
            # tosa-opt knows the quant dialect only once the TOSA dialect has loaded it.
            self.line("#load_tosa_dialect = #tosa.nan_mode<PROPAGATE>")
        super().print_module(functions)

    def begin_function(self, module: Module) -> None:
        super().begin_function(module)
        self._quantized = quantized_types(module.graph) if self._quant_types else {}

    def type_of(self, value: Value) -> str:
        return self._quantized.get(value) or repr(value.type)

    def print_variable(self, name: str, variable: Variable) -> None:
        shape, dtype = literals.small_dense(variable.type.shape, INDEX), variable.type.dtype
        properties = f"sym_name = {literals.string(name)}, var_shape = {shape}, type = {dtype}"
        self.declaration("tosa.variable", properties, "initial_value", variable)

    def print_constant(self, value: Value) -> Named:
        assert value.data is not None
        result = self.fresh(self.type_of(value))
        tail = self.tail((), [result], metadata.location_of(None, [value]))
        data = literals.dense(value.data, value.dtype)
        self.line_with_data(f'{result.name} = "tosa.const"() <{{values = ', data, f" : {value.type}}}>{tail}")
        return result

    def _use_shape(self, shape: Shape) -> Named:
        if shape not in self.constants:
            result = self.constants[shape] = self.fresh(f"!tosa.shape<{len(shape)}>")
            self.operation("tosa.const_shape", (), [result], [("values", literals.small_dense(shape, INDEX))])
        return self.constants[shape]

    def print_op(self, op: Op) -> None:
        definition, name = OPS[op.name], f"tosa.{op.name}"
        operands = [self.use(value) for value in op.inputs]
        for position, (operand_name, operand) in enumerate(definition.operands.items()):
            if operand.is_shape:
                operands.insert(position, self._use_shape(op.attrs[operand_name]))
        results = [self.define(value) for value in op.outputs]
        attrs = definition.defaults | op.attrs
        properties = [(key, _attribute(op, key, attr, attrs[key])) for key, attr in definition.attrs.items()]
        location = metadata.location_of(op.origin, op.outputs)
        if not op.regions:
            return self.operation(name, operands, results, properties, location)
        opening, outer_constants = self.head(name, operands, results, properties) + " ({", self.constants
        for region in op.regions:
            # The specification lets a region see nothing around it, so each has its own constants.
            self.constants = {}
            self.line(opening)
            self.print_block(region, "tosa.yield")
            opening = "}, {"
        self.constants = outer_constants
        return self.line("})" + self.tail(operands, results, location))


def _attribute(op: Op, name: str, attr: Attr, value: Any) -> str:
    match attr.kind:
        case AttrKind.INT:
            return literals.typed_number(value, I32)
        case AttrKind.BOOL:
            return literals.number(value, BOOL)
        case AttrKind.I32_ARRAY:
            return literals.array(I32, value)
        case AttrKind.I64_ARRAY:
            return literals.array(I64, value)
        case AttrKind.ELEMENT:
            return literals.typed_number(value, op.inputs[0].dtype)
        case AttrKind.ACC_TYPE:
            return str(value.name)
        case AttrKind.ENUM:
            return f"#tosa.{_ENUM_NAMES.get(name, name)}<{value}>"
        case AttrKind.STRING:
            return literals.string(value)
