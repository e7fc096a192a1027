"""Converts parsed TOSA ops by the op table."""

from __future__ import annotations

import re
from typing import Any

from tosaport.errors import Refusal, unknown_name
from tosaport.formats.mlir.converter import MAX_LIST_LENGTH, Converter
from tosaport.formats.mlir.syntax import Number, Operation, Type
from tosaport.formats.mlir.type_parser import MAX_RANK
from tosaport.ir import INDEX, UNKNOWN, Graph, Op, Shape, SourceNode, TensorType, Value
from tosaport.tosa import OPS, Attr, AttrKind, OpDef

_LATER_OPS = re.compile(r"\w+_(shape|block_scaled|adaptive)|dim|row_gather|matmul_t")
_EARLIER_OPS = {"div", "int_div", "fully_connected"}
_EARLIER_ATTRIBUTES = {"value", "new_shape", "quantization_info", "min_int", "double_round"}
_RETYPING_OPS = ("tensor.cast", "quant.scast", "builtin.unrealized_conversion_cast")


class TosaConverter(Converter):
    terminators = frozenset({"func.return", "tosa.yield"})

    def convert(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        name = op.name.removeprefix("tosa.")
        if name != op.name and (name in _EARLIER_OPS or not _EARLIER_ATTRIBUTES.isdisjoint(op.attrs)):
            found = "the file is TOSA 0.80, as LLVM wrote it before version 21"
            raise self.parser.unsupported(
                op.name, op.position, found, "convert the source model with tosaport"
            )
        if name in ("const", "const_shape"):
            return self.define_constant(op, "values")
        if name == "variable":
            return self._declare(op)
        definition = OPS["identity"] if name in _RETYPING_OPS else self._definition(op, name)
        has_list = any(operand.is_list for operand in definition.operands.values())
        self.check_counts(
            op, None if has_list else len(definition.operands), definition.results, len(definition.regions)
        )
        inputs, attrs = op.operands, self._attributes(op, definition)
        if len(definition.tensor_operands) < len(definition.operands):
            inputs = []
            for value, (operand_name, operand) in zip(op.operands, definition.operands.items(), strict=True):
                if operand.is_shape:
                    attrs[operand_name] = self._shape(op, operand_name, value)
                else:
                    inputs.append(value)
        for value in (*inputs, *op.results):
            if value.type.scalar or value.dtype is INDEX:
                raise self.error(op, f"expected a tensor of numbers; found {value.type}")
        regions = self.regions(op)
        return graph.ops.append(
            Op(definition.name, inputs, op.results, attrs, regions, origin, definition.has_effect)
        )

    def _definition(self, op: Operation, name: str) -> OpDef:
        if name == "apply_scale" or not op.name.startswith("tosa."):
            todo = "convert the source model with tosaport instead"
            raise Refusal("this op is not TOSA 1.0, and stands among ops that are", todo)
        if name in OPS:
            return OPS[name]
        if _LATER_OPS.fullmatch(name):
            raise Refusal(
                "this op is from the draft of TOSA 1.1", "export the model for TOSA 1.0, with static shapes"
            )
        raise self.parser.error(str(unknown_name("TOSA op", name, OPS)), op.position)

    def _shape(self, op: Operation, name: str, value: Value) -> Shape:
        if value.dtype is not INDEX or value.rank != 1 or value.size > MAX_LIST_LENGTH:
            raise self.error(op, f"{name} must be a !tosa.shape; found {value.type}")
        if value.data is None:
            raise Refusal(
                f"{name} is not a constant, as TOSA 1.0 needs", "export the model with static shapes"
            )
        return tuple(value.data.tolist())

    def _attributes(self, op: Operation, definition: OpDef) -> dict[str, Any]:
        for name, value in op.attrs.items():
            # Any dialect may add its own attributes, and later versions add flags that are off by default.
            if not (name in definition.attrs or "." in name or name.startswith("_") or value is False):
                raise self.error(op, str(unknown_name("attribute", name, definition.attrs)))
        return {
            name: self._attribute(op, name, attr)
            if name in op.attrs or attr.default is None
            else attr.default
            for name, attr in definition.attrs.items()
        }

    def _attribute(self, op: Operation, name: str, attr: Attr) -> Any:
        match attr.kind:
            case AttrKind.INT:
                return self.integer(op, name)
            case AttrKind.BOOL:
                return self.attribute(op, name, bool)
            case AttrKind.I32_ARRAY | AttrKind.I64_ARRAY:
                values = self.integers(op, name)
                if attr.length not in (None, len(values)):
                    raise self.error(op, f"{name} must have {attr.length} values; found {values}")
                return values
            case AttrKind.ELEMENT:
                return self._element(op, name)
            case AttrKind.ACC_TYPE:
                return self.attribute(op, name, Type).tensor.dtype
            case AttrKind.ENUM:
                choice = self.attribute(op, name, str)
                if choice not in attr.choices:
                    raise self.error(op, str(unknown_name(name, choice, attr.choices)))
                return choice
            case AttrKind.STRING:
                return self.attribute(op, name, str)

    def _element(self, op: Operation, name: str) -> int | float:
        number, dtype = self.attribute(op, name, Number), op.operands[0].dtype
        if number.dtype is dtype:
            return number.value
        if number.dtype and number.dtype.is_integer and dtype.is_integer and number.dtype.bits == dtype.bits:
            return (int(number.value) - dtype.min) % (1 << dtype.bits) + dtype.min
        raise self.error(
            op, f"{name} must have the input's element type, {dtype}; found {number.dtype or 'no type'}"
        )

    def _declare(self, op: Operation) -> None:
        shape, dtype = self.integers(op, "var_shape"), self.attribute(op, "type", Type).tensor.dtype
        if len(shape) > MAX_RANK or min(shape, default=0) < UNKNOWN:
            raise self.error(op, f"var_shape must hold up to {MAX_RANK} sizes; found {shape}")
        self.declare_variable(op, TensorType(shape, dtype), "initial_value")
