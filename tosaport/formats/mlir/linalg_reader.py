"""Converts parsed linalg, arith, math, tensor, scf and ml_program ops by the stage's signatures."""

from __future__ import annotations

from typing import Any

from tosaport.errors import Refusal
from tosaport.formats.mlir.converter import Converter
from tosaport.formats.mlir.linalg_equivalents import equivalent_for
from tosaport.formats.mlir.linalg_writer import MLIR_DYNAMIC, PREDICATES
from tosaport.formats.mlir.syntax import Operation, Type
from tosaport.ir import Graph, Op, SourceNode
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.dialect import DYNAMIC, SIGNATURES
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.linalg.structured import STRUCTURED_OPS

STATIC_SHAPES = "give every tensor a static shape, and run mlir-opt --canonicalize"
_TO_DO = {
    "linalg": "run mlir-opt --linalg-generalize-named-ops first",
    "tosa": "lower it with mlir-opt --tosa-to-arith=include-apply-rescale",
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
            if not signature.regions:
                op.regions = ()  # the name says what the body is
        self.check_counts(
            op, None if signature.variadic else signature.operands, signature.results, signature.regions
        )
        attrs = self.attributes(op, signature.attrs) | self._optional_attributes(op)
        has_effect = name.startswith("ml_program.")
        return graph.ops.append(
            Op(name, op.operands, op.results, attrs, self.regions(op), origin, has_effect)
        )

    def _check_inits(self, op: Operation) -> None:
        counts = self.integers(op, "operandSegmentSizes") if "operandSegmentSizes" in op.attrs else None
        if not op.results or counts not in (None, (len(op.operands) - len(op.results), len(op.results))):
            raise self.error(op, f"needs one result for each of its outs; found {len(op.results)}")

    def attributes(self, op: Operation, names: tuple[str, ...]) -> dict[str, Any]:
        if op.attrs.get("roundingmode", "to_nearest_even") != "to_nearest_even":
            raise Refusal("it has a rounding mode, and only rounding to nearest even is known")
        return {name: self._attribute(op, name) for name in names}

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
            case "dim":
                return self.integer(op, name)
        return self._sizes(op, name)

    def _sizes(self, op: Operation, name: str) -> tuple[int, ...]:
        values = self.integers(op, name)
        if name == "static_offsets":
            if any(MLIR_DYNAMIC < offset < 0 for offset in values):
                raise self.error(op, "an offset must not be negative")
            return tuple(DYNAMIC if offset == MLIR_DYNAMIC else offset for offset in values)
        if MLIR_DYNAMIC in values:
            raise Refusal(f"{name.removeprefix('static_')} are known only at run time", STATIC_SHAPES)
        return values
