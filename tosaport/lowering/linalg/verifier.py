"""Checks that a linalg module is well formed, so that no back end reads outside a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from tosaport.errors import Problem, Refusal, UnsupportedError, VerifyError
from tosaport.ir import BOOL, INDEX, UNKNOWN, DType, Graph, Module, Op, Shape, TensorType, Value
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.dialect import DYNAMIC, SIGNATURES, STATIC_SHAPES
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.linalg.scalars import PREDICATES, SCALAR_OPS, scalar_type
from tosaport.lowering.linalg.structured import STRUCTURED_OPS, Generic, generic_view, loop_extents

_BODY_OPS = {*SCALAR_OPS, "linalg.index", "tensor.extract", "cf.assert"}
_INDEX, _CONDITION = scalar_type(INDEX), scalar_type(BOOL)
_GROWTH = {
    "arith.extsi": 1, "arith.extui": 1, "arith.extf": 1,
    "arith.bitcast": 0,
    "arith.trunci": -1, "arith.truncf": -1,
}  # fmt: skip
"""Whether a cast must widen, keep the width or narrow."""


def verify_linalg(module: Module) -> None:
    """Raises VerifyError at the first fault, or UnsupportedError for what MLIR itself would allow.

    Arguments and structured ops may have sizes of `?`.
    """
    _verify_graph(module, module.graph, set(), None)


def _require(holds: object, rule: str, found: object) -> None:
    if not holds:
        raise VerifyError(rule, str(found))


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _require_types(what: str, values: Sequence[Value], wanted: Sequence[TensorType]) -> None:
    if _types(values) != list(wanted):
        raise VerifyError(f"{what} must be {list(wanted)}", str(_types(values)))


def _verify_graph(module: Module, graph: Graph, visible: set[Value], owner: Op | None) -> None:
    def define(values: Sequence[Value]) -> None:
        for value in values:
            _require(value.type.ranked, "ranks must be known", value.type)
            visible.add(value)

    def use(values: Sequence[Value]) -> None:
        for value in values:
            _require(value.data is not None or value in visible, "a value must be defined before use", value)

    define(graph.inputs)
    for op in graph.ops:
        try:
            use(op.inputs)
            _verify_signature(op, owner)
            for region in op.regions:
                _verify_graph(module, region, visible, op)
            define(op.outputs)
            _verify_op(module, op)
        except VerifyError as error:
            raise VerifyError(error.rule, error.found, error.where or op.describe()) from None
        except Refusal as refusal:
            problem = Problem(op.origin.name if op.origin else "", op.name, refusal.found, refusal.todo)
            raise UnsupportedError([problem]) from None
    use(graph.outputs)
    visible.difference_update(graph.inputs, *(op.outputs for op in graph.ops))


def _verify_signature(op: Op, owner: Op | None) -> None:
    _require(op.name in SIGNATURES, "must be an op of the linalg stage", op.name)
    if owner is not None and not owner.name.startswith("scf.") and op.name not in _BODY_OPS:
        raise Refusal(f"the region of {owner.name} may hold only scalar ops")
    signature = SIGNATURES[op.name]
    count = len(op.inputs)
    if count != signature.operands and not (signature.variadic and count > signature.operands):
        raise VerifyError(
            f"takes {'at least ' * signature.variadic}{signature.operands} operands", str(count)
        )
    if signature.results not in (None, len(op.outputs)):
        raise VerifyError(f"has {signature.results} results", str(len(op.outputs)))
    if len(op.regions) != signature.regions:
        raise VerifyError(f"has {signature.regions} regions", str(len(op.regions)))
    for name in signature.attrs:
        _require(name in op.attrs, f'needs the attribute "{name}"', sorted(op.attrs))
    if op.name == "linalg.index":
        _require(0 <= op.attrs["dim"] < _loop_count(owner), "must name a loop around it", op.attrs["dim"])


def _loop_count(op: Op | None) -> int:
    if op is None:
        return 0
    return op.inputs[0].rank if op.name == "linalg.reduce" else len(op.attrs.get("iterator_types", ()))


def _verify_op(module: Module, op: Op) -> None:
    if op.name not in SCALAR_OPS and op.name not in STRUCTURED_OPS:
        types = _types([*op.inputs, *op.outputs])
        if not all(type.is_static for type in types):
            raise Refusal(f"it needs static shapes, and has {types}", STATIC_SHAPES)
        if op.name.startswith("tensor."):
            tensors = op.inputs[:1] if op.name == "tensor.extract" else [*op.inputs[:1], op.output]
            _require(not any(value.type.scalar for value in tensors), "works on tensors", _types(tensors))
    if op.name in SCALAR_OPS:
        _verify_scalar(op)
    elif op.name in STRUCTURED_OPS:
        _verify_named(op)
        view = generic_view(op)
        _verify_generic(view)
        for implied in () if op.regions else view.body.ops:
            _verify_scalar(implied)
    elif op.name.startswith("ml_program."):
        name = op.attrs["name"]
        _require(name in module.variables, "must name a global", name)
        _require_types("the value", [*op.inputs, *op.outputs], [module.variables[name].type])
    else:
        _RULES[op.name](op)


def _is_kind(dtype: DType, kind: str) -> bool:
    return dtype.kind != "uint" and kind in ("any", "float" if dtype.is_float else "int")


def _verify_scalar(op: Op) -> None:
    _verify_scalar_types(
        op.name, tuple(_types(op.inputs)), tuple(_types(op.outputs)), op.attrs.get("predicate")
    )


@lru_cache(maxsize=1024)
def _verify_scalar_types(
    name: str, inputs: tuple[TensorType, ...], outputs: tuple[TensorType, ...], predicate: str | None
) -> None:
    definition, operand, result = SCALAR_OPS[name], inputs[-1].dtype, outputs[0].dtype
    takes = [scalar_type(operand)] * definition.arity
    takes[0] = _CONDITION if name == "arith.select" else takes[0]
    _require([*inputs] == takes, f"the operands must be {takes}", [*inputs])
    _require(_is_kind(operand, definition.takes), f"takes signless {definition.takes} operands", operand)
    gives = [scalar_type({"same": operand, "bool": BOOL}.get(definition.gives, result))] * definition.results
    _require([*outputs] == gives, f"the results must be {gives}", [*outputs])
    if definition.gives == "bool":
        _require(predicate in PREDICATES[name], "needs a known predicate", predicate)
    if definition.is_cast:
        growth = (result.bits > operand.bits) - (result.bits < operand.bits)
        is_possible = _is_kind(result, definition.gives) and _GROWTH.get(name, growth) == growth
        is_possible &= name.startswith("arith.index_cast") == (INDEX in (operand, result))
        _require(is_possible, "cannot convert between these types", f"{operand} to {result}")


def _verify_named(op: Op) -> None:
    """What `generic_view` takes for granted."""
    count, rank = len(op.outputs), op.inputs[0].rank
    _require(0 < count <= len(op.inputs), "needs results, and an init for each", f"{count} results")
    _require_types("the results", op.outputs, _types(op.inputs[-count:]))
    _require(not any(v.type.scalar for v in op.outputs), "the results must be tensors", _types(op.outputs))
    if op.name == "linalg.transpose":
        order = op.attrs["permutation"]
        _require(sorted(order) == list(range(op.output.rank)), "must name each axis once", order)
    if op.name in ("linalg.broadcast", "linalg.reduce"):
        axes, limit = op.attrs["dimensions"], max(rank, op.outputs[0].rank)
        _require(len(set(axes) & set(range(limit))) == len(axes), "dimensions must be distinct axes", axes)
        _require(op.name == "linalg.broadcast" or [*axes] == sorted(axes), "dimensions must increase", axes)
    if op.name in NAMED_OPS:
        named = NAMED_OPS[op.name]
        for name in {"strides", "dilations"} & op.attrs.keys():
            is_valid = named.has_strides and len(op.attrs[name]) == len(named.windows)
            _require(
                is_valid and min(op.attrs[name]) > 0, f"{name} must be positive, one a window", op.attrs[name]
            )


def _verify_generic(view: Generic) -> None:
    operands = view.operands
    _verify_maps(view.maps, view.iterators, tuple(_types(operands)))
    _require_types("the body's arguments", view.body.inputs, [scalar_type(v.dtype) for v in operands])
    _require_types("what the body yields", view.body.outputs, [scalar_type(v.dtype) for v in view.inits])


@lru_cache(maxsize=1024)
def _verify_maps(
    maps: tuple[AffineMap, ...], iterators: tuple[str, ...], types: tuple[TensorType, ...]
) -> None:
    loop_count = len(iterators)
    _require({*iterators} <= {"parallel", "reduction"}, "a loop is parallel or a reduction", iterators)
    _require(len(maps) == len(types), "needs one map per operand", f"{len(maps)} maps")
    for type, indexing in zip(types, maps, strict=True):
        fits = (indexing.loop_count, len(indexing.results)) == (loop_count, type.rank)
        if not fits or max(indexing.loops, default=-1) >= loop_count:
            raise VerifyError(
                f"the map for {type} must take {loop_count} loops to {type.rank} axes", str(indexing)
            )
    bare = {result.loop for indexing in maps for result in indexing.results}
    for loop in sorted({*range(loop_count)} - bare):
        raise VerifyError("each loop must index some axis alone, to give its extent", f"none for d{loop}")
    extents = loop_extents(maps, tuple(type.shape for type in types))
    for type, indexing in zip(types, maps, strict=True):
        _verify_bounds(type, indexing, extents)


def _verify_bounds(type: TensorType, indexing: AffineMap, extents: Shape) -> None:
    for size, result in zip(type.shape, indexing.results, strict=True):
        if result.loop is not None and extents[result.loop] == size:
            continue
        if UNKNOWN in (size, *(extents[loop] for loop in result.loops)):
            continue
        least, greatest = result.bounds(extents)
        if result.loop is not None or not (0 in extents or 0 <= least <= greatest < size):
            rule = f"the loops must fit an axis of size {size} in {type}"
            raise VerifyError(rule, f"{result} from {least} to {greatest}")


def _verify_bitcast(op: Op) -> None:
    source, result = op.inputs[0], op.output
    same = source.shape == result.shape and source.dtype.bits == result.dtype.bits
    _require(same, "must keep the shape and the width", f"{source.type} to {result.type}")


def _verify_reshape(op: Op) -> None:
    fine, coarse = (op.inputs[0], op.output)[:: 1 if op.name == "tensor.collapse_shape" else -1]
    groups = op.attrs["reassociation"]
    in_order = [axis for group in groups for axis in group] == list(range(fine.rank))
    _require(in_order if groups else fine.size == 1, "reassociation must list every axis in order", groups)
    merged = fine.type.with_shape(math.prod(fine.shape[axis] for axis in group) for group in groups)
    _require_types("the tensor of lower rank", [coarse], [merged])


def _verify_pad(op: Op) -> None:
    (source,), (region,) = op.inputs, op.regions
    low, high = op.attrs["static_low"], op.attrs["static_high"]
    _require(len(low) == len(high) == source.rank, "must pad both sides of each axis", f"{low} and {high}")
    if min((*low, *high), default=0) < 0:
        raise Refusal(f"it pads by {low} and {high}, and padding must not be negative", "slice instead")
    padded = source.type.with_shape(map(sum, zip(source.shape, low, high, strict=True)))
    _require_types("the result", op.outputs, [padded])
    _require_types("the region's arguments", region.inputs, [_INDEX] * source.rank)
    _require_types("the padding value", region.outputs, [scalar_type(source.dtype)])
    if region.ops or region.outputs[0] in region.inputs:
        raise Refusal("it pads with a formula, and not with one value")


def _verify_concat(op: Op) -> None:
    axis, result = op.attrs["dim"], op.output
    _require(0 <= axis < result.rank, "dim must be an axis of the result", axis)
    sizes = [value.shape[axis] if value.rank == result.rank else 0 for value in op.inputs]
    parts = [
        result.type.with_shape((*result.shape[:axis], size, *result.shape[axis + 1 :])) for size in sizes
    ]
    _require_types("the inputs", op.inputs, parts)
    _require(sum(sizes) == result.shape[axis], f"the inputs must add up to {result.type}", sizes)


def _verify_extract(op: Op) -> None:
    tensor, *indices = op.inputs
    _require_types("the indices", indices, [_INDEX] * tensor.rank)
    _require_types("the result", op.outputs, [scalar_type(tensor.dtype)])


def _verify_slice(op: Op) -> None:
    inserts = op.name == "tensor.insert_slice"
    part, whole = op.inputs[:2] if inserts else (op.output, op.inputs[0])
    offsets, sizes, steps = (op.attrs[f"static_{name}"] for name in ("offsets", "sizes", "strides"))
    found = f"offsets {offsets}, sizes {sizes}, strides {steps}"
    _require(len(offsets) == len(sizes) == len(steps) == whole.rank, "needs a span for each axis", found)
    _require_types("the dynamic offsets", op.inputs[1 + inserts :], [_INDEX] * offsets.count(DYNAMIC))
    if min(steps, default=1) < 1:
        raise Refusal(f"it has the strides {steps}, and only positive ones are supported")
    for offset, size, step, limit in zip(offsets, sizes, steps, whole.shape, strict=True):
        is_inside = offset >= DYNAMIC and size >= 0 and max(offset, 0) + (size - 1) * step < limit
        _require(is_inside, f"the slice must lie inside {whole.type}", found)
    same_sizes = [size for size in sizes if size != 1] == [size for size in part.shape if size != 1]
    _require(same_sizes and part.dtype is whole.dtype, f"the slice must be {part.type}", found)
    if inserts:
        _require_types("the result", op.outputs, [whole.type])


def _verify_region(region: Graph, takes: Sequence[TensorType], yields: Sequence[TensorType]) -> None:
    _require_types("the region's arguments", region.inputs, takes)
    _require_types("what the region yields", region.outputs, yields)


def _verify_if(op: Op) -> None:
    _require_types("the condition", op.inputs, [_CONDITION])
    for region in op.regions:
        _verify_region(region, [], _types(op.outputs))


def _verify_while(op: Op) -> None:
    _verify_region(op.regions[0], _types(op.inputs), [_CONDITION, *_types(op.outputs)])
    _verify_region(op.regions[1], _types(op.outputs), _types(op.inputs))


def _verify_for(op: Op) -> None:
    counter, carried = op.inputs[0], _types(op.outputs)
    _require(counter.type.scalar and counter.dtype.is_integer, "the bounds must be integers", counter.type)
    _require_types("the operands", op.inputs, [counter.type] * 3 + carried)
    _verify_region(op.regions[0], [counter.type, *carried], carried)


_RULES: dict[str, Callable[[Op], None]] = {
    "linalg.index": lambda op: _require_types("the result", op.outputs, [_INDEX]),
    "cf.assert": lambda op: _require_types("the condition", op.inputs, [_CONDITION]),
    "tensor.empty": lambda op: None,
    "tensor.bitcast": _verify_bitcast,
    "tensor.collapse_shape": _verify_reshape,
    "tensor.expand_shape": _verify_reshape,
    "tensor.pad": _verify_pad,
    "tensor.concat": _verify_concat,
    "tensor.extract": _verify_extract,
    "tensor.extract_slice": _verify_slice,
    "tensor.insert_slice": _verify_slice,
    "scf.if": _verify_if,
    "scf.while": _verify_while,
    "scf.for": _verify_for,
}
