"""Prints the ops of the linalg stage."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tosaport.formats.mlir import literals, metadata
from tosaport.formats.mlir.printer import Named, Printer
from tosaport.formats.mlir.syntax import MLIR_DYNAMIC
from tosaport.ir import I32, I64, Graph, Op, Value, Variable
from tosaport.lowering.linalg.dialect import DYNAMIC
from tosaport.lowering.linalg.named import NAMED_OPS, TAKES_MAPS
from tosaport.lowering.linalg.scalars import PREDICATES
from tosaport.lowering.linalg.structured import STRUCTURED_OPS, generic_view

UNSEGMENTED_OPS = ("linalg.reduce", "linalg.transpose", "linalg.broadcast")
"""The structured ops that have as many inputs as inits, and so need not count them."""


class LinalgPrinter(Printer):
    def print_variable(self, name: str, variable: Variable) -> None:
        properties = f'sym_name = {literals.string(name)}, sym_visibility = "private", is_mutable'
        self.declaration("ml_program.global", f"{properties}, type = {variable.type}", "value", variable)

    def print_constant(self, value: Value) -> Named:
        assert value.data is not None
        result = self.fresh(self.type_of(value))
        start = f'{result.name} = "arith.constant"() <{{value = '
        tail = self.tail((), [result], metadata.location_of(None, [value]))
        if value.type.scalar:
            self.line(f"{start}{literals.typed_number(value.data.item(), value.dtype)}}}>{tail}")
        else:
            self.line_with_data(start, literals.dense(value.data, value.dtype), f" : {value.type}}}>{tail}")
        return result

    def print_op(self, op: Op) -> None:
        operands = [self.use(value) for value in op.inputs]
        regions = (generic_view(op).body,) if op.name in STRUCTURED_OPS else op.regions
        # Constants go before the outermost op that uses them, where every later op can see them too.
        for value in _constants_in(regions):
            self.use(value)
        results = [self.define(value) for value in op.outputs]
        properties, location = list(_properties(op)), metadata.location_of(op.origin, op.outputs)
        if not regions:
            return self.operation(op.name, operands, results, properties, location)
        opening = self.head(op.name, operands, results, properties) + " ({"
        for index, region in enumerate(regions):
            self.line(opening)
            is_condition = op.name == "scf.while" and index == 0
            self.print_block(
                region, "scf.condition" if is_condition else f"{op.name.partition('.')[0]}.yield"
            )
            opening = "}, {"
        return self.line("})" + self.tail(operands, results, location))


def _constants_in(regions: Iterable[Graph]) -> Iterator[Value]:
    for region in regions:
        for op in region.ops:
            yield from (value for value in op.inputs if value.data is not None)
            yield from _constants_in(op.regions)
        yield from (value for value in region.outputs if value.data is not None)


def _properties(op: Op) -> Iterator[tuple[str, str]]:
    attrs = op.attrs
    if op.name in NAMED_OPS and NAMED_OPS[op.name].has_strides:
        ones = (1,) * len(NAMED_OPS[op.name].windows)
        attrs = attrs | {name: attrs.get(name) or ones for name in ("strides", "dilations")}
    # MLIR fills in their default maps only from the custom form, and IREE crashes where they have none.
    if op.name in TAKES_MAPS:
        attrs = attrs | {"indexing_maps": generic_view(op).maps}
    for name, value in attrs.items():
        yield "global" if name == "name" else name, _attribute(op, name, value)
    if op.name == "tensor.expand_shape":
        yield "static_output_shape", literals.array(I64, op.output.shape)
    segments = _operand_segments(op)
    if segments:
        yield "operandSegmentSizes", literals.array(I32, segments)


def _operand_segments(op: Op) -> tuple[int, ...]:
    count = len(op.inputs)
    if op.name in STRUCTURED_OPS and op.name not in UNSEGMENTED_OPS:
        return count - len(op.outputs), len(op.outputs)
    return {
        "tensor.pad": (1, 0, 0),
        "tensor.extract_slice": (1, count - 1, 0, 0),
        "tensor.insert_slice": (1, 1, count - 2, 0, 0),
    }.get(op.name, ())


def _attribute(op: Op, name: str, value: Any) -> str:
    match name:
        case "indexing_maps":
            return _list(map(str, value))
        case "iterator_types":
            return _list(f"#linalg.iterator_type<{kind}>" for kind in value)
        case "cast":
            return f"#linalg.type_fn<{value}>"
        case "overflowFlags":
            return f"#arith.overflow<{value}>"
        case "msg":
            return literals.string(value)
        case "strides" | "dilations":
            return literals.small_dense(value, I64)
        case "reassociation":
            return _list(_list(map(str, group)) for group in value)
        case "predicate":
            return literals.typed_number(PREDICATES[op.name].index(value), I64)
        case "name":
            return "@" + literals.string(value)
        case "dim":
            return literals.typed_number(value, I64)
        case "static_offsets":
            return literals.array(I64, (MLIR_DYNAMIC if offset == DYNAMIC else offset for offset in value))
    return literals.array(I64, value)


def _list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"
