"""Converts parsed linalg, arith, math, tensor, scf and ml_program ops by the stage's signatures."""

from __future__ import annotations

from typing import Any

from tosaport.errors import Refusal
from tosaport.formats.mlir.converter import Converter
from tosaport.formats.mlir.linalg_equivalents import equivalent_for
from tosaport.formats.mlir.linalg_writer import MLIR_DYNAMIC, PREDICATES
from tosaport.formats.mlir.syntax import Operation, Type
from tosaport.ir import INDEX, Graph, Op, SourceNode
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.dialect import DYNAMIC, SIGNATURES
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.linalg.scalars import scalar_type
from tosaport.lowering.linalg.structured import STRUCTURED_OPS, generic_view
from tosaport.lowering.linalg.undefined import MAY_OVERFLOW, NO_OVERFLOW

STATIC_SHAPES = "give every tensor a static shape, and run mlir-opt --canonicalize"
_TO_DO = {
    "linalg": "run mlir-opt --linalg-generalize-named-ops first",
    "tosa": "lower it with mlir-opt --tosa-to-arith=include-apply-rescale",
}

_SIZE_LISTS = {
    "tensor.pad": ("static_low", "static_high"),
    "tensor.expand_shape": ("static_output_shape",),
    "tensor.extract_slice": ("static_sizes", "static_strides"),
    "tensor.insert_slice": ("static_sizes", "static_strides"),
}


