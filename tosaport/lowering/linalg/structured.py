"""Any structured op, named or not, seen as the `linalg.generic` that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from tosaport.ir import BOOL, DType, Graph, Op, Shape, Value
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.named import NAMED_OPS, Combiner
from tosaport.lowering.linalg.scalars import scalar_type

COPIES = ("linalg.fill", "linalg.copy", "linalg.transpose", "linalg.broadcast")
STRUCTURED_OPS = frozenset({"linalg.generic", "linalg.reduce", *COPIES, *NAMED_OPS})


@dataclass(frozen=True)
class Generic:
    """`maps` and `body.inputs` have one entry for each of `inputs`, then one for each of `inits`.

    Each result starts as its init. Every iteration, in order, replaces one element by what `body` yields.
    """

    inputs: list[Value]
    inits: list[Value]
    maps: tuple[AffineMap, ...]
    iterators: tuple[str, ...]
    body: Graph

    @property
    def operands(self) -> list[Value]:
        return [*self.inputs, *self.inits]

    @property
    def attrs(self) -> dict[str, Any]:
        return {"indexing_maps": self.maps, "iterator_types": self.iterators}

    @property
    def reduction_loops(self) -> tuple[int, ...]:
        return tuple(loop for loop, kind in enumerate(self.iterators) if kind == "reduction")

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple([operand.type.shape for operand in self.operands])

    @cached_property
    def extents(self) -> Shape:
        return loop_extents(self.maps, self.shapes)


@lru_cache(maxsize=1024)
def loop_extents(maps: tuple[AffineMap, ...], shapes: tuple[Shape, ...]) -> Shape:
    """How often each loop runs: the size of the first axis that it indexes alone."""
    sizes: dict[int | None, int] = {}
    for shape, indexing in zip(shapes, maps, strict=True):
        for size, result in zip(shape, indexing.results, strict=True):
            sizes.setdefault(result.loop, size)
    return tuple(sizes[loop] for loop in range(maps[0].loop_count))


def generic_view(op: Op) -> Generic:
    """`op` must be one of STRUCTURED_OPS. The view shares the op's region, if it has one."""
    inputs, inits = op.inputs[: -len(op.outputs)], op.inputs[-len(op.outputs) :]
    if op.name == "linalg.generic":
        return Generic(inputs, inits, op.attrs["indexing_maps"], op.attrs["iterator_types"], op.regions[0])
    if op.name == "linalg.reduce":
        rank, reduced = inputs[0].rank, op.attrs["dimensions"]
        maps = (AffineMap.identity(rank),) * len(inputs) + (_without(rank, reduced),) * len(inits)
        iterators = tuple("reduction" if loop in reduced else "parallel" for loop in range(rank))
        return Generic(inputs, inits, maps, iterators, op.regions[0])
    unsigned = op.attrs.get("cast") == "cast_unsigned"
    if op.name in COPIES:
        rank = inits[0].rank
        body = _empty_body(op.inputs)
        body.outputs = [append_cast(body, body.inputs[0], inits[0].dtype, unsigned)]
        return Generic(inputs, inits, (_source_map(op), AffineMap.identity(rank)), ("parallel",) * rank, body)
    named = NAMED_OPS[op.name]
    maps = op.attrs.get("indexing_maps") or named.maps(op.attrs.get("strides"), op.attrs.get("dilations"))
    return Generic(inputs, inits, maps, named.iterators, named_body(named.combiner, op.inputs, unsigned))


def _without(rank: int, dropped: Sequence[int]) -> AffineMap:
    return AffineMap.projection(rank, (loop for loop in range(rank) if loop not in dropped))


def _source_map(op: Op) -> AffineMap:
    rank = op.output.rank
    if op.name == "linalg.transpose":
        return AffineMap.projection(rank, map(op.attrs["permutation"].index, range(rank)))
    return _without(rank, range(rank) if op.name == "linalg.fill" else op.attrs.get("dimensions", ()))


def _empty_body(operands: Sequence[Value]) -> Graph:
    return Graph([Value(scalar_type(operand.dtype)) for operand in operands])


def _append(body: Graph, name: str, dtype: DType, *operands: Value) -> Value:
    body.ops.append(Op(name, list(operands), [Value(scalar_type(dtype))]))
    return body.ops[-1].output


def cast_name(source: DType, target: DType, unsigned: bool = False) -> str:
    """The op by which a named op converts an operand to another type."""
    if source.is_float and target.is_float:
        return "arith.extf" if target.bits > source.bits else "arith.truncf"
    if source.is_float:
        return "arith.fptoui" if unsigned else "arith.fptosi"
    if target.is_float:
        return "arith.uitofp" if unsigned else "arith.sitofp"
    if "index" in (source.name, target.name):
        return "arith.index_cast"
    return "arith.trunci" if target.bits < source.bits else "arith.extui" if unsigned else "arith.extsi"


def append_cast(body: Graph, value: Value, dtype: DType, unsigned: bool = False) -> Value:
    if value.dtype is dtype:
        return value
    return _append(body, cast_name(value.dtype, dtype, unsigned), dtype, value)


# for integers, floats and i1
_ARITHMETIC = {
    "sum": ("arith.addi", "arith.addf", "arith.ori"),
    "difference": ("arith.subi", "arith.subf", "arith.subi"),
    "product": ("arith.muli", "arith.mulf", "arith.andi"),
    "max": ("arith.maxsi", "arith.maximumf", "arith.maxsi"),
    "min": ("arith.minsi", "arith.minimumf", "arith.minsi"),
    "max_unsigned": ("arith.maxui", "arith.maximumf", "arith.maxui"),
    "min_unsigned": ("arith.minui", "arith.minimumf", "arith.minui"),
}


def arithmetic_name(operation: str, dtype: DType) -> str:
    """The op by which a named op on `dtype` takes a "difference", or applies a `Combiner`."""
    return _ARITHMETIC[operation][2 if dtype is BOOL else dtype.is_float]


def named_body(combiner: Combiner, operands: Sequence[Value], unsigned: bool) -> Graph:
    body = _empty_body(operands)
    *arguments, out = body.inputs

    def apply(operation: str, left: Value, right: Value) -> Value:
        return _append(body, arithmetic_name(operation, out.dtype), out.dtype, left, right)

    def factor(position: int) -> Value:
        value, *zero_point = (append_cast(body, v, out.dtype, unsigned) for v in arguments[position::2])
        return apply("difference", value, *zero_point) if zero_point else value

    if combiner == "product":
        body.outputs = [apply("sum", out, apply("product", factor(0), factor(1)))]
    else:
        element = append_cast(body, arguments[0], out.dtype, combiner.endswith("unsigned"))
        body.outputs = [apply(combiner, out, element)]
    return body
