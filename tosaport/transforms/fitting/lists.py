"""Lists of tensors: those too long for the level, and those that control flow passes to its regions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tosaport.ir import DType, Graph, Op, TensorType, Value
from tosaport.ir.rewrite import Declined, inherit
from tosaport.tosa.target import Level
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import isolated
from tosaport.transforms.fitting.driver import RULES
from tosaport.transforms.rules import Outcome, Rewriter


@RULES("concat")
def concat_in_stages(b: Rewriter, op: Op) -> Outcome:
    parts, longest = op.inputs, b.target.level.list_length
    if len(parts) <= longest:
        return Declined("the list is within the level")
    while len(parts) > 1:
        parts = [b.concat(parts[i : i + longest], op.attrs["axis"]) for i in range(0, len(parts), longest)]
    return parts[0]


def _control_op(
    b: Rewriter, op: Op, inputs: list[Value], results: list[TensorType], regions: Sequence[Graph]
) -> list[Value]:
    b.graph.ops.append(Op(op.name, inputs, [Value(type) for type in results], {}, tuple(regions), op.origin))
    return b.graph.ops[-1].outputs


@RULES("cond_if", "while_loop")
def isolate_regions(b: Rewriter, op: Op) -> Outcome:
    captured, regions = isolated(op.regions)
    if not captured:
        return Declined("the regions use nothing from outside")
    results = [value.type for value in op.outputs]
    if op.name == "while_loop":
        regions[1].outputs += regions[1].inputs[len(op.inputs) :]
        results += [value.type for value in captured]
    return _control_op(b, op, [*op.inputs, *captured], results, regions)[: len(op.outputs)]


@dataclass(frozen=True)
class _Packing:
    """Carries a list of tensors as fewer, or flatter, ones. Each group of positions becomes one tensor."""

    types: list[TensorType]
    groups: list[list[int]]
    rank: int

    @classmethod
    def of(cls, values: Sequence[Value], level: Level) -> _Packing:
        groups: dict[DType | int, list[int]] = {}
        for index, value in enumerate(values):
            groups.setdefault(value.dtype if len(values) > level.list_length else index, []).append(index)
        return cls([value.type for value in values], list(groups.values()), level.rank)

    @property
    def packed_types(self) -> list[TensorType]:
        return [
            self.types[group[0]]
            if len(group) == 1 and self.types[group[0]].rank <= self.rank
            else self.types[group[0]].with_shape([sum(self.types[index].size for index in group)])
            for group in self.groups
        ]

    def pack(self, b: Builder, values: Sequence[Value]) -> list[Value]:
        return [
            b.reshape(values[group[0]], type.shape)
            if len(group) == 1
            else b.concat([b.reshape(values[index], [-1]) for index in group], 0)
            for group, type in zip(self.groups, self.packed_types, strict=True)
        ]

    def unpack(self, b: Builder, packed: Sequence[Value]) -> list[Value]:
        values = {}
        for group, value in zip(self.groups, packed, strict=True):
            start = 0
            for index in group:
                type = self.types[index]
                part = value if len(group) == 1 else b.slice(value, [start], [type.size])
                values[index] = b.reshape(part, type.shape)
                start += type.size
        return [values[index] for index in range(len(values))]


def _packed_region(op: Op, region: Graph, inputs: _Packing, results: _Packing) -> Graph:
    b = Builder(origin=op.origin)
    arguments = inputs.unpack(b, [b.input(type.shape, type.dtype) for type in inputs.packed_types])
    for argument, old in zip(arguments, region.inputs, strict=True):
        inherit(argument, old)
    body = region.copy(dict(zip(region.inputs, arguments, strict=True)))
    b.graph.ops += body.ops
    return b.finish(*results.pack(b, body.outputs))


@RULES("cond_if", "while_loop")
def pack_carried_values(b: Rewriter, op: Op) -> Outcome:
    level, first = b.target.level, int(op.name == "cond_if")
    if not all(value.type.is_static for region in op.regions for value in (*region.inputs, *region.outputs)):
        return Declined("a size is unknown")
    condition, inputs = _Packing.of(op.inputs[:first], level), _Packing.of(op.inputs[first:], level)
    results = [_Packing.of(region.outputs, level) for region in op.regions]
    if all(packing.packed_types == packing.types for packing in (condition, inputs, *results)):
        return Declined("the lists and their ranks are within the level")
    regions = [_packed_region(op, region, inputs, r) for region, r in zip(op.regions, results, strict=True)]
    packed = [*condition.pack(b, op.inputs[:first]), *inputs.pack(b, op.inputs[first:])]
    return results[1].unpack(b, _control_op(b, op, packed, results[1].packed_types, regions))