class LinalgConverter(Converter):
    terminators = frozenset({"func.return", "linalg.yield", "tensor.yield", "scf.yield", "scf.condition"})

    def convert(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        if op.name == "ml_program.global":
            return self.declare_variable(op, self.attribute(op, "type", Type).tensor, "value")
        equivalent = equivalent_for(op)
        if equivalent is not None:
            return equivalent(self, op, LinalgEmitter(graph, origin))
        name = op.name.removesuffix("_const")  # of ml_program.global_load
        if name not in SIGNATURES:
            todo = STATIC_SHAPES if name == "tensor.dim" else _TO_DO.get(name.partition(".")[0], "")
            raise Refusal("this op is not one that the linalg stage has", todo)
        signature = SIGNATURES[name]
        if name == "tensor.empty" and op.operands:
            raise Refusal("a size is known only at run time", STATIC_SHAPES)
        if name in STRUCTURED_OPS:
            self._check_inits(op)
        if name in _SIZE_LISTS:
            self._fold_sizes(op, _SIZE_LISTS[name])
        spells_out_body = name in STRUCTURED_OPS and not signature.regions and bool(op.regions)
        operands = None if signature.variadic else signature.operands
        self.check_counts(op, operands, signature.results, signature.regions + spells_out_body)
        attrs = self.attributes(op, signature.attrs) | self._optional_attributes(op)
        has_effect = name.startswith(("ml_program.", "cf."))
        converted = Op(name, op.operands, op.results, attrs, self.regions(op), origin, has_effect)
        return graph.ops.append(self._by_its_body(op, converted) if spells_out_body else converted)

    def _by_its_body(self, op: Operation, named: Op) -> Op:
        """The generic form gives a named op's body, and MLIR computes what that says, whatever the name."""
        (body,), named.regions = named.regions, ()
        try:
            view = generic_view(named)
        except ValueError:
            raise self.error(op, f"its attributes do not fit its operands: {named.attrs}") from None
        if _outline(body) == _outline(view.body):
            return named
        attrs = {"indexing_maps": view.maps, "iterator_types": view.iterators}
        return Op("linalg.generic", named.inputs, named.outputs, attrs, (body,), named.origin)

    def _fold_sizes(self, op: Operation, names: tuple[str, ...]) -> None:
        """Moves the sizes that the last operands give, which must be constants, into the attributes."""
        folded = {}
        for name in reversed(names):
            sizes = list(self.integers(op, name))
            for axis in reversed(range(len(sizes))):
                if sizes[axis] != MLIR_DYNAMIC:
                    continue
                if len(op.operands) < 2 or op.operands[-1].type != scalar_type(INDEX):
                    raise self.error(op, f"{name} needs more operands of type index")
                size = op.operands.pop().data
                if size is None:
                    raise Refusal(
                        f"its {name.removeprefix('static_')} is known only at run time", STATIC_SHAPES
                    )
                sizes[axis] = int(size)
            folded[name] = tuple(sizes)
        op.attrs = op.attrs | folded

    def _check_inits(self, op: Operation) -> None:
        counts = self.integers(op, "operandSegmentSizes") if "operandSegmentSizes" in op.attrs else None
        if not op.results or counts not in (None, (len(op.operands) - len(op.results), len(op.results))):
            raise self.error(op, f"needs one result for each of its outs; found {len(op.results)}")

    def attributes(self, op: Operation, names: tuple[str, ...]) -> dict[str, Any]:
        if op.attrs.get("roundingmode", "to_nearest_even") != "to_nearest_even":
            raise Refusal("it has a rounding mode, and only rounding to nearest even is known")
        flags = op.attrs.get("overflowFlags")
        is_checked = op.name in MAY_OVERFLOW and isinstance(flags, str) and "nsw" in flags
        return {name: self._attribute(op, name) for name in names} | (NO_OVERFLOW if is_checked else {})

    def _optional_attributes(self, op: Operation) -> dict[str, Any]:
        """Only those that differ from the default, as the lowering leaves them."""
        attrs: dict[str, Any] = {}
        if op.attrs.get("cast") == "cast_unsigned":
            attrs["cast"] = "cast_unsigned"
        named = NAMED_OPS.get(op.name)
        if named is not None and named.has_strides:
            attrs |= {name: self.integers(op, name) for name in ("strides", "dilations") if name in op.attrs}
        elif named is not None and "indexing_maps" in op.attrs:
            maps = self._attribute(op, "indexing_maps")
            attrs |= {} if maps == named.maps() else {"indexing_maps": maps}
        return attrs

    def _attribute(self, op: Operation, name: str) -> Any:
        match name:
            case "indexing_maps":
                maps = self.attribute(op, name, tuple)
                if not all(isinstance(indexing, AffineMap) for indexing in maps):
                    raise self.error(op, f"{name} must hold affine maps")
                return maps
            case "iterator_types":
                kinds = self.attribute(op, name, tuple)
                if not all(kind in ("parallel", "reduction") for kind in kinds):
                    raise self.error(op, f'{name} must hold "parallel" or "reduction"')
                return kinds
            case "reassociation":
                return tuple(self.integers_in(op, name, group) for group in self.attribute(op, name, tuple))
            case "predicate":
                number, predicates = self.integer(op, name), PREDICATES[op.name]
                if not 0 <= number < len(predicates):
                    raise self.error(op, f"there is no predicate {number}")
                return predicates[number]
            case "name":
                return self.attribute(op, "global" if "global" in op.attrs else name, str)
            case "msg":
                return self.attribute(op, name, str)
            case "dim":
                return self.integer(op, name)
            case "static_offsets":
                offsets = self.integers(op, name)
                if any(MLIR_DYNAMIC < offset < 0 for offset in offsets):
                    raise self.error(op, "an offset must not be negative")
                return tuple(DYNAMIC if offset == MLIR_DYNAMIC else offset for offset in offsets)
        return self.integers(op, name)


def _outline(body: Graph) -> object:
    """Equal for bodies that have the same ops in the same order."""
    values = [*body.inputs, *(output for op in body.ops for output in op.outputs)]
    numbers = {value: number for number, value in enumerate(values)}
    steps = [(op.name, [numbers.get(value) for value in op.inputs]) for op in body.ops]
    return [value.type for value in values], steps, [numbers.get(value) for value in body.outputs]
